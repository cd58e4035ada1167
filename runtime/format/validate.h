// Rejects a malformed executable before it is loaded.

#ifndef TARRY_RUNTIME_FORMAT_VALIDATE_H_
#define TARRY_RUNTIME_FORMAT_VALIDATE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

// Checks the structure: indices, sizes, donors, and that the devices agree on
// their collectives. Each routine checks its own operands further, when it is
// prepared. What a kernel does with its buffers is taken on trust.
absl::Status Validate(const proto::Executable& executable,
                      const proto::Target& target);

// The bytes from the first element of an operand that is not empty to the end
// of its last, all of which `Validate` requires to be in bounds. It saturates.
int64_t SpannedBytes(const proto::Operand& operand);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_FORMAT_VALIDATE_H_
