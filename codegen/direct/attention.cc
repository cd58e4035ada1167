// The builder's rule for attention. A graph that may run only once gets none of
// the pipeline's refinements: no summary of a bias, and no parts of the keys.

#include "ir/attention.h"

#include <algorithm>
#include <utility>

#include "codegen/direct/builder.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/attention_layout.h"
#include "support/math.h"

namespace tarry::direct {
namespace {

constexpr int64_t kFewQueries = 16;

AttentionKind KindOf(const Primitive& op) {
  return *symbolizeAttentionKind(op.text);
}

proto::DType RoutineType(proto::DType type, const AttentionModel& model) {
  return llvm::is_contained(model.dtypes, type) ? type : Widened(type);
}

}  // namespace

bool Builder::CanAttend(const Primitive& op, const Tensor& query,
                        const Tensor& key) const {
  // Generated kernels gain enough from the pipeline to repay it, except in
  // generation, where each token has a graph of its own.
  if (nests_.backend().Generates(kAttention) &&
      (IsGradient(KindOf(op)) || query.sizes[1] > kFewQueries)) {
    return false;
  }
  const int64_t depth = query.sizes[3];
  return !attention_.dtypes.empty() && depth <= attention_.most_depth &&
         std::max(query.sizes[1], key.sizes[1]) <= attention_.most_length &&
         depth * BytesOf(RoutineType(query.type, attention_)) %
                 attention_.depth_step_bytes ==
             0;
}

Builder::Tensor Builder::Attention(const Primitive& op, Tensors operands) {
  if (Product(operands[kAttentionQuery]->sizes) == 0) {
    return Filled(op.type, op.sizes, 0);
  }
  const AttentionKind kind = KindOf(op);
  if (!llvm::equal(attended_.operands, operands) ||
      attended_.causal != op.causal) {
    attended_ = {
        {operands.begin(), operands.end()}, op.causal, Attend(op, operands)};
  }
  const AttentionKind first =
      IsGradient(kind) ? AttentionKind::kQuery : AttentionKind::kOutput;
  const Tensor& result =
      attended_.results[static_cast<int>(kind) - static_cast<int>(first)];
  return op.type == result.type ? result : Elementwise({}, op.type, &result);
}

llvm::SmallVector<Builder::Tensor, 3> Builder::Attend(const Primitive& op,
                                                      Tensors operands) {
  const Shape &query = operands[kAttentionQuery]->sizes,
              &key = operands[kAttentionKey]->sizes;
  const AttentionKind kind = KindOf(op);
  const bool gradients = IsGradient(kind);
  const bool biased = HasBias(kind, operands.size());
  const proto::DType type =
      RoutineType(operands[kAttentionQuery]->type, attention_);
  llvm::SmallVector<Tensor, 8> inputs;
  for (auto [position, operand] : llvm::enumerate(operands)) {
    Tensor x = IsHalf(operand->type) && operand->type != type
                   ? Elementwise({}, type, operand)
                   : *operand;
    if (x.source != Source::kMemory ||
        llvm::any_of(x.strides, [](int64_t stride) { return stride < 0; }) ||
        (IsSequence(kind, position) &&
         !ReadsInPlace(attention_, x.type, x.start, x.sizes, x.strides))) {
      x = Copy(x);
    }
    inputs.push_back(std::move(x));
  }
  if (biased && attention_.summarizes_bias) {
    if (!bias_summary_) {
      bias_summary_ = Copy(
          Filled(proto::U8, {}, BiasSummary::kVisible | BiasSummary::kNonzero));
    }
    const Shape tiles = {query[0], query[2],
                         CeilDiv(query[1], BiasSummary::kTile),
                         CeilDiv(key[1], BiasSummary::kTile)};
    inputs.insert(inputs.begin() + BiasPosition(kind) + 1,
                  Reindexed(*bias_summary_, {}, tiles));
  }

  llvm::SmallVector<Tensor, 3> results = {Allocate(type, query)};
  if (gradients) {
    results.append({Allocate(type, key), Allocate(type, key)});
  } else {
    results.push_back(Allocate(proto::F32, LogsumexpShape(query, biased)));
  }
  const int64_t pairs = Product(query) * key[1];
  proto::Step& step = Call(gradients ? kAttentionGradients : kAttention, inputs,
                           results, (gradients ? 8 : 4) * pairs);
  SetFlag(step, "causal", op.causal);
  SetFlag(step, "dropout", HasDropout(kind, operands.size()));
  SetFlag(step, "allow_tf32", op.number != 0);
  // The gradients compute the scores again, and causal scores are a triangle.
  step.set_operations((op.causal ? 1 : 2) * (gradients ? 5 : 2) * pairs);
  return results;
}

}  // namespace tarry::direct
