#include "tests/simgpu/stand_ins/convolution.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <span>
#include <utility>

#include "support/math.h"
#include "support/status.h"

namespace tarry::simgpu {
namespace {

Tensor ChannelsLast(Tensor tensor) {
  for (std::vector<int64_t>* dims : {&tensor.sizes, &tensor.strides}) {
    std::rotate(dims->begin() + 1, dims->begin() + 2, dims->end());
  }
  return tensor;
}

std::span<const int64_t> Spatial(const Tensor& tensor) {
  return std::span(tensor.sizes).subspan(2);
}

// For each output pixel and filter tap: the input pixel, or -1 in the padding.
std::vector<int64_t> InputPixels(const Convolution& convolution) {
  const auto& [input, filter, output] = convolution.tensors;
  const Window& window = convolution.window;
  const int64_t taps = Product(Spatial(filter));
  std::vector<int64_t> pixels(Product(Spatial(output)) * taps);
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    int64_t pixel = i / taps, tap = i % taps, stride = 1;
    for (size_t dim = window.strides.size(); dim-- > 0;) {
      const int64_t at = pixel % Spatial(output)[dim] * window.strides[dim] +
                         tap % Spatial(filter)[dim] * window.dilations[dim] -
                         window.padding[dim];
      if (at < 0 || at >= Spatial(input)[dim]) {
        pixels[i] = -1;
        break;
      }
      pixels[i] += at * stride;
      pixel /= Spatial(output)[dim];
      tap /= Spatial(filter)[dim];
      stride *= Spatial(input)[dim];
    }
  }
  return pixels;
}

double Dot(const double* x, const double* y, int64_t count) {
#pragma clang fp reassociate(on)
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += x[i] * y[i];
  return sum;
}

void RoundToFloats(double* values, int64_t count) {
  for (double& value : std::span(values, count))
    value = static_cast<float>(value);
}

}  // namespace

void Convolution::Bind(const Tensor& first, const Tensor& second,
                       const Tensor& written) {
  tensors = {first, second, written};
  std::swap(tensors[result], tensors[kOutput]);
  const auto& [input, filter, output] = tensors;
  if (input.sizes.size() > 1 && filter.sizes.size() > 1)
    window.groups = std::max<int64_t>(input.sizes[1] / filter.sizes[1], 1);
}

bool Convolution::SizesAgree() const {
  const auto& [input, filter, output] = tensors;
  for (const Tensor& tensor : tensors) {
    if (tensor.sizes.size() != window.strides.size() + 2) return false;
  }
  for (size_t dim = 0; dim < window.strides.size(); ++dim) {
    const int64_t room = Spatial(input)[dim] + 2 * window.padding[dim] -
                         (Spatial(filter)[dim] - 1) * window.dilations[dim] - 1;
    if (room < 0 || Spatial(output)[dim] != room / window.strides[dim] + 1) {
      return false;
    }
  }
  return input.sizes[0] == output.sizes[0] &&
         input.sizes[1] == filter.sizes[1] * window.groups &&
         output.sizes[1] == filter.sizes[0] &&
         filter.sizes[0] % window.groups == 0;
}

absl::Status Convolution::Run(int device, double alpha, double beta) const {
  std::array<std::vector<double>, 3> values;
  for (Role role : {kInput, kFilter, kOutput}) {
    if (role == result) {
      values[role].resize(Product(tensors[role].sizes));
    } else {
      ASSIGN_OR_RETURN(values[role],
                       ChannelsLast(tensors[role]).Read(device, uses_tf32));
    }
  }
  const auto& [input, filter, output] = tensors;
  const int64_t features = filter.sizes[0], channels = filter.sizes[1];
  const int64_t taps = Product(Spatial(filter));
  const int64_t patch_size = taps * channels;
  const int64_t input_pixels = Product(Spatial(input));
  const int64_t output_pixels = Product(Spatial(output));
  const int64_t group_features = features / window.groups;
  const std::vector<int64_t> pixels = InputPixels(*this);

  std::vector<int64_t> order(output.sizes[0] * output_pixels);
  std::iota(order.begin(), order.end(), 0);
  if (has_atomics)
    std::ranges::shuffle(order, std::mt19937(std::random_device()()));
  const auto accumulate = [&](double a, const double* x, double* sums,
                              int64_t count) {
    AddScaled(a, x, sums, count);
    if (has_atomics) RoundToFloats(sums, count);
  };

  // What one output pixel sees of one group's channels.
  std::vector<double> patch(patch_size);
  for (const int64_t at : order) {
    for (int64_t group = 0; group < window.groups; ++group) {
      const auto for_each_tap = [&](auto visit) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int64_t pixel = pixels[at % output_pixels * taps + tap];
          if (pixel < 0) continue;
          const int64_t row = at / output_pixels * input_pixels + pixel;
          visit(&values[kInput][(row * window.groups + group) * channels],
                &patch[tap * channels]);
        }
      };
      std::ranges::fill(patch, 0);
      if (result != kInput) {
        for_each_tap(
            [&](double* x, double* part) { std::copy_n(x, channels, part); });
      }
      for (int64_t i = 0; i < group_features; ++i) {
        const int64_t feature = group * group_features + i;
        double* weights = &values[kFilter][feature * patch_size];
        double& y = values[kOutput][at * features + feature];
        if (result == kOutput) y = Dot(weights, patch.data(), patch_size);
        if (result == kFilter) accumulate(y, patch.data(), weights, patch_size);
        if (result == kInput) AddScaled(y, weights, patch.data(), patch_size);
      }
      if (result == kInput) {
        for_each_tap(
            [&](double* x, double* part) { accumulate(1, part, x, channels); });
      }
    }
  }
  return ChannelsLast(tensors[result])
      .Write(device, values[result], alpha, beta);
}

}  // namespace tarry::simgpu
