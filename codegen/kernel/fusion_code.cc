#include "codegen/kernel/fusion_code.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "codegen/cpu/schedule.h"
#include "codegen/cuda/schedule.h"
#include "codegen/kernel/backend.h"
#include "codegen/kernel/lowering.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

namespace tarry {
namespace {

// The pieces of a long concatenation share a kernel by being generic.
constexpr size_t kMostSpecializedPieces = 4;

std::string NameOf(const std::string& description) {
  const llvm::XXH128_hash_t hash =
      llvm::xxh3_128bits(llvm::arrayRefFromStringRef(description));
  return absl::StrFormat("k%016x%016x", hash.high64, hash.low64);
}

// Whether `kernel` reads `operand` only where it writes `result` afterwards.
bool ReadsWhereItWrites(const Kernel& kernel, int operand, int result) {
  const auto store = llvm::find_if(kernel.stores, [&](const Store& store) {
    return kernel.buffers[store.buffer].index == result;
  });
  return llvm::all_of(kernel.nodes, [&](const Node& node) {
    if (node.kind != Node::Kind::kLoad ||
        kernel.buffers[node.id].index != operand) {
      return true;
    }
    return store != kernel.stores.end() && store->kind == Store::Kind::kWrite &&
           store->index == node.operands[0] &&
           BytesOf(kernel.nodes[store->value].type) == BytesOf(node.type);
  });
}

}  // namespace

struct FusionCode::Plan {
  bool gpu;
  int operand_count;
  int result_count;
  std::optional<int> updated_operand;
  // As lowered, before any was split in two.
  std::vector<Kernel> whole;
  std::vector<ScheduledKernel> kernels;
  int64_t scratch_bytes = 0;
  std::optional<proto::Check> check;
};

FusionCode FusionCode::Lower(FusionOp fusion, const proto::Target& target,
                             bool generic) {
  Plan plan{.gpu = target.kind() == proto::Target::CUDA,
            .operand_count = static_cast<int>(fusion.getNumOperands()),
            .result_count = static_cast<int>(fusion.getNumResults()),
            .updated_operand = UpdatedOperand(fusion),
            .whole = LowerToKernels(fusion)};
  BufferRef scratch{.index = plan.operand_count + plan.result_count};
  const ScheduleOptions options{
      .target = target,
      .generic = generic || plan.whole.size() > kMostSpecializedPieces,
      .scratch = scratch};
  for (const Kernel& kernel : plan.whole) {
    (plan.gpu ? ScheduleForCuda : ScheduleForCpu)(kernel, options,
                                                  plan.kernels);
  }
  plan.scratch_bytes = scratch.offset;
  for (CheckOp check : fusion.getBody().getOps<CheckOp>()) {
    if (plan.kernels.empty()) break;
    plan.check.emplace().set_message(check.getMessage().str());
    plan.check->set_origin(check.getOrigin());
  }
  FusionCode code;
  code.plan_ = std::make_shared<const Plan>(std::move(plan));
  return code;
}

std::optional<int> FusionCode::TiedOperand(int /*result*/) const {
  return plan_->updated_operand;
}

bool FusionCode::MayOverwrite(int operand, int result) const {
  if (plan_->updated_operand) return operand == plan_->updated_operand;
  return plan_->whole.size() == 1 &&
         ReadsWhereItWrites(plan_->whole[0], operand,
                            plan_->operand_count + result);
}

bool FusionCode::has_checks() const { return plan_->check.has_value(); }

int64_t FusionCode::scratch_bytes() const { return plan_->scratch_bytes; }

void FusionCode::AppendTo(
    proto::Program& program, const FusionBuffers& buffers,
    absl::FunctionRef<int(KernelSource)> add_kernel) const {
  // A CPU device simply does not launch what follows a fault.
  const bool gated = buffers.commits && plan_->gpu;
  for (const ScheduledKernel& scheduled : plan_->kernels) {
    const Kernel& kernel = scheduled.kernel;
    proto::Launch& launch = *program.add_steps()->mutable_launch();
    for (auto [index, offset] : kernel.buffers) {
      const int result = index - plan_->operand_count;
      proto::Address& address = *launch.add_buffers();
      address = result < 0                     ? buffers.operands[index]
                : result < plan_->result_count ? buffers.results[result]
                                               : buffers.scratch;
      address.set_offset(address.offset() + offset);
    }
    if (gated || plan_->check) {
      launch.add_buffers()->set_space(proto::Address::FAULT);
    }
    launch.mutable_integers()->Add(kernel.integers.begin(),
                                   kernel.integers.end());
    if (plan_->check) {
      launch.add_integers(program.checks_size());
      *program.add_checks() = *plan_->check;
    }
    launch.set_tasks(scheduled.tasks);
    launch.set_threads(scheduled.threads);

    std::string description = absl::StrCat(
        scheduled.schedule, gated ? ", gated\n" : "\n", kernel.ToString());
    const std::string name = NameOf(description);
    launch.set_kernel(add_kernel(
        {.name = name,
         .compile = [plan = plan_, &scheduled, name, gated,
                     description =
                         std::move(description)](const DumpStage& dump) {
           if (dump) dump("txt", description);
           return scheduled.compile({scheduled.kernel, name, gated, dump});
         }}));
  }
}

}  // namespace tarry
