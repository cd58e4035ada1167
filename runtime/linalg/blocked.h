// Cholesky, LU, QR and triangular solves of one matrix, on a pool's threads.
//
// A factorisation goes from left to right. LAPACK factors a narrow panel, and
// then the threads update the columns to its right, a block each. The blocks
// do not depend on the number of threads, and so neither do the results' bits.

#ifndef TARRY_RUNTIME_LINALG_BLOCKED_H_
#define TARRY_RUNTIME_LINALG_BLOCKED_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "runtime/device/thread_pool.h"
#include "runtime/linalg/call.h"
#include "runtime/linalg/openblas.h"

namespace tarry::runtime::linalg {

// The most columns in one task.
inline constexpr int kBlockColumns = 128;

// Each method runs the routine of its name, on one element of `call`'s batch.
template <typename T>
class Blocked {
 public:
  Blocked(const OpenBlas<T>& blas, ThreadPool& pool, const Call& call)
      : blas_(blas), pool_(pool), call_(call) {}

  void Potrf(const Arguments<T>& x) const;
  void Trsm(const Arguments<T>& x) const;
  void Getrf(const Arguments<T>& x) const;
  void Geqrf(const Arguments<T>& x) const;
  void Orgqr(const Arguments<T>& x) const;
  void Ormqr(const Arguments<T>& x) const;

 private:
  // Every matrix here has m rows.
  T* At(T* matrix, int64_t row, int64_t column) const {
    return matrix + column * call_.m + row;
  }

  void ForEachBlock(int begin, int end,
                    absl::FunctionRef<void(int first, int size)> body,
                    int width = kBlockColumns) const;

  // Applies the panel of reflectors that starts at column `panel` of `x.a`, or
  // its transpose, to the columns of `target` from `first_column` on.
  void Reflect(const Arguments<T>& x, int panel, bool transpose, T* target,
               int first_column) const;

  const OpenBlas<T>& blas_;
  ThreadPool& pool_;
  const Call call_;
};

}  // namespace tarry::runtime::linalg

#endif  // TARRY_RUNTIME_LINALG_BLOCKED_H_
