#include "tests/conformance/interpreter.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "tests/conformance/arithmetic.h"

namespace tarry::conformance {
namespace {

using Operands = llvm::ArrayRef<const Tensor*>;
using Rounding = Accumulator::Rounding;

Tensor Tabulate(mlir::Value result, llvm::function_ref<Element(Index)> at) {
  Tensor tensor(TypeOf(result));
  ForEachIndex(tensor.shape(), [&](Index i) { tensor[i] = at(i); });
  return tensor;
}

// An accumulator for each element of a result.
class Totals {
 public:
  Totals(mlir::Value result, Combiner combiner, Rounding rounding)
      : tensor_(TypeOf(result)),
        totals_(tensor_.elements.size(),
                Accumulator(combiner, tensor_.element(), rounding)) {}

  Accumulator& operator[](Index i) { return totals_[tensor_.OffsetOf(i)]; }

  Tensor Finish() {
    for (auto [element, total] : llvm::zip(tensor_.elements, totals_)) {
      element = total.Result();
    }
    return tensor_;
  }

 private:
  Tensor tensor_;
  std::vector<Accumulator> totals_;
};

template <typename Op>
Shape SlicePosition(Op op, Operands shifts, Index i) {
  Shape position(op.getOffsets());
  for (size_t d = 0; d < i.size(); ++d)
    position[d] += op.getStrides()[d] * i[d];
  for (auto [dim, shift] : llvm::zip(op.getShiftedDims(), shifts)) {
    position[dim] += static_cast<int64_t>(shift->elements[0].value);
  }
  return position;
}

std::optional<Shape> IndexedPosition(Index dims, Index limits, Operands indices,
                                     Index i) {
  Shape position;
  for (auto [dim, limit] : llvm::zip(dims, limits)) {
    if (dim != -1) {
      position.push_back(i[dim]);
      continue;
    }
    const Element index = (*indices.consume_front())[i];
    if (index.error > 0) return std::nullopt;
    position.push_back(
        std::clamp<int64_t>(static_cast<int64_t>(index.value), 0, limit - 1));
  }
  return position;
}

Tensor Run(ConstantOp op, Operands) {
  auto real = llvm::dyn_cast<mlir::FloatAttr>(op.getValue());
  const llvm::APInt bits =
      real ? real.getValue().bitcastToAPInt()
           : llvm::cast<mlir::IntegerAttr>(op.getValue()).getValue();
  const Element value = {FromBits(bits.getZExtValue(), ElementOf(op))};
  return Tabulate(op, [&](Index) { return value; });
}

Tensor Run(IotaOp op, Operands) {
  return Tabulate(op, [&](Index i) {
    Number value = op.getStart();
    for (auto [n, stride] : llvm::zip(i, op.getStrides())) value += n * stride;
    return Element{value};
  });
}

Tensor Run(MapOp op, Operands in) {
  return Tabulate(op, [&](Index i) {
    const auto operands =
        llvm::map_to_vector<3>(in, [&](const Tensor* x) { return (*x)[i]; });
    return Apply(op.getFunction(), operands, in.back()->element(),
                 ElementOf(op));
  });
}

Tensor Run(ReindexOp op, Operands in) {
  return Tabulate(op, [&](Index i) {
    Shape position;
    for (int64_t dim : op.getDims()) position.push_back(dim < 0 ? 0 : i[dim]);
    return (*in[0])[position];
  });
}

Tensor Run(SliceOp op, Operands in) {
  return Tabulate(op, [&](Index i) {
    return (*in[0])[SlicePosition(op, in.drop_front(), i)];
  });
}

Tensor Run(UpdateSliceOp op, Operands in) {
  Tensor result = *in[0];
  ForEachIndex(in[1]->shape(), [&](Index i) {
    result[SlicePosition(op, in.drop_front(2), i)] = (*in[1])[i];
  });
  return result;
}

Tensor Run(ConcatenateOp op, Operands in) {
  return Tabulate(op, [&](Index i) {
    Shape position(i);
    const Tensor* const* part = in.begin();
    while (position[op.getDim()] >= (*part)->shape()[op.getDim()]) {
      position[op.getDim()] -= (*part++)->shape()[op.getDim()];
    }
    return (**part)[position];
  });
}

Tensor Run(GatherOp op, Operands in) {
  if (in[0]->elements.empty()) return Tensor(TypeOf(op));
  return Tabulate(op, [&](Index i) {
    const std::optional<Shape> position =
        IndexedPosition(op.getDims(), in[0]->shape(), in.drop_front(), i);
    return position ? (*in[0])[*position] : Element::Unknown();
  });
}

Tensor Run(ScatterOp op, Operands in) {
  const Tensor& input = *in[0];
  if (input.elements.empty()) return input;
  Totals totals(op, op.getCombiner(), Rounding::kEachStep);
  std::vector<bool> is_hit(input.elements.size());
  bool is_known = true;
  ForEachIndex(in[1]->shape(), [&](Index i) {
    const std::optional<Shape> position =
        IndexedPosition(op.getDims(), input.shape(), in.drop_front(2), i);
    is_known = is_known && position.has_value();
    if (!position) return;
    totals[*position].Add((*in[1])[i]);
    is_hit[input.OffsetOf(*position)] = true;
  });
  return Tabulate(op, [&](Index i) {
    if (!is_known) return Element::Unknown();
    if (!is_hit[input.OffsetOf(i)]) return input[i];
    if (op.getCombiner() != Combiner::kReplace) totals[i].Add(input[i]);
    return totals[i].Result();
  });
}

Tensor Run(ReduceOp op, Operands in) {
  Totals totals(op, op.getCombiner(), Rounding::kSingle);
  ForEachIndex(in[0]->shape(), [&](Index i) {
    Shape kept;
    for (auto [dim, n] : llvm::enumerate(i)) {
      if (!llvm::is_contained(op.getDims(), dim)) kept.push_back(n);
    }
    totals[kept].Add((*in[0])[i]);
  });
  return totals.Finish();
}

Tensor Run(ScanOp op, Operands in) {
  Totals totals(op, op.getCombiner(), Rounding::kEachStep);
  return Tabulate(op, [&](Index i) {
    Shape first(i);
    first[op.getDim()] = 0;
    totals[first].Add((*in[0])[i]);
    return totals[first].Result();
  });
}

Tensor Run(DotOp op, Operands in) {
  return Tabulate(op, [&](Index i) {
    Accumulator sum(Combiner::kAdd, ElementOf(op), Rounding::kSingle);
    Shape left(i), right(i);
    for (int64_t k = 0; k < in[0]->shape().back(); ++k) {
      left.end()[-1] = right.end()[-2] = k;
      sum.AddProduct((*in[0])[left], (*in[1])[right]);
    }
    return sum.Result();
  });
}

// Visits each triple of input, filter and output elements that meet.
Tensor Run(ConvolutionOp op, Operands in) {
  const ConvolutionKind kind = op.getKind();
  const Tensor& lhs = *in[0];
  const Tensor& rhs = *in[1];
  const Index input_dims = op.getInputDims(), filter_dims = op.getFilterDims(),
              output_dims = op.getOutputDims(), own = ShapeOf(op);
  const Index input = kind == ConvolutionKind::kInput ? own : lhs.shape();
  const Index filter = kind == ConvolutionKind::kFilter ? own : rhs.shape();
  const Index output = kind == ConvolutionKind::kOutput  ? own
                       : kind == ConvolutionKind::kInput ? lhs.shape()
                                                         : rhs.shape();
  const int64_t channels = filter[filter_dims[1]];
  const int64_t features = filter[filter_dims[0]] / op.getGroups();
  Shape taps(filter), x(input.size()), w(input.size());
  taps[filter_dims[0]] = 1;

  Totals totals(op, Combiner::kAdd, Rounding::kTransformed);
  ForEachIndex(output, [&](Index y) {
    ForEachIndex(taps, [&](Index tap) {
      w.assign(tap.begin(), tap.end());
      w[filter_dims[0]] = y[output_dims[1]];
      x[input_dims[0]] = y[output_dims[0]];
      x[input_dims[1]] =
          y[output_dims[1]] / features * channels + w[filter_dims[1]];
      bool inside = true;
      for (size_t d = 2; d < input.size(); ++d) {
        const int64_t at = y[output_dims[d]] * op.getStrides()[d - 2] +
                           w[filter_dims[d]] * op.getDilations()[d - 2] -
                           op.getPadding()[d - 2];
        inside = inside && 0 <= at && at < input[input_dims[d]];
        x[input_dims[d]] = at;
      }
      if (kind == ConvolutionKind::kInput) {
        if (inside) totals[x].AddProduct(lhs[y], rhs[w]);
        return;
      }
      const bool is_output = kind == ConvolutionKind::kOutput;
      const Element other = is_output ? rhs[w] : rhs[y];
      // Libraries differ on whether padding times infinity is NaN.
      totals[is_output ? y : Index(w)].AddProduct(inside ? lhs[x]
                                                  : std::isfinite(other.value)
                                                      ? Element()
                                                      : Element::Unknown(),
                                                  other);
    });
  });
  return totals.Finish();
}

Tensor Dispatch(mlir::Operation* op, Operands operands) {
  return llvm::TypeSwitch<mlir::Operation*, Tensor>(op)
      .Case<CheckOp, PlaceOp, ReshapeOp>([&](auto op) {
        Tensor result = *operands[0];
        result.type = TypeOf(op);
        return result;
      })
      .Case<ConstantOp, IotaOp, MapOp, ReindexOp, SliceOp, UpdateSliceOp,
            ConcatenateOp, GatherOp, ScatterOp, ReduceOp, ScanOp, DotOp,
            ConvolutionOp>([&](auto op) { return Run(op, operands); })
      .Default([](mlir::Operation* op) -> Tensor {
        llvm::reportFatalInternalError("Dispatch has no case for " +
                                       op->getName().getStringRef());
      });
}

}  // namespace

void Interpret(mlir::Operation* op, Environment& values) {
  const auto operands = llvm::map_to_vector(
      op->getOperands(), [&](mlir::Value value) { return &values.at(value); });
  values.try_emplace(op->getResult(0), Dispatch(op, operands));
}

}  // namespace tarry::conformance
