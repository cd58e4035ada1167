// A value with another layout appears as a transposing reindex of the stored
// value. An op that reads one is rebuilt on the stored values and transposed
// back, so that transposes sink and cancel.

#include "passes/contractions/layout.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>

#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "passes/simplify/simplify.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;
using Ints = llvm::ArrayRef<int64_t>;

// A tensor's dimensions, from the outermost in memory to the innermost.
using Order = Shape;

template <typename Values>
auto Permuted(const Values& values, Ints order) {
  return llvm::map_to_vector<6>(order, [&](int64_t d) { return values[d]; });
}

// Adds each dimension of `value` that `order` lacks, right after the dimension
// that is numbered one lower. The innermost dimension of `order` stays last.
Order Completed(Order order, Value value) {
  const bool has_innermost = !order.empty();
  for (int64_t dim = 0; dim < TypeOf(value).getRank(); ++dim) {
    if (llvm::is_contained(order, dim)) continue;
    const int64_t position = dim == 0 ? 0 : PositionOf(dim - 1, order) + 1;
    const int64_t limit = std::ssize(order) - (has_innermost ? 1 : 0);
    order.insert(order.begin() + std::min(position, limit), dim);
  }
  return order;
}

ReindexOp TransposeOf(Value value) {
  auto reindex = value.getDefiningOp<ReindexOp>();
  if (!reindex) return nullptr;
  Shape dims(reindex.getDims());
  llvm::erase(dims, -1);
  return llvm::is_sorted(dims) ? nullptr : reindex;
}

Order StoredOrder(Value value) {
  ReindexOp transpose = TransposeOf(value);
  if (!transpose) return FirstDims(TypeOf(value).getRank());
  const Ints shape = ShapeOf(value);
  Order order;
  const int64_t* unit = shape.begin();
  for (int64_t dim : transpose.getDims()) {
    if (dim == -1) {  // Any dimension of size 1 can stand for another.
      unit = std::find(unit, shape.end(), 1);
      if (unit == shape.end()) continue;
      dim = unit++ - shape.begin();
    }
    if (!llvm::is_contained(order, dim)) order.push_back(dim);
  }
  return Completed(order, value);
}

// The order of `value` that agrees with another tensor's `order`. `indices` and
// `its_indices` give the iteration index of each dimension of the two.
Order Following(Ints order, Ints its_indices, Value value, Ints indices) {
  Order shared;
  for (int64_t its_dim : order) {
    if (its_indices[its_dim] == IterationSpace::kOpaque) continue;
    for (auto [dim, index] : llvm::enumerate(indices)) {
      if (index == its_indices[its_dim] && !llvm::is_contained(shared, dim)) {
        shared.push_back(static_cast<int64_t>(dim));
      }
    }
  }
  return Completed(shared, value);
}

// The `dims` of a gather or scatter, once its two sides are reordered.
Shape ReorderedDims(Ints dims, Ints input_order, Ints driver_order) {
  Shape reordered = Permuted(dims, input_order);
  for (int64_t& dim : reordered) {
    if (dim != -1) dim = PositionOf(dim, driver_order);
  }
  return reordered;
}

class LayoutAssigner {
 public:
  explicit LayoutAssigner(const DeviceModel& device) : device_(device) {}

