// Moves weights between a filter, in whatever order it is stored, and the
// matrices of support/packed_convolution.h.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_FILTER_LAYOUT_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_FILTER_LAYOUT_H_

#include <cstdint>
#include <vector>

#include "runtime/device/contractions.h"
#include "runtime/device/thread_pool.h"
#include "support/packed_convolution.h"

namespace tarry::runtime::cpu {

inline FilterMatrices MatricesOf(const Convolution& call) {
  return FilterMatrices::Of(call.filter.sizes(), call.groups,
                            call.kind == Convolution::kInput);
}

// How many threads are worth waking for this many vector instructions.
int ThreadsFor(int64_t instructions, const ThreadPool& pool);

class FilterLayout {
 public:
  // Reads neither the padding, nor the input and the output.
  explicit FilterLayout(const Convolution& call);

  // Writes each matrix as `Panels::Dense`, with the taps in the order of
  // `Stencil::WeightOffsets`.
  void Pack(const float* filter, float* packed, ThreadPool& pool) const;

  // Writes the sum of `count` partial gradients, in order. Each is the matrices
  // in row-major order with padded columns, and so as large as a packed filter.
  void SumInto(const float* partials, int64_t count, float* filter,
               ThreadPool& pool) const;

 private:
  // Calls `visit(group, first_column, columns, offset)` for each panel, with
  // the offset of its first weight in the filter.
  template <typename Visit>
  void ForEachPanel(ThreadPool& pool, const Visit& visit) const;

  FilterMatrices matrices_;
  std::vector<int64_t> tap_offsets_;
  int64_t group_stride_, depth_stride_, column_stride_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_FILTER_LAYOUT_H_
