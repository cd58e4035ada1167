// The builder's rule for attention, where that is a library routine.

#include "ir/attention.h"

#include <utility>

#include "codegen/direct/builder.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry::direct {
namespace {

// Whether each head of [batch, length, heads, depth] is a row-major matrix.
bool HasRows(Ints sizes, Ints strides) {
  return (sizes[3] == 1 || strides[3] == 1) &&
         (sizes[1] == 1 || strides[1] >= sizes[3]);
}

}  // namespace

Builder::Tensor Builder::Attention(const Primitive& op, Tensors operands) {
  if (Product(operands[kAttentionQuery]->sizes) == 0) {
    return Filled(op.type, op.sizes, 0);
  }
  const AttentionKind kind = *symbolizeAttentionKind(op.text);
  if (!llvm::equal(attended_.operands, operands) ||
      attended_.causal != op.causal) {
    attended_ = {{operands.begin(), operands.end()},
                 op.causal,
                 Attend(operands, IsGradient(kind), op.causal)};
  }
  const AttentionKind first =
      IsGradient(kind) ? AttentionKind::kQuery : AttentionKind::kOutput;
  const Tensor& result =
      attended_.results[static_cast<int>(kind) - static_cast<int>(first)];
  return op.type == proto::F32 ? result : Elementwise({}, op.type, &result);
}

llvm::SmallVector<Builder::Tensor, 3> Builder::Attend(Tensors operands,
                                                      bool gradients,
                                                      bool causal) {
  const Shape &query = operands[kAttentionQuery]->sizes,
              &key = operands[kAttentionKey]->sizes;
  const AttentionKind kind =
      gradients ? AttentionKind::kQuery : AttentionKind::kOutput;
  llvm::SmallVector<Tensor, 8> inputs;
  for (auto [position, operand] : llvm::enumerate(operands)) {
    Tensor x =
        IsHalf(operand->type) ? Elementwise({}, proto::F32, operand) : *operand;
    if (x.source != Source::kMemory ||
        llvm::any_of(x.strides, [](int64_t stride) { return stride < 0; }) ||
        (IsSequence(kind, position) && !HasRows(x.sizes, x.strides))) {
      x = Copy(x);
    }
    inputs.push_back(std::move(x));
  }

  llvm::SmallVector<Shape, 3> shapes = {query, key, key};
  if (!gradients) {
    const bool biased = HasBias(kind, operands.size());
    shapes = {query, Shape(LogsumexpShape(query, biased))};
  }
  llvm::SmallVector<Tensor, 3> results;
  for (const Shape& sizes : shapes)
    results.push_back(Allocate(proto::F32, sizes));
  const int64_t pairs = Product(query) * key[1];
  proto::Step& step = Call(gradients ? kAttentionGradients : kAttention, inputs,
                           results, (gradients ? 8 : 4) * pairs);
  SetFlag(step, "causal", causal);
  SetFlag(step, "dropout", HasDropout(kind, operands.size()));
  // The gradients compute the scores again, and causal scores are a triangle.
  step.set_operations((causal ? 1 : 2) * (gradients ? 5 : 2) * pairs);
  return results;
}

}  // namespace tarry::direct
