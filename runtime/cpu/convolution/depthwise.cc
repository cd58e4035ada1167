#include "runtime/cpu/convolution/depthwise.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "runtime/cpu/convolution/filter_layout.h"
#include "runtime/cpu/convolution/stencil.h"
#include "runtime/cpu/library/epilogue.h"
#include "runtime/cpu/library/vectors.h"

namespace tarry::runtime::cpu {
namespace {

// The floats of a result that stay in L1 until the epilogue has run.
constexpr int64_t kBlockFloats = 2048;
// A tile of the result has this many pixels, which share each weight's load.
constexpr int kTilePixels = 4;

// Covers [channels.begin, channels.end) with calls of `tile<lanes, vectors>`,
// each for the widest vectors that fit.
template <int kLanes, int kVectors, typename Tile>
[[gnu::always_inline]] inline void CoverChannels(Interval channels,
                                                 const Tile& tile) {
  for (; channels.size() >= kLanes * kVectors;
       channels.begin += kLanes * kVectors) {
    tile.template operator()<kLanes, kVectors>(channels.begin);
  }
  if constexpr (kVectors > 1) {
    CoverChannels<kLanes, kVectors / 2>(channels, tile);
  } else if constexpr (kLanes > 1) {
    CoverChannels<kLanes == 4 ? 1 : kLanes / 2, 1>(channels, tile);
  }
}

// Whether the channels of the pixel at `offset`, in a tensor of `size` floats,
// can be read as whole vectors. The extra lanes then come from the next pixels,
// and are never stored. Only the tensor's last pixels need narrower vectors.
bool HasSlack(int64_t offset, int64_t channels, int64_t size) {
  return offset + RoundUp(channels, kPanelColumns) <= size;
}

// A tap that reads no padding, as offsets in floats.
struct Tap {
  int64_t source, weights;
};

// Pixels at equal distances, which have the same taps.
struct Row {
  const float* source;
  int64_t source_stride;
  const float* panels;
  int64_t panel_rows;
  std::span<const Tap> taps;
  Floats result;
  bool has_slack;
  Epilogue in_registers;  // At most a bias and a clamp.
};

// How the taps overlap. Each run of `kRun` taps reads neighbouring pixels, and
// the windows start `kStep` pixels apart, so one load serves several of them.
template <int kRunTaps, int kStepPixels>
struct Overlap {
  static constexpr int kRun = kRunTaps, kStep = kStepPixels;
};
using NoOverlap = Overlap<1, 1>;

template <typename Windows, int kLanes, int kVectors, int kPixels>
[[gnu::always_inline]] inline void ConvolveTile(const Row& row, int64_t pixel,
                                                int64_t channel) {
  constexpr int kRun = Windows::kRun, kStep = Windows::kStep;
  // A tile lies within one panel, or else starts where a panel does.
  const int64_t lane = channel % kPanelColumns;
  const float* panel = row.panels + (channel - lane) * row.panel_rows + lane;
  const float* source = row.source + pixel * row.source_stride + channel;
  const int64_t pitch = row.source_stride / kStep;
  Vector<kLanes> sums[kPixels][kVectors] = {};
  for (size_t t = 0; t < row.taps.size(); t += kRun) {
    const Tap tap = row.taps[t];
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const int within = v * kLanes % kPanelColumns;
      const float* first =
          panel + tap.weights + (v * kLanes - within) * row.panel_rows + within;
      Vector<kLanes> weights[kRun];
#pragma unroll
      for (int k = 0; k < kRun; ++k)
        weights[k] = Load<kLanes>(first + k * kPanelColumns);
#pragma unroll
      for (int i = 0; i < (kPixels - 1) * kStep + kRun; ++i) {
        const Vector<kLanes> x =
            Load<kLanes>(source + tap.source + i * pitch + v * kLanes);
#pragma unroll
        for (int p = 0; p < kPixels; ++p) {
          const int k = i - p * kStep;
          if (k >= 0 && k < kRun) sums[p][v] += weights[k] * x;
        }
      }
    }
  }
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const int64_t first = channel + v * kLanes;
    const int64_t count =
        v + 1 < kVectors ? kLanes : row.result.columns - first;
    const Epilogue& epilogue = row.in_registers;
    if (epilogue.bias) {
      const Vector<kLanes> bias =
          LoadFirst<kLanes>(epilogue.bias + first, count);
#pragma unroll
      for (int p = 0; p < kPixels; ++p) sums[p][v] += bias;
    }
    if (epilogue.activation.kind == Activation::kClamp) {
      const auto [low, high] = epilogue.activation.arguments;
#pragma unroll
      for (int p = 0; p < kPixels; ++p)
        sums[p][v] = Clamp(sums[p][v], low, high);
    }
#pragma unroll
    for (int p = 0; p < kPixels; ++p) {
      StoreFirst(sums[p][v],
                 row.result.data + (pixel + p) * row.result.row_stride + first,
                 count);
    }
  }
}

