#include "passes/schedule/recipes.h"

#include <algorithm>
#include <utility>

#include "ir/graph.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/MathExtras.h"
#include "mlir/IR/IRMapping.h"
#include "passes/analysis/copies.h"
#include "passes/analysis/cost.h"
#include "passes/schedule/rematerialize.h"
#include "support/math.h"

namespace tarry::remat {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

// What any step takes, however small.
constexpr double kLaunchSeconds = 2e-6;
// Sizes and times are capped, so that their sums cannot overflow.
constexpr int64_t kMostBytes = int64_t{1} << 44;
constexpr double kMostSeconds = 1e3;

int64_t CappedBytes(Value value) {
  return std::min(BytesOf(value), kMostBytes);
}

int64_t Nanoseconds(double seconds) {
  return static_cast<int64_t>(1e9 *
                              std::min(seconds + kLaunchSeconds, kMostSeconds));
}

// The time of a kernel with `points` points. It reads no more of an input than
// that, as when it looks up rows of a table.
template <typename Ops>
double KernelSeconds(Ops&& ops, mlir::ValueRange inputs,
                     mlir::ValueRange results, int64_t points,
                     const DeviceSpeeds& speeds) {
  double seconds = 0;
  for (Operation* op : ops) {
    if (!llvm::isa<MovementLike, YieldOp>(op))
      seconds += ArithmeticSeconds(op, speeds);
  }
  for (Value input : inputs) {
    seconds += static_cast<double>(std::min(CountOf(input), points) *
                                   BytesOf(ElementOf(input))) /
               speeds.memory_bytes_per_second;
  }
  for (Value result : results) seconds += MemorySeconds(result, speeds);
  return seconds;
}

double SecondsOf(Operation* op, const DeviceSpeeds& speeds) {
  if (llvm::isa<CollectiveLike>(op)) return 0;
  auto fusion = llvm::dyn_cast<FusionOp>(op);
  if (!fusion) return Seconds(op, speeds);
  return KernelSeconds(llvm::make_pointer_range(fusion.getBody().front()),
                       op->getOperands(), op->getResults(),
                       Product(fusion.getDomain()), speeds);
}

// Whether a copy of `op` has no effect but to give the same bits, at a known
// cost.
bool IsRepeatable(Operation* op, const DeviceModel& device) {
  if (IsBarrier(op)) return false;
  auto fusion = llvm::dyn_cast<FusionOp>(op);
  if (!fusion) return FlopsOf(op) > 0;
  return !device.scatters_race || fusion.getBody().getOps<ScatterOp>().empty();
}

}  // namespace

Recipes::Recipes(mlir::func::FuncOp function, const DeviceModel& device,
                 MayShare may_share)
    : function_(function), device_(device) {
  FindValues();
  for (Operation& op : function.front().without_terminator()) {
    if (!IsView(&op)) AddOp(&op, may_share);
  }
  for (RecipeId id = 0; id < dataflow_.op_count; ++id) AddWaysToRepeat(id);
}

void Recipes::FindValues() {
  llvm::DenseSet<Value> returned;
  llvm::DenseMap<Value, Value> donors;
  for (auto [number, result] :
       llvm::enumerate(function_.front().back().getOperands())) {
    returned_.push_back({StorageOf(result), result.getType()});
    returned.insert(StorageOf(result));
    if (const std::optional<int> donor = DonorOf(function_, number))
      donors[StorageOf(result)] = function_.getArgument(*donor);
  }
  // The tensor that is gathered, and the axes along which it is.
  using Gather = std::pair<int64_t, uint64_t>;
  llvm::DenseMap<Gather, Value> gathers;
  for (Operation& op : function_.front().without_terminator()) {
    if (IsView(&op)) continue;
    llvm::SmallDenseSet<Value> defined;
    for (const mlir::OpResult result : op.getResults()) {
      if (const Value donor = donors.lookup(result))
        overwritten_at_[donor] = dataflow_.op_count;
      if (returned.contains(result)) continue;
      if (const auto tensors =
              op.getAttrOfType<mlir::DenseI64ArrayAttr>(kGathersAttr)) {
        const Gather key = {tensors[result.getResultNumber()],
                            AxesOf(&op).to_ulong()};
        const Value first = gathers.try_emplace(key, result).first->second;
        if (defined.insert(first).second && first != result) {
          first_copies_[result] = first;
          continue;
        }
      }
      temporaries_[result] = static_cast<ValueId>(dataflow_.values.size());
      dataflow_.values.push_back({CappedBytes(result)});
    }
    ++dataflow_.op_count;
  }
}

