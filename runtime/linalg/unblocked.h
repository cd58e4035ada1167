// Cholesky, LU and triangular solves of a tiny matrix, as plain loops.
//
// Each call of OpenBLAS takes a buffer under a lock that all threads share,
// which for a tiny matrix takes longer than the arithmetic.

#ifndef TARRY_RUNTIME_LINALG_UNBLOCKED_H_
#define TARRY_RUNTIME_LINALG_UNBLOCKED_H_

#include <cmath>
#include <utility>

#include "runtime/linalg/call.h"

namespace tarry::runtime::linalg {

inline constexpr int kLargestUnblocked = 8;

// Each method runs the routine of its name, on one element of `call`'s batch.
template <typename T>
class Unblocked {
 public:
  explicit Unblocked(const Call& call) : call_(call) {}

  void Potrf(const Arguments<T>& x) const {
    const int n = call_.n;
    *x.info = 0;
    for (int j = 0; j < n; ++j) {
      T* const column = x.a + j * n;
      for (int p = 0; p < j; ++p) {
        const T* const earlier = x.a + p * n;
        for (int i = j; i < n; ++i) column[i] -= earlier[i] * earlier[j];
      }
      if (!(column[j] > 0)) {
        *x.info = j + 1;
        return;
      }
      column[j] = std::sqrt(column[j]);
      for (int i = j + 1; i < n; ++i) column[i] /= column[j];
    }
  }

  void Trsm(const Arguments<T>& x) const {
    const int m = call_.m;
    const int row_stride = call_.transpose ? m : 1;
    const int column_stride = call_.transpose ? 1 : m;
    const bool is_backward = call_.upper != call_.transpose;
    for (T* b = x.b; b < x.b + call_.n * m; b += m) {
      for (int step = 0; step < m; ++step) {
        const int i = is_backward ? m - 1 - step : step;
        const T* const row = x.a + i * row_stride;
        const int first_known = is_backward ? i + 1 : 0;
        T rest = b[i];
        for (int j = first_known; j < first_known + step; ++j)
          rest -= row[j * column_stride] * b[j];
        b[i] = call_.unit ? rest : rest / row[i * column_stride];
      }
    }
  }

  void Getrf(const Arguments<T>& x) const {
    const int m = call_.m;
    T* const end = x.a + call_.n * m;
    *x.info = 0;
    for (int j = 0; j < call_.k; ++j) {
      T* const column = x.a + j * m;
      int pivot = j;
      for (int i = j + 1; i < m; ++i) {
        if (std::abs(column[i]) > std::abs(column[pivot])) pivot = i;
      }
      x.pivots[j] = pivot + 1;
      for (T* each = x.a; each < end; each += m)
        std::swap(each[j], each[pivot]);
      if (column[j] == 0) {
        if (*x.info == 0) *x.info = j + 1;
        continue;
      }
      for (int i = j + 1; i < m; ++i) column[i] /= column[j];
      for (T* later = column + m; later < end; later += m) {
        for (int i = j + 1; i < m; ++i) later[i] -= column[i] * later[j];
      }
    }
  }

 private:
  const Call call_;
};

}  // namespace tarry::runtime::linalg

#endif  // TARRY_RUNTIME_LINALG_UNBLOCKED_H_
