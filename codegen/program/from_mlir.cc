#include "codegen/program/from_mlir.h"

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "codegen/program/horizontal_fusion.h"
#include "codegen/program/notes.h"
#include "codegen/program/peak.h"
#include "codegen/program/writer.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "ir/strided.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/AsmState.h"
#include "passes/analysis/invariants.h"
#include "passes/schedule/rematerialize.h"
#include "passes/schedule/schedule.h"
#include "runtime/format/executable.h"
#include "support/status.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;
using ::mlir::func::FuncOp;

static_assert(Combiner{proto::Collective::ADD} == Combiner::kAdd &&
              Combiner{proto::Collective::MUL} == Combiner::kMul &&
              Combiner{proto::Collective::MIN} == Combiner::kMin &&
              Combiner{proto::Collective::MAX} == Combiner::kMax);

// Rejects any op that `Fuse` missed, which would silently give wrong numbers.
absl::Status CheckFused(FuncOp function, const Backend& backend) {
  for (Operation& op : function.front()) {
    if (IsView(&op)) continue;
    // A generated kernel relies on the checks of the pass that selects it.
    if (auto call = llvm::dyn_cast<CallOp>(op);
        call && !call.getViews() && backend.Generates(call.getRoutine())) {
      return absl::InvalidArgumentError(
          ("on this device, only the compiler may call the routine '" +
           call.getRoutine() + "'")
              .str());
    }
    bool valid =
        llvm::isa<FusionOp, CallOp, CollectiveLike, mlir::func::ReturnOp>(op);
    for (Value operand : op.getOperands()) {
      while (auto reshape = operand.getDefiningOp<ReshapeOp>())
        operand = reshape.getInput();
      valid &= !IsView(operand.getDefiningOp());
    }
    if (!valid) {
      return absl::InternalError(
          (op.getName().getStringRef() + " or its operand was not fused")
              .str());
    }
  }
  return absl::OkStatus();
}

Instruction CallInstruction(CallOp call, llvm::ArrayRef<StridedView> views) {
  auto step = std::make_unique<proto::Step>();
  step->mutable_call()->set_routine(call.getRoutine().str());
  step->mutable_call()->set_tunable(call.getTunable());
  step->set_operations(call.getWork());
  if (const mlir::DictionaryAttr parameters = call.getParametersAttr()) {
    for (const mlir::NamedAttribute parameter : parameters) {
      SetParameter(*step, parameter.getName().getValue(),
                   llvm::cast<mlir::DenseI64ArrayAttr>(parameter.getValue())
                       .asArrayRef());
    }
  }
  for (auto [number, view] : llvm::enumerate(views)) {
    *(number < call.getNumOperands() ? step->add_operands()
                                     : step->add_results()) =
        StridedOperand(DTypeOf(view.base), view.sizes, view.strides);
  }
  return Instruction(std::move(step));
}

Instruction CollectiveInstruction(Operation* op) {
  auto step = std::make_unique<proto::Step>();
  proto::Collective& collective = *step->mutable_collective();
  const auto set = [&](proto::Collective::Kind kind, Combiner combiner,
                       Split from, Split to) {
    collective.set_kind(kind);
    collective.set_combiner(static_cast<proto::Collective::Combiner>(combiner));
    if (from) *collective.mutable_from() = ToProto(from);
    if (to) *collective.mutable_to() = ToProto(to);
  };
  llvm::TypeSwitch<Operation*>(op)
      .Case([&](AllReduceOp x) {
        set(proto::Collective::ALL_REDUCE, x.getCombiner(), {}, {});
      })
      .Case([&](ReduceScatterOp x) {
        set(proto::Collective::REDUCE_SCATTER, x.getCombiner(), {},
            {x.getDim(), x.getUnit()});
      })
      .Case([&](AllGatherOp x) {
        set(proto::Collective::ALL_GATHER, {}, {x.getDim(), x.getUnit()}, {});
      })
      .Case([&](AllToAllOp x) {
        set(proto::Collective::ALL_TO_ALL, {}, {x.getDim(), x.getUnit()},
            {x.getToDim(), x.getToUnit()});
      });
  collective.set_axes(AxesOf(op).to_ulong());
  for (Value value : op->getOperands())
    *step->add_operands() = DenseOperand(DTypeOf(value), ShapeOf(value));
  for (Value value : op->getResults())
    *step->add_results() = DenseOperand(DTypeOf(value), ShapeOf(value));
  Instruction instruction(std::move(step));
  instruction.may_overlap =
      MayOverlap(op) && llvm::none_of(op->getResults(), [](Value result) {
        return result.use_empty() && CountOf(result) > 0;
      });
  return instruction;
}

// Lowers each fusion once, however often its function is planned.
class FusionCodes {
 public:
  FusionCodes(const Backend& backend, bool generic, FusionCode::Adapt adapt)
      : backend_(backend), generic_(generic), adapt_(adapt) {}

