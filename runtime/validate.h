// Rejects an executable that would lead the runtime astray.

#ifndef TARRY_RUNTIME_VALIDATE_H_
#define TARRY_RUNTIME_VALIDATE_H_

#include "absl/status/status.h"
#include "runtime/executable.pb.h"

namespace tarry::runtime {

// Checks the structure: indices, sizes, donors, and that the devices agree on
// their collectives. What a kernel does with its buffers is taken on trust.
absl::Status Validate(const proto::Executable& executable,
                      const proto::Target& target);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_VALIDATE_H_
