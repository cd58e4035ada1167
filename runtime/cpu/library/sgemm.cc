#include "runtime/cpu/library/sgemm.h"

#include <algorithm>
#include <utility>

#include "oneapi/dnnl/dnnl_threadpool.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

// Fewer multiplications than this take less time than waking a thread.
constexpr int64_t kWorkPerThread = 1 << 19;
// Each thread can afford its own copy of a matrix with this many elements.
constexpr int64_t kSmallMatrix = 1 << 16;
// Pieces of a dimension are multiples of this, which suits the register tiles.
constexpr int64_t kTile = 48;
constexpr int64_t kFewRows = 48;

// How threads share the work. Left to itself, sgemm gains little from them
// unless all three dimensions are long.
enum class Division : uint8_t {
  kNone,
  kLibrary,
  kBatch,
  kRows,
  // Each thread sums a part of the inner dimension, into a matrix of its own.
  kDepth,
  // The transposed product is computed. For a few rows times a layer's weights,
  // sgemm would otherwise spend most of its time transposing those.
  kColumns,
};

class Multiplication {
 public:
  Multiplication(OneDnn& onednn, const Matrix& lhs, const Matrix& rhs,
                 const Matrix& result)
      : onednn_(onednn), lhs_(lhs), rhs_(rhs), result_(result) {
    const int64_t m = result.rows, n = result.columns, k = lhs.columns;
    threads_ = static_cast<int>(std::clamp<int64_t>(
        result.batch * m * n * k / kWorkPerThread, 1, onednn.pool().threads()));
    if (result.batch > 1 && result.batch >= threads_) {
      division_ = Division::kBatch;
    } else if (rhs.transposed && m > 8 && m <= kFewRows &&
               n * k > kSmallMatrix && n >= 4 * kTile) {
      division_ = Division::kColumns;
    } else if (threads_ == 1) {
      division_ = Division::kNone;
    } else if (n * k <= kSmallMatrix && m >= 2 * kTile * threads_) {
      division_ = Division::kRows;
    } else if (m * n <= kSmallMatrix && k >= 4 * std::max(m, n) &&
               k >= 2 * kTile * threads_) {
      division_ = Division::kDepth;
    }
  }

  int64_t workspace_bytes() const {
    const int64_t results = division_ == Division::kDepth     ? threads_ - 1
                            : division_ == Division::kColumns ? 1
                                                              : 0;
    return results * result_.rows * result_.columns * int64_t{sizeof(float)};
  }

  absl::Status operator()(Pointers pointers, std::byte* workspace) const {
    const bool shared = division_ == Division::kBatch;
    return onednn_.pool().RunOrFail(
        result_.batch,
        [&](int64_t i) {
          return Multiply(Floats::Of(lhs_, pointers[0], i),
                          Floats::Of(rhs_, pointers[1], i),
                          Floats::Of(result_, pointers[2], i),
                          reinterpret_cast<float*>(workspace));
        },
        shared ? threads_ : 1);
  }

 private:
  // Calls `body` with each thread's number and range. None is empty.
  absl::Status Divide(int64_t size, const auto& body) const {
    const int64_t piece = RoundUp(CeilDiv(size, threads_), kTile);
    return onednn_.pool().RunOrFail(CeilDiv(size, piece), [&](int64_t i) {
      return body(i, i * piece, std::min(size, (i + 1) * piece));
    });
  }

  absl::Status Multiply(const Floats& a, const Floats& b, const Floats& c,
                        float* spare) const {
    switch (division_) {
      case Division::kLibrary:
        return Sgemm(a, b, c, 1, 0, onednn_);
      case Division::kRows:
        return Divide(c.rows, [&](int64_t, int64_t begin, int64_t end) {
          return Sgemm(a.Rows(begin, end), b, c.Rows(begin, end));
        });
      case Division::kDepth:
        return MultiplyByDepth(a, b, c, spare);
      case Division::kColumns:
        return MultiplyByColumns(a, b, c, spare);
      default:
        return Sgemm(a, b, c);
    }
  }

  absl::Status MultiplyByDepth(const Floats& a, const Floats& b,
                               const Floats& c, float* spare) const {
    const int64_t count = c.rows * c.columns;
    int64_t last = 0;
    RETURN_IF_ERROR(Divide(b.rows, [&](int64_t i, int64_t begin, int64_t end) {
      if (end == b.rows) last = i;
      const Floats own = {spare + std::max<int64_t>(i - 1, 0) * count, c.rows,
                          c.columns, c.columns};
      return Sgemm(a.Columns(begin, end), b.Rows(begin, end), i == 0 ? c : own);
    }));
    for (int64_t row = 0; row < c.rows; ++row) {
      float* total = c.data + row * c.row_stride;
      for (int64_t i = 0; i < last; ++i) {
        const float* part = spare + i * count + row * c.columns;
        for (int64_t j = 0; j < c.columns; ++j) total[j] += part[j];
      }
    }
    return absl::OkStatus();
  }

  absl::Status MultiplyByColumns(const Floats& a, const Floats& b,
                                 const Floats& c, float* spare) const {
    const Floats flipped = {spare, c.columns, c.rows, c.rows};
    return Divide(c.columns, [&](int64_t, int64_t begin, int64_t end) {
      RETURN_IF_ERROR(Sgemm(b.Columns(begin, end).Transposed(), a.Transposed(),
                            flipped.Rows(begin, end)));
      for (int64_t tile = begin; tile < end; tile += kTile) {
        const int64_t stop = std::min(end, tile + kTile);
        for (int64_t i = 0; i < c.rows; ++i) {
          for (int64_t j = tile; j < stop; ++j) {
            c.data[i * c.row_stride + j] = spare[j * c.rows + i];
          }
        }
      }
      return absl::OkStatus();
    });
  }

  OneDnn& onednn_;
  Matrix lhs_, rhs_, result_;
  int threads_;
  Division division_ = Division::kLibrary;
};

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

Thunk PrepareSgemm(OneDnn& onednn, const Matrix& lhs, const Matrix& rhs,
                   const Matrix& result) {
  const Multiplication multiplication(onednn, lhs, rhs, result);
  return {multiplication, multiplication.workspace_bytes()};
}

}  // namespace tarry::runtime::cpu
