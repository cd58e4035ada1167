// The shapes of `tarry.attention`, whose operands support/routines.h lists.

#ifndef TARRY_IR_ATTENTION_H_
#define TARRY_IR_ATTENTION_H_

#include "ir/dialect.h"
#include "support/routines.h"

namespace tarry {

// The shape of the logsumexp result, given the shape of the query.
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
  return AttentionBiasPosition(IsGradient(kind));
}

// A bias is one operand and dropout is two, so their count tells them apart.
inline bool HasBias(AttentionKind kind, size_t operands) {
  return (operands - BiasPosition(kind)) % 2 == 1;
}

inline bool HasDropout(AttentionKind kind, size_t operands) {
  return operands >= BiasPosition(kind) + 2;
}

inline bool HasBias(AttentionOp op) {
  return HasBias(op.getKind(), op.getNumOperands());
}

inline bool HasDropout(AttentionOp op) {
  return HasDropout(op.getKind(), op.getNumOperands());
}

// Whether an operand is [batch, length, heads, depth].
inline bool IsSequence(AttentionKind kind, size_t position) {
  return position < kAttentionScale ||
         (IsGradient(kind) && position == kAttentionGradient);
}

}  // namespace tarry

#endif  // TARRY_IR_ATTENTION_H_
