// The kernels that compute one fusion.

#ifndef TARRY_CODEGEN_KERNEL_FUSION_CODE_H_
#define TARRY_CODEGEN_KERNEL_FUSION_CODE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ir/dialect.h"
#include "runtime/executable.pb.h"

namespace tarry {

struct Kernel;

// A kernel that has not been through LLVM.
struct KernelSource {
  // A hash of all that the code depends on, but for tarry's own version.
  std::string name;
  // Gives `proto::Kernel::code`, on any thread. `dump`, unless empty, is handed
  // a file extension and the text of each stage.
  using Dump = std::function<void(llvm::StringRef, llvm::StringRef)>;
  std::function<absl::StatusOr<std::string>(const Dump& dump)> compile;
};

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
  // Otherwise `adapt` may make some so, once each kernel has its schedule.
  static FusionCode Lower(FusionOp fusion, const proto::Target& target,
                          bool generic, Adapt adapt = nullptr);
  // For a `kernel` whose buffers are its operands and then one result. If it
  // has a check, that gets no message.
  static FusionCode Generic(Kernel kernel, int operand_count,
                            const proto::Target& target);

  // The operand that `result` updates in place, if any: the result's memory
  // must hold that operand's value beforehand. The kernels do not read the
  // operand's own address.
  std::optional<int> TiedOperand(int result) const;
  // Whether `result` may share the memory of `operand`, of the same size.
  bool MayOverwrite(int operand, int result) const;
  bool has_checks() const;
  int64_t scratch_bytes() const;

  // Appends the launches and checks to `program`. `add_kernel` gives a kernel's
  // index in the executable.
  void AppendTo(proto::Program& program, const FusionBuffers& buffers,
                absl::FunctionRef<int(KernelSource)> add_kernel) const;

  // Fusions with equal keys can share a launch, up to so many of them. The key
  // is empty unless this one is a short, plain loop on a GPU.
  const std::string& bundle_key() const;
  size_t most_in_bundle() const;

  struct Member {
    const FusionCode& code;
    FusionBuffers buffers;
  };
  // One launch for all `members`, which commit and do not depend on each other.
  static void AppendBundle(proto::Program& program,
                           llvm::ArrayRef<Member> members,
                           absl::FunctionRef<int(KernelSource)> add_kernel);

 private:
  struct Plan;
  static FusionCode Schedule(Plan plan, const proto::Target& target,
                             bool generic, Adapt adapt);

  std::shared_ptr<const Plan> plan_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_FUSION_CODE_H_
