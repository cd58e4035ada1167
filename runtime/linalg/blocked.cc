#include "runtime/linalg/blocked.h"

#include <algorithm>

#include "support/math.h"

namespace tarry::runtime::linalg {
namespace {

// The columns of a panel. A QR panel is narrower, since LAPACK factors it with
// matrix-vector products.
constexpr int kPanel = 128;
constexpr int kQrPanel = 32;
// BLAS solves up to this many columns at a time.
constexpr int kColumnsInKernel = 8;
// A narrower block would spend too long on packing the triangle.
constexpr int kFewestColumns = 48;

}  // namespace

template <typename T>
void Blocked<T>::ForEachBlock(int begin, int end,
                              absl::FunctionRef<void(int first, int size)> body,
                              int width) const {
  pool_.Run(CeilDiv(end - begin, width), [&](int64_t from, int64_t to) {
    for (int64_t block = from; block < to; ++block) {
      const int first = begin + block * width;
      body(first, std::min(width, end - first));
    }
  });
}

template <typename T>
void Blocked<T>::Potrf(const Arguments<T>& x) const {
  const int n = call_.n;
  *x.info = 0;
  for (int j = 0; j < n; j += kPanel) {
    const int width = std::min(kPanel, n - j);
    T* const corner = At(x.a, j, j);
    if (const int minor =
            blas_.potrf(LAPACK_COL_MAJOR, 'L', width, corner, n)) {
      *x.info = j + minor;
      return;
    }
    ForEachBlock(j + width, n, [&](int row, int rows) {
      blas_.trsm(CblasColMajor, CblasRight, CblasLower, CblasTrans,
                 CblasNonUnit, rows, width, 1, corner, n, At(x.a, row, j), n);
    });
    ForEachBlock(j + width, n, [&](int column, int columns) {
      const int below = column + columns;
      blas_.syrk(CblasColMajor, CblasLower, CblasNoTrans, columns, width, -1,
                 At(x.a, column, j), n, 1, At(x.a, column, column), n);
      blas_.gemm(CblasColMajor, CblasNoTrans, CblasTrans, n - below, columns,
                 width, -1, At(x.a, below, j), n, At(x.a, column, j), n, 1,
                 At(x.a, below, column), n);
    });
  }
}

template <typename T>
void Blocked<T>::Trsm(const Arguments<T>& x) const {
  const int m = call_.m;
  const CBLAS_UPLO triangle = call_.upper ? CblasUpper : CblasLower;
  const CBLAS_TRANSPOSE op = call_.transpose ? CblasTrans : CblasNoTrans;
  const CBLAS_DIAG diagonal = call_.unit ? CblasUnit : CblasNonUnit;
  if (call_.n == 1) {
    return blas_.trsv(CblasColMajor, triangle, op, diagonal, m, x.a, m, x.b, 1);
  }
  // Every column is the same work, so the blocks are equal, and come in pairs.
  const int64_t blocks = RoundUp(CeilDiv(call_.n, kBlockColumns), 2);
  const int64_t width = RoundUp(CeilDiv(call_.n, blocks), kColumnsInKernel);
  const auto solve = [&](int column, int columns) {
    blas_.trsm(CblasColMajor, CblasLeft, triangle, op, diagonal, m, columns, 1,
               x.a, m, At(x.b, 0, column), m);
  };
  ForEachBlock(0, call_.n, solve, std::max<int>(width, kFewestColumns));
}

template <typename T>
void Blocked<T>::Getrf(const Arguments<T>& x) const {
  const int m = call_.m;
  *x.info = 0;
  for (int j = 0; j < call_.k; j += kPanel) {
    const int width = std::min(kPanel, call_.k - j), next = j + width;
    T* const corner = At(x.a, j, j);
    const int zero_pivot =
        blas_.getrf(LAPACK_COL_MAJOR, m - j, width, corner, m, x.pivots + j);
    if (zero_pivot > 0 && *x.info == 0) *x.info = j + zero_pivot;
    for (int row = j; row < next; ++row) x.pivots[row] += j;
    const auto swap_rows = [&](int column, int columns) {
      blas_.laswp(LAPACK_COL_MAJOR, columns, At(x.a, 0, column), m, j + 1, next,
                  x.pivots, 1);
    };
    ForEachBlock(0, j, swap_rows);
    ForEachBlock(next, call_.n, [&](int column, int columns) {
      swap_rows(column, columns);
      T* const u = At(x.a, j, column);
      blas_.trsm(CblasColMajor, CblasLeft, CblasLower, CblasNoTrans, CblasUnit,
                 width, columns, 1, corner, m, u, m);
      blas_.gemm(CblasColMajor, CblasNoTrans, CblasNoTrans, m - next, columns,
                 width, -1, At(x.a, next, j), m, u, m, 1, At(x.a, next, column),
                 m);
    });
  }
}

template <typename T>
void Blocked<T>::Reflect(const Arguments<T>& x, int panel, bool transpose,
                         T* target, int first_column) const {
  if (first_column == call_.n) return;
  const int m = call_.m, width = std::min(kQrPanel, call_.k - panel);
  const T* const reflectors = At(x.a, panel, panel);
  T triangle[kQrPanel * kQrPanel];
  blas_.larft(LAPACK_COL_MAJOR, 'F', 'C', m - panel, width, reflectors, m,
              x.values + panel, triangle, kQrPanel);
  ForEachBlock(first_column, call_.n, [&](int column, int columns) {
    T work[kBlockColumns * kQrPanel];
    blas_.larfb(LAPACK_COL_MAJOR, 'L', transpose ? 'T' : 'N', 'F', 'C',
                m - panel, columns, width, reflectors, m, triangle, kQrPanel,
                At(target, panel, column), m, work, kBlockColumns);
  });
}

template <typename T>
void Blocked<T>::Geqrf(const Arguments<T>& x) const {
  T work[kQrPanel];
  for (int j = 0; j < call_.k; j += kQrPanel) {
    const int width = std::min(kQrPanel, call_.k - j);
    blas_.geqrf(LAPACK_COL_MAJOR, call_.m - j, width, At(x.a, j, j), call_.m,
                x.values + j, work, kQrPanel);
    Reflect(x, j, /*transpose=*/true, x.a, j + width);
  }
}

// Goes from right to left, so that a panel's reflectors are used before its own
// columns of Q replace them.
template <typename T>
void Blocked<T>::Orgqr(const Arguments<T>& x) const {
  const int m = call_.m, k = call_.k;
  std::fill(At(x.a, 0, k), At(x.a, 0, call_.n), 0);
  for (int j = k; j < call_.n; ++j) *At(x.a, j, j) = 1;
  T work[kQrPanel];
  for (int j = RoundUp(k, kQrPanel) - kQrPanel; j >= 0; j -= kQrPanel) {
    const int width = std::min(kQrPanel, k - j);
    Reflect(x, j, /*transpose=*/false, x.a, j + width);
    blas_.orgqr(LAPACK_COL_MAJOR, m - j, width, width, At(x.a, j, j), m,
                x.values + j, work, kQrPanel);
    for (int column = j; column < j + width; ++column)
      std::fill_n(At(x.a, 0, column), j, 0);
  }
}

template <typename T>
void Blocked<T>::Ormqr(const Arguments<T>& x) const {
  const int panels = CeilDiv(call_.k, kQrPanel);
  for (int i = 0; i < panels; ++i) {
    const int panel = call_.transpose ? i : panels - 1 - i;
    Reflect(x, panel * kQrPanel, call_.transpose, x.b, 0);
  }
}

template class Blocked<float>;
template class Blocked<double>;

}  // namespace tarry::runtime::linalg
