#include "ir/iteration_space.h"

#include <utility>

#include "ir/attention.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tarry {
namespace {

constexpr int64_t kOpaque = IterationSpace::kOpaque;

// Starts with every dimension opaque, and threads indices through them.
class SpaceBuilder {
 public:
  // A dimension of an operand, or of the result.
  struct Axis {
    int64_t tensor, dim;
  };
  static constexpr int64_t kResult = -1;

  explicit SpaceBuilder(mlir::Operation* op) : op_(op) {
    for (mlir::Value operand : op->getOperands()) {
      space_.operands.emplace_back(ShapeOf(operand).size(), kOpaque);
    }
    space_.result.assign(ShapeOf(op->getResult(0)).size(), kOpaque);
  }

  int64_t rank() const { return std::ssize(space_.result); }
  int64_t operand_count() const { return op_->getNumOperands(); }

  void Thread(llvm::ArrayRef<Axis> axes) {
    for (auto [tensor, dim] : axes) {
      (tensor == kResult ? space_.result : space_.operands[tensor])[dim] =
          std::ssize(space_.extents);
    }
    const auto [tensor, dim] = axes.front();
    space_.extents.push_back(ShapeOf(
        tensor == kResult ? op_->getResult(0) : op_->getOperand(tensor))[dim]);
  }

  // Threads each dimension that `is_plain` through the result and the first
  // `operands` operands.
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

  void SetCombiner(Combiner combiner) { space_.combiner = combiner; }
  IterationSpace Finish() && { return std::move(space_); }

 private:
  mlir::Operation* op_;
  IterationSpace space_;
};

constexpr int64_t kResult = SpaceBuilder::kResult;

template <typename Op>
void DescribeSlice(Op op, mlir::Value part, int64_t operands, SpaceBuilder& b) {
  b.ThreadAligned(operands, [&](int64_t dim) {
    return ShapeOf(part)[dim] == ShapeOf(op.getInput())[dim] &&
           op.getStrides()[dim] == 1 &&
           !llvm::is_contained(op.getShiftedDims(), dim);
  });
}

void DescribeReshape(ReshapeOp op, SpaceBuilder& b) {
  if (CountOf(op) == 0) return;
  const llvm::ArrayRef<int64_t> from = ShapeOf(op.getInput()), to = ShapeOf(op);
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
}

void DescribeReduce(ReduceOp op, SpaceBuilder& b) {
  b.SetCombiner(op.getCombiner());
  for (int64_t dim = 0, kept = 0; dim < TypeOf(op.getInput()).getRank();
       ++dim) {
    if (llvm::is_contained(op.getDims(), dim)) {
      b.Thread({{0, dim}});
    } else {
      b.Thread({{0, dim}, {kResult, kept++}});
    }
  }
}

void DescribeDot(SpaceBuilder& b) {
  b.SetCombiner(Combiner::kAdd);
  const int64_t row = b.rank() - 2, column = b.rank() - 1;
  b.ThreadAligned(2, [&](int64_t dim) { return dim < row; });
  b.Thread({{kResult, row}, {0, row}});
  b.Thread({{kResult, column}, {1, column}});
  b.Thread({{0, column}, {1, row}});
}

void DescribeConvolution(ConvolutionOp op, SpaceBuilder& b) {
  b.SetCombiner(Combiner::kAdd);
  const ConvolutionKind kind = op.getKind();
  const int64_t input = kind == ConvolutionKind::kInput ? kResult : 0;
  const int64_t filter = kind == ConvolutionKind::kFilter ? kResult : 1;
  const int64_t output = kind == ConvolutionKind::kOutput  ? kResult
                         : kind == ConvolutionKind::kInput ? 0
                                                           : 1;
  b.Thread({{input, op.getInputDims()[0]}, {output, op.getOutputDims()[0]}});
  if (op.getGroups() != 1) return;
  b.Thread({{filter, op.getFilterDims()[0]}, {output, op.getOutputDims()[1]}});
  b.Thread({{filter, op.getFilterDims()[1]}, {input, op.getInputDims()[1]}});
}

// The batch and the heads are all that runs through it.
void DescribeAttention(AttentionOp op, SpaceBuilder& b) {
  const bool by_rows = op.getKind() == AttentionKind::kLogsumexp;
  llvm::SmallVector<SpaceBuilder::Axis> batch = {{kResult, 0}};
  llvm::SmallVector<SpaceBuilder::Axis> heads = {{kResult, by_rows ? 1 : 2}};
  const int64_t first_by_rows =
      IsGradient(op.getKind()) ? kAttentionLogsumexp : kAttentionScale;
  for (int64_t i = 0; i < b.operand_count(); ++i) {
    if (i == kAttentionScale) continue;
    batch.push_back({i, 0});
    heads.push_back({i, i >= first_by_rows ? 1 : 2});
  }
  b.Thread(batch);
  b.Thread(heads);
}

// The kinds share the six products that the formula and its gradient have.
int64_t AttentionFlops(AttentionOp op) {
  constexpr int64_t kProducts[] = {1, 1, 2, 1, 1};
  return kProducts[static_cast<int>(op.getKind())] * 2 *
         CountOf(op.getOperand(kAttentionQuery)) *
         ShapeOf(op.getOperand(kAttentionKey))[1];
}

}  // namespace