Value Recipes::FirstCopyOf(Value value) const {
  const Value storage = StorageOf(value);
  return first_copies_.lookup_or(storage, storage);
}

void Recipes::AddOp(Operation* op, MayShare may_share) {
  Recipe recipe = {.nanoseconds = Nanoseconds(SecondsOf(op, device_.speeds)),
                   .pinned = IsBarrier(op)};
  Source source = {.op = op, .instances = {op}};
  for (Value operand : op->getOperands())
    source.operands.push_back({FirstCopyOf(operand), operand.getType()});
  for (const mlir::OpResult result : op->getResults()) {
    source.results.push_back(FirstCopyOf(result));
    const ValueId output = temporaries_.lookup_or(FirstCopyOf(result), kNone);
    recipe.pinned |= output == kNone;
    for (Value operand : op->getOperands()) {
      const ValueId input = temporaries_.lookup_or(FirstCopyOf(operand), kNone);
      if (input != kNone && output != kNone &&
          BytesOf(operand) == BytesOf(result) &&
          may_share(result, StorageOf(operand))) {
        recipe.in_place.emplace_back(input, output);
      }
    }
  }
  Add(std::move(recipe), std::move(source));
}

void Recipes::AddWaysToRepeat(RecipeId id) {
  if (dataflow_.recipes[id].outputs.empty() ||
      !IsRepeatable(sources_[id].op, device_)) {
    return;
  }
  Source source = sources_[id];
  if (llvm::isa<FusionOp>(source.op) && source.results.size() > 1) {
    for (unsigned result = 0; result < source.results.size(); ++result) {
      if (temporaries_.contains(source.results[result]))
        AddSlice(source, result);
    }
  }
  if (dataflow_.recipes[id].pinned) {
    // A copy writes what the function returns into scratch memory instead.
    Recipe copy = {.in_place = dataflow_.recipes[id].in_place,
                   .nanoseconds = dataflow_.recipes[id].nanoseconds};
    source.instances.clear();
    for (Value& result : source.results) {
      if (!temporaries_.contains(result))
        copy.scratch_bytes += CappedBytes(std::exchange(result, nullptr));
    }
    id = Add(std::move(copy), std::move(source));
  }
  for (const ValueId output : dataflow_.recipes[id].outputs)
    dataflow_.values[output].whole = id;
}

