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
  kAttentionLogsumexp,  // [batch, heads, queries], in f32.
  kAttentionDelta,      // Likewise: each row of the output dot its gradient.
};

inline bool IsGradient(AttentionKind kind) {
  return kind != AttentionKind::kOutput && kind != AttentionKind::kLogsumexp;
}

inline unsigned BiasPosition(AttentionKind kind) {
  return (IsGradient(kind) ? kAttentionDelta : kAttentionScale) + 1;
}

}  // namespace tarry

#endif  // TARRY_IR_ATTENTION_H_
