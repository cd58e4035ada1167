#include "runtime/cpu/convolution/direct.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "runtime/cpu/convolution/filter_layout.h"
#include "runtime/cpu/convolution/stencil.h"
#include "runtime/cpu/library/epilogue.h"
#include "runtime/cpu/library/panels.h"
#include "runtime/cpu/library/vectors.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

// A block of patches, a block of weights and the next one fit in L2.
constexpr int64_t kBlockRows = 16 * kTileRows;
constexpr int64_t kBlockColumns = 4 * kPanelColumns;
// The columns that share one gathering of patches.
constexpr int64_t kTaskColumns = 4 * kBlockColumns;

// Copies rows of `width` floats. The last vector of a row may overlap another.
template <int kLanes>
[[gnu::always_inline]] inline void CopyRows(const float* from,
                                            int64_t from_stride, float* to,
                                            int64_t to_stride, int64_t rows,
                                            int64_t width) {
  if constexpr (kLanes > 1) {
    if (width < kLanes)
      return CopyRows<kLanes / 2>(from, from_stride, to, to_stride, rows,
                                  width);
  }
  const int64_t last = width - kLanes;
  for (; rows > 0; --rows, from += from_stride, to += to_stride) {
    for (int64_t i = 0; i < last; i += kLanes)
      Store(Load<kLanes>(from + i), to + i);
    Store(Load<kLanes>(from + last), to + last);
  }
}

// Rows that are a multiple of 1 KiB apart would evict each other.
int64_t RowStrideFor(int64_t columns) {
  const int64_t stride = RoundUp(columns, kPanelColumns);
  return stride % 256 == 0 ? stride + kPanelColumns : stride;
}

// The channels of one group, in a channels-last tensor.
struct Source {
  const float* data;
  int64_t channels, pixel_stride;
};

// Writes a block of the left operand to `room`.
Floats GatherPatches(const Stencil& stencil, Source source, Interval points,
                     Interval columns, float* room) {
  const int64_t row_stride = RowStrideFor(columns.size());
  const Stencil::Axis& last = stencil.last_axis();
  const bool taps_adjoin =
      last.spacing == 1 && source.channels == source.pixel_stride;
  WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
    stencil.ForEachSpan(points, [&] [[gnu::always_inline]] (
                                    const Stencil::Span& span) {
      float* rows = room + (span.point - points.begin) * row_stride;
      const auto& [x, y, z] = span.taps;
      if (x.size() * y.size() * z.size() < stencil.taps())
        std::fill_n(rows, span.count * row_stride, 0);
      const int64_t run = taps_adjoin ? z.size() : 1;
      stencil.ForEachTap(
          span, run, [&] [[gnu::always_inline]] (int64_t tap, int64_t pixel) {
            const int64_t first = tap * source.channels;
            const int64_t begin = std::max(first, columns.begin);
            const int64_t end =
                std::min(first + run * source.channels, columns.end);
            if (begin >= end) return;
            CopyRows<kLanes>(
                source.data + pixel * source.pixel_stride + begin - first,
                last.source_step * source.pixel_stride,
                rows + begin - columns.begin, row_stride, span.count,
                end - begin);
          });
    });
  });
  return {room, points.size(), columns.size(), row_stride};
}

// The floats that `GatherPatches` needs for a slab of these matrices.
int64_t PatchRoom(const FilterMatrices& matrices) {
  return kBlockRows *
         (RoundUp(std::min(matrices.rows(), kSlabDepth), kPanelColumns) +
          kPanelColumns);
}

class Direct {
 public:
  Direct(ThreadPool& pool, const Convolution& call,
         const EpilogueOperands& epilogue)
      : pool_(pool),
        stencils_(Stencil::AllOf(call)),
        matrices_(MatricesOf(call)),
        epilogue_(epilogue),
        room_(PatchRoom(matrices_) +
              (stencils_.size() > 1 ? kBlockRows * kTaskColumns : 0)) {
    const Stencil& largest = stencils_[0];
    const int64_t products =
        largest.points() * matrices_.PackedSize(/*winograd=*/false);
    workers_ = ThreadsFor(products / 16, pool);
    row_parts_ = CeilDiv(largest.points(), kBlockRows);
    column_parts_ = CeilDiv(matrices_.columns, kTaskColumns);
    // Narrower tasks gather the same patches more often, and shorter ones read
    // the same weights more often.
    const auto is_uneven = [&] {
      return tasks() % workers_ != 0 && tasks() < 8 * workers_;
    };
    while (is_uneven() &&
           (column_parts_ + 1) * kBlockColumns <= matrices_.columns)
      ++column_parts_;
    while (is_uneven() && (row_parts_ + 1) * 2 * kTileRows <= largest.points())
      ++row_parts_;
  }

