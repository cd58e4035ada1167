#include "passes/simplify/channel_scales.h"

#include <cstdint>
#include <optional>

#include "ir/dialect.h"
#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/invariants.h"
#include "passes/simplify/simplify.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;
using enum ScalarFunction;

// A value, and the dimension of it that the channels run through.
struct Channels {
  int64_t count() const { return ShapeOf(value)[dim]; }

  Value value;
  int64_t dim = 0;
};

// A product's result and its weight, which is its second operand.
struct Contraction {
  Channels result, weight;
};

std::optional<Contraction> ContractionOf(Operation* op) {
  if (auto dot = llvm::dyn_cast<DotOp>(op); dot && TypeOf(dot).getRank() == 2)
    return Contraction{{dot, 1}, {dot.getRhs(), 1}};
  auto convolution = llvm::dyn_cast<ConvolutionOp>(op);
  if (!convolution) return std::nullopt;
  const Value filter = convolution.getRhs();
  const llvm::ArrayRef<int64_t> dims = convolution.getFilterDims();
  if (convolution.getKind() == ConvolutionKind::kOutput) {
    return Contraction{{convolution, convolution.getOutputDims()[1]},
                       {filter, dims[0]}};
  }
  if (convolution.getKind() == ConvolutionKind::kInput &&
      convolution.getGroups() == 1) {
    return Contraction{{convolution, convolution.getInputDims()[1]},
                       {filter, dims[1]}};
  }
  return std::nullopt;
}

// The conversion that `value` is a view of, if any.
MapOp ConversionBehind(Value value) {
  while (llvm::isa_and_nonnull<MovementLike>(value.getDefiningOp()) &&
         value.getDefiningOp()->getNumOperands() > 0) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return MapOf(value, kConvert);
}

// The value to scale for `weight`, or null. A weight that is converted from a
// narrower type must stay in it, where it takes less memory.
Value ScalableFormOf(Value weight) {
  if (MapOp narrowing = MapOf(weight, kConvert);
      narrowing && ElementOf(weight).isBF16()) {
    weight = narrowing.getOperand(0);
  }
  const mlir::Type element = ElementOf(weight);
  if (!element.isF32() && !element.isF64()) return nullptr;
  return ConversionBehind(weight) ? nullptr : weight;
}

// A constant, or an invariant vector, that a map applies to each channel.
struct Factor {
  static std::optional<Factor> Of(Value operand, const Channels& channels) {
    if (const mlir::TypedAttr constant = ConstantOf(operand))
      return Factor{.constant = constant};
    const StridedView view =
        SlicedView(operand, [](StridedView&) { return true; });
    for (auto [dim, stride] : llvm::enumerate(view.strides)) {
      const int64_t wanted = std::cmp_equal(dim, channels.dim) ? 1 : 0;
      if (view.sizes[dim] > 1 && stride != wanted) return std::nullopt;
    }
    if (CountOf(view.base) != channels.count() || !IsInvariant(view.base))
      return std::nullopt;
    return Factor{.vector = view.base};
  }

  Value Build(int64_t count, GraphBuilder& b) const {
    return vector ? b.Reshape(vector, count) : b.Constant(constant, count);
  }

  mlir::TypedAttr constant;
  Value vector;
};

struct Step {
  ScalarFunction function;
  Factor factor;
};

// Where a view puts the channels of its operand, if they stay one dimension.
std::optional<int64_t> ChannelDimAfter(Operation* view, const Channels& from) {
  if (CountOf(view->getResult(0)) != CountOf(from.value)) return std::nullopt;
  const IterationSpace space = IterationSpaceOf(view);
  const int64_t index = space.operands[0][from.dim];
  const int64_t dim = PositionOf(index, space.results[0]);
  if (index == IterationSpace::kOpaque || dim == std::ssize(space.results[0]))
    return std::nullopt;
  return dim;
}

