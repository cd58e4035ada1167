// Which layouts of a query, key or value an attention routine reads in place.

#ifndef TARRY_PASSES_ANALYSIS_ATTENTION_LAYOUT_H_
#define TARRY_PASSES_ANALYSIS_ATTENTION_LAYOUT_H_

#include <cstdint>

#include "llvm/ADT/ArrayRef.h"
#include "passes/analysis/options.h"
#include "support/dtype.h"

namespace tarry {

// Whether each head of [batch, length, heads, depth] is a row-major matrix that
// is aligned as `model` needs. `offset` and `strides` count elements.
inline bool ReadsInPlace(const AttentionModel& model, DType dtype,
                         int64_t offset, llvm::ArrayRef<int64_t> sizes,
                         llvm::ArrayRef<int64_t> strides) {
  const auto is_aligned = [&](int64_t elements) {
    return elements * BytesOf(dtype) % model.alignment_bytes == 0;
  };
  for (const int dim : {0, 1, 2}) {
    if (sizes[dim] != 1 && !is_aligned(strides[dim])) return false;
  }
  return is_aligned(offset) && (sizes[3] == 1 || strides[3] == 1) &&
         (model.rows_may_overlap || sizes[1] == 1 || strides[1] >= sizes[3]);
}

}  // namespace tarry

#endif  // TARRY_PASSES_ANALYSIS_ATTENTION_LAYOUT_H_