  const FusionCode& Lower(FusionOp fusion) {
    const auto [entry, is_new] = codes_.try_emplace(fusion);
    if (is_new)
      entry->second = FusionCode::Lower(fusion, backend_, generic_, adapt_);
    return entry->second;
  }

  // Null for a fusion that computes nothing.
  const FusionCode* Find(FusionOp fusion) const {
    const auto entry = codes_.find(fusion);
    return entry != codes_.end() ? &entry->second : nullptr;
  }

 private:
  const Backend& backend_;
  bool generic_;
  FusionCode::Adapt adapt_;
  llvm::DenseMap<Operation*, FusionCode> codes_;
};

// A function's instructions in their order, and the memory of their buffers.
struct PlannedProgram {
  std::vector<Operation*> ops;
  std::vector<Instruction> instructions;
  BufferTable table;
  MemoryPlan plan;
};

// A buffer for each stored value of a function, and an instruction for each op.
class Translation {
 public:
  Translation(FuncOp function, FusionCodes& codes) {
    int32_t derived = 0;
    for (auto [index, argument] : llvm::enumerate(function.getArguments())) {
      const int64_t bytes = BytesOf(argument);
      buffers_[argument] =
          function.getArgAttr(index, kScalarAttr) ? table_.AddScalar(bytes)
          : function.getArgAttr(index, kDerivedAttr)
              ? table_.Add({bytes, proto::Address::DERIVED, derived++})
              : table_.AddParameter(bytes);
    }
    for (Operation& op : function.front().without_terminator()) {
      if (IsView(&op)) continue;
      for (Value result : op.getResults())
        buffers_[result] = table_.Add({BytesOf(result)});
      if (auto call = llvm::dyn_cast<CallOp>(op)) {
        AddCall(call);
      } else if (llvm::isa<CollectiveLike>(op)) {
        Add(&op, CollectiveInstruction(&op));
      } else if (llvm::all_of(op.getResults(), [](Value result) {
                   return CountOf(result) == 0;
                 })) {
        Add(&op, Instruction(std::make_unique<proto::Step>()));
      } else {
        Instruction& fusion =
            Add(&op, Instruction(codes.Lower(llvm::cast<FusionOp>(op))));
        fusion.results[0].tied = fusion.code->TiedOperand().value_or(kNone);
        fusion.undoes = op.hasAttr(kUndoesAttr);
      }
    }
  }

  BufferId BufferOf(Value value) const { return buffers_.at(StorageOf(value)); }

  bool MayShare(mlir::OpResult result, Value storage) const {
    return instructions_.find(result.getOwner())
        ->second.MayShare(static_cast<int>(result.getResultNumber()),
                          BufferOf(storage));
  }

  // Call it after scheduling, which declines some donors. It takes the
  // instructions away.
  absl::StatusOr<PlannedProgram> Plan(FuncOp function, const Backend& backend) {
    PlannedProgram planned = {.table = TableWithOutputs(function)};
    for (Operation& op : function.front().without_terminator()) {
      if (IsView(&op)) continue;
      planned.ops.push_back(&op);
      planned.instructions.push_back(
          std::move(instructions_.find(&op)->second));
      planned.instructions.back().joins_previous = JoinsPrevious(&op);
    }
    ASSIGN_OR_RETURN(planned.plan,
                     PlanMemory(planned.table, planned.instructions, backend));
    return planned;
  }

 private:
  BufferTable TableWithOutputs(FuncOp function) const {
    BufferTable table = table_;
    for (auto [number, value] :
         llvm::enumerate(function.front().back().getOperands())) {
      const std::optional<int> donor = DonorOf(function, number);
      table.outputs.push_back(
          {BufferOf(value),
           donor ? BufferOf(function.getArgument(*donor)) : kNone});
    }
    return table;
  }

  Instruction& Add(Operation* op, Instruction instruction) {
    for (Value operand : op->getOperands())
      instruction.operands.push_back({BufferOf(operand)});
    for (Value result : op->getResults())
      instruction.results.push_back({BufferOf(result)});
    return instructions_.try_emplace(op, std::move(instruction)).first->second;
  }

  void AddCall(CallOp call) {
    const llvm::SmallVector<StridedView> views = ViewsOf(call);
    Instruction& instruction = Add(call, CallInstruction(call, views));
    for (auto [access, view] : llvm::zip(
             llvm::concat<Access>(instruction.operands, instruction.results),
             views)) {
      access.offset = view.offset * BytesOf(ElementOf(view.base));
    }
    for (auto [result, alias] :
         llvm::zip(instruction.results,
                   call.getAliases().value_or(llvm::ArrayRef<int64_t>()))) {
      result.tied = static_cast<int32_t>(alias);
    }
  }

