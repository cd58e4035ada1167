// Ahead-of-time compilation targets, and whether this machine can run one.

#ifndef TARRY_RUNTIME_CLIENT_TARGET_H_
#define TARRY_RUNTIME_CLIENT_TARGET_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/format/executable.h"
#include "support/sharding.h"

namespace tarry::runtime {

// `name` is such as "x86-64-v3" or "cuda:sm_90". This machine's hardware is
// "cpu" and "cuda", and "host" is whichever of them a program would use. The
// memory budget is TARRY_MEMORY_LIMIT, if that is set.
absl::StatusOr<proto::Target> TargetNamed(std::string_view name,
                                          int device_count);

// The same for any mesh, with `memory` on each device, as in "80GB". Its speeds
// are those of TARRY_SPEEDS, or else for GPUs those on an H100's data sheet.
absl::StatusOr<proto::Target> TargetForPlan(std::string_view name,
                                            DeviceMesh mesh,
                                            std::string_view memory);

// A name that `TargetNamed` takes.
std::string TargetName(const proto::Target& target);

// Checks that `present`, which is hardware of the executable's kind, has the
// architecture and the libraries that `executable` needs.
absl::Status CheckCanRun(const proto::Executable& executable,
                         const proto::Hardware& present);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_TARGET_H_
