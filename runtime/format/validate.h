// Rejects a malformed executable before it is loaded.

#ifndef TARRY_RUNTIME_FORMAT_VALIDATE_H_
#define TARRY_RUNTIME_FORMAT_VALIDATE_H_

#include "absl/status/status.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

// Checks the structure: indices, sizes, donors, and that the devices agree on
// their collectives. Each routine checks its own operands further, when it is
// prepared. What a kernel does with its buffers is taken on trust.
absl::Status Validate(const proto::Executable& executable,
                      const proto::Target& target);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_FORMAT_VALIDATE_H_
