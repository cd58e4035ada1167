// The operands of `tarry.attention`.

#ifndef TARRY_IR_ATTENTION_H_
#define TARRY_IR_ATTENTION_H_

#include "ir/dialect.h"

namespace tarry {

// Their positions. A bias [batch, heads, queries, keys], if any, comes last.
enum AttentionOperand : uint8_t {
  kAttentionQuery,  // [batch, queries, heads, depth], as is the output.
  kAttentionKey,    // [batch, keys, heads, depth]
  kAttentionValue,  // Like the key.
  kAttentionScale,  // 0-d, in f32.
  // Only the gradients have the rest.
  kAttentionGradient,   // The output's.
  kAttentionLogsumexp,  // In f32; see `LogsumexpShape`.
  // [batch, heads, queries], in f32: each row of the output dot its gradient.
  kAttentionDelta,
};

// For a `query` of this shape. With a bias, each row's logsumexp is kept as two
// terms: its largest score, and the logarithm of its sum of exponentials
// relative to that score. Added, a score such as -1e9 would swamp the other.
inline llvm::SmallVector<int64_t> LogsumexpShape(llvm::ArrayRef<int64_t> query,
                                                 bool has_bias) {
  llvm::SmallVector<int64_t> shape = {query[0], query[2], query[1]};
  if (has_bias) shape.push_back(2);
  return shape;
}

inline bool IsGradient(AttentionKind kind) {
  return kind != AttentionKind::kOutput && kind != AttentionKind::kLogsumexp;
}

inline unsigned BiasPosition(AttentionKind kind) {
  return (IsGradient(kind) ? kAttentionDelta : kAttentionScale) + 1;
}

// Of an `AttentionOp` or a `FusedAttentionOp`.
template <typename Op>
bool HasBias(Op op) {
  return op.getNumOperands() > BiasPosition(op.getKind());
}

}  // namespace tarry

#endif  // TARRY_IR_ATTENTION_H_