  BufferTable table_;
  llvm::DenseMap<Value, BufferId> buffers_;
  llvm::DenseMap<Operation*, Instruction> instructions_;
};

// A line for each stored value, under its name in the printed function.
std::string ListBuffers(FuncOp function, const Translation& translation,
                        const MemoryPlan& plan) {
  std::string text;
  llvm::raw_string_ostream out(text);
  mlir::AsmState names(function);
  out << "arena: " << plan.arena_bytes() << " bytes\n";
  int time = -1;
  size_t task = 0;
  for (Operation& op : function.front().without_terminator()) {
    if (IsView(&op) || !plan.runs(task++)) continue;
    if (!JoinsPrevious(&op)) ++time;
    out << "op " << time << ": " << op.getName() << "\n";
    for (Value result : op.getResults()) {
      const BufferId buffer = translation.BufferOf(result);
      const proto::Address address = plan.AddressOf({buffer});
      result.printAsOperand(out << "  ", names);
      out << " : " << result.getType() << " in " << ToString(address);
      if (address.space() == proto::Address::ARENA) {
        const LiveRange life = plan.LifeOf(buffer);
        out << ", " << life.bytes << " bytes held from op " << life.first
            << " to op " << life.last;
      }
      out << "\n";
    }
  }
  return text;
}

// Brings a scheduled function within the budget, or as near to it as it can.
absl::StatusOr<Recomputation> FitBudget(FuncOp function, const Backend& backend,
                                        const PassOptions& options,
                                        FusionCodes& codes) {
  const auto plan_peak = [&]() -> absl::StatusOr<int64_t> {
    ASSIGN_OR_RETURN(const PlannedProgram planned,
                     Translation(function, codes).Plan(function, backend));
    return planned.plan.peak_bytes();
  };
  const Translation translation(function, codes);
  const auto may_share = std::bind_front(&Translation::MayShare, &translation);
  if (!options.device.launches_early && !backend.traits().fuses_horizontally)
    return Rematerialize(function, options, may_share, plan_peak);

  // An update that runs last holds its gradient until then. So updates run as
  // soon as they can, and go last again only if there turns out to be room.
  SplitHorizontalFusions(function);
  DeviceModel eager = options.device;
  eager.launches_early = false;
  Schedule(function, eager, may_share);
  ASSIGN_OR_RETURN(const Recomputation recomputation,
                   Rematerialize(function, options, may_share, plan_peak));
  const auto order =
      llvm::to_vector(llvm::make_pointer_range(function.front()));
  if (options.device.launches_early) DeferUpdates(function);
  FuseHorizontally(function, std::bind_front(&FusionCodes::Find, &codes));
  ASSIGN_OR_RETURN(const int64_t peak, plan_peak());
  if (peak > options.memory_budget) {
    SplitHorizontalFusions(function);
    for (Operation* op : order)
      op->moveBefore(&function.front(), function.front().end());
  }
  return recomputation;
}

}  // namespace

absl::StatusOr<BuiltProgram> BuildProgram(FuncOp function,
                                          const Backend& backend,
                                          const PassOptions& options,
                                          bool generic, FusionCode::Adapt adapt,
                                          AddKernel add_kernel,
                                          Dumper& dumper) {
  RETURN_IF_ERROR(CheckFused(function, backend));
  FusionCodes codes(backend, generic, adapt);
  Translation translation(function, codes);
  Schedule(function, options.device,
           std::bind_front(&Translation::MayShare, &translation));
  FuseHorizontally(function, std::bind_front(&FusionCodes::Find, &codes));
  RETURN_IF_ERROR(dumper.After("schedule", function));
  ASSIGN_OR_RETURN(PlannedProgram planned, translation.Plan(function, backend));

  Recomputation recomputation;
  if (options.memory_budget > 0 &&
      planned.plan.peak_bytes() > options.memory_budget) {
    ASSIGN_OR_RETURN(recomputation,
                     FitBudget(function, backend, options, codes));
    RETURN_IF_ERROR(dumper.After("rematerialize", function));
    translation = Translation(function, codes);
    ASSIGN_OR_RETURN(planned, translation.Plan(function, backend));
  }
  RETURN_IF_ERROR(dumper.Dump("buffers.txt", [&] {
    return ListBuffers(function, translation, planned.plan);
  }));
  const auto label = [&](size_t index, int step, proto::Program& program) {
    LabelSteps(planned.ops[index], step, program);
  };
  return BuiltProgram{
      .program = WriteProgram(planned.table, planned.instructions, planned.plan,
                              backend, add_kernel, label),
      .forecast = {.peak_bytes = planned.plan.peak_bytes(),
                   .recompute_seconds = recomputation.seconds,
                   .held = HeldAtPeak(
                       function, planned.plan,
                       std::bind_front(&Translation::BufferOf, &translation))},
      .recomputed_flops = recomputation.flops};
}

}  // namespace tarry
