#include "runtime/cpu/convolution/winograd.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/cpu/convolution/direct.h"
#include "runtime/cpu/convolution/filter_layout.h"
#include "runtime/cpu/convolution/stencil.h"
#include "runtime/cpu/convolution/winograd_transforms.h"
#include "runtime/cpu/library/epilogue.h"
#include "runtime/cpu/library/panels.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

using winograd::Transform;

constexpr int64_t kPlanes = kWinogradProducts;
constexpr int64_t kBlockColumns = 4 * kPanelColumns;

// Where element i lies, of elements at equal distances.
template <typename T>
auto Every(T* first, int64_t stride) {
  return [=](int i) { return first + i * stride; };
}

template <typename T, size_t kSize>
auto Listed(const std::array<T*, kSize>& pointers) {
  return [&](int i) { return pointers[i]; };
}

// A row-major matrix for each plane.
struct Planes {
  // The planes start in different sets of the cache.
  static int64_t StrideFor(int64_t rows, int64_t columns) {
    return RoundUp(rows * RoundUp(columns, kPanelColumns), 1024) +
           kPanelColumns;
  }
  static int64_t SizeFor(int64_t rows, int64_t columns) {
    return kPlanes * StrideFor(rows, columns);
  }

  Planes(float* room, int64_t rows, int64_t columns)
      : first{room, rows, columns, RoundUp(columns, kPanelColumns)},
        stride(StrideFor(rows, columns)) {}

  Floats operator[](int64_t plane) const {
    return {first.data + plane * stride, first.rows, first.columns,
            first.row_stride};
  }
  auto Row(int64_t row) const { return Every(&first.at(row, 0), stride); }

  Floats first;
  int64_t stride;
};

// The tiles of a convolution's destination, in row-major order.
class Tiling {
 public:
  // Its pixels in the destination: `rows` by `columns`, from `pixel` on.
  struct Tile {
    int64_t image, y, x, pixel, rows, columns;
  };

  explicit Tiling(const Convolution& call)
      : stencil_(Stencil::AllOf(call)[0]),
        down_(CeilDiv(stencil_.axis(1).points, 2)),
        across_(CeilDiv(width(), 2)),
        zeros_(std::max(call.filter.sizes(0), call.filter.sizes(1))) {}

  int64_t count() const { return stencil_.batch() * down_ * across_; }
  int64_t width() const { return stencil_.axis(2).points; }
  const float* zeros() const { return zeros_.data(); }

  Tile operator[](int64_t index) const {
    const int64_t height = stencil_.axis(1).points;
    const int64_t image = index / across_ / down_;
    const int64_t y = index / across_ % down_ * 2, x = index % across_ * 2;
    return {image,
            y,
            x,
            (image * height + y) * width() + x,
            std::min<int64_t>(2, height - y),
            std::min<int64_t>(2, width() - x)};
  }

  // The pixels of `tile` in `destination`, or `outside` where it has none.
  template <typename T>
  std::array<T*, 4> PixelsOf(const Tile& tile, T* destination,
                             int64_t pixel_stride, T* outside) const {
    std::array<T*, 4> pixels;
    for (int i = 0; i < 4; ++i) {
      const int64_t pixel = tile.pixel + i / 2 * width() + i % 2;
      pixels[i] = i / 2 < tile.rows && i % 2 < tile.columns
                      ? destination + pixel * pixel_stride
                      : outside;
    }
    return pixels;
  }

  // Writes B' d B for each of `tiles`, as a row of each plane.
  void TransformInputs(const float* source, int64_t pixel_stride,
                       Interval tiles, const Planes& planes) const {
    const Stencil::Axis &down = stencil_.axis(1), &across = stencil_.axis(2);
    WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
      for (int64_t t = tiles.begin; t < tiles.end; ++t) {
        const Tile tile = (*this)[t];
        std::array<const float*, kPlanes> pixels;
#pragma unroll
        for (int i = 0; i < kPlanes; ++i) {
          const int64_t y = tile.y + down.offset + i / 4;
          const int64_t x = tile.x + across.offset + i % 4;
          const int64_t pixel =
              (tile.image * down.source_extent + y) * across.source_extent + x;
          const bool is_inside = y >= 0 && y < down.source_extent && x >= 0 &&
                                 x < across.source_extent;
          pixels[i] = is_inside ? source + pixel * pixel_stride : zeros();
        }
        Transform<winograd::InputTransform, kLanes>(
            planes.first.columns, Listed(pixels), planes.Row(t - tiles.begin));
      }
    });
  }

 private:
  Stencil stencil_;
  int64_t down_, across_;
  std::vector<float> zeros_;
};

