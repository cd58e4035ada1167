// Which pixels of a source each pixel of a destination sums over. A convolution
// is one stencil, from its input to its output. A transposed convolution is one
// stencil for each remainder of the input's positions modulo the strides, so
// that nothing multiplies the zeros between the strides. In one dimension, with
// a stride of 2 and a window of 3:
//
//   x[2 * i]     = y[i - 1] * w[2] + y[i] * w[0]
//   x[2 * i + 1] =                   y[i] * w[1]

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_STENCIL_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_STENCIL_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "runtime/device/contractions.h"
#include "support/math.h"

namespace tarry::runtime::cpu {

struct Interval {
  int64_t size() const { return end - begin; }
  bool operator==(const Interval&) const = default;

  int64_t begin = 0, end = 0;
};

// Part `index` of [0, size), in `parts` that differ by at most one `unit`.
inline Interval PartOf(int64_t size, int64_t index, int64_t parts,
                       int64_t unit = 1) {
  const int64_t units = CeilDiv(size, unit);
  return {units * index / parts * unit,
          std::min(size, units * (index + 1) / parts * unit)};
}

// The points of a stencil are the pixels that it computes, in row-major order
// over the batch and the axes. Its taps are in row-major order too.
class Stencil {
 public:
  // A convolution of fewer dimensions has leading axes of size 1.
  static constexpr int kRank = 3;

  // Point i is position `first + step * i` of the destination. Its tap t reads
  // position `offset + source_step * i + spacing * t` of the source.
  struct Axis {
    // The taps that read no padding.
    Interval TapsAt(int64_t point) const;

    int64_t points = 1, first = 0, step = 1, extent = 1;
    int64_t taps = 1, offset = 0, source_step = 1, spacing = 1;
    int64_t source_extent = 1;
  };

  // Neighbouring points along the last axis, whose taps meet padding alike.
  struct Span {
    int64_t point, count;
    // The pixels of the first point and of its first tap, which may be padding.
    int64_t destination, source;
    std::array<Interval, kRank> taps;  // Those that read no padding.
  };

  // A filter's gradient has the stencil of its convolution.
  static std::vector<Stencil> AllOf(const Convolution& call);

  // Where each tap's weight lies in the filter, for one stencil after another.
  // This does not depend on the padding, or on the input's or output's sizes.
  static std::vector<int64_t> WeightOffsets(const Convolution& call);

  Stencil(int64_t batch, const std::array<Axis, kRank>& axes,
          int64_t first_tap);

  const Axis& axis(int d) const { return axes_[d]; }
  const Axis& last_axis() const { return axes_.back(); }
  int64_t batch() const { return batch_; }
  int64_t points() const {
    return batch_ * axes_[0].points * axes_[1].points * axes_[2].points;
  }
  int64_t taps() const { return axes_[0].taps * axes_[1].taps * axes_[2].taps; }
  // The index of its first tap in `WeightOffsets`.
  int64_t first_tap() const { return first_tap_; }

  template <typename Visit>
  [[gnu::always_inline]] void ForEachSpan(Interval points,
                                          const Visit& visit) const {
    const Axis& last = last_axis();
    for (int64_t point = points.begin; point < points.end;) {
      const Span line = LineAt(point / last.points);
      const int64_t stop = std::min(points.end - line.point, last.points);
      for (const auto& [end, taps] : segments_) {
        const int64_t i = point - line.point, count = std::min(end, stop) - i;
        if (count <= 0) continue;
        visit(Span{point,
                   count,
                   line.destination + i * last.step,
                   line.source + i * last.source_step,
                   {line.taps[0], line.taps[1], taps}});
        point += count;
      }
    }
  }

  // Calls `visit(tap, pixel)` for each `stride`-th tap along the last axis that
  // reads no padding, with the source's pixel for the span's first point.
  template <typename Visit>
  [[gnu::always_inline]] void ForEachTap(const Span& span, int64_t stride,
                                         const Visit& visit) const {
    const auto& [x, y, z] = axes_;
    for (int64_t i = span.taps[0].begin; i < span.taps[0].end; ++i) {
      for (int64_t j = span.taps[1].begin; j < span.taps[1].end; ++j) {
        const int64_t tap = (i * y.taps + j) * z.taps;
        const int64_t pixel =
            span.source +
            (i * x.spacing * y.source_extent + j * y.spacing) * z.source_extent;
        for (int64_t k = span.taps[2].begin; k < span.taps[2].end; k += stride)
          visit(tap + k, pixel + k * z.spacing);
      }
    }
  }

 private:
  // The points of the last axis up to `end` that no earlier segment has.
  struct Segment {
    int64_t end;
    Interval taps;
  };

  // All points along the last axis, whose taps it leaves unset.
  Span LineAt(int64_t index) const;

  int64_t batch_;
  std::array<Axis, kRank> axes_;
  int64_t first_tap_;
  std::vector<Segment> segments_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_STENCIL_H_
