#include "runtime/cpu/convolution/filter_layout.h"

#include <algorithm>
#include <utility>

#include "runtime/cpu/convolution/stencil.h"
#include "runtime/cpu/library/vectors.h"

namespace tarry::runtime::cpu {

int ThreadsFor(int64_t instructions, const ThreadPool& pool) {
  constexpr int64_t kWorthWaking = 1 << 13;
  return std::clamp<int64_t>(instructions / kWorthWaking, 1, pool.threads());
}

FilterLayout::FilterLayout(const Convolution& call)
    : matrices_(MatricesOf(call)),
      tap_offsets_(Stencil::WeightOffsets(call)),
      group_stride_(call.filter.sizes(0) / call.groups *
                    call.filter.strides(0)),
      depth_stride_(call.filter.strides(1)),
      column_stride_(call.filter.strides(0)) {
  if (call.kind == Convolution::kInput && !matrices_.depthwise)
    std::swap(depth_stride_, column_stride_);
}

template <typename Visit>
void FilterLayout::ForEachPanel(ThreadPool& pool, const Visit& visit) const {
  const int64_t panels = CeilDiv(matrices_.columns, kPanelColumns);
  const auto each = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t group = i / panels, first = i % panels * kPanelColumns;
      visit(group, first, std::min(kPanelColumns, matrices_.columns - first),
            group * group_stride_ + first * column_stride_);
    }
  };
  pool.Run(matrices_.count * panels, each,
           ThreadsFor(matrices_.PackedSize(false), pool));
}

void FilterLayout::Pack(const float* filter, float* packed,
                        ThreadPool& pool) const {
  ForEachPanel(pool, [&](int64_t group, int64_t first, int64_t columns,
                         int64_t offset) {
    const int64_t depth = matrices_.depth, stride = column_stride_;
    float* panel = packed + (group * matrices_.padded_columns() + first) *
                                matrices_.rows();
    for (int64_t k = 0; k < depth; ++k) {
      float* to = panel + k * kPanelColumns;
      for (const int64_t tap_offset : tap_offsets_) {
        const float* from = filter + offset + k * depth_stride_ + tap_offset;
        if (columns == kPanelColumns) {
          for (int j = 0; j < kPanelColumns; ++j) to[j] = from[j * stride];
        } else {
          for (int j = 0; j < kPanelColumns; ++j)
            to[j] = j < columns ? from[j * stride] : 0;
        }
        to += depth * kPanelColumns;
      }
    }
  });
}

void FilterLayout::SumInto(const float* partials, int64_t count, float* filter,
                           ThreadPool& pool) const {
  const int64_t size = matrices_.PackedSize(false);
  const int64_t width = matrices_.padded_columns();
  ForEachPanel(
      pool, [&](int64_t group, int64_t first, int64_t columns, int64_t offset) {
        const int64_t depth = matrices_.depth, stride = column_stride_;
        for (int64_t k = 0; k < depth; ++k) {
          const float* from =
              partials + (group * matrices_.rows() + k) * width + first;
          for (const int64_t tap_offset : tap_offsets_) {
            Vector<kPanelColumns> total = Load<kPanelColumns>(from);
            for (int64_t i = 1; i < count; ++i)
              total += Load<kPanelColumns>(from + i * size);
            float sums[kPanelColumns];
            Store(total, sums);
            float* to = filter + offset + k * depth_stride_ + tap_offset;
            for (int j = 0; j < columns; ++j) to[j * stride] = sums[j];
            from += depth * width;
          }
        }
      });
}

}  // namespace tarry::runtime::cpu
