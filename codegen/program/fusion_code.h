// The kernels that compute one fusion.

#ifndef TARRY_CODEGEN_PROGRAM_FUSION_CODE_H_
#define TARRY_CODEGEN_PROGRAM_FUSION_CODE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codegen/backends/backend.h"
#include "ir/dialect.h"
#include "runtime/format/executable.pb.h"

namespace tarry {

// Where a fusion's values lie: each dense and row-major. Any but a 0-d one is
// aligned to 64 bytes.
struct FusionBuffers {
  std::vector<proto::Address> operands;
  std::vector<proto::Address> results;
  proto::Address scratch;
  // Whether a result takes a parameter's memory, so that the kernels must do
  // nothing after a fault.
  bool commits = false;
};

class FusionCode {
 public:
  using Adapt = llvm::function_ref<void(Kernel&)>;

  // With `generic`, sizes and constants become arguments of the kernels.
  // Otherwise `adapt` may turn some into arguments, after scheduling.
  static FusionCode Lower(FusionOp fusion, const Backend& backend, bool generic,
                          Adapt adapt = nullptr);
  // For a `kernel` whose buffers are its operands and then one result. Bit `i`
  // of `overwritable` is `MayOverwrite(i, 0)`. A check gets no message.
  static FusionCode Generic(Kernel kernel, int operand_count,
                            uint64_t overwritable, const Backend& backend);

  // The operand that the only result updates in place, if any. The kernels
  // find its value in the result's memory, and do not use its own address.
  std::optional<int> TiedOperand() const;
  // Whether `result` may share the memory of `operand`, of the same size.
  bool MayOverwrite(int operand, int result) const;
  bool has_checks() const;
  int64_t scratch_bytes() const;

  // Appends the launches and checks to `program`.
  void AppendTo(proto::Program& program, const FusionBuffers& buffers,
                AddKernel add_kernel) const;

  // Horizontal fusion: up to `most_members` fusions with equal keys can share a
  // launch. The key is empty unless this one is a short, plain loop, and the
  // backend wants it.
  const std::string& horizontal_key() const;
  size_t most_members() const;

  struct Member {
    const FusionCode& code;
    FusionBuffers buffers;
  };
  // One launch for all `members`, which commit and do not depend on each other.
  static void AppendHorizontal(proto::Program& program,
                               llvm::ArrayRef<Member> members,
                               AddKernel add_kernel);

 private:
  struct Plan;
  static FusionCode Schedule(Plan plan, const Backend& backend, bool generic,
                             Adapt adapt);

  std::shared_ptr<const Plan> plan_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_PROGRAM_FUSION_CODE_H_
