#include "passes/implicit/sparse.h"

#include <cstdint>
#include <optional>
#include <utility>

#include "ir/strided.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "passes/implicit/analysis.h"
#include "passes/rules.h"
#include "support/recompute.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;
using Ints = llvm::ArrayRef<int64_t>;
using enum ScalarFunction;

constexpr size_t kMostUpdates = 8;

// Values to add, and for each dimension where. All have one shape.
struct Updates {
  Value values;
  llvm::SmallVector<Value> indices;
};

// A value as a sum.
struct Parts {
  Value dense;
  llvm::SmallVector<Updates, 1> sparse;
};

// Sets of operands, as bits, in which a function is linear jointly.
llvm::SmallVector<unsigned> LinearOperands(MapOp op) {
  // clang-format off
  switch (op.getFunction()) {
    case kNeg: case kConvert: case kDiv: return {0b1};
    case kAdd: case kSub:                return {0b11};
    case kMul:                           return {0b01, 0b10};
    case kSelect:                        return {0b110};
    case kFma:                           return {0b101, 0b110};
    default:                             return {};
  }
  // clang-format on
}

class Carrier {
 public:
  explicit Carrier(mlir::Block& block)
      : implicit_(ImplicitValues::ByAnyMeans(block)),
        b_(block.getParentOp()->getContext()) {}

  bool Run(mlir::Block& block) {
    for (Operation& op : block) {
      const auto has_parts = [&](Value value) {
        return parts_.contains(value);
      };
      if (!llvm::isa<ScatterOp>(op) &&
          llvm::none_of(op.getOperands(), has_parts)) {
        continue;
      }
      b_.InsertBefore(&op);
      std::optional<Parts> parts =
          llvm::TypeSwitch<Operation*, std::optional<Parts>>(&op)
              .Case<ScatterOp, MapOp, ReindexOp, ReshapeOp, ReduceOp, DotOp>(
                  [&](auto op) { return Carry(op); })
              .Default([](Operation*) { return std::nullopt; });
      if (!parts || parts->sparse.size() > kMostUpdates) continue;
      Value result = op.getResult(0);
      if (implicit_.Contains(result)) {
        parts_[result] = *std::move(parts);
      } else if (llvm::isa<ReduceOp, DotOp>(op)) {
        result.replaceAllUsesWith(Join(*parts));
      }
    }
    return !parts_.empty();
  }

 private:
  Parts PartsOf(Value value) const {
    return parts_.lookup_or(value, Parts{.dense = value});
  }

  Value Join(const Parts& parts) {
    Value sum = parts.dense;
    for (const auto& [values, indices] : parts.sparse) {
      sum = indices.empty()
                ? b_.Map(kAdd, {sum, b_.Reduce(Combiner::kAdd, values,
                                               AllDims(values))})
                : b_.Scatter(Combiner::kAdd, sum, values, indices,
                             Shape(indices.size(), -1));
    }
    return sum;
  }

  static Shape AllDims(Value value) {
    return FirstDims(TypeOf(value).getRank());
  }

  Value At(Value value, llvm::ArrayRef<Value> indices) {
    return b_.Gather(value, indices, Shape(indices.size(), -1),
                     ShapeOf(indices[0]));
  }

  // Repeats every update `size` times, and gives the number of each copy.
  Value Repeat(Updates& updates, int64_t size) {
    const Shape dims = AllDims(updates.values);
    Shape shape(ShapeOf(updates.values));
    shape.push_back(size);
    updates.values = b_.Reindex(updates.values, dims, shape);
    for (Value& index : updates.indices) {
      if (index) index = b_.Reindex(index, dims, shape);
    }
    return b_.Positions(shape, std::ssize(dims));
  }

  // Of several updates that replace one element, the last is the one to count.
  Value WithoutSuperseded(ScatterOp op, const Updates& updates) {
    const Ints shape = ShapeOf(updates.values), dims = op.getDims();
    Shape pairs(shape), own = AllDims(updates.values), rival = own, rival_dims;
    for (int64_t& dim : rival) {
      if (llvm::is_contained(dims, dim)) continue;
      pairs.push_back(shape[dim]);
      rival_dims.push_back(dim = std::ssize(pairs) - 1);
    }
    const auto compare = [&](ScalarFunction test, Value value) {
      return b_.Map(test, {b_.Reindex(value, own, pairs),
                           b_.Reindex(value, rival, pairs)});
    };
    Value superseded = compare(kLt, b_.Iota(0, DenseStrides(shape), shape));
    if (CountOf(superseded) > CountOf(op)) return nullptr;
    for (Value index : op.getIndices()) {
      superseded = b_.Map(kAnd, {superseded, compare(kEq, index)});
    }
    return b_.Map(kSelect, {b_.Reduce(Combiner::kMax, superseded, rival_dims),
                            b_.Filled(updates.values, 0), updates.values});
  }

  std::optional<Parts> Carry(ScatterOp op) {
    const bool replaces_zeros = op.getCombiner() == Combiner::kReplace &&
                                IsFilledWith(op.getInput(), 0);
    if (!implicit_.Contains(op) || !IsWide(op) ||
        !IsExpansion(CountOf(op), CountOf(op.getUpdate())) ||
        (op.getCombiner() != Combiner::kAdd && !replaces_zeros)) {
      return std::nullopt;
    }
    Updates updates = {op.getUpdate(), IndicesOf(op, b_)};
    if (replaces_zeros) updates.values = WithoutSuperseded(op, updates);
    if (!updates.values) return std::nullopt;
    Parts parts = PartsOf(op.getInput());
    parts.sparse.push_back(std::move(updates));
    return parts;
  }

