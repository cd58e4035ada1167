// BLAS and LAPACK, from OpenBLAS. The library is large, so it is opened on
// first use. It starts no threads: each call runs on the thread that makes it.

#ifndef TARRY_RUNTIME_LINALG_OPENBLAS_H_
#define TARRY_RUNTIME_LINALG_OPENBLAS_H_

#include <cblas.h>
#include <lapacke.h>

#include <type_traits>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Each function's name, and what surrounds that name and its letter, s or d.
#define TARRY_OPENBLAS_FUNCTIONS(X) \
  X(gemm, cblas_, )                 \
  X(syrk, cblas_, )                 \
  X(trsm, cblas_, )                 \
  X(trsv, cblas_, )                 \
  X(geqrf, LAPACKE_, _work)         \
  X(gesdd, LAPACKE_, _work)         \
  X(getrf, LAPACKE_, _work)         \
  X(larfb, LAPACKE_, _work)         \
  X(larft, LAPACKE_, _work)         \
  X(laswp, LAPACKE_, _work)         \
  X(orgqr, LAPACKE_, _work)         \
  X(potrf, LAPACKE_, _work)         \
  X(syevd, LAPACKE_, _work)

namespace tarry::runtime::linalg {

// The functions for float or for double.
template <typename T>
struct OpenBlas {
  static const absl::StatusOr<OpenBlas>& Get();

#define TARRY_DECLARE(name, prefix, suffix)              \
  std::conditional_t<std::is_same_v<T, float>,           \
                     decltype(&prefix##s##name##suffix), \
                     decltype(&prefix##d##name##suffix)> \
      name;
  TARRY_OPENBLAS_FUNCTIONS(TARRY_DECLARE)
#undef TARRY_DECLARE
};

// OpenBLAS frees its buffers when the process exits. That waits for `body`, and
// once it has begun this fails instead of running `body`.
absl::Status UseOpenBlas(absl::FunctionRef<absl::Status()> body);

}  // namespace tarry::runtime::linalg

#endif  // TARRY_RUNTIME_LINALG_OPENBLAS_H_