  Value Rewrite(Operation* op, GraphBuilder& b) {
    b_ = &b;
    if (auto convolution = llvm::dyn_cast<ConvolutionOp>(op)) {
      return RewriteConvolution(convolution);
    }
    if (op->getNumOperands() == 0 ||
        llvm::isa<ReindexOp, CallLike, PlaceOp>(op))
      return nullptr;
    mlir::OpOperand& leader = *llvm::max_element(
        op->getOpOperands(), [&](mlir::OpOperand& x, mlir::OpOperand& y) {
          return Priority(x.get()) < Priority(y.get());
        });
    ReindexOp transpose = TransposeOf(leader.get());
    if (!transpose || IsFlexible(transpose)) return nullptr;
    // A small update is cheaper to transpose than the tensor that it goes into.
    if (llvm::isa<UpdateSliceOp>(op) &&
        4 * CountOf(transpose) <= CountOf(op->getResult(0)) &&
        !from_convolution_.contains(transpose.getInput())) {
      return nullptr;
    }
    const std::optional<LaidOut> laid_out = Follow(op, leader);
    if (!laid_out) return nullptr;
    if (from_convolution_.contains(transpose.getInput())) {
      MarkFromConvolution(laid_out->stored);
    }
    return b.Reindex(laid_out->stored, laid_out->order,
                     ShapeOf(op->getResult(0)));
  }

 private:
  // How many maps deep a flexible value may be.
  static constexpr int kMaxDepth = 32;

  struct LaidOut {
    Value stored;
    Order order;
  };

  void MarkFromConvolution(Value value) {
    auto reindex = value.getDefiningOp<ReindexOp>();
    from_convolution_.insert(reindex ? reindex.getInput() : value);
  }

  // A flexible value reads little or no memory, so it is cheap in any layout.
  bool IsFlexible(Value value) { return Depth(value) < kMaxDepth; }

  // How many maps lie between `value` and constants, iotas or broadcasts. At
  // least `kMaxDepth` if `value` is made from anything else.
  int Depth(Value value, int budget = kMaxDepth) {
    Operation* op = value.getDefiningOp();
    if (llvm::isa_and_nonnull<ConstantOp, IotaOp>(op)) return 0;
    if (auto reindex = llvm::dyn_cast_or_null<ReindexOp>(op)) {
      const Value input = reindex.getInput();
      const bool leads =
          TransposeOf(value) && from_convolution_.contains(input);
      return CountOf(value) > CountOf(input) && !leads ? 0 : kMaxDepth;
    }
    if (!llvm::isa_and_nonnull<MapOp>(op) || budget == 0) return kMaxDepth;
    if (auto it = depths_.find(value); it != depths_.end()) return it->second;
    int depth = 0;
    for (Value operand : op->getOperands()) {
      if (depth < kMaxDepth) {
        depth = std::max(depth, Depth(operand, budget - 1) + 1);
      }
    }
    return depths_[value] = depth;
  }

  // An op takes the layout of the operand with the highest priority: the
  // largest, then one from a convolution, then one that is not transposed.
  std::tuple<int64_t, bool, bool> Priority(Value value) {
    if (IsFlexible(value)) return {0, false, false};
    ReindexOp transpose = TransposeOf(value);
    if (!transpose) return {CountOf(value), false, true};
    const Value stored = transpose.getInput();
    return {std::min(CountOf(value), CountOf(stored)),
            from_convolution_.contains(stored), false};
  }

  Value InOrder(Value value, Ints order) {
    llvm::DenseMap<Value, Value> remade;
    return InOrder(value, order, remade);
  }

  Value InOrder(Value value, Ints order, llvm::DenseMap<Value, Value>& remade) {
    auto map = value.getDefiningOp<MapOp>();
    if (!map || !IsFlexible(value)) return b_->Transpose(value, order);
    if (Value known = remade.lookup(value)) return known;
    const auto inputs = llvm::map_to_vector(map.getInputs(), [&](Value input) {
      return InOrder(input, order, remade);
    });
    return remade[value] = b_->Map(map.getFunction(), inputs, ElementOf(map));
  }

  llvm::SmallVector<Value> AllInOrder(mlir::ValueRange values, Ints order) {
    return llvm::map_to_vector(
        values, [&](Value value) { return InOrder(value, order); });
  }