// Computes the pixels from `pixel` on, in tiles of eight vectors.
template <typename Windows, int kLanes, int kPixels>
[[gnu::always_inline]] inline void ConvolveTiles(const Row& row,
                                                 int64_t pixel) {
  const int64_t channels = row.result.columns;
  const int64_t covered = row.has_slack ? RoundUp(channels, kLanes) : channels;
  for (; pixel + kPixels <= row.result.rows; pixel += kPixels) {
    CoverChannels<kLanes, 8 / kPixels>(
        {0, covered},
        [&]<int kWidth, int kVectors> [[gnu::always_inline]] (int64_t channel) {
          ConvolveTile<Windows, kWidth, kVectors, kPixels>(row, pixel, channel);
        });
  }
  if constexpr (kPixels > 1)
    ConvolveTiles<Windows, kLanes, kPixels / 2>(row, pixel);
}

template <typename Windows>
void ConvolveRow(const Row& row) {
  WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
    // A copy, which the stores cannot alias.
    ConvolveTiles<Windows, kLanes, kTilePixels>(Row(row), 0);
  });
}

auto KernelFor(const Stencil::Axis& axis, int64_t taps) {
  const bool slides = axis.spacing == 1 && axis.source_step == 1;
  if (slides && taps == 3) return ConvolveRow<Overlap<3, 1>>;
  if (slides && taps == 5) return ConvolveRow<Overlap<5, 1>>;
  if (slides && taps == 7) return ConvolveRow<Overlap<7, 1>>;
  if (axis.spacing == 1 && axis.source_step == 2 && taps == 3)
    return ConvolveRow<Overlap<3, 2>>;
  return ConvolveRow<NoOverlap>;
}

class Depthwise {
 public:
  Depthwise(ThreadPool& pool, const Convolution& call,
            const EpilogueOperands& epilogue)
      : pool_(pool),
        stencils_(Stencil::AllOf(call)),
        epilogue_(epilogue),
        channels_(call.groups),
        taps_(MatricesOf(call).taps),
        source_size_(Product(
            (call.kind == Convolution::kInput ? call.output : call.input)
                .sizes())) {}

  absl::Status operator()(Pointers pointers, std::byte* /*workspace*/) const {
    // The stencils of a transposed convolution write between each other's
    // pixels, so a task runs the same small part of each.
    const int64_t floats = stencils_[0].points() * channels_;
    const int64_t parts =
        std::min(stencils_[0].points(), CeilDiv(floats, 4 * kBlockFloats));
    const auto each = [&](int64_t begin, int64_t end) {
      const int64_t step = stencils_.size() == 1 ? end - begin : 1;
      for (int64_t i = begin; i < end; i += step) {
        for (const Stencil& stencil : stencils_) {
          const int64_t points = stencil.points();
          Convolve(stencil, {points * i / parts, points * (i + step) / parts},
                   pointers);
        }
      }
    };
    pool_.Run(parts, each, ThreadsFor(floats * taps_ / 8, pool_));
    return absl::OkStatus();
  }

 private:
  void Convolve(const Stencil& stencil, Interval points,
                Pointers pointers) const {
    const auto* source = reinterpret_cast<const float*>(pointers[0]);
    const auto* panels = reinterpret_cast<const float*>(pointers[1]);
    auto* result = reinterpret_cast<float*>(pointers.back());
    Epilogue epilogue = Epilogue::Of(epilogue_, pointers, channels_);
    Epilogue in_registers;
    if (!epilogue.addend && epilogue.clamps())
      std::swap(epilogue, in_registers);
    const int64_t source_stride = stencil.last_axis().source_step * channels_;
    const int64_t step = stencil.last_axis().step;
    const int64_t block =
        RoundUp(CeilDiv(kBlockFloats, channels_), kTilePixels);
    absl::InlinedVector<Tap, 64> taps(stencil.taps());
    stencil.ForEachSpan(points, [&](const Stencil::Span& span) {
      size_t count = 0;
      stencil.ForEachTap(span, 1, [&](int64_t tap, int64_t pixel) {
        taps[count++] = {pixel * channels_,
                         (stencil.first_tap() + tap) * kPanelColumns};
      });
      for (int64_t i = 0; i < span.count; i += block) {
        const int64_t pixel = span.destination + i * step;
        const int64_t pixels = std::min(block, span.count - i);
        const int64_t farthest = (i + pixels - 1) * source_stride +
                                 (count > 0 ? taps[count - 1].source : 0);
        const Row row = {
            source + i * source_stride,
            source_stride,
            panels,
            taps_,
            {taps.data(), count},
            {result + pixel * channels_, pixels, channels_, step * channels_},
            HasSlack(farthest, channels_, source_size_),
            in_registers};
        KernelFor(stencil.last_axis(), span.taps[2].size())(row);
        if (epilogue.empty()) continue;
        Epilogue own = epilogue.At(pixel, 0);
        own.addend_stride *= step;
        own.Apply(row.result);
      }
    });
  }

  ThreadPool& pool_;
  std::vector<Stencil> stencils_;
  EpilogueOperands epilogue_;
  int64_t channels_, taps_, source_size_;
};

