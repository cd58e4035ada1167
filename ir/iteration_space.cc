// How each primitive's indices run through its operands and its result.

#include <cstdint>
#include <optional>
#include <utility>

#include "ir/attention.h"
#include "ir/dialect.h"

namespace tarry {
namespace {

constexpr int64_t kOpaque = IterationSpace::kOpaque;

// A dimension of a tensor, which is an operand's number or `kResult`.
struct Axis {
  int64_t tensor, dim;
};
constexpr int64_t kResult = -1;

// Starts with every dimension opaque, and threads indices through them.
class SpaceBuilder {
 public:
  explicit SpaceBuilder(mlir::Operation* op,
                        std::optional<Combiner> combiner = std::nullopt)
      : op_(op), space_{.combiner = combiner} {
    for (mlir::Value operand : op->getOperands()) {
      space_.operands.emplace_back(ShapeOf(operand).size(), kOpaque);
    }
    space_.results.emplace_back(ShapeOf(op->getResult(0)).size(), kOpaque);
  }

  int64_t rank() const { return std::ssize(space_.results[0]); }
  int64_t operand_count() const { return op_->getNumOperands(); }

  // Adds an index that runs through all of `axes`.
  void Thread(llvm::ArrayRef<Axis> axes) {
    for (auto [tensor, dim] : axes) {
      (tensor == kResult ? space_.results[0] : space_.operands[tensor])[dim] =
          std::ssize(space_.extents);
    }
    const auto [tensor, dim] = axes.front();
    space_.extents.push_back(ShapeOf(
        tensor == kResult ? op_->getResult(0) : op_->getOperand(tensor))[dim]);
  }

  // Threads each dimension that satisfies `is_plain` through the result and the
  // first `operands` operands.
  void ThreadAligned(int64_t operands,
                     llvm::function_ref<bool(int64_t)> is_plain) {
    for (int64_t dim = 0; dim < rank(); ++dim) {
      if (!is_plain(dim)) continue;
      llvm::SmallVector<Axis> axes = {{kResult, dim}};
      for (int64_t i = 0; i < operands; ++i) axes.push_back({i, dim});
      Thread(axes);
    }
  }

  // Threads each dimension of `driver` through the operands from `first_index`
  // on, and through the dimensions of `driven` that `dims` maps to it.
  void ThreadMapped(int64_t driver, int64_t driver_rank, int64_t first_index,
                    llvm::ArrayRef<int64_t> driven,
                    llvm::ArrayRef<int64_t> dims) {
    for (int64_t dim = 0; dim < driver_rank; ++dim) {
      llvm::SmallVector<Axis> axes = {{driver, dim}};
      for (int64_t i = first_index; i < operand_count(); ++i) {
        axes.push_back({i, dim});
      }
      for (int64_t d = 0; d < std::ssize(dims); ++d) {
        if (dims[d] != dim) continue;
        for (int64_t tensor : driven) axes.push_back({tensor, d});
      }
      Thread(axes);
    }
  }

  IterationSpace Finish() { return std::move(space_); }