  int64_t workspace_bytes() const {
    return pool_.WorkersFor(tasks()) * room_ * int64_t{sizeof(float)};
  }

  absl::Status operator()(Pointers pointers, std::byte* workspace) const {
    // A worker's tasks share their columns, so few workers read each weight.
    const auto run = [&](int worker, int64_t task) {
      const int64_t part = task / matrices_.count;
      const Interval columns = PartOf(matrices_.columns, part / row_parts_,
                                      column_parts_, kPanelColumns);
      for (const Stencil& stencil : stencils_) {
        Convolve(stencil, task % matrices_.count,
                 PartOf(stencil.points(), part % row_parts_, row_parts_),
                 columns, pointers,
                 reinterpret_cast<float*>(workspace) + worker * room_);
      }
      return absl::OkStatus();
    };
    if (workers_ > 1) return pool_.ForEachWithWorker(tasks(), run);
    for (int64_t task = 0; task < tasks(); ++task)
      RETURN_IF_ERROR(run(0, task));
    return absl::OkStatus();
  }

 private:
  int64_t tasks() const { return column_parts_ * row_parts_ * matrices_.count; }

  void Convolve(const Stencil& stencil, int64_t group, Interval points,
                Interval columns, Pointers pointers, float* room) const {
    if (points.size() == 0) return;
    const int64_t depth = matrices_.depth;
    const Source source = {
        reinterpret_cast<const float*>(pointers[0]) + group * depth, depth,
        matrices_.count * depth};
    const Panels weights =
        Panels::Dense(reinterpret_cast<const float*>(pointers[1]) +
                          group * matrices_.rows() * matrices_.padded_columns(),
                      matrices_.rows(), matrices_.columns)
            .Rows(stencil.first_tap() * depth,
                  (stencil.first_tap() + stencil.taps()) * depth)
            .Columns(columns.begin, columns.end);
    const int64_t width = matrices_.count * matrices_.columns;
    const int64_t first = group * matrices_.columns + columns.begin;
    float* result = reinterpret_cast<float*>(pointers.back()) + first;
    const Epilogue epilogue =
        Epilogue::Of(epilogue_, pointers, width).At(0, first);
    if (stencils_.size() == 1 && stencil.taps() > 0) {
      Multiply(
          stencil, source, points, weights,
          {result + points.begin * width, points.size(), columns.size(), width},
          epilogue.At(points.begin, 0), room);
      return;
    }

    // The points lie unevenly in the result, so they go through a buffer.
    const Floats sums = {room + PatchRoom(matrices_), points.size(),
                         columns.size(), columns.size()};
    Multiply(stencil, source, points, weights, sums, {}, room);
    const int64_t step = stencil.last_axis().step;
    stencil.ForEachSpan(points, [&](const Stencil::Span& span) {
      const Floats rows = {result + span.destination * width, span.count,
                           columns.size(), step * width};
      if (stencil.taps() == 0) {
        for (int64_t i = 0; i < rows.rows; ++i)
          std::fill_n(&rows.at(i, 0), rows.columns, 0);
      } else {
        WithVectors([&]<int kLanes> [[gnu::always_inline]] () {
          CopyRows<kLanes>(&sums.at(span.point - points.begin, 0),
                           sums.row_stride, rows.data, rows.row_stride,
                           rows.rows, rows.columns);
        });
      }
      if (epilogue.empty()) return;
      Epilogue own = epilogue.At(span.destination, 0);
      own.addend_stride *= step;
      own.Apply(rows);
    });
  }

  static void Multiply(const Stencil& stencil, Source source, Interval points,
                       const Panels& weights, const Floats& result,
                       const Epilogue& epilogue, float* room) {
    const int64_t slabs = CeilDiv(weights.rows, kSlabDepth);
    const int64_t blocks = CeilDiv(weights.columns, kBlockColumns);
    const auto slab_at = [&](int64_t index) {
      return PartOf(weights.rows, index / blocks, slabs, kPanelColumns);
    };
    const auto block_at = [&](int64_t index) {
      const int64_t first = index % blocks * kBlockColumns;
      return weights.Rows(slab_at(index).begin, slab_at(index).end)
          .Columns(first, std::min(first + kBlockColumns, weights.columns));
    };
    Floats patches = {};
    for (int64_t i = 0; i < slabs * blocks; ++i) {
      const int64_t first = i % blocks * kBlockColumns;
      if (first == 0)
        patches = GatherPatches(stencil, source, points, slab_at(i), room);
      BlockOptions options = {.adds = i >= blocks};
      if (i / blocks == slabs - 1) options.epilogue = epilogue.At(0, first);
      if (i + 1 < slabs * blocks)
        options.upcoming = Upcoming::Of(block_at(i + 1));
      const Panels block = block_at(i);
      MultiplyPanels(patches, block,
                     result.Columns(first, first + block.columns), options);
    }
  }

