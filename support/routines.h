// The names, operands and parameters of the library routines that the compiler
// emits calls to and the runtime implements. Strides count elements.

#ifndef TARRY_SUPPORT_ROUTINES_H_
#define TARRY_SUPPORT_ROUTINES_H_

#include <cstdint>
#include <string_view>

namespace tarry {

// (lhs, rhs, optional bias) -> result: [m, k] times [k, n], or two batches of
// such matrices. Each matrix has a stride of 1 in one dimension, and in the
// other a stride of at least that dimension's size. An operand's batch stride
// may be 0. The result is row-major, and may be f32 for operands of a half
// type. A dense bias [n] is added to each row before the row is rounded.
// Parameter: the flag `allow_tf32`.
inline constexpr std::string_view kMatmul = "matmul";

// The three kinds of `tarry.convolution`, with dimensions in its logical order.
// The input and the output are dense and channels-last; the filter is dense.
// Parameters: `strides`, `padding`, `dilations`, `groups` and `allow_tf32`.
inline constexpr std::string_view kConvolution = "convolution";
inline constexpr std::string_view kConvolutionInputGradient =
    "convolution.input_gradient";
inline constexpr std::string_view kConvolutionFilterGradient =
    "convolution.filter_gradient";

// `tarry.attention`, with the operands below. Each head of a query, key or
// value is a row-major matrix. Parameters: the flags `causal` and `allow_tf32`.
// The results are the output and the logsumexp.
inline constexpr std::string_view kAttention = "attention";
// The results are the gradients of the query, the key and the value.
inline constexpr std::string_view kAttentionGradients = "attention.gradients";
// The same in two calls: the query's gradient, and the key's and the value's.
inline constexpr std::string_view kAttentionQueryGradient =
    "attention.query_gradient";
inline constexpr std::string_view kAttentionKeyGradients =
    "attention.key_gradients";

// A bias [batch, heads, queries, keys], if any, follows these operands.
enum AttentionOperand : uint8_t {
  kAttentionQuery,  // [batch, queries, heads, depth], as is the output.
  kAttentionKey,    // [batch, keys, heads, depth]
  kAttentionValue,  // Like the key.
  kAttentionScale,  // 0-d, in f32.
  // Only the gradients take the rest.
  kAttentionGradient,  // The gradient of the output.
  // [batch, heads, queries], in f32. With a bias it has a last dimension of 2:
  // the row's largest score, and the logsumexp relative to that score. Added, a
  // score such as -1e9 would swamp the other term.
  kAttentionLogsumexp,
  // [batch, heads, queries], in f32: each row of the output dot its gradient.
  kAttentionDelta,
};

constexpr int AttentionBiasPosition(bool gradients) {
  return (gradients ? kAttentionDelta : kAttentionScale) + 1;
}

// The name up to its first dot. The routines of a family share a library.
constexpr std::string_view FamilyOf(std::string_view routine) {
  return routine.substr(0, routine.find('.'));
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_ROUTINES_H_
