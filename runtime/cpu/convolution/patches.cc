#include "runtime/cpu/convolution/patches.h"

#include <utility>

#include "support/math.h"

namespace tarry::runtime::cpu {

int64_t Pixels(const proto::Operand& operand, int first) {
  return Product(std::span<const int64_t>(operand.sizes()).subspan(first + 2));
}

Patches::Patches(const Convolution& call, std::span<const int64_t> strides) {
  const int64_t channels = call.input.sizes(1);
  rows_ = Pixels(call.output);
  columns_ = Pixels(call.filter) * channels;
  image_size_ = Pixels(call.input) * channels;
  stride_ = channels == 1 ? 1 : strides[1];
  runs_ = {{0, 0, channels}};
  for (int d = 0; d < call.spatial_rank(); ++d) {
    const int64_t input_stride = Pixels(call.input, d + 1) * channels;
    const int64_t row_stride = Pixels(call.output, d + 1) * strides[0];
    for (const Run& outer : std::exchange(runs_, {})) {
      for (int64_t y = 0; y < call.output.sizes(d + 2); ++y) {
        for (int64_t w = 0; w < call.filter.sizes(d + 2); ++w) {
          const int64_t x =
              y * call.strides[d] + w * call.dilations[d] - call.padding[d];
          if (x < 0 || x >= call.input.sizes(d + 2)) continue;
          runs_.push_back({outer.input + x * input_stride,
                           outer.patch + y * row_stride + w * strides[d + 2],
                           channels});
        }
      }
    }
  }
  is_padded_ = std::ssize(runs_) * channels < size();
  if (stride_ == 1) JoinRuns();
}

void Patches::JoinRuns() {
  std::ranges::sort(runs_, {}, &Run::patch);
  for (const Run& next : std::exchange(runs_, {})) {
    if (!runs_.empty() &&
        runs_.back().input + runs_.back().count == next.input &&
        runs_.back().patch + runs_.back().count == next.patch) {
      runs_.back().count += next.count;
    } else {
      runs_.push_back(next);
    }
  }
}

void Patches::Fold(const float* __restrict patches,
                   float* __restrict image) const {
  std::fill_n(image, image_size_, 0);
  for (const auto [input, patch, count] : runs_) {
    for (int64_t i = 0; i < count; ++i) {
      image[input + i] += patches[patch + i * stride_];
    }
  }
}

}  // namespace tarry::runtime::cpu
