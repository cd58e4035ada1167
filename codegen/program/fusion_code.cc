#include "codegen/program/fusion_code.h"

#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "codegen/kernel/ir/work.h"
#include "codegen/kernel/lower/lowering.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

namespace tarry {
namespace {

// The pieces of a long concatenation share a kernel by being generic.
constexpr size_t kMostSpecializedPieces = 4;
// A longer loop hides its launch cost, and should run while its input is hot.
constexpr int64_t kLongestMemberLoop = 1 << 20;
// CUDA's parameters may take 4 KiB.
constexpr size_t kMostWords = 512;

// Vector alignment depends on the strides, even on those that are arguments.
std::string DescribeAlignment(const Kernel& kernel, int64_t alignment) {
  std::string text;
  const auto add = [&](const Number& number) {
    if (number.is_fixed()) return;
    absl::StrAppend(&text, ", $", number.slot, " by ",
                    std::gcd(number.value, alignment));
  };
  for (const Expr& expr : kernel.exprs) {
    if (expr.kind != Expr::Kind::kAffine || alignment == 1) continue;
    add(expr.number);
    llvm::for_each(expr.coefficients, add);
  }
  return text;
}

std::string Describe(const ScheduledKernel& scheduled, bool gated) {
  return absl::StrCat(scheduled.schedule,
                      DescribeAlignment(scheduled.kernel, scheduled.alignment),
                      gated ? ", gated\n" : "\n", scheduled.kernel.ToString());
}

std::string NameOf(const ScheduledKernel& scheduled, bool gated) {
  const llvm::XXH128_hash_t hash = llvm::xxh3_128bits(
      llvm::arrayRefFromStringRef(Describe(scheduled, gated)));
  return absl::StrCat("k", absl::Hex(hash.high64, absl::kZeroPad16),
                      absl::Hex(hash.low64, absl::kZeroPad16));
}

// The kernel with its length as an argument, if it is worth fusing
// horizontally.
std::optional<ScheduledKernel> AsMember(ScheduledKernel scheduled) {
  Kernel& kernel = scheduled.kernel;
  if (kernel.extents.size() != 1 || kernel.inner != 0 || kernel.HasCheck() ||
      !kernel.integers.empty() ||
      kernel.extents[0].value > kLongestMemberLoop) {
    return std::nullopt;
  }
  kernel.MakeArgument(kernel.extents[0]);
  return scheduled;
}

void AddBuffers(const Kernel& kernel, int operand_count,
                const FusionBuffers& buffers, proto::Launch& launch) {
  for (auto [index, offset] : kernel.buffers) {
    const int64_t result = index - operand_count;
    proto::Address& address = *launch.add_buffers();
    address = result < 0                             ? buffers.operands[index]
              : result < std::ssize(buffers.results) ? buffers.results[result]
                                                     : buffers.scratch;
    address.set_offset(address.offset() + offset);
  }
}

// `owner` keeps `scheduled` alive.
KernelSource SourceOf(std::shared_ptr<const void> owner,
                      const ScheduledKernel& scheduled, const std::string& name,
                      bool gated, int64_t members = 1) {
  return {.name = name,
          .compile = [owner = std::move(owner), &scheduled, name, gated,
                      members](const DumpStage& dump) {
            if (dump) dump("txt", Describe(scheduled, gated));
            return scheduled.compile(
                {scheduled.kernel, name, gated, dump, members});
          }};
}

// Whether `kernel` reads `operand` only where it writes `result` afterwards.
bool ReadsWhereItWrites(const Kernel& kernel, int operand, int result) {
  const auto store = llvm::find_if(kernel.stores, [&](const Store& store) {
    return kernel.buffers[store.buffer].index == result;
  });
  return llvm::all_of(kernel.exprs, [&](const Expr& expr) {
    if (expr.kind != Expr::Kind::kLoad ||
        kernel.buffers[expr.id].index != operand) {
      return true;
    }
    return store != kernel.stores.end() && store->kind == Store::Kind::kWrite &&
           store->index == expr.operands[0] &&
           BytesOf(kernel.exprs[store->value].type) == BytesOf(expr.type);
  });
}

}  // namespace

struct FusionCode::Plan {
  bool gates_commits = false;
  int operand_count;
  int result_count;
  std::optional<int> updated_operand;
  std::optional<uint64_t> overwritable;  // If unset, derived from `whole`.
  // As lowered, before any was split in two.
  std::vector<Kernel> whole;
  std::vector<ScheduledKernel> kernels;
  std::vector<std::string> names;  // Of the kernels, unless gated.
  std::vector<Work> work;          // A split kernel's is all in its first part.
  int64_t scratch_bytes = 0;
  std::optional<proto::Check> check;
  std::optional<ScheduledKernel> member;  // Of a horizontal fusion.
  std::string horizontal_key;
};

FusionCode FusionCode::Lower(FusionOp fusion, const Backend& backend,
                             bool generic, Adapt adapt) {
  Plan plan{.operand_count = static_cast<int>(fusion.getNumOperands()),
            .result_count = static_cast<int>(fusion.getNumResults()),
            .updated_operand = UpdatedOperand(fusion),
            .whole = LowerToKernels(fusion)};
  for (CheckOp check : fusion.getBody().getOps<CheckOp>()) {
    if (plan.whole.empty()) break;
    plan.check.emplace().set_message(check.getMessage().str());
    plan.check->set_origin(check.getOrigin());
  }
  return Schedule(std::move(plan), backend, generic, adapt);
}

FusionCode FusionCode::Generic(Kernel kernel, int operand_count,
                               uint64_t overwritable, const Backend& backend) {
  Plan plan{.operand_count = operand_count,
            .result_count = 1,
            .overwritable = overwritable};
  if (kernel.HasCheck()) plan.check.emplace();
  plan.whole.push_back(std::move(kernel));
  return Schedule(std::move(plan), backend, /*generic=*/true, nullptr);
}

FusionCode FusionCode::Schedule(Plan plan, const Backend& backend, bool generic,
                                Adapt adapt) {
  plan.gates_commits = backend.traits().launches_after_fault;
  BufferRef scratch{.index = plan.operand_count + plan.result_count};
  const ScheduleOptions options{
      .target = backend.target(),
      .generic = generic || plan.whole.size() > kMostSpecializedPieces,
      .scratch = scratch};
  for (const Kernel& kernel : plan.whole) {
    plan.work.push_back(WorkOf(kernel));
    backend.Schedule(kernel, options, plan.kernels);
    plan.work.resize(plan.kernels.size());
  }
  plan.scratch_bytes = scratch.offset;
  if (backend.traits().fuses_horizontally && !options.generic &&
      plan.kernels.size() == 1 && !plan.updated_operand) {
    plan.member = AsMember(plan.kernels[0]);
    if (plan.member) plan.horizontal_key = NameOf(*plan.member, /*gated=*/true);
  }
  for (ScheduledKernel& scheduled : plan.kernels) {
    if (adapt && !options.generic) adapt(scheduled.kernel);
    plan.names.push_back(NameOf(scheduled, /*gated=*/false));
  }
  FusionCode code;
  code.plan_ = std::make_shared<const Plan>(std::move(plan));
  return code;
}

std::optional<int> FusionCode::TiedOperand() const {
  return plan_->updated_operand;
}

bool FusionCode::MayOverwrite(int operand, int result) const {
  if (plan_->overwritable)
    return operand < 64 && (*plan_->overwritable >> operand & 1) != 0;
  if (plan_->updated_operand) return operand == plan_->updated_operand;
  return plan_->whole.size() == 1 &&
         ReadsWhereItWrites(plan_->whole[0], operand,
                            plan_->operand_count + result);
}

bool FusionCode::has_checks() const { return plan_->check.has_value(); }

int64_t FusionCode::scratch_bytes() const { return plan_->scratch_bytes; }

void FusionCode::AppendTo(proto::Program& program, const FusionBuffers& buffers,
                          AddKernel add_kernel) const {
  const bool gated = buffers.commits && plan_->gates_commits;
  for (auto [scheduled, ungated, work] :
       llvm::zip(plan_->kernels, plan_->names, plan_->work)) {
    const Kernel& kernel = scheduled.kernel;
    proto::Step& step = *program.add_steps();
    step.set_bytes(work.bytes);
    step.set_operations(work.operations);
    proto::Launch& launch = *step.mutable_launch();
    AddBuffers(kernel, plan_->operand_count, buffers, launch);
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
    launch.set_fewest_threads(scheduled.fewest_threads);

    const std::string name = gated ? NameOf(scheduled, gated) : ungated;
    launch.set_kernel(add_kernel(SourceOf(plan_, scheduled, name, gated)));
  }
}

const std::string& FusionCode::horizontal_key() const {
  return plan_->horizontal_key;
}

size_t FusionCode::most_members() const {
  // Each member also has a fault record, a length and a first task.
  return kMostWords / (plan_->member->kernel.buffers.size() + 3);
}

void FusionCode::AppendHorizontal(proto::Program& program,
                                  llvm::ArrayRef<Member> members,
                                  AddKernel add_kernel) {
  proto::Step& step = *program.add_steps();
  proto::Launch& launch = *step.mutable_launch();
  for (const auto& [code, buffers] : members) {
    const ScheduledKernel& scheduled = *code.plan_->member;
    step.set_bytes(step.bytes() + code.plan_->work[0].bytes);
    step.set_operations(step.operations() + code.plan_->work[0].operations);
    AddBuffers(scheduled.kernel, code.plan_->operand_count, buffers, launch);
    launch.add_buffers()->set_space(proto::Address::FAULT);
    launch.add_integers(scheduled.kernel.integers[0]);
    launch.add_integers(launch.tasks());
    launch.set_tasks(launch.tasks() + scheduled.tasks);
    launch.set_threads(scheduled.threads);
  }
  const std::shared_ptr<const Plan>& plan = members[0].code.plan_;
  launch.set_kernel(add_kernel(
      SourceOf(plan, *plan->member,
               absl::StrCat(plan->horizontal_key, "x", members.size()),
               /*gated=*/true, std::ssize(members))));
}

}  // namespace tarry
