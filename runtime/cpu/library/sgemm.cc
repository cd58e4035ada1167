#include "runtime/cpu/library/sgemm.h"

#include <utility>

#include "oneapi/dnnl/dnnl_threadpool.h"

namespace tarry::runtime::cpu {
namespace {

// How BLAS names a matrix's order, and its leading dimension.
std::pair<char, int64_t> OrderOf(const Floats& matrix) {
  if (matrix.column_stride == 1 && matrix.row_stride >= matrix.columns) {
    return {'N', matrix.row_stride};
  }
  return {'T', matrix.column_stride};
}

}  // namespace

absl::Status Sgemm(const Floats& lhs, const Floats& rhs, const Floats& result,
                   float scale, float keep, OneDnn::threadpool_iface& pool) {
  const auto [lhs_order, lhs_leading] = OrderOf(lhs);
  const auto [rhs_order, rhs_leading] = OrderOf(rhs);
  return ToStatus(dnnl_threadpool_interop_sgemm(
                      lhs_order, rhs_order, result.rows, result.columns,
                      lhs.columns, scale, lhs.data, lhs_leading, rhs.data,
                      rhs_leading, keep, result.data, result.row_stride, &pool),
                  "run a matmul");
}

}  // namespace tarry::runtime::cpu
