#include "codegen/program/peak.h"

#include <cstdint>
#include <optional>
#include <utility>

#include "codegen/program/horizontal_fusion.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/invariants.h"
#include "passes/analysis/liveness.h"
#include "passes/schedule/schedule.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::OpResult;
using ::mlir::Value;

// A gather, a conversion and a change of layout may follow each other.
constexpr int kLongestChainOfCopies = 4;

// The operands that a result's elements come from.
mlir::ValueRange SourcesOf(OpResult result) {
  Operation* op = result.getOwner();
  return llvm::isa<CollectiveLike>(op)
             ? op->getOperands().slice(result.getResultNumber(), 1)
             : op->getOperands();
}

// The parameter that `value` is made from, with nothing else but scalars.
int32_t OnlyParameterOf(Value value) {
  for (int link = 0; link <= kLongestChainOfCopies; ++link) {
    value = StorageOf(value);
    if (auto argument = llvm::dyn_cast<mlir::BlockArgument>(value))
      return static_cast<int32_t>(argument.getArgNumber());
    Value only;
    for (Value source : SourcesOf(llvm::cast<OpResult>(value))) {
      if (CountOf(source) <= 1 || source == only) continue;
      if (only) return -1;
      only = source;
    }
    if (!only) break;
    value = only;
  }
  return -1;
}

int32_t CallThatMakes(OpResult result) {
  Operation* op = result.getOwner();
  mlir::Location location = op->getLoc();
  if (llvm::isa<CollectiveLike>(op)) {
    if (auto source = llvm::dyn_cast<OpResult>(StorageOf(SourcesOf(result)[0])))
      return CallThatMakes(source);
  } else if (llvm::isa<FusionOp>(op)) {
    Operation& yield = op->getRegion(0).front().back();
    location = yield.getOperand(result.getResultNumber()).getLoc();
  }
  const auto call = location->findInstanceOf<mlir::NameLoc>();
  return call ? OriginOf(call).value_or(-1) : -1;
}

HeldTensor Held(Value value, HeldTensor::Place place, size_t index) {
  const llvm::ArrayRef<int64_t> sizes = ShapeOf(value);
  return {.place = place,
          .index = static_cast<int32_t>(index),
          .bytes = BytesOf(value),
          .dtype = DTypeOf(value),
          .sizes = {sizes.begin(), sizes.end()}};
}

// A block of the arena, and the values that it holds one after another.
struct ArenaBlock {
  LiveRange life;
  llvm::SmallVector<std::pair<int, OpResult>, 1> values;  // With their times.
};

std::vector<ArenaBlock> BlocksOfArena(
    mlir::func::FuncOp function, const MemoryPlan& plan,
    absl::FunctionRef<BufferId(Value)> buffer_of) {
  // No two blocks begin at the same offset and time.
  llvm::MapVector<std::pair<int64_t, int>, ArenaBlock> blocks;
  int time = -1;
  size_t task = 0;
  for (Operation& op : function.front().without_terminator()) {
    if (IsView(&op) || !plan.runs(task++)) continue;
    if (!JoinsPrevious(&op) || time < 0) ++time;
    for (OpResult result : op.getResults()) {
      const BufferId buffer = buffer_of(result);
      const proto::Address address = plan.AddressOf({buffer});
      if (address.space() != proto::Address::ARENA || CountOf(result) == 0)
        continue;
      const LiveRange life = plan.LifeOf(buffer);
      ArenaBlock& block = blocks[{address.offset(), life.first}];
      block.life = life;
      block.values.emplace_back(time, result);
    }
  }
  const auto all = llvm::make_second_range(blocks);
  return {all.begin(), all.end()};
}

}  // namespace

std::vector<HeldTensor> HeldAtPeak(
    mlir::func::FuncOp function, const MemoryPlan& plan,
    absl::FunctionRef<BufferId(Value)> buffer_of) {
  std::vector<HeldTensor> held;
  for (auto [index, argument] : llvm::enumerate(function.getArguments())) {
    if (const std::optional<Hoisted> hoisted = Hoisted::Of(argument)) {
      held.push_back(
          Held(argument, HeldTensor::kTemporary, hoisted->arguments[0]));
    } else if (!function.getArgAttr(index, kScalarAttr)) {
      held.push_back(Held(argument, HeldTensor::kParameter, index));
    }
  }
  for (auto [index, result] :
       llvm::enumerate(function.front().back().getOperands())) {
    if (plan.donors()[index] == kNone)
      held.push_back(Held(result, HeldTensor::kResult, index));
  }

  const std::vector<ArenaBlock> blocks =
      BlocksOfArena(function, plan, buffer_of);
  const int peak = PeakOf(llvm::map_range(blocks, [](const ArenaBlock& block) {
                     return block.life;
                   })).time;
  for (const auto& [life, values] : blocks) {
    if (peak < life.first || peak > life.last) continue;
    OpResult value = values[0].second;
    for (const auto& [time, later] : values) {
      if (time <= peak) value = later;
    }
    HeldTensor& tensor =
        held.emplace_back(Held(value, HeldTensor::kTemporary, 0));
    tensor.index = OnlyParameterOf(value);
    tensor.origin = CallThatMakes(value);
  }
  return held;
}

}  // namespace tarry