 private:
  mlir::Operation* op_;
  IterationSpace space_;
};

// For an op whose tensors all have the same dimensions, except for `opaque`.
IterationSpace Aligned(mlir::Operation* op, int64_t opaque = kOpaque) {
  SpaceBuilder b(op);
  b.ThreadAligned(b.operand_count(),
                  [&](int64_t dim) { return dim != opaque; });
  return b.Finish();
}

IterationSpace Mapped(mlir::Operation* op, llvm::ArrayRef<int64_t> dims) {
  SpaceBuilder b(op);
  b.ThreadMapped(kResult, b.rank(), 1, {0}, dims);
  return b.Finish();
}

template <typename Op>
IterationSpace Sliced(Op op, mlir::Value part, int64_t operands) {
  SpaceBuilder b(op);
  b.ThreadAligned(operands, [&](int64_t dim) {
    return ShapeOf(part)[dim] == ShapeOf(op.getInput())[dim] &&
           op.getStrides()[dim] == 1 &&
           !llvm::is_contained(op.getShiftedDims(), dim);
  });
  return b.Finish();
}

}  // namespace

IterationSpace ConstantOp::getIterationSpace() { return Aligned(*this); }
IterationSpace IotaOp::getIterationSpace() { return Aligned(*this); }
IterationSpace MapOp::getIterationSpace() { return Aligned(*this); }
IterationSpace CheckOp::getIterationSpace() { return Aligned(*this); }
IterationSpace PlaceOp::getIterationSpace() { return Aligned(*this); }
IterationSpace ConcatenateOp::getIterationSpace() {
  return Aligned(*this, getDim());
}
IterationSpace ScanOp::getIterationSpace() { return Aligned(*this, getDim()); }
IterationSpace ReindexOp::getIterationSpace() {
  return Mapped(*this, getDims());
}
IterationSpace GatherOp::getIterationSpace() {
  return Mapped(*this, getDims());
}
IterationSpace SliceOp::getIterationSpace() { return Sliced(*this, *this, 1); }
IterationSpace UpdateSliceOp::getIterationSpace() {
  return Sliced(*this, getUpdate(), 2);
}

IterationSpace ScatterOp::getIterationSpace() {
  SpaceBuilder b(*this, getCombiner());
  b.ThreadMapped(1, TypeOf(getUpdate()).getRank(), 2, {0, kResult}, getDims());
  return b.Finish();
}

IterationSpace ReshapeOp::getIterationSpace() {
  SpaceBuilder b(*this);
  if (CountOf(*this) == 0) return b.Finish();
  const llvm::ArrayRef<int64_t> from = ShapeOf(getInput()), to = ShapeOf(*this);
  // A dimension passes through if as many elements precede it on both sides.
  int64_t before_from = 1, before_to = 1;
  for (int64_t i = 0, j = 0; i < std::ssize(from) && j < std::ssize(to);) {
    if (before_from == before_to && from[i] == to[j]) {
      b.Thread({{kResult, j}, {0, i}});
      before_from *= from[i++];
      before_to *= to[j++];
    } else if (before_from * from[i] <= before_to * to[j]) {
      before_from *= from[i++];
    } else {
      before_to *= to[j++];
    }
  }
  return b.Finish();
}

IterationSpace ReduceOp::getIterationSpace() {
  SpaceBuilder b(*this, getCombiner());
  for (int64_t dim = 0, kept = 0; dim < TypeOf(getInput()).getRank(); ++dim) {
    if (llvm::is_contained(getDims(), dim)) {
      b.Thread({{0, dim}});
    } else {
      b.Thread({{0, dim}, {kResult, kept++}});
    }
  }
  return b.Finish();
}

IterationSpace DotOp::getIterationSpace() {
  SpaceBuilder b(*this, Combiner::kAdd);
  const int64_t row = b.rank() - 2, column = b.rank() - 1;
  b.ThreadAligned(2, [&](int64_t dim) { return dim < row; });
  b.Thread({{kResult, row}, {0, row}});
  b.Thread({{kResult, column}, {1, column}});
  b.Thread({{0, column}, {1, row}});
  return b.Finish();
}

IterationSpace ConvolutionOp::getIterationSpace() {
  SpaceBuilder b(*this, Combiner::kAdd);
  const ConvolutionKind kind = getKind();
  const int64_t input = kind == ConvolutionKind::kInput ? kResult : 0;
  const int64_t filter = kind == ConvolutionKind::kFilter ? kResult : 1;
  const int64_t output = kind == ConvolutionKind::kOutput  ? kResult
                         : kind == ConvolutionKind::kInput ? 0
                                                           : 1;
  b.Thread({{input, getInputDims()[0]}, {output, getOutputDims()[0]}});
  if (getGroups() != 1) return b.Finish();
  b.Thread({{filter, getFilterDims()[0]}, {output, getOutputDims()[1]}});
  b.Thread({{filter, getFilterDims()[1]}, {input, getInputDims()[1]}});
  return b.Finish();
}

// Only the batch and head dimensions have indices.
IterationSpace AttentionOp::getIterationSpace() {
  SpaceBuilder b(*this);
  const bool by_rows = getKind() == AttentionKind::kLogsumexp;
  llvm::SmallVector<Axis> batch = {{kResult, 0}};
  llvm::SmallVector<Axis> heads = {{kResult, by_rows ? 1 : 2}};
  const int64_t first_by_rows =
      IsGradient(getKind()) ? kAttentionLogsumexp : kAttentionScale;
  for (int64_t i = 0; i < b.operand_count(); ++i) {
    if (TypeOf(getOperand(i)).getRank() == 0) continue;
    batch.push_back({i, 0});
    heads.push_back({i, i >= first_by_rows ? 1 : 2});
  }
  b.Thread(batch);
  b.Thread(heads);
  return b.Finish();
}

IterationSpace CallOp::getIterationSpace() {
  IterationSpace space;
  llvm::ArrayRef<int64_t> given =
      getIndices().value_or(llvm::ArrayRef<int64_t>());
  const auto describe = [&](mlir::Value tensor) {
    Shape indices(ShapeOf(tensor).size(), kOpaque);
    for (auto [index, own, size] : llvm::zip(indices, given, ShapeOf(tensor))) {
      if ((index = own) == kOpaque) continue;
      space.extents.resize(std::max(std::ssize(space.extents), index + 1));
      space.extents[index] = size;
    }
    given = given.drop_front(std::min(given.size(), indices.size()));
    return indices;
  };
  for (mlir::Value input : getInputs())
    space.operands.push_back(describe(input));
  for (mlir::Value result : getResults())
    space.results.push_back(describe(result));
  return space;
}

ConvolutionTensors TensorsOf(ConvolutionOp op) {
  switch (op.getKind()) {
    case ConvolutionKind::kOutput:
      return {.input = op.getLhs(), .filter = op.getRhs(), .output = op};
    case ConvolutionKind::kInput:
      return {.input = op, .filter = op.getRhs(), .output = op.getLhs()};
    case ConvolutionKind::kFilter:
      return {.input = op.getLhs(), .filter = op, .output = op.getRhs()};
  }
  llvm_unreachable("unknown convolution kind");
}

}  // namespace tarry
