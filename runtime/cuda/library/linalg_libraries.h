// cuBLAS and cuSOLVER, which a GPU opens at its first factorisation.

#ifndef TARRY_RUNTIME_CUDA_LIBRARY_LINALG_LIBRARIES_H_
#define TARRY_RUNTIME_CUDA_LIBRARY_LINALG_LIBRARIES_H_

// clang-format off
#include "runtime/cuda/driver/opaque_floats.h"
#include <cublas_v2.h>
#include <cusolverDn.h>
// clang-format on

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver/shared_library.h"
#include "runtime/cuda/library/libraries.h"
#include "runtime/linalg/call.h"

namespace tarry::runtime::cuda {

// A function for floats and one for doubles, between which the arguments
// choose.
template <typename ForFloats, typename ForDoubles>
struct Overloads : EntryPoint<ForFloats>, EntryPoint<ForDoubles> {
  using EntryPoint<ForFloats>::operator();
  using EntryPoint<ForDoubles>::operator();
};

// NOLINTBEGIN(readability-identifier-naming): the libraries name these.
#define TARRY_OVERLOADS(prefix, name)                                        \
  Overloads<decltype(::prefix##S##name), decltype(::prefix##D##name)> name { \
    {*this, #prefix "S" #name}, { *this, #prefix "D" #name }                 \
  }

struct Cublas final : Library {
  using Library::Library;
  const char* Explain(int code) const override;
  bool IsUnsupported(int code) const override;

  TARRY_ENTRY_POINT(cublasCreate);
  TARRY_ENTRY_POINT(cublasDestroy);
  TARRY_ENTRY_POINT(cublasGetCudartVersion);
  TARRY_ENTRY_POINT(cublasGetStatusName);
  TARRY_ENTRY_POINT(cublasSetStream);
  TARRY_ENTRY_POINT(cublasSetWorkspace);
  TARRY_OVERLOADS(cublas, geqrfBatched);
  TARRY_OVERLOADS(cublas, getrfBatched);
  TARRY_OVERLOADS(cublas, trsm_v2);
  TARRY_OVERLOADS(cublas, trsmBatched);
};

struct Cusolver final : Library {
  using Library::Library;
  const char* Explain(int code) const override;
  bool IsUnsupported(int code) const override;

  TARRY_ENTRY_POINT(cusolverDnCreate);
  TARRY_ENTRY_POINT(cusolverDnDestroy);
  TARRY_ENTRY_POINT(cusolverDnSetStream);
  TARRY_ENTRY_POINT(cusolverDnCreateGesvdjInfo);
  TARRY_ENTRY_POINT(cusolverDnDestroyGesvdjInfo);
  TARRY_ENTRY_POINT(cusolverDnCreateSyevjInfo);
  TARRY_ENTRY_POINT(cusolverDnDestroySyevjInfo);
  TARRY_OVERLOADS(cusolverDn, geqrf);
  TARRY_OVERLOADS(cusolverDn, geqrf_bufferSize);
  TARRY_OVERLOADS(cusolverDn, gesvdj);
  TARRY_OVERLOADS(cusolverDn, gesvdj_bufferSize);
  TARRY_OVERLOADS(cusolverDn, gesvdjBatched);
  TARRY_OVERLOADS(cusolverDn, gesvdjBatched_bufferSize);
  TARRY_OVERLOADS(cusolverDn, getrf);
  TARRY_OVERLOADS(cusolverDn, getrf_bufferSize);
  TARRY_OVERLOADS(cusolverDn, orgqr);
  TARRY_OVERLOADS(cusolverDn, orgqr_bufferSize);
  TARRY_OVERLOADS(cusolverDn, ormqr);
  TARRY_OVERLOADS(cusolverDn, ormqr_bufferSize);
  TARRY_OVERLOADS(cusolverDn, potrf);
  TARRY_OVERLOADS(cusolverDn, potrf_bufferSize);
  TARRY_OVERLOADS(cusolverDn, potrfBatched);
  TARRY_OVERLOADS(cusolverDn, syevd);
  TARRY_OVERLOADS(cusolverDn, syevd_bufferSize);
  TARRY_OVERLOADS(cusolverDn, syevjBatched);
  TARRY_OVERLOADS(cusolverDn, syevjBatched_bufferSize);
};
// NOLINTEND(readability-identifier-naming)

// One GPU's handles, which are bound to its stream.
struct Solvers {
  static absl::StatusOr<std::shared_ptr<Solvers>> Open(Libraries& libraries);

  std::shared_ptr<Context> context;
  std::shared_ptr<const Cublas> cublas;
  std::shared_ptr<const Cusolver> cusolver;
  std::shared_ptr<cublasContext> blas_handle;
  std::shared_ptr<cusolverDnContext> handle;
  // The defaults for Jacobi's method: full accuracy, and sorted values.
  std::shared_ptr<syevjInfo> syevj_options;
  std::shared_ptr<gesvdjInfo> gesvdj_options;
};

// `solvers` must outlive the thunk. Either this or the thunk may return a
// `Refusal`, and the operands are then unchanged.
absl::StatusOr<Thunk> PrepareInSolvers(const Solvers& solvers,
                                       const linalg::Call& call);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_LIBRARY_LINALG_LIBRARIES_H_