// The scales and shifts that follow a product, and that alone read it. Views
// and conversions between floats may lie among them.
struct Chain {
  Chain(const Channels& start, mlir::Type element) {
    llvm::SmallVector<Operation*> passed;
    for (Channels at = start; at.value.hasOneUse();) {
      mlir::OpOperand& use = *at.value.use_begin();
      Operation* const op = use.getOwner();
      auto map = llvm::dyn_cast<MapOp>(op);
      if (llvm::isa<ViewLike>(op)) {
        const std::optional<int64_t> dim = ChannelDimAfter(op, at);
        if (!dim) break;
        at = {op->getResult(0), *dim};
        passed.push_back(op);
      } else if (map && map.getFunction() == kConvert) {
        // Only a rounding that the product has had anyway may be dropped.
        if (ElementOf(map) != element &&
            ElementOf(map) != ElementOf(start.value)) {
          break;
        }
        at.value = map;
      } else if (map && ElementOf(map) == element && Take(map, use, at)) {
        at.value = map;
        end = at;
        views.append(std::exchange(passed, {}));
      } else {
        break;
      }
    }
  }

  bool Take(MapOp map, mlir::OpOperand& use, const Channels& at) {
    const ScalarFunction function = map.getFunction();
    const bool commutes = function == kAdd || function == kMul;
    const bool is_first = use.getOperandNumber() == 0;
    if (!commutes && !(is_first && (function == kSub || function == kDiv)))
      return false;
    const auto factor = Factor::Of(map.getOperand(is_first ? 1 : 0), at);
    if (!factor) return false;
    // A constant may be so large or so small that it must not meet the weight.
    const bool is_scale = function == kMul || function == kDiv;
    if (is_scale && !factor->vector) return false;
    scales |= is_scale;
    steps.push_back({function, *factor});
    return true;
  }

  llvm::SmallVector<Step> steps;
  llvm::SmallVector<Operation*> views;
  Channels end;
  bool scales = false;
};

bool Fold(Operation* op, GraphBuilder& b) {
  const std::optional<Contraction> product = ContractionOf(op);
  if (!product || product->result.count() < 2) return false;
  Value weight = ScalableFormOf(product->weight.value);
  if (!weight) return false;
  const mlir::Type element = ElementOf(weight);
  Chain chain(product->result, element);
  if (!chain.scales || !IsInvariant(weight)) return false;

  b.InsertBefore(chain.end.value.getDefiningOp());
  const int64_t count = product->result.count();
  Value bias;
  for (const auto& [function, factor] : chain.steps) {
    const Value vector = factor.Build(count, b);
    if (function == kMul || function == kDiv) {
      weight = b.Map(function, {weight, b.Reindex(vector, product->weight.dim,
                                                  ShapeOf(weight))});
      if (!bias) continue;
    }
    bias = bias               ? b.Map(function, {bias, vector})
           : function == kSub ? b.Map(kNeg, vector)
                              : vector;
  }
  if (const mlir::Type narrow = ElementOf(product->weight.value);
      narrow != element) {
    weight = b.Convert(weight, narrow);
  }
  Value result =
      b.Copy(op, {op->getOperand(0), weight}, ShapeOf(product->result.value));
  if (ElementOf(result) != element) result = b.Convert(result, element);
  if (bias) {
    result = b.Map(
        kAdd, {result, b.Reindex(bias, product->result.dim, ShapeOf(result))});
  }
  for (Operation* view : chain.views) {
    const llvm::ArrayRef<int64_t> shape = ShapeOf(view->getResult(0));
    auto reindex = llvm::dyn_cast<ReindexOp>(view);
    result = reindex ? b.Reindex(result, reindex.getDims(), shape)
                     : b.Reshape(result, shape);
  }
  chain.end.value.replaceAllUsesWith(result);
  return true;
}

}  // namespace

void FoldChannelScales(mlir::func::FuncOp function) {
  GraphBuilder b(function.getContext());
  bool changed = false;
  for (Operation* op :
       llvm::to_vector(llvm::make_pointer_range(function.front()))) {
    changed |= Fold(op, b);
  }
  if (changed) Simplify(function);
}

}  // namespace tarry