// A task is a block of tiles and a block of columns. Its transformed inputs and
// its sums stay in the worker's cache.
class Winograd {
 public:
  Winograd(ThreadPool& pool, const Convolution& call,
           const EpilogueOperands& epilogue)
      : pool_(pool),
        tiling_(call),
        matrices_(MatricesOf(call)),
        epilogue_(epilogue),
        direct_(PrepareDirect(pool, call, epilogue)),
        column_parts_(CeilDiv(matrices_.columns, kBlockColumns)) {
    // More tiles would push a small filter out of the cache. A large one comes
    // from farther away in any case, and then more tiles share each read.
    const bool is_small = matrices_.depth * matrices_.columns <= 64 * 64;
    tile_parts_ = CeilDiv(tiling_.count(), (is_small ? 4 : 9) * kTileRows);
    const int64_t tiles = CeilDiv(tiling_.count(), tile_parts_);
    input_room_ = Planes::SizeFor(tiles, matrices_.depth);
    room_ = input_room_ + Planes::SizeFor(tiles, kBlockColumns) + kBlockColumns;
  }

  int64_t workspace_bytes() const {
    return std::max(direct_.workspace_bytes,
                    pool_.WorkersFor(tasks()) * room_ * int64_t{sizeof(float)});
  }

  absl::Status operator()(Pointers pointers, std::byte* workspace) const {
    // The part of the tiles whose inputs each worker has transformed.
    std::vector<int64_t> transformed(pool_.WorkersFor(tasks()), -1);
    std::atomic<bool> is_finite = true;
    RETURN_IF_ERROR(pool_.ForEachWithWorker(tasks(), [&](int worker,
                                                         int64_t task) {
      if (!is_finite) return absl::OkStatus();
      const int64_t part = task / column_parts_;
      const Interval tiles = PartOf(tiling_.count(), part, tile_parts_);
      float* room = reinterpret_cast<float*>(workspace) + worker * room_;
      const Planes inputs(room, tiles.size(), matrices_.depth);
      if (std::exchange(transformed[worker], part) != part) {
        tiling_.TransformInputs(reinterpret_cast<const float*>(pointers[0]),
                                matrices_.depth, tiles, inputs);
      }
      const Interval columns = ColumnsOf(task);
      const Planes sums(room + input_room_, tiles.size(),
                        RoundUp(columns.size(), kPanelColumns));
      Multiply(inputs, reinterpret_cast<const float*>(pointers[1]), task, sums);
      if (!WriteOutputs(sums, tiles, columns, pointers,
                        room + room_ - kBlockColumns))
        is_finite = false;
      return absl::OkStatus();
    }));
    return is_finite ? absl::OkStatus() : direct_.run(pointers, workspace);
  }

 private:
  int64_t tasks() const { return tile_parts_ * column_parts_; }

  // At least a vector wide, since the parts differ by at most one panel.
  Interval ColumnsOf(int64_t task) const {
    return PartOf(matrices_.columns, task % column_parts_, column_parts_,
                  kPanelColumns);
  }

  void Multiply(const Planes& inputs, const float* packed, int64_t task,
                const Planes& sums) const {
    const int64_t depth = matrices_.depth;
    const int64_t slabs = CeilDiv(depth, kSlabDepth), steps = kPlanes * slabs;
    const Panels weights =
        Panels::Dense(packed + matrices_.PackedSize(false), kPlanes * depth,
                      matrices_.padded_columns());
    // The step after the last is the next task's first.
    const auto weights_at = [&](int64_t step) {
      const Interval columns = ColumnsOf(task + step / steps);
      const Interval slab = PartOf(depth, step % slabs, slabs);
      const int64_t first = step % steps / slabs * depth;
      return weights.Rows(first + slab.begin, first + slab.end)
          .Columns(columns.begin, RoundUp(columns.end, kPanelColumns));
    };
    Panels next = weights_at(0);
    for (int64_t step = 0; step < steps; ++step) {
      const Interval slab = PartOf(depth, step % slabs, slabs);
      const Panels block = std::exchange(next, weights_at(step + 1));
      MultiplyPanels(inputs[step / slabs].Columns(slab.begin, slab.end), block,
                     sums[step / slabs],
                     {.adds = slab.begin > 0, .upcoming = Upcoming::Of(next)});
    }
  }

