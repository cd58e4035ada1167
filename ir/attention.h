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

inline bool HasBias(AttentionOp op) {
  return op.getNumOperands() > BiasPosition(op.getKind());
}

}  // namespace tarry

#endif  // TARRY_IR_ATTENTION_H_
