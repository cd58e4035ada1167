// Kernel launches and library calls in their final order, and their program.

#ifndef TARRY_CODEGEN_DIRECT_CALLS_H_
#define TARRY_CODEGEN_DIRECT_CALLS_H_

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "codegen/kernel/fusion_code.h"
#include "runtime/executable.pb.h"

namespace tarry::direct {

inline constexpr int32_t kNone = -1;

// All the calls that write a buffer come before those that read it.
struct Buffer {
  proto::Address::Space space = proto::Address::ARENA;
  int32_t index = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Access {
  int32_t buffer = kNone;  // For an operand that is not in memory.
  int64_t offset = 0;      // In bytes.
  // Whether each element is read just where the call then writes its own.
  bool aligned = false;
};

struct Call {
  FusionCode code;
  // If set, takes the place of `code`. Its inputs lack their addresses, and
  // those of its results are relative to `result`.
  std::unique_ptr<proto::Step> library;
  absl::InlinedVector<Access, 3> operands;
  Access result;
  // Whether it only copies one whole buffer to another.
  bool duplicates = false;
  int64_t dot_flops = 0;
  std::string_view message;  // Of a check.
  int64_t origin = kNone;
};

struct Calls {
  struct Result {
    int32_t buffer = kNone;
    int32_t donor = kNone;  // The buffer of a parameter.
  };

  std::vector<Buffer> buffers;
  std::vector<Call> calls;
  std::vector<Result> results;
};

// Drops dead calls and needless copies, grants the donations that the order of
// the calls allows, and packs the temporaries.
absl::StatusOr<proto::Program> BuildProgram(
    Calls calls, const proto::Target& target,
    absl::FunctionRef<int(KernelSource)> add_kernel);

}  // namespace tarry::direct

#endif  // TARRY_CODEGEN_DIRECT_CALLS_H_