  std::optional<LaidOut> Follow(Operation* op, mlir::OpOperand& leader) {
    const Order order = StoredOrder(leader.get());
    if (auto reshape = llvm::dyn_cast<ReshapeOp>(op)) {
      return FollowReshape(reshape, order);
    }
    if (llvm::isa<GatherOp, ScatterOp, ReduceOp>(op)) {
      return FollowIndices(op, leader.getOperandNumber(), order);
    }
    const Value stored = Aligned(op, order);
    return stored ? std::optional(LaidOut{stored, order}) : std::nullopt;
  }

  // Rebuilds in `order` an op whose tensors share their dimensions; else null.
  Value Aligned(Operation* op, Ints order) {
    const auto box_of = [&](auto op) {
      return Box{Permuted(Box::Of(op).spans, order)};
    };
    return llvm::TypeSwitch<Operation*, Value>(op)
        .Case<MapOp, CheckOp>([&](Operation* op) {
          return b_->Copy(op, AllInOrder(op->getOperands(), order),
                          Permuted(ShapeOf(op->getResult(0)), order));
        })
        .Case([&](SliceOp op) {
          return b_->Slice(InOrder(op.getInput(), order), box_of(op));
        })
        .Case([&](UpdateSliceOp op) {
          const auto both = AllInOrder(op->getOperands().take_front(2), order);
          return b_->UpdateSlice(both[0], both[1], box_of(op));
        })
        .Case([&](ConcatenateOp op) {
          return b_->Concatenate(AllInOrder(op.getInputs(), order),
                                 PositionOf(op.getDim(), order));
        })
        .Case([&](ScanOp op) {
          return b_->Scan(op.getCombiner(), InOrder(op.getInput(), order),
                          PositionOf(op.getDim(), order));
        })
        .Default([](Operation*) { return nullptr; });
  }

  // Propagates a layout through a reshape if each group of merged dimensions is
  // contiguous. Otherwise copies, keeping at least the innermost dimension.
  std::optional<LaidOut> FollowReshape(ReshapeOp op, Order order) {
    llvm::erase_if(
        order, [&](int64_t dim) { return ShapeOf(op.getInput())[dim] == 1; });
    auto groups = GroupsOf(op);
    const auto joined = [&](Shape ReshapeGroup::* side) {
      Order dims;
      for (const ReshapeGroup& group : groups) dims.append(group.*side);
      return dims;
    };
    const auto sort_groups = [&](auto key) {
      llvm::sort(groups, [&](const ReshapeGroup& x, const ReshapeGroup& y) {
        return key(x.from) < key(y.from);
      });
    };
    sort_groups([&](Ints from) { return PositionOf(from.back(), order); });
    if (joined(&ReshapeGroup::from) != order) {
      if (groups.back().from.size() > 1) return std::nullopt;
      sort_groups([&](Ints from) {
        return std::pair(from.back() == order.back(), from.back());
      });
    }
    const Order from = Completed(joined(&ReshapeGroup::from), op.getInput());
    const Order to = Completed(joined(&ReshapeGroup::to), op);
    return LaidOut{
        b_->Reshape(InOrder(op.getInput(), from), Permuted(ShapeOf(op), to)),
        to};
  }

