// The machines that a file can be compiled for, and whether this is one.
//
// A CPU's architecture is a level, "x86-64" or "x86-64-v2" to "x86-64-v4", and
// any extensions, as in "x86-64-v4+avx512bf16". Code uses no other instruction.

#ifndef TARRY_RUNTIME_MODEL_TARGET_H_
#define TARRY_RUNTIME_MODEL_TARGET_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/executable.pb.h"

namespace tarry::runtime {

// `name` is a CPU's architecture or such as "cuda:sm_90". This machine's are
// "cpu" and "cuda", and "host" is whichever of them a program would use.
absl::StatusOr<proto::Target> TargetNamed(std::string_view name,
                                          int device_count);

// A name that `TargetNamed` takes.
std::string NameOf(const proto::Target& target);

// Whether devices of the architecture and with the libraries of `present` can
// run `executable`. They are of its kind.
absl::Status CheckCanRun(const proto::Executable& executable,
                         const proto::Target& present);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_MODEL_TARGET_H_