IterationSpace IterationSpaceOf(mlir::Operation* op) {
  SpaceBuilder b(op);
  const auto all_but = [&](int64_t opaque) {
    b.ThreadAligned(b.operand_count(),
                    [&](int64_t dim) { return dim != opaque; });
  };
  llvm::TypeSwitch<mlir::Operation*>(op)
      .Case<ConstantOp, IotaOp, MapOp, CheckOp, PlaceOp>(
          [&](auto) { all_but(kOpaque); })
      .Case<ConcatenateOp, ScanOp, AllGatherOp>(
          [&](auto op) { all_but(op.getDim()); })
      .Case<ReindexOp, GatherOp>([&](auto op) {
        b.ThreadMapped(kResult, b.rank(), 1, {0}, op.getDims());
      })
      .Case([&](ScatterOp op) {
        b.SetCombiner(op.getCombiner());
        b.ThreadMapped(1, TypeOf(op.getUpdate()).getRank(), 2, {0, kResult},
                       op.getDims());
      })
      .Case([&](SliceOp op) { DescribeSlice(op, op, 1, b); })
      .Case([&](UpdateSliceOp op) { DescribeSlice(op, op.getUpdate(), 2, b); })
      .Case([&](ReshapeOp op) { DescribeReshape(op, b); })
      .Case([&](ReduceOp op) { DescribeReduce(op, b); })
      .Case([&](DotOp) { DescribeDot(b); })
      .Case([&](AttentionOp op) { DescribeAttention(op, b); })
      .Case([&](ConvolutionOp op) { DescribeConvolution(op, b); });
  return std::move(b).Finish();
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

int64_t DotFlops(mlir::Operation* op) {
  if (auto dot = llvm::dyn_cast<DotOp>(op)) {
    return 2 * CountOf(dot) * ShapeOf(dot.getLhs()).back();
  }
  if (auto attention = llvm::dyn_cast<AttentionOp>(op)) {
    return AttentionFlops(attention);
  }
  auto convolution = llvm::dyn_cast<ConvolutionOp>(op);
  if (!convolution) return 0;
  const ConvolutionTensors tensors = TensorsOf(convolution);
  if (CountOf(tensors.filter) == 0) return 0;
  const int64_t features =
      ShapeOf(tensors.filter)[convolution.getFilterDims()[0]];
  return 2 * CountOf(tensors.output) * (CountOf(tensors.filter) / features);
}

}  // namespace tarry
