#include "runtime/cpu/convolution/stencil.h"

#include <numeric>

namespace tarry::runtime::cpu {
namespace {

constexpr int kRank = Stencil::kRank;

// The taps of one dimension that a stencil uses.
struct TapClass {
  int64_t before;                  // How many taps the earlier classes have.
  std::vector<int64_t> positions;  // In the window.
};

// In a transposed convolution, the taps of a class write positions of the input
// that are equal modulo the stride. They descend, to read the output in order.
std::vector<TapClass> ClassesOf(const Convolution& call, int axis) {
  const int d = axis - kRank + call.spatial_rank();
  if (d < 0) return {{0, {0}}};
  const int64_t window = call.filter.sizes(d + 2);
  if (call.kind != Convolution::kInput) {
    TapClass all = {0, std::vector<int64_t>(window)};
    std::iota(all.positions.begin(), all.positions.end(), 0);
    return {all};
  }
  const int64_t period =
      call.strides[d] / std::gcd(call.strides[d], call.dilations[d]);
  std::vector<TapClass> classes(std::min(period, window));
  int64_t count = 0;
  for (int64_t i = 0; i < std::ssize(classes); ++i) {
    classes[i].before = count;
    for (int64_t tap = window - 1 - i; tap >= 0; tap -= period, ++count)
      classes[i].positions.push_back(tap);
  }
  return classes;
}

struct Phase {
  Stencil::Axis axis;
  int64_t taps_before = 0;
};

std::vector<Phase> PhasesOf(const Convolution& call, int axis) {
  const int d = axis - kRank + call.spatial_rank();
  if (d < 0) return {{}};
  const int64_t input = call.input.sizes(d + 2);
  const int64_t output = call.output.sizes(d + 2);
  const int64_t stride = call.strides[d], dilation = call.dilations[d];
  if (call.kind != Convolution::kInput) {
    return {{{.points = output,
              .extent = output,
              .taps = call.filter.sizes(d + 2),
              .offset = -call.padding[d],
              .source_step = stride,
              .spacing = dilation,
              .source_extent = input}}};
  }
  const std::vector<TapClass> classes = ClassesOf(call, axis);
  std::vector<Phase> phases;
  for (int64_t first = 0; first < std::min(stride, input); ++first) {
    Phase phase = {{.points = CeilDiv(input - first, stride),
                    .first = first,
                    .step = stride,
                    .extent = input,
                    .taps = 0,
                    .spacing = dilation / std::gcd(stride, dilation),
                    .source_extent = output}};
    for (const auto& [before, positions] : classes) {
      const int64_t shift = first + call.padding[d] - positions[0] * dilation;
      if (shift % stride != 0) continue;
      phase.axis.taps = std::ssize(positions);
      phase.axis.offset = shift / stride;
      phase.taps_before = before;
    }
    phases.push_back(phase);
  }
  return phases;
}

int64_t WindowOf(const Convolution& call, int axis) {
  const int d = axis - kRank + call.spatial_rank();
  return d < 0 ? 1 : call.filter.sizes(d + 2);
}

}  // namespace

Interval Stencil::Axis::TapsAt(int64_t point) const {
  const int64_t start = offset + source_step * point;
  const auto taps_below = [&](int64_t position) -> int64_t {
    if (position <= start) return 0;
    if (position > start + spacing * (taps - 1)) return taps;
    return CeilDiv(position - start, spacing);
  };
  return {taps_below(0), taps_below(source_extent)};
}

std::vector<Stencil> Stencil::AllOf(const Convolution& call) {
  const std::array phases = {PhasesOf(call, 0), PhasesOf(call, 1),
                             PhasesOf(call, 2)};
  const int64_t height = WindowOf(call, 1), width = WindowOf(call, 2);
  std::vector<Stencil> stencils;
  for (const Phase& x : phases[0]) {
    for (const Phase& y : phases[1]) {
      for (const Phase& z : phases[2]) {
        const int64_t first_tap =
            x.taps_before * height * width +
            x.axis.taps * (y.taps_before * width + y.axis.taps * z.taps_before);
        stencils.emplace_back(call.input.sizes(0),
                              std::array{x.axis, y.axis, z.axis}, first_tap);
      }
    }
  }
  return stencils;
}

std::vector<int64_t> Stencil::WeightOffsets(const Convolution& call) {
  // The offsets of each stencil, along the axes so far.
  std::vector<std::vector<int64_t>> stencils = {{0}};
  for (int d = 0; d < call.spatial_rank(); ++d) {
    const std::vector<TapClass> classes =
        ClassesOf(call, d + kRank - call.spatial_rank());
    for (const std::vector<int64_t>& outer : std::exchange(stencils, {})) {
      for (const TapClass& taps : classes) {
        std::vector<int64_t>& offsets = stencils.emplace_back();
        for (const int64_t offset : outer) {
          for (const int64_t position : taps.positions)
            offsets.push_back(offset + position * call.filter.strides(d + 2));
        }
      }
    }
  }
  std::vector<int64_t> all;
  for (const std::vector<int64_t>& offsets : stencils)
    all.insert(all.end(), offsets.begin(), offsets.end());
  return all;
}

Stencil::Stencil(int64_t batch, const std::array<Axis, kRank>& axes,
                 int64_t first_tap)
    : batch_(batch), axes_(axes), first_tap_(first_tap) {
  for (int64_t i = 0; i < last_axis().points; ++i) {
    const Interval taps = last_axis().TapsAt(i);
    if (segments_.empty() || segments_.back().taps != taps)
      segments_.push_back({.taps = taps});
    segments_.back().end = i + 1;
  }
}

Stencil::Span Stencil::LineAt(int64_t index) const {
  const int64_t plane = index / axes_[1].points;
  const int64_t image = plane / axes_[0].points;
  const int64_t at[] = {plane % axes_[0].points, index % axes_[1].points, 0};
  Span line = {index * last_axis().points,
               last_axis().points,
               image,
               image,
               {axes_[0].TapsAt(at[0]), axes_[1].TapsAt(at[1])}};
  for (int d = 0; d < kRank; ++d) {
    const Axis& axis = axes_[d];
    line.destination =
        line.destination * axis.extent + axis.first + axis.step * at[d];
    line.source = line.source * axis.source_extent + axis.offset +
                  axis.source_step * at[d];
  }
  return line;
}

}  // namespace tarry::runtime::cpu