  // Returns whether all are finite before the epilogue. The pixels of a tile
  // that lie outside the result go to `discarded`.
  bool WriteOutputs(const Planes& sums, Interval tiles, Interval columns,
                    Pointers pointers, float* discarded) const {
    const int64_t width = matrices_.columns;
    float* result = reinterpret_cast<float*>(pointers.back()) + columns.begin;
    const Epilogue epilogue = Epilogue::Of(epilogue_, pointers, width);
    // Tiles side by side go through the epilogue together.
    for (int64_t t = tiles.begin; t < tiles.end;) {
      const Tiling::Tile first = tiling_[t];
      const int64_t pixels =
          std::min(2 * (tiles.end - t), tiling_.width() - first.x);
      const bool is_finite =
          WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
            bool all = true;
            Tiling::Tile tile = first;
            for (int64_t x = 0; x < pixels; x += 2, tile.pixel += 2, ++t) {
              tile.columns = std::min<int64_t>(2, pixels - x);
              const std::array to =
                  tiling_.PixelsOf(tile, result, width, discarded);
              all &= Transform<winograd::OutputTransform, kLanes, true>(
                  columns.size(), sums.Row(t - tiles.begin), Listed(to));
            }
            return all;
          });
      if (!is_finite) return false;
      for (int64_t y = 0; y < first.rows && !epilogue.empty(); ++y) {
        const int64_t pixel = first.pixel + y * tiling_.width();
        epilogue.At(pixel, columns.begin)
            .Apply({result + pixel * width, pixels, columns.size(), width});
      }
    }
    return true;
  }

  ThreadPool& pool_;
  Tiling tiling_;
  FilterMatrices matrices_;
  EpilogueOperands epilogue_;
  Thunk direct_;
  int64_t column_parts_, tile_parts_;
  int64_t input_room_, room_;  // In floats, for each worker.
};

// A task is a chunk of the tiles, a block of channels and a block of features.
// Each chunk has its own partial gradient. The bits do not depend on the number
// of threads.
class WinogradFilterGradient {
 public:
  WinogradFilterGradient(ThreadPool& pool, const Convolution& call)
      : pool_(pool),
        tiling_(call),
        layout_(call),
        matrices_(MatricesOf(call)),
        direct_(PrepareDirectFilterGradient(pool, call)),
        channel_parts_(CeilDiv(matrices_.depth, kBlockColumns)),
        feature_parts_(CeilDiv(matrices_.columns, kBlockColumns)) {
    // The partial gradients together are smaller than the output.
    const int64_t affordable = 4 * tiling_.count() / matrices_.rows();
    chunks_ = std::clamp<int64_t>(affordable, 1,
                                  CeilDiv(kWantedTasks, tasks_per_chunk()));
  }

  int64_t workspace_bytes() const {
    const int64_t workers = pool_.WorkersFor(chunks_ * tasks_per_chunk());
    return std::max(direct_.workspace_bytes,
                    (chunks_ * matrices_.PackedSize(false) + workers * Room()) *
                        int64_t{sizeof(float)});
  }