  std::optional<Parts> Carry(MapOp op) {
    unsigned split = 0;
    for (auto [i, input] : llvm::enumerate(op.getInputs())) {
      if (parts_.contains(input)) split |= 1U << i;
    }
    const llvm::SmallVector<unsigned> sets = LinearOperands(op);
    const auto* linear =
        llvm::find_if(sets, [&](unsigned set) { return (split & ~set) == 0; });
    if (linear == sets.end() || !IsWide(op)) return std::nullopt;

    const auto apply = [&](llvm::function_ref<Value(size_t, Value)> operand) {
      llvm::SmallVector<Value> inputs;
      for (auto [i, input] : llvm::enumerate(op.getInputs())) {
        inputs.push_back(operand(i, input));
      }
      return b_.Map(op.getFunction(), inputs, ElementOf(op));
    };
    Parts parts = {apply([&](size_t, Value x) { return PartsOf(x).dense; })};
    for (auto [owner, input] : llvm::enumerate(op.getInputs())) {
      for (const Updates& updates : PartsOf(input).sparse) {
        const Value values = apply([&](size_t i, Value x) {
          if (i == owner) return updates.values;
          return (*linear >> i & 1) != 0 ? b_.Filled(updates.values, 0)
                                         : At(x, updates.indices);
        });
        parts.sparse.push_back({values, updates.indices});
      }
    }
    return parts;
  }

  std::optional<Parts> Carry(ReindexOp op) {
    const Ints dims = op.getDims();
    const auto walks_diagonal = [&](int64_t dim) {
      return dim >= 0 && llvm::count(dims, dim) > 1;
    };
    if (llvm::any_of(dims, walks_diagonal)) return std::nullopt;
    Parts parts = PartsOf(op.getInput());
    parts.dense = b_.Reindex(parts.dense, dims, ShapeOf(op));
    for (Updates& updates : parts.sparse) {
      const auto before = std::exchange(
          updates.indices, llvm::SmallVector<Value>(ShapeOf(op).size()));
      for (auto [dim, index] : llvm::zip(dims, before)) {
        if (dim >= 0) updates.indices[dim] = index;
      }
      for (auto [index, size] : llvm::zip(updates.indices, ShapeOf(op))) {
        if (!index) index = Repeat(updates, size);
      }
    }
    return parts;
  }

  std::optional<Parts> Carry(ReshapeOp op) {
    const auto with = [&](ScalarFunction function, Value x, int64_t number) {
      const Shape none(ShapeOf(x).size(), 0);
      return b_.Map(function, {x, b_.Iota(number, none, ShapeOf(x))});
    };
    Parts parts = PartsOf(op.getInput());
    parts.dense = b_.Reshape(parts.dense, ShapeOf(op));
    for (auto& [_, indices] : parts.sparse) {
      Value position = b_.Filled(indices[0], 0);
      for (auto [index, size] : llvm::zip(indices, ShapeOf(op.getInput()))) {
        position = b_.Map(kAdd, {with(kMul, position, size), index});
      }
      indices.clear();
      for (int64_t size : llvm::reverse(ShapeOf(op))) {
        indices.insert(indices.begin(), with(kRem, position, size));
        position = with(kDiv, position, size);
      }
    }
    return parts;
  }

  std::optional<Parts> Carry(ReduceOp op) {
    if (op.getCombiner() != Combiner::kAdd) return std::nullopt;
    Parts parts = PartsOf(op.getInput());
    parts.dense = b_.Reduce(Combiner::kAdd, parts.dense, op.getDims());
    for (auto& [_, indices] : parts.sparse) {
      for (int64_t dim : llvm::reverse(op.getDims())) {
        indices.erase(indices.begin() + dim);
      }
    }
    return parts;
  }

  std::optional<Parts> Carry(DotOp op) {
    const bool on_left = parts_.contains(op.getLhs());
    if (on_left && parts_.contains(op.getRhs())) return std::nullopt;
    const Value other = on_left ? op.getRhs() : op.getLhs();
    Parts parts = PartsOf(on_left ? op.getLhs() : op.getRhs());
    parts.dense = on_left ? b_.Dot(parts.dense, other, op.getAllowTf32())
                          : b_.Dot(other, parts.dense, op.getAllowTf32());
    // Among an update's indices, the summed one gives way to the other
    // operand's free one. There the summed one is in the remaining place.
    const int64_t row = TypeOf(op).getRank() - 2;
    const int64_t summed = on_left ? row + 1 : row;
    const int64_t remaining = on_left ? row : row + 1;
    for (Updates& updates : parts.sparse) {
      const Value free = Repeat(updates, ShapeOf(op)[summed]);
      llvm::SmallVector<Value> partner = updates.indices;
      partner[remaining] = std::exchange(partner[summed], free);
      updates.indices[summed] = free;
      updates.values = b_.Map(kMul, {updates.values, At(other, partner)});
    }
    return parts;
  }

  // Halves would round differently, and integers are not linear under division.
  static bool IsWide(Value value) {
    return ElementOf(value).isF32() || ElementOf(value).isF64();
  }

  const ImplicitValues implicit_;
  GraphBuilder b_;
  llvm::DenseMap<Value, Parts> parts_;
};

}  // namespace

bool CarrySparseUpdates(mlir::Block& block) {
  return !block.getOps<ScatterOp>().empty() && Carrier(block).Run(block);
}

llvm::SmallVector<Value> IndicesOf(ScatterOp op, GraphBuilder& b) {
  llvm::SmallVector<Value> indices;
  auto next = op.getIndices().begin();
  for (int64_t dim : op.getDims()) {
    indices.push_back(dim < 0 ? *next++
                              : b.Positions(ShapeOf(op.getUpdate()), dim));
  }
  return indices;
}

}  // namespace tarry