  ThreadPool& pool_;
  std::vector<Stencil> stencils_;
  FilterMatrices matrices_;
  EpilogueOperands epilogue_;
  int64_t room_;  // The floats of workspace for each worker.
  int64_t workers_, row_parts_, column_parts_;
};

// The transposed patches times the output. Each chunk of the points has its own
// partial gradient. The bits do not depend on the number of threads.
class DirectFilterGradient {
 public:
  DirectFilterGradient(ThreadPool& pool, const Convolution& call)
      : pool_(pool),
        stencil_(Stencil::AllOf(call)[0]),
        layout_(call),
        matrices_(MatricesOf(call)),
        slabs_(CeilDiv(matrices_.rows(), kSlabDepth)),
        column_parts_(CeilDiv(matrices_.columns, kTaskColumns / 2)),
        room_(PatchRoom(matrices_) + kBlockRows * kTaskColumns / 2) {
    // The partial gradients together are smaller than the output.
    const int64_t affordable =
        stencil_.points() / std::max(matrices_.rows(), kBlockRows);
    chunks_ = std::clamp<int64_t>(affordable, 1,
                                  CeilDiv(kWantedTasks, tasks_per_chunk()));
  }

  int64_t workspace_bytes() const {
    return (chunks_ * matrices_.PackedSize(false) +
            pool_.WorkersFor(chunks_ * tasks_per_chunk()) * room_) *
           int64_t{sizeof(float)};
  }

  absl::Status operator()(Pointers pointers, std::byte* workspace) const {
    auto* partials = reinterpret_cast<float*>(workspace);
    const int64_t size = matrices_.PackedSize(false);
    RETURN_IF_ERROR(pool_.ForEachWithWorker(
        chunks_ * tasks_per_chunk(), [&](int worker, int64_t task) {
          const int64_t chunk = task / tasks_per_chunk();
          Accumulate(PartOf(stencil_.points(), chunk, chunks_),
                     task % tasks_per_chunk(), pointers,
                     partials + chunk * size,
                     partials + chunks_ * size + worker * room_);
          return absl::OkStatus();
        }));
    layout_.SumInto(partials, chunks_, reinterpret_cast<float*>(pointers[2]),
                    pool_);
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kWantedTasks = 64;

  int64_t tasks_per_chunk() const {
    return matrices_.count * slabs_ * column_parts_;
  }

  void Accumulate(Interval points, int64_t task, Pointers pointers,
                  float* partial, float* room) const {
    const int64_t group = task / column_parts_ / slabs_;
    const Interval slab = PartOf(
        matrices_.rows(), task / column_parts_ % slabs_, slabs_, kPanelColumns);
    const Interval columns = PartOf(matrices_.columns, task % column_parts_,
                                    column_parts_, kPanelColumns);
    const int64_t depth = matrices_.depth, padded = matrices_.padded_columns();
    const Source input = {
        reinterpret_cast<const float*>(pointers[0]) + group * depth, depth,
        matrices_.count * depth};
    const Floats output = {reinterpret_cast<float*>(pointers[1]) +
                               group * matrices_.columns + columns.begin,
                           stencil_.points(), columns.size(),
                           matrices_.count * matrices_.columns};
    const Floats sums = {
        partial + (group * matrices_.rows() + slab.begin) * padded +
            columns.begin,
        slab.size(), RoundUp(columns.size(), kPanelColumns), padded};
    for (int64_t i = points.begin; i < points.end; i += kBlockRows) {
      const Interval block = {i, std::min(i + kBlockRows, points.end)};
      Panels panels = Pack(output.Rows(block.begin, block.end),
                           room + PatchRoom(matrices_));
      panels.columns = sums.columns;  // Whole vectors are faster to store.
      MultiplyPanels(
          GatherPatches(stencil_, input, block, slab, room).Transposed(),
          panels, sums, {.adds = i > points.begin});
    }
  }

  ThreadPool& pool_;
  Stencil stencil_;
  FilterLayout layout_;
  FilterMatrices matrices_;
  int64_t slabs_, column_parts_;
  int64_t room_;  // The floats of workspace for each worker.
  int64_t chunks_;
};

}  // namespace

Thunk PrepareDirect(ThreadPool& pool, const Convolution& call,
                    const EpilogueOperands& epilogue) {
  const Direct direct(pool, call, epilogue);
  return {direct, direct.workspace_bytes()};
}

Thunk PrepareDirectFilterGradient(ThreadPool& pool, const Convolution& call) {
  const DirectFilterGradient gradient(pool, call);
  return {gradient, gradient.workspace_bytes()};
}

}  // namespace tarry::runtime::cpu
