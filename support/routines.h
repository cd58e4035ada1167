// The names, operands and parameters of the library routines that the compiler
// emits calls to and the runtime implements. Strides count elements.

#ifndef TARRY_SUPPORT_ROUTINES_H_
#define TARRY_SUPPORT_ROUTINES_H_

#include <cstdint>
#include <string_view>

namespace tarry {

// (lhs, rhs, optional addend) -> result: [m, k] times [k, n], or two batches of
// such matrices. Each matrix has a stride of 1 in one dimension, and in the
// other a stride of at least that dimension's size. An operand's batch stride
// may be 0. The result is row-major, and may be f32 for operands of a half
// type. Without a batch there may be an addend, which is added before rounding:
// a dense bias [n], or a matrix with the result's type and strides.
// Parameter: the flag `allow_tf32`.
// In f32, a CPU takes any epilogue of support/epilogue.h instead.
inline constexpr std::string_view kMatmul = "matmul";
// The same in f32 on a CPU, with the right operand packed into panels: a dense
// [n / kPanelColumns, k, kPanelColumns], after any batch dimension. Zeros fill
// the last panel. This layout suits every processor and any number of rows.
inline constexpr std::string_view kPackedMatmul = "matmul.packed";
inline constexpr int64_t kPanelColumns = 16;

// The three kinds of `tarry.convolution`, with dimensions in its logical order.
// The input and the output are dense and channels-last; the filter is dense.
// Parameters: `strides`, `padding`, `dilations`, `groups` and `allow_tf32`.
inline constexpr std::string_view kConvolution = "convolution";
inline constexpr std::string_view kConvolutionInputGradient =
    "convolution.input_gradient";
inline constexpr std::string_view kConvolutionFilterGradient =
    "convolution.filter_gradient";

// `tarry.attention`, with the operands below. Each head of a query, key or
// value is a row-major matrix. In a call, the key and the value may have fewer
// heads than the query: each then serves a group of neighbouring query heads.
// Parameters: the flags `causal`, `dropout` and `allow_tf32`.
// The results are the output and the logsumexp.
inline constexpr std::string_view kAttention = "attention";
// The same for each part of `part_keys` keys, a parameter, with neither
// `causal` nor `dropout`. The first dimension of the results is [parts, batch].
inline constexpr std::string_view kAttentionInParts = "attention.in_parts";
// The results are the gradients of the query, the key and the value. All three
// have the query's number of heads, so groups are not summed. For the
// flag `library`, see passes/contractions/library_attention.h.
inline constexpr std::string_view kAttentionGradients = "attention.gradients";
// The same in two calls: the query's gradient, and the key's and the value's.
inline constexpr std::string_view kAttentionQueryGradient =
    "attention.query_gradient";
inline constexpr std::string_view kAttentionKeyGradients =
    "attention.key_gradients";

// These operands may be followed, in this order, by:
// - A bias [batch, heads, queries, keys], whose strides may be 0.
// - After a bias in a call to a generated kernel: its `BiasSummary`.
// - With dropout: i64 seeds [batch, heads], and the rate, 0-d in f32, below 1.
//   The weight of query q and key k is dropped if its draw is below
//   rate * 2^16, and the others are divided by 1 - rate. The draw is
//
//     philox16(seed, q / 16 * 8 + q % 8,
//              k / 16 * 32 + k % 8 * 4 + q / 8 % 2 * 2 + k / 8 % 2)
//
//   so that one call of Philox serves the eight weights that a GPU's thread
//   holds of each 16 by 16.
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

// A u8 [batch, heads, queries / kTile, keys / kTile], rounded up, with these
// bits for each tile of a bias. A kernel skips a tile that is not visible, and
// reads the bias only where it is nonzero.
struct BiasSummary {
  static constexpr int64_t kTile = 64;
  static constexpr int kVisible = 1;  // Some element is not minus infinity.
  static constexpr int kNonzero = 2;  // Some element is not zero.
};

// The number of values that a draw of `philox16` takes.
inline constexpr int kDropoutDraws = 1 << 16;

// The name up to its first dot. The routines of a family share a library.
constexpr std::string_view FamilyOf(std::string_view routine) {
  return routine.substr(0, routine.find('.'));
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_ROUTINES_H_
