// The CPU's routines for an f32 convolution whose filter is packed beforehand,
// and what the compiler must know of the packed filter.

#ifndef TARRY_SUPPORT_PACKED_CONVOLUTION_H_
#define TARRY_SUPPORT_PACKED_CONVOLUTION_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "support/math.h"
#include "support/routines.h"

namespace tarry {

// (filter) -> packed filter, a vector of `FilterMatrices::PackedSize` floats.
// Parameters: `strides`, `dilations` and `groups` as for `kConvolution`, and
// the flags `transposed` and `winograd`.
inline constexpr std::string_view kPackFilter = "convolution.pack_filter";

// (input, packed filter, operands of support/epilogue.h) -> output. If
// `transposed`, it computes the input from the output instead. It has the
// parameters that the filter was packed with, and also `padding` and `filter`,
// the filter's sizes.
inline constexpr std::string_view kPackedConvolution = "convolution.packed";

// Winograd's F(2x2, 3x3) computes a tile of 2 by 2 outputs from this many
// products for each pair of channels, in place of 36.
inline constexpr int64_t kWinogradProducts = 16;

// A filter as the right operands of matmuls, one for each group. A matrix has
// `depth` rows for each tap, which is a position in the window. A depthwise
// filter is one matrix, with a row for each tap and a column for each channel.
struct FilterMatrices {
  static FilterMatrices Of(std::span<const int64_t> filter, int64_t groups,
                           bool transposed) {
    const int64_t features = filter[0] / groups, channels = filter[1];
    const int64_t taps = Product(filter.subspan(2));
    if (groups > 1 && features == 1 && channels == 1)
      return {1, taps, 1, groups, true};
    if (transposed) return {groups, taps, features, channels};
    return {groups, taps, channels, features};
  }

  int64_t rows() const { return taps * depth; }
  int64_t padded_columns() const { return RoundUp(columns, kPanelColumns); }

  // Winograd's transformed filter follows the plain one.
  int64_t PackedSize(bool winograd) const {
    return count * (taps + (winograd ? kWinogradProducts : 0)) * depth *
           padded_columns();
  }

  int64_t count, taps, depth, columns;
  bool depthwise = false;
};

// With fewer channels, most of a vector would be idle.
inline constexpr int64_t kLeastDepthwiseChannels = 8;

inline bool WinogradApplies(std::span<const int64_t> filter,
                            std::span<const int64_t> strides,
                            std::span<const int64_t> dilations,
                            int64_t groups) {
  return filter.size() == 4 && filter[2] == 3 && filter[3] == 3 &&
         groups == 1 && std::min(filter[0], filter[1]) >= kPanelColumns &&
         Product(strides) == 1 && Product(dilations) == 1;
}

// Whether Winograd's algorithm is faster, where it applies. With fewer than
// `least_tiles`, getting the larger filter takes longer than using it.
inline bool WinogradPays(std::span<const int64_t> filter,
                         std::span<const int64_t> result, int64_t least_tiles) {
  // Transforming a value takes as long as this many multiplications.
  constexpr double kTransform = 12;
  const int64_t tiles =
      result[0] * CeilDiv(result[2], 2) * CeilDiv(result[3], 2);
  const int64_t pixels = result[0] * result[2] * result[3];
  const double overhead = 1 + kTransform / filter[0] + kTransform / filter[1];
  return tiles >= least_tiles &&
         overhead * kWinogradProducts * tiles < 8.0 * pixels;
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_PACKED_CONVOLUTION_H_
