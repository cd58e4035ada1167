#include "runtime/cpu/convolution/thin.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/cpu/convolution/patches.h"
#include "runtime/cpu/library/panels.h"
#include "support/math.h"

namespace tarry::runtime::cpu {
namespace {

constexpr int64_t kFewChannels = 8;
constexpr int64_t kMostPatchElements = 1 << 16;
constexpr int64_t kLeastWindow = 9;

// Where each weight of one feature lies, in channels-last order.
std::vector<int64_t> WeightOffsets(const proto::Operand& filter) {
  std::vector<int64_t> offsets = {0};
  for (int i = 1; i < filter.sizes_size(); ++i) {
    const int d = i + 1 < filter.sizes_size() ? i + 1 : 1;
    for (int64_t outer : std::exchange(offsets, {})) {
      for (int64_t j = 0; j < filter.sizes(d); ++j) {
        offsets.push_back(outer + j * filter.strides(d));
      }
    }
  }
  return offsets;
}

// Strides for `Patches` that put its columns in channels-last order.
std::vector<int64_t> PatchStrides(const Convolution& call, bool by_columns) {
  const proto::Operand& filter = call.filter;
  std::vector<int64_t> strides(filter.sizes_size());
  int64_t stride = by_columns ? Pixels(call.output) : 1;
  for (int i = filter.sizes_size(); i > 1; --i) {
    const int d = i == filter.sizes_size() ? 1 : i;
    strides[d] = stride;
    stride *= filter.sizes(d);
  }
  strides[0] = by_columns ? 1 : stride;
  return strides;
}

}  // namespace

bool IsThin(const Convolution& call, int threads) {
  const int64_t channels = call.input.sizes(1);
  const int64_t window = Pixels(call.filter);
  return call.dtype() == proto::F32 && call.groups == 1 &&
         call.kind == Convolution::kInput && channels <= kFewChannels &&
         window >= kLeastWindow && call.input.sizes(0) >= 2 * threads &&
         Pixels(call.output) * window * channels <= kMostPatchElements;
}

Thunk PrepareThin(ThreadPool& pool, const Convolution& call) {
  // With one channel, only a column-major matrix gives long contiguous runs.
  const bool by_columns = call.input.sizes(1) == 1;
  const Patches patches(call, PatchStrides(call, by_columns));
  const int64_t images = call.input.sizes(0);
  const int64_t features = call.filter.sizes(0);
  const int64_t rows = patches.rows(), columns = patches.columns();
  // A worker's patches are followed by its packed operand.
  const int64_t weight_room = RoundUp(features * columns, 16);
  const int64_t patch_room = RoundUp(patches.size(), 16);
  const int64_t room =
      patch_room + Panels::DenseSize(features, by_columns ? rows : columns);

  const auto run = [=, &pool, offsets = WeightOffsets(call.filter),
                    feature_stride = call.filter.strides(0)](
                       Pointers pointers, std::byte* workspace) {
    const auto floats = [&](int i) {
      return reinterpret_cast<float*>(pointers[i]);
    };
    const Floats weights = {reinterpret_cast<float*>(workspace), features,
                            columns, columns};
    for (int64_t f = 0; f < features; ++f) {
      for (int64_t i = 0; i < columns; ++i) {
        weights.data[f * columns + i] =
            floats(1)[f * feature_stride + offsets[i]];
      }
    }
    return pool.ForEachWithWorker(images, [&](int worker, int64_t i) {
      float* x = weights.data + weight_room + worker * room;
      const Floats y = {floats(2) + i * rows * features, rows, features,
                        features};
      if (by_columns) {
        MultiplyPanels(weights.Transposed(),
                       Pack(y.Transposed(), x + patch_room),
                       {x, columns, rows, rows});
      } else {
        MultiplyPanels(y, Pack(weights, x + patch_room),
                       {x, rows, columns, columns});
      }
      patches.Fold(x, floats(0) + i * patches.image_size());
      return absl::OkStatus();
    });
  };
  return {run, (weight_room + pool.WorkersFor(images) * room) *
                   int64_t{sizeof(float)}};
}

}  // namespace tarry::runtime::cpu