void Recipes::AddSlice(const Source& whole, unsigned result) {
  mlir::Block& body = llvm::cast<FusionOp>(whole.op).getBody().front();
  const mlir::OperandRange yielded = body.back().getOperands();
  Source source = {.op = whole.op, .results = {whole.results[result]}};
  if (!yielded[result].getDefiningOp()) return;
  llvm::SmallSetVector<Value, 16> needed;
  needed.insert(yielded[result]);
  for (size_t next = 0; next < needed.size(); ++next) {
    const Value value = needed[next];
    const auto sibling = llvm::find(yielded, value);
    Operation* op = value.getDefiningOp();
    if (op == nullptr) {
      source.slice_inputs.push_back(value);
      source.operands.push_back(
          whole
              .operands[llvm::cast<mlir::BlockArgument>(value).getArgNumber()]);
    } else if (next > 0 && sibling != yielded.end()) {
      source.slice_inputs.push_back(value);
      source.operands.push_back(
          {whole.results[sibling - yielded.begin()], value.getType()});
    } else if (llvm::isa<ReduceOp, ScanOp, ScatterOp>(op)) {
      return;  // Another kernel might combine the terms in another order.
    } else {
      source.slice.push_back(op);
      needed.insert_range(op->getOperands());
    }
  }
  llvm::sort(source.slice,
             [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
  const double seconds =
      KernelSeconds(source.slice, source.slice_inputs, source.results,
                    CountOf(yielded[result]), device_.speeds);
  dataflow_.values[temporaries_.at(whole.results[result])].slice =
      Add({.nanoseconds = Nanoseconds(seconds)}, std::move(source));
}

RecipeId Recipes::Add(Recipe recipe, Source source) {
  llvm::SmallSetVector<ValueId, 8> inputs;
  for (const Operand& operand : source.operands) {
    if (temporaries_.contains(operand.storage))
      inputs.insert(temporaries_.at(operand.storage));
    recipe.deadline = std::min(
        recipe.deadline, overwritten_at_.lookup_or(operand.storage, INT_MAX));
  }
  recipe.inputs.assign(inputs.begin(), inputs.end());
  for (Value result : source.results) {
    if (result && temporaries_.contains(result))
      recipe.outputs.push_back(temporaries_.at(result));
  }
  dataflow_.recipes.push_back(std::move(recipe));
  sources_.push_back(std::move(source));
  return static_cast<RecipeId>(sources_.size() - 1);
}

Operation* Recipes::Instantiate(const Source& source,
                                mlir::ValueRange operands) const {
  mlir::OpBuilder builder(source.op->getContext());
  if (source.slice.empty()) return source.op->clone();
  const Value result = source.slice.back()->getResult(0);
  auto fusion =
      builder.create<FusionOp>(result.getLoc(), result.getType(), operands,
                               ShapeOf(result), llvm::ArrayRef<int64_t>());
  mlir::Block& body = fusion.getBody().emplaceBlock();
  mlir::IRMapping values;
  for (Value input : source.slice_inputs)
    values.map(input, body.addArgument(input.getType(), input.getLoc()));
  builder.setInsertionPointToEnd(&body);
  for (Operation* op : source.slice) builder.clone(*op, values);
  builder.create<YieldOp>(result.getLoc(), values.lookup(result));
  return fusion;
}

void Recipes::Apply(llvm::ArrayRef<RecipeId> sequence) {
  mlir::Block& block = function_.front();
  Operation* const end = block.getTerminator();
  for (Operation& op : block) {
    for (mlir::OpOperand& operand : op.getOpOperands()) operand.drop();
  }
  while (&block.front() != end) {
    Operation& op = block.front();
    IsView(&op) ? op.erase() : op.moveBefore(&unused_, unused_.end());
  }

  mlir::OpBuilder builder(end);
  mlir::IRMapping latest;
  const auto read = [&](const Operand& operand) -> Value {
    const Value value = latest.lookupOrDefault(operand.storage);
    if (value.getType() == operand.type) return value;
    return builder.create<ReshapeOp>(value.getLoc(), operand.type, value);
  };
  std::vector<size_t> used(sources_.size());
  for (const RecipeId id : sequence) {
    Source& source = sources_[id];
    const auto operands = llvm::map_to_vector(source.operands, read);
    if (used[id] == source.instances.size()) {
      source.instances.push_back(Instantiate(source, operands));
      source.instances.back()->setDiscardableAttr(kRecomputedAttr,
                                                  builder.getUnitAttr());
      unused_.push_back(source.instances.back());
    }
    Operation* op = source.instances[used[id]++];
    op->moveBefore(end);
    op->setOperands(operands);
    for (auto [original, result] :
         llvm::zip(source.results, op->getResults())) {
      if (original) latest.map(original, result);
    }
  }
  end->setOperands(llvm::map_to_vector(returned_, read));
}

int64_t Recipes::FlopsOf(llvm::ArrayRef<RecipeId> sequence) const {
  uint64_t flops = 0;
  for (const RecipeId id : sequence)
    flops =
        llvm::SaturatingAdd<uint64_t>(flops, tarry::FlopsOf(sources_[id].op));
  return static_cast<int64_t>(std::min<uint64_t>(flops, INT64_MAX));
}

}  // namespace tarry::remat