  // Propagates a layout through a gather, scatter or reduction.
  std::optional<LaidOut> FollowIndices(Operation* op, unsigned leader,
                                       const Order& order) {
    const IterationSpace space = IterationSpaceOf(op);
    const Ints leading = space.operands[leader];
    // Nothing is gained if the innermost dimension does not pass through.
    if (!llvm::isa<ReduceOp>(op) &&
        (!llvm::is_contained(space.operands[0], leading[order.back()]) ||
         leading[order.back()] == IterationSpace::kOpaque)) {
      return std::nullopt;
    }
    const Value input = op->getOperand(0), result = op->getResult(0);
    const Order input_order =
        leader == 0 ? order
                    : Following(order, leading, input, space.operands[0]);
    const Value stored = InOrder(input, input_order);

    // Indices come in the order of the dimensions that they address.
    const auto reordered_indices = [&](auto op, Ints driver_order) {
      llvm::SmallVector<Value> indices;
      for (int64_t d : input_order) {
        if (op.getDims()[d] != -1) continue;
        const int64_t i = llvm::count(op.getDims().take_front(d), -1);
        indices.push_back(InOrder(op.getIndices()[i], driver_order));
      }
      return indices;
    };
    if (auto scatter = llvm::dyn_cast<ScatterOp>(op)) {
      const Order driver =
          Following(order, leading, scatter.getUpdate(), space.operands[1]);
      const Value update = InOrder(scatter.getUpdate(), driver);
      return LaidOut{
          b_->Scatter(scatter.getCombiner(), stored, update,
                      reordered_indices(scatter, driver),
                      ReorderedDims(scatter.getDims(), input_order, driver)),
          input_order};
    }
    const Order result_order =
        Following(order, leading, result, space.results[0]);
    if (auto gather = llvm::dyn_cast<GatherOp>(op)) {
      return LaidOut{
          b_->Gather(stored, reordered_indices(gather, result_order),
                     ReorderedDims(gather.getDims(), input_order, result_order),
                     Permuted(ShapeOf(result), result_order)),
          result_order};
    }
    auto reduce = llvm::cast<ReduceOp>(op);
    Shape dims(reduce.getDims());
    for (int64_t& dim : dims) dim = PositionOf(dim, order);
    llvm::sort(dims);
    return LaidOut{b_->Reduce(reduce.getCombiner(), stored, dims),
                   result_order};
  }

  Value RewriteConvolution(ConvolutionOp op) {
    const auto channels_last = [](Ints dims) {
      Order order(dims);
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
      return order;
    };
    const ConvolutionTensors tensors = TensorsOf(op);
    struct Role {
      Value value;
      Ints dims;
      Order order;
    };
    const Role roles[] = {
        {tensors.input, op.getInputDims(), channels_last(op.getInputDims())},
        {tensors.output, op.getOutputDims(), channels_last(op.getOutputDims())},
        {tensors.filter, op.getFilterDims(),
         device_.channels_last_filters ? channels_last(op.getFilterDims())
                                       : StoredOrder(tensors.filter)}};

    // The operands are the two roles that are not the result, in this order.
    llvm::SmallVector<Value, 2> operands;
    llvm::SmallVector<Shape, 3> dims;
    Order order;
    for (const Role& role : roles) {
      dims.push_back(
          Permuted(mlir::invertPermutationVector(role.order), role.dims));
      if (role.value == op.getResult()) {
        order = role.order;
      } else {
        operands.push_back(InOrder(role.value, role.order));
      }
    }
    const Value stored = b_->Create<ConvolutionOp>(
        Permuted(ShapeOf(op), order), ElementOf(op), op.getKind(), operands[0],
        operands[1], op.getStrides(), op.getPadding(), op.getDilations(),
        op.getGroups(), dims[0], dims[2], dims[1], op.getAllowTf32());
    // A filter's gradient feeds no convolution, so it dictates no layout.
    if (op.getKind() != ConvolutionKind::kFilter) MarkFromConvolution(stored);
    return b_->Reindex(stored, order, ShapeOf(op));
  }

  const DeviceModel& device_;
  GraphBuilder* b_ = nullptr;
  // The stored values whose order stems from a convolution's.
  llvm::DenseSet<Value> from_convolution_;
  llvm::DenseMap<Value, int> depths_;
};

bool NeedsLayout(Operation& op) {
  return llvm::isa<ConvolutionOp>(op) ||
         (!llvm::isa<DotOp>(op) && llvm::any_of(op.getOperands(), TransposeOf));
}

}  // namespace

void AssignLayouts(mlir::func::FuncOp function, const PassOptions& options) {
  if (llvm::none_of(function.front(), NeedsLayout)) return;
  LayoutAssigner assigner(options.device);
  Simplify(function, [&](Operation* op, GraphBuilder& b) {
    return assigner.Rewrite(op, b);
  });
}

}  // namespace tarry
