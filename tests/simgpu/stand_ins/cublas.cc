// cuBLAS's triangular solves and batched factorisations.

#include <algorithm>
#include <cstddef>

#include "cublas_v2.h"
#include "tests/simgpu/stand_ins/solvers.h"

namespace tarry::simgpu {
namespace {

constexpr uint64_t kWorkspaceAlignment = 256;
// The manual says that a smaller workspace may make a call fail.
constexpr size_t kLeastWorkspaceBytes = 16 << 10;

struct Library {
  using Handle = cublasHandle_t;
  cudaStream_t stream = nullptr;
  std::byte* workspace = nullptr;
  size_t workspace_bytes = 0;
};

cublasStatus_t Submit(cublasHandle_t handle, std::string_view routine,
                      bool is_valid, int batch, const Computation& compute) {
  const auto library = Table<Library>().Find(handle);
  if (!library) return Reject(CUBLAS_STATUS_NOT_INITIALIZED, "unknown handle");
  const auto stream = FindCurrentStream(library->stream);
  if (!stream) return Reject(CUBLAS_STATUS_MAPPING_ERROR, kNotACurrentStream);
  if (!is_valid || batch < 1)
    return Reject(CUBLAS_STATUS_INVALID_VALUE, routine);
  if (stream->device().fault || IsSpoiled(*stream))
    return CUBLAS_STATUS_EXECUTION_FAILED;
  if (RefusesCalls() || batch > LargestBatch())
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (library->workspace_bytes < kLeastWorkspaceBytes)
    return Reject(CUBLAS_STATUS_ALLOC_FAILED, "no workspace, or a small one");
  IssueSolver(*stream, routine, batch,
              [compute, library = *library](DeviceArrays& arrays) {
                RETURN_IF_ERROR(
                    arrays.Scratch(library.workspace, library.workspace_bytes));
                return compute(arrays);
              });
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
struct Trsm {
  Trsm(cublasSideMode_t side, cublasFillMode_t triangle, cublasOperation_t op,
       cublasDiagType_t diagonal, int m, int n, const T* alpha, int lda,
       int ldb)
      : side(side == CUBLAS_SIDE_LEFT ? CblasLeft : CblasRight),
        triangle(triangle == CUBLAS_FILL_MODE_LOWER ? CblasLower : CblasUpper),
        op(op == CUBLAS_OP_N ? CblasNoTrans : CblasTrans),
        diagonal(diagonal == CUBLAS_DIAG_UNIT ? CblasUnit : CblasNonUnit),
        m(m),
        n(n),
        order(side == CUBLAS_SIDE_LEFT ? m : n),
        lda(lda),
        ldb(ldb),
        alpha(*alpha) {}

  bool IsValid() const { return IsMatrix(m, n, ldb) && lda >= order; }

  absl::Status Run(DeviceArrays& arrays, const T* a, T* b) const {
    ASSIGN_OR_RETURN(a, arrays.Matrix(a, order, order, lda));
    ASSIGN_OR_RETURN(b, arrays.Matrix(b, m, n, ldb));
    TARRY_FOR_T(cblas_, trsm)(CblasColMajor, side, triangle, op, diagonal, m, n,
                              alpha, a, lda, b, ldb);
    return absl::OkStatus();
  }

  cublasStatus_t One(cublasHandle_t handle, const T* a, T* b) const {
    return Submit(
        handle, "trsm", IsValid(), 1,
        [=, *this](DeviceArrays& arrays) { return Run(arrays, a, b); });
  }

  cublasStatus_t Many(cublasHandle_t handle, const T* const* a, T* const* b,
                      int batch) const {
    const auto compute = [=, *this](DeviceArrays& arrays) -> absl::Status {
      ASSIGN_OR_RETURN(const auto as, arrays.Vector(a, batch));
      ASSIGN_OR_RETURN(const auto bs, arrays.Vector(b, batch));
      for (int i = 0; i < batch; ++i)
        RETURN_IF_ERROR(Run(arrays, as[i], bs[i]));
      return absl::OkStatus();
    };
    return Submit(handle, "trsmBatched", IsValid(), batch, compute);
  }

  CBLAS_SIDE side;
  CBLAS_UPLO triangle;
  CBLAS_TRANSPOSE op;
  CBLAS_DIAG diagonal;
  int m, n, order, lda, ldb;
  T alpha;
};

template <typename T>
cublasStatus_t GetrfBatched(cublasHandle_t handle, int n, T* const* a, int lda,
                            int* pivots, int* info, int batch) {
  const auto compute = [=](DeviceArrays& arrays) -> absl::Status {
    ASSIGN_OR_RETURN(const auto matrices, arrays.Vector(a, batch));
    ASSIGN_OR_RETURN(int* const swaps, arrays.Vector(pivots, batch * n));
    ASSIGN_OR_RETURN(int* const codes, arrays.Vector(info, batch));
    for (int i = 0; i < batch; ++i) {
      ASSIGN_OR_RETURN(T* const matrix, arrays.Matrix(matrices[i], n, n, lda));
      codes[i] = TARRY_FOR_T(LAPACKE_, getrf)(LAPACK_COL_MAJOR, n, n, matrix,
                                              lda, swaps + i * n);
    }
    return absl::OkStatus();
  };
  return Submit(handle, "getrfBatched", IsMatrix(n, n, lda), batch, compute);
}

// Its `info` is on the host.
template <typename T>
cublasStatus_t GeqrfBatched(cublasHandle_t handle, int m, int n, T* const* a,
                            int lda, T* const* tau, int* info, int batch) {
  const auto compute = [=](DeviceArrays& arrays) -> absl::Status {
    ASSIGN_OR_RETURN(const auto matrices, arrays.Vector(a, batch));
    ASSIGN_OR_RETURN(const auto taus, arrays.Vector(tau, batch));
    for (int i = 0; i < batch; ++i) {
      ASSIGN_OR_RETURN(T* const matrix, arrays.Matrix(matrices[i], m, n, lda));
      ASSIGN_OR_RETURN(T* const scales, arrays.Vector(taus[i], std::min(m, n)));
      TARRY_FOR_T(LAPACKE_, geqrf)(LAPACK_COL_MAJOR, m, n, matrix, lda, scales);
    }
    return absl::OkStatus();
  };
  *info = 0;
  return Submit(handle, "geqrfBatched", IsMatrix(m, n, lda), batch, compute);
}

}  // namespace

extern "C" {

size_t cublasGetCudartVersion() { return CUDA_VERSION; }

const char* cublasGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED"
                                               : "<unknown>";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (!CanStartSolver())
    return Reject(CUBLAS_STATUS_NOT_INITIALIZED, "no usable context");
  *handle = Table<Library>().Add(Library());
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (Table<Library>().Remove(handle)) return CUBLAS_STATUS_SUCCESS;
  return Reject(CUBLAS_STATUS_NOT_INITIALIZED, "unknown handle");
}

// As in the manual, this forgets the workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  const auto library = Table<Library>().Find(handle);
  if (!library) return Reject(CUBLAS_STATUS_NOT_INITIALIZED, "unknown handle");
  *library = {stream};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace,
                                  size_t bytes) {
  const auto library = Table<Library>().Find(handle);
  if (!library) return Reject(CUBLAS_STATUS_NOT_INITIALIZED, "unknown handle");
  if (!IsAligned(workspace, kWorkspaceAlignment))
    return Reject(CUBLAS_STATUS_INVALID_VALUE, "a misaligned workspace");
  *library = {library->stream, static_cast<std::byte*>(workspace), bytes};
  return CUBLAS_STATUS_SUCCESS;
}

#define TARRY_DEFINE(letter, T)                                                \
  cublasStatus_t cublas##letter##trsm_v2(                                      \
      cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t triangle, \
      cublasOperation_t op, cublasDiagType_t diagonal, int m, int n,           \
      const T* alpha, const T* a, int lda, T* b, int ldb) {                    \
    return Trsm(side, triangle, op, diagonal, m, n, alpha, lda, ldb)           \
        .One(handle, a, b);                                                    \
  }                                                                            \
  cublasStatus_t cublas##letter##trsmBatched(                                  \
      cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t triangle, \
      cublasOperation_t op, cublasDiagType_t diagonal, int m, int n,           \
      const T* alpha, const T* const a[], int lda, T* const b[], int ldb,      \
      int batch) {                                                             \
    return Trsm(side, triangle, op, diagonal, m, n, alpha, lda, ldb)           \
        .Many(handle, a, b, batch);                                            \
  }                                                                            \
  cublasStatus_t cublas##letter##getrfBatched(                                 \
      cublasHandle_t handle, int n, T* const a[], int lda, int* pivots,        \
      int* info, int batch) {                                                  \
    return GetrfBatched(handle, n, a, lda, pivots, info, batch);               \
  }                                                                            \
  cublasStatus_t cublas##letter##geqrfBatched(                                 \
      cublasHandle_t handle, int m, int n, T* const a[], int lda,              \
      T* const tau[], int* info, int batch) {                                  \
    return GeqrfBatched(handle, m, n, a, lda, tau, info, batch);               \
  }

TARRY_DEFINE(S, float)
TARRY_DEFINE(D, double)

}  // extern "C"
}  // namespace tarry::simgpu