// Adds the products of `count` pairs of pixels to `total`.
template <int kLanes, int kVectors>
[[gnu::always_inline]] inline void Correlate(const float* x, int64_t x_stride,
                                             const float* y, int64_t y_stride,
                                             int64_t count, float* total) {
  Vector<kLanes> sums[kVectors] = {};
  for (; count > 0; --count, x += x_stride, y += y_stride) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      sums[v] += Load<kLanes>(x + v * kLanes) * Load<kLanes>(y + v * kLanes);
  }
#pragma unroll
  for (int v = 0; v < kVectors; ++v)
    Store(sums[v] + Load<kLanes>(total + v * kLanes), total + v * kLanes);
}

// Each chunk of the points has its own partial gradient. The chunks do not
// depend on the number of threads, and so neither do the bits.
class DepthwiseFilterGradient {
 public:
  DepthwiseFilterGradient(ThreadPool& pool, const Convolution& call)
      : pool_(pool),
        stencil_(Stencil::AllOf(call)[0]),
        layout_(call),
        matrices_(MatricesOf(call)),
        input_size_(Product(call.input.sizes())),
        blocks_(CeilDiv(matrices_.columns, kBlockChannels)),
        chunks_(std::clamp<int64_t>(stencil_.points() / (8 * matrices_.taps), 1,
                                    kMostChunks)) {}

  int64_t workspace_bytes() const {
    return chunks_ * matrices_.PackedSize(false) * int64_t{sizeof(float)};
  }

  absl::Status operator()(Pointers pointers, std::byte* workspace) const {
    auto* partials = reinterpret_cast<float*>(workspace);
    const auto each = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        Accumulate(
            PartOf(stencil_.points(), i / blocks_, chunks_),
            PartOf(matrices_.columns, i % blocks_, blocks_, kPanelColumns),
            reinterpret_cast<const float*>(pointers[0]),
            reinterpret_cast<const float*>(pointers[1]),
            partials + i / blocks_ * matrices_.PackedSize(false));
      }
    };
    const int64_t products =
        stencil_.points() * matrices_.taps * matrices_.columns;
    pool_.Run(chunks_ * blocks_, each, ThreadsFor(products / 8, pool_));
    layout_.SumInto(partials, chunks_, reinterpret_cast<float*>(pointers[2]),
                    pool_);
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kBlockChannels = 128;
  static constexpr int64_t kMostChunks = 64;

  void Accumulate(Interval points, Interval channels, const float* input,
                  const float* output, float* partial) const {
    const int64_t stride = matrices_.columns;
    const int64_t width = matrices_.padded_columns();
    for (int64_t tap = 0; tap < matrices_.taps; ++tap) {
      std::fill_n(partial + tap * width + channels.begin,
                  RoundUp(channels.size(), kPanelColumns), 0);
    }
    const int64_t x_stride = stencil_.last_axis().source_step * stride;
    // These pixels stay in L1 while all of the taps pass over them.
    const int64_t block = kBlockFloats / channels.size();
    absl::InlinedVector<Tap, 64> taps(matrices_.taps);
    stencil_.ForEachSpan(points, [&](const Stencil::Span& span) {
      size_t count = 0;
      stencil_.ForEachTap(span, 1, [&](int64_t tap, int64_t pixel) {
        taps[count++] = {pixel * stride, tap * width};
      });
      if (count == 0) return;
      const std::span<const Tap> inside(taps.data(), count);
      for (int64_t i = 0; i < span.count; i += block) {
        const float* x = input + i * x_stride;
        const float* y = output + (span.destination + i) * stride;
        const int64_t pixels = std::min(block, span.count - i);
        const int64_t last = i + pixels - 1;
        const bool has_slack = HasSlack(last * x_stride + inside.back().source,
                                        stride, input_size_) &&
                               HasSlack((span.destination + last) * stride,
                                        stride, stencil_.points() * stride);
        WithVectors([=]<int kLanes> [[gnu::always_inline]] () {
          CoverChannels<kLanes, 8>(
              {channels.begin,
               has_slack ? RoundUp(channels.end, kLanes) : channels.end},
              [=]<int kWidth, int kVectors> [[gnu::always_inline]] (
                  int64_t channel) {
                for (const Tap& tap : inside) {
                  Correlate<kWidth, kVectors>(
                      x + tap.source + channel, x_stride, y + channel, stride,
                      pixels, partial + tap.weights + channel);
                }
              });
        });
      }
    });
  }

  ThreadPool& pool_;
  Stencil stencil_;
  FilterLayout layout_;
  FilterMatrices matrices_;
  int64_t input_size_, blocks_, chunks_;
};

}  // namespace

Thunk PrepareDepthwise(ThreadPool& pool, const Convolution& call,
                       const EpilogueOperands& epilogue) {
  return {Depthwise(pool, call, epilogue)};
}

Thunk PrepareDepthwiseFilterGradient(ThreadPool& pool,
                                     const Convolution& call) {
  const DepthwiseFilterGradient gradient(pool, call);
  return {gradient, gradient.workspace_bytes()};
}

}  // namespace tarry::runtime::cpu