  absl::Status operator()(Pointers pointers, std::byte* workspace) const {
    auto* partials = reinterpret_cast<float*>(workspace);
    const int64_t size = matrices_.PackedSize(false);
    std::atomic<bool> is_finite = true;
    RETURN_IF_ERROR(pool_.ForEachWithWorker(
        chunks_ * tasks_per_chunk(), [&](int worker, int64_t task) {
          const int64_t chunk = task / tasks_per_chunk();
          if (is_finite &&
              !Accumulate(PartOf(tiling_.count(), chunk, chunks_),
                          task % tasks_per_chunk(), pointers,
                          partials + chunk * size,
                          partials + chunks_ * size + worker * Room()))
            is_finite = false;
          return absl::OkStatus();
        }));
    if (!is_finite) return direct_.run(pointers, workspace);
    layout_.SumInto(partials, chunks_, reinterpret_cast<float*>(pointers[2]),
                    pool_);
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kWantedTasks = 32;
  static constexpr int64_t kBlockTiles = 64;

  // Each of the inputs, the outputs and the sums takes a third of a worker's.
  static int64_t Room() {
    static_assert(kBlockTiles <= kBlockColumns);
    return 3 * Planes::SizeFor(kBlockColumns, kBlockColumns);
  }

  int64_t tasks_per_chunk() const { return channel_parts_ * feature_parts_; }

  // Returns whether all that it writes is finite.
  bool Accumulate(Interval tiles, int64_t task, Pointers pointers,
                  float* partial, float* room) const {
    const Interval channels = PartOf(matrices_.depth, task / feature_parts_,
                                     channel_parts_, kPanelColumns);
    const Interval features = PartOf(matrices_.columns, task % feature_parts_,
                                     feature_parts_, kPanelColumns);
    const Planes sums(room, channels.size(), features.size());
    for (int64_t t = tiles.begin; t < tiles.end; t += kBlockTiles) {
      const Interval block = {t, std::min(t + kBlockTiles, tiles.end)};
      const Planes inputs(room + Room() / 3, block.size(), channels.size());
      const Planes outputs(room + Room() / 3 * 2, block.size(),
                           features.size());
      tiling_.TransformInputs(
          reinterpret_cast<const float*>(pointers[0]) + channels.begin,
          matrices_.depth, block, inputs);
      TransformOutputs(
          reinterpret_cast<const float*>(pointers[1]) + features.begin, block,
          outputs);
      for (int64_t plane = 0; plane < kPlanes; ++plane) {
        const Floats y = outputs[plane];
        MultiplyPanels(inputs[plane].Transposed(),
                       {y.data, y.rows, y.columns, kPanelColumns, y.row_stride},
                       sums[plane], {.adds = t > tiles.begin});
      }
    }
    const int64_t width = matrices_.padded_columns();
    return WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
      bool all = true;
      for (int64_t c = channels.begin; c < channels.end; ++c) {
        all &= Transform<winograd::FilterAdjoint, kLanes, true>(
            features.size(), sums.Row(c - channels.begin),
            Every(partial + c * width + features.begin,
                  matrices_.depth * width));
      }
      return all;
    });
  }

  void TransformOutputs(const float* output, Interval tiles,
                        const Planes& planes) const {
    WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
      for (int64_t t = tiles.begin; t < tiles.end; ++t) {
        const std::array from = tiling_.PixelsOf(
            tiling_[t], output, matrices_.columns, tiling_.zeros());
        Transform<winograd::OutputAdjoint, kLanes>(
            planes.first.columns, Listed(from), planes.Row(t - tiles.begin));
      }
    });
  }

  ThreadPool& pool_;
  Tiling tiling_;
  FilterLayout layout_;
  FilterMatrices matrices_;
  Thunk direct_;
  int64_t channel_parts_, feature_parts_, chunks_;
};

}  // namespace

void AppendWinogradFilter(const FilterMatrices& matrices, float* packed,
                          ThreadPool& pool) {
  // The floats of one tap, or of one plane, in a panel.
  const int64_t count = matrices.depth * kPanelColumns;
  float* transformed = packed + matrices.PackedSize(false);
  const auto each = [&](int64_t begin, int64_t end) {
    WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
      for (int64_t panel = begin; panel < end; ++panel) {
        Transform<winograd::FilterTransform, kLanes>(
            count, Every(packed + panel * matrices.taps * count, count),
            Every(transformed + panel * kPlanes * count, count));
      }
    });
  };
  pool.Run(CeilDiv(matrices.columns, kPanelColumns), each);
}

Thunk PrepareWinograd(ThreadPool& pool, const Convolution& call,
                      const EpilogueOperands& epilogue) {
  const Winograd winograd(pool, call, epilogue);
  return {winograd, winograd.workspace_bytes()};
}

Thunk PrepareWinogradFilterGradient(ThreadPool& pool, const Convolution& call) {
  const WinogradFilterGradient gradient(pool, call);
  return {gradient, gradient.workspace_bytes()};
}

}  // namespace tarry::runtime::cpu
