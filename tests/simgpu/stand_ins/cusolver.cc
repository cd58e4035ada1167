// cuSOLVER's dense factorisations. None of them may be captured, and whatever
// the manual leaves undefined is filled with garbage.

#include <algorithm>
#include <limits>
#include <vector>

#include "cusolverDn.h"
#include "tests/simgpu/stand_ins/solvers.h"

namespace tarry::simgpu {
namespace {

using Handle = cusolverDnHandle_t;
using Status = cusolverStatus_t;
using Triangle = cublasFillMode_t;
using Job = cusolverEigMode_t;

constexpr int kLargestBatchedSvd = 32;

struct Library {
  using Handle = cusolverDnHandle_t;
  cudaStream_t stream = nullptr;
};

template <typename Info>
struct Options {
  using Handle = Info;
};

template <typename Info>
bool IsKnown(Info options) {
  return Table<Options<Info>>().Find(options) != nullptr;
}

template <typename T>
Status Create(typename T::Handle* handle) {
  *handle = Table<T>().Add(T());
  return CUSOLVER_STATUS_SUCCESS;
}

template <typename T>
Status Destroy(typename T::Handle handle) {
  if (Table<T>().Remove(handle)) return CUSOLVER_STATUS_SUCCESS;
  return Reject(CUSOLVER_STATUS_NOT_INITIALIZED, "unknown handle");
}

// Whether Jacobi's method reports that no SVD converges.
bool SvdDiverges() { return IntegerSetting("SIM_GPU_SVD_DIVERGES", 0) != 0; }

char Letter(Triangle triangle) {
  return triangle == CUBLAS_FILL_MODE_LOWER ? 'L' : 'U';
}

// A routine with its sizes, which its query and its call check alike.
struct Problem {
  int WorkSize() const { return batch * (m + n) + routine.size(); }

  Status Query(int* work_size) const {
    if (!Table<Library>().Find(handle))
      return Reject(CUSOLVER_STATUS_NOT_INITIALIZED, "unknown handle");
    if (!is_valid || !IsMatrix(m, n, leading) || batch < 1)
      return Reject(CUSOLVER_STATUS_INVALID_VALUE, routine);
    *work_size = WorkSize();
    return CUSOLVER_STATUS_SUCCESS;
  }

  // `compute(arrays, i)` returns the `info` of the batch's element `i`. A null
  // `work` is for a routine that takes none.
  template <typename T>
  Status Run(T* work, int work_size, int* info, auto compute) const {
    int needed = 0;
    if (const Status status = Query(&needed)) return status;
    if (work_size < needed)
      return Reject(CUSOLVER_STATUS_INVALID_VALUE, "the workspace is small");
    const auto stream =
        FindCurrentStream(Table<Library>().Find(handle)->stream);
    if (!stream)
      return Reject(CUSOLVER_STATUS_MAPPING_ERROR, kNotACurrentStream);
    if (stream->device().fault || CheckNotCaptured(*stream))
      return CUSOLVER_STATUS_EXECUTION_FAILED;
    if (RefusesCalls() || batch > LargestBatch())
      return CUSOLVER_STATUS_NOT_SUPPORTED;
    const auto all = [=, batch = batch](DeviceArrays& arrays) -> absl::Status {
      if (work != nullptr) RETURN_IF_ERROR(arrays.Scratch(work, work_size));
      ASSIGN_OR_RETURN(int* const codes, arrays.Vector(info, batch));
      for (int64_t i = 0; i < batch; ++i) {
        ASSIGN_OR_RETURN(codes[i], compute(arrays, i));
      }
      return absl::OkStatus();
    };
    IssueSolver(*stream, routine, batch, all);
    return CUSOLVER_STATUS_SUCCESS;
  }

  Handle handle;
  std::string_view routine;
  int m, n, leading;
  bool is_valid = true;
  int batch = 1;
};

using Info = absl::StatusOr<int>;

template <typename T>
void Spoil(T* matrix, int rows, int columns, int64_t leading) {
  for (int j = 0; j < columns; ++j) {
    std::fill_n(matrix + j * leading, rows,
                std::numeric_limits<T>::quiet_NaN());
  }
}

template <typename T>
Info Potrf(DeviceArrays& arrays, Triangle triangle, int n, T* a, int64_t lda) {
  ASSIGN_OR_RETURN(a, arrays.Matrix(a, n, n, lda));
  const bool lower = triangle == CUBLAS_FILL_MODE_LOWER;
  for (int j = 1; j < n; ++j) {
    lower ? Spoil(a + j * lda, j, 1, lda) : Spoil(a + j, 1, j, lda);
  }
  return TARRY_FOR_T(LAPACKE_, potrf)(LAPACK_COL_MAJOR, Letter(triangle), n, a,
                                      lda);
}

template <typename T>
Status PotrfBatched(const Problem& p, Triangle triangle, T** a, int* info) {
  return p.Run<T>(nullptr, p.WorkSize(), info,
                  [=](DeviceArrays& arrays, int64_t i) -> Info {
                    ASSIGN_OR_RETURN(T * * const entry,
                                     arrays.Vector(a + i, 1));
                    return Potrf(arrays, triangle, p.n, *entry, p.leading);
                  });
}

template <typename T>
auto Getrf(const Problem& p, T* a, int* pivots) {
  return [=](DeviceArrays& arrays, int64_t) -> Info {
    ASSIGN_OR_RETURN(T* const matrix, arrays.Matrix(a, p.m, p.n, p.leading));
    ASSIGN_OR_RETURN(int* const swaps,
                     arrays.Vector(pivots, std::min(p.m, p.n)));
    return TARRY_FOR_T(LAPACKE_, getrf)(LAPACK_COL_MAJOR, p.m, p.n, matrix,
                                        p.leading, swaps);
  };
}

template <typename T>
auto Geqrf(const Problem& p, T* a, T* tau) {
  return [=](DeviceArrays& arrays, int64_t) -> Info {
    ASSIGN_OR_RETURN(T* const matrix, arrays.Matrix(a, p.m, p.n, p.leading));
    ASSIGN_OR_RETURN(T* const scales, arrays.Vector(tau, std::min(p.m, p.n)));
    return TARRY_FOR_T(LAPACKE_, geqrf)(LAPACK_COL_MAJOR, p.m, p.n, matrix,
                                        p.leading, scales);
  };
}

Problem OrgqrProblem(Handle handle, int m, int n, int k, int lda) {
  return {handle, "orgqr", m, n, lda, 0 <= k && k <= n && n <= m};
}

template <typename T>
auto Orgqr(const Problem& p, int k, T* a, const T* tau) {
  return [=](DeviceArrays& arrays, int64_t) -> Info {
    ASSIGN_OR_RETURN(T* const matrix, arrays.Matrix(a, p.m, p.n, p.leading));
    ASSIGN_OR_RETURN(const T* const scales, arrays.Vector(tau, k));
    return TARRY_FOR_T(LAPACKE_, orgqr)(LAPACK_COL_MAJOR, p.m, p.n, k, matrix,
                                        p.leading, scales);
  };
}

// Only products from the left are simulated.
Problem OrmqrProblem(Handle handle, cublasSideMode_t side, cublasOperation_t op,
                     int m, int n, int k, int lda, int ldc) {
  const bool is_valid = side == CUBLAS_SIDE_LEFT && op != CUBLAS_OP_C &&
                        IsMatrix(m, k, lda) && k <= m;
  return {handle, "ormqr", m, n, ldc, is_valid};
}

template <typename T>
auto Ormqr(const Problem& p, cublasOperation_t op, int k, const T* a, int lda,
           const T* tau, T* c) {
  return [=](DeviceArrays& arrays, int64_t) -> Info {
    ASSIGN_OR_RETURN(const T* const reflectors, arrays.Matrix(a, p.m, k, lda));
    ASSIGN_OR_RETURN(const T* const scales, arrays.Vector(tau, k));
    ASSIGN_OR_RETURN(T* const matrix, arrays.Matrix(c, p.m, p.n, p.leading));
    return TARRY_FOR_T(LAPACKE_, ormqr)(
        LAPACK_COL_MAJOR, 'L', op == CUBLAS_OP_N ? 'N' : 'T', p.m, p.n, k,
        reflectors, lda, scales, matrix, p.leading);
  };
}

template <typename T>
auto Syev(const Problem& p, Job job, Triangle triangle, T* a, T* w) {
  return [=, n = p.n, lda = p.leading](DeviceArrays& arrays,
                                       int64_t i) -> Info {
    ASSIGN_OR_RETURN(T* const matrix,
                     arrays.Matrix(a + i * lda * n, n, n, lda));
    ASSIGN_OR_RETURN(T* const values, arrays.Vector(w + i * n, n));
    const bool vectors = job == CUSOLVER_EIG_MODE_VECTOR;
    const int info =
        TARRY_FOR_T(LAPACKE_, syevd)(LAPACK_COL_MAJOR, vectors ? 'V' : 'N',
                                     Letter(triangle), n, matrix, lda, values);
    if (!vectors) Spoil(matrix, n, n, lda);
    return info;
  };
}

// A `batch` of 0 stands for the call that is not batched.
Problem SvdProblem(Handle handle, int m, int n, int lda, int ldu, int ldv,
                   gesvdjInfo_t options, int batch) {
  const bool is_valid = ldu >= m && ldv >= n && IsKnown(options) &&
                        (batch == 0 || std::max(m, n) <= kLargestBatchedSvd);
  return {handle,
          batch == 0 ? "gesvdj" : "gesvdjBatched",
          m,
          n,
          lda,
          is_valid,
          std::max(batch, 1)};
}

// It gives V, and not its transpose. It writes U and V whatever the job is.
template <typename T>
auto Gesvdj(const Problem& p, Job job, bool economy, T* a, T* s, T* u, int ldu,
            T* v, int ldv) {
  return [=, m = p.m, n = p.n, lda = p.leading](DeviceArrays& arrays,
                                                int64_t i) -> Info {
    const int k = std::min(m, n);
    const int u_columns = economy ? k : m, v_columns = economy ? k : n;
    ASSIGN_OR_RETURN(T* const matrix,
                     arrays.Matrix(a + i * lda * n, m, n, lda));
    ASSIGN_OR_RETURN(T* const values, arrays.Vector(s + i * k, k));
    ASSIGN_OR_RETURN(T* const left,
                     arrays.Matrix(u + i * ldu * m, m, u_columns, ldu));
    ASSIGN_OR_RETURN(T* const right,
                     arrays.Matrix(v + i * ldv * n, n, v_columns, ldv));
    std::vector<T> vt(int64_t{v_columns} * n);
    const int info = TARRY_FOR_T(LAPACKE_, gesdd)(
        LAPACK_COL_MAJOR, economy ? 'S' : 'A', m, n, matrix, lda, values, left,
        ldu, vt.data(), v_columns);
    for (int64_t column = 0; column < v_columns; ++column) {
      for (int64_t row = 0; row < n; ++row)
        right[column * ldv + row] = vt[row * v_columns + column];
    }
    Spoil(matrix, m, n, lda);
    if (job == CUSOLVER_EIG_MODE_NOVECTOR || SvdDiverges()) {
      Spoil(left, m, u_columns, ldu);
      Spoil(right, n, v_columns, ldv);
    }
    return info != 0 || SvdDiverges() ? k + 1 : 0;
  };
}

}  // namespace

extern "C" {

Status cusolverDnCreate(Handle* handle) {
  if (CanStartSolver()) return Create<Library>(handle);
  return Reject(CUSOLVER_STATUS_NOT_INITIALIZED, "no usable context");
}

Status cusolverDnDestroy(Handle handle) { return Destroy<Library>(handle); }

Status cusolverDnSetStream(Handle handle, cudaStream_t stream) {
  const auto library = Table<Library>().Find(handle);
  if (!library)
    return Reject(CUSOLVER_STATUS_NOT_INITIALIZED, "unknown handle");
  library->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

Status cusolverDnCreateSyevjInfo(syevjInfo_t* options) {
  return Create<Options<syevjInfo_t>>(options);
}

Status cusolverDnDestroySyevjInfo(syevjInfo_t options) {
  return Destroy<Options<syevjInfo_t>>(options);
}

Status cusolverDnCreateGesvdjInfo(gesvdjInfo_t* options) {
  return Create<Options<gesvdjInfo_t>>(options);
}

Status cusolverDnDestroyGesvdjInfo(gesvdjInfo_t options) {
  return Destroy<Options<gesvdjInfo_t>>(options);
}

#define TARRY_DEFINE(X, T)                                                     \
  Status cusolverDn##X##potrf_bufferSize(Handle h, Triangle, int n, T*,        \
                                         int lda, int* size) {                 \
    return Problem{h, "potrf", n, n, lda}.Query(size);                         \
  }                                                                            \
  Status cusolverDn##X##potrf(Handle h, Triangle triangle, int n, T* a,        \
                              int lda, T* work, int size, int* info) {         \
    return Problem{h, "potrf", n, n, lda}.Run(                                 \
        work, size, info, [=](DeviceArrays& arrays, int64_t) {                 \
          return Potrf(arrays, triangle, n, a, lda);                           \
        });                                                                    \
  }                                                                            \
  Status cusolverDn##X##potrfBatched(Handle h, Triangle triangle, int n,       \
                                     T* a[], int lda, int* info, int batch) {  \
    return PotrfBatched({h, "potrfBatched", n, n, lda, true, batch}, triangle, \
                        a, info);                                              \
  }                                                                            \
  Status cusolverDn##X##getrf_bufferSize(Handle h, int m, int n, T*, int lda,  \
                                         int* size) {                          \
    return Problem{h, "getrf", m, n, lda}.Query(size);                         \
  }                                                                            \
  Status cusolverDn##X##getrf(Handle h, int m, int n, T* a, int lda, T* work,  \
                              int* pivots, int* info) {                        \
    const Problem p = {h, "getrf", m, n, lda};                                 \
    return p.Run(work, p.WorkSize(), info, Getrf(p, a, pivots));               \
  }                                                                            \
  Status cusolverDn##X##geqrf_bufferSize(Handle h, int m, int n, T*, int lda,  \
                                         int* size) {                          \
    return Problem{h, "geqrf", m, n, lda}.Query(size);                         \
  }                                                                            \
  Status cusolverDn##X##geqrf(Handle h, int m, int n, T* a, int lda, T* tau,   \
                              T* work, int size, int* info) {                  \
    const Problem p = {h, "geqrf", m, n, lda};                                 \
    return p.Run(work, size, info, Geqrf(p, a, tau));                          \
  }                                                                            \
  Status cusolverDn##X##orgqr_bufferSize(                                      \
      Handle h, int m, int n, int k, const T*, int lda, const T*, int* size) { \
    return OrgqrProblem(h, m, n, k, lda).Query(size);                          \
  }                                                                            \
  Status cusolverDn##X##orgqr(Handle h, int m, int n, int k, T* a, int lda,    \
                              const T* tau, T* work, int size, int* info) {    \
    const Problem p = OrgqrProblem(h, m, n, k, lda);                           \
    return p.Run(work, size, info, Orgqr(p, k, a, tau));                       \
  }                                                                            \
  Status cusolverDn##X##ormqr_bufferSize(                                      \
      Handle h, cublasSideMode_t side, cublasOperation_t op, int m, int n,     \
      int k, const T*, int lda, const T*, const T*, int ldc, int* size) {      \
    return OrmqrProblem(h, side, op, m, n, k, lda, ldc).Query(size);           \
  }                                                                            \
  Status cusolverDn##X##ormqr(Handle h, cublasSideMode_t side,                 \
                              cublasOperation_t op, int m, int n, int k,       \
                              const T* a, int lda, const T* tau, T* c,         \
                              int ldc, T* work, int size, int* info) {         \
    const Problem p = OrmqrProblem(h, side, op, m, n, k, lda, ldc);            \
    return p.Run(work, size, info, Ormqr(p, op, k, a, lda, tau, c));           \
  }                                                                            \
  Status cusolverDn##X##syevd_bufferSize(Handle h, Job, Triangle, int n,       \
                                         const T*, int lda, const T*,          \
                                         int* size) {                          \
    return Problem{h, "syevd", n, n, lda}.Query(size);                         \
  }                                                                            \
  Status cusolverDn##X##syevd(Handle h, Job job, Triangle triangle, int n,     \
                              T* a, int lda, T* w, T* work, int size,          \
                              int* info) {                                     \
    const Problem p = {h, "syevd", n, n, lda};                                 \
    return p.Run(work, size, info, Syev(p, job, triangle, a, w));              \
  }                                                                            \
  Status cusolverDn##X##syevjBatched_bufferSize(                               \
      Handle h, Job, Triangle, int n, const T*, int lda, const T*, int* size,  \
      syevjInfo_t options, int batch) {                                        \
    return Problem{h, "syevjBatched", n, n, lda, IsKnown(options), batch}      \
        .Query(size);                                                          \
  }                                                                            \
  Status cusolverDn##X##syevjBatched(                                          \
      Handle h, Job job, Triangle triangle, int n, T* a, int lda, T* w,        \
      T* work, int size, int* info, syevjInfo_t options, int batch) {          \
    const Problem p = {h, "syevjBatched", n, n, lda, IsKnown(options), batch}; \
    return p.Run(work, size, info, Syev(p, job, triangle, a, w));              \
  }                                                                            \
  Status cusolverDn##X##gesvdj_bufferSize(                                     \
      Handle h, Job, int, int m, int n, const T*, int lda, const T*, const T*, \
      int ldu, const T*, int ldv, int* size, gesvdjInfo_t options) {           \
    return SvdProblem(h, m, n, lda, ldu, ldv, options, 0).Query(size);         \
  }                                                                            \
  Status cusolverDn##X##gesvdj(Handle h, Job job, int economy, int m, int n,   \
                               T* a, int lda, T* s, T* u, int ldu, T* v,       \
                               int ldv, T* work, int size, int* info,          \
                               gesvdjInfo_t options) {                         \
    const Problem p = SvdProblem(h, m, n, lda, ldu, ldv, options, 0);          \
    return p.Run(work, size, info,                                             \
                 Gesvdj(p, job, economy, a, s, u, ldu, v, ldv));               \
  }                                                                            \
  Status cusolverDn##X##gesvdjBatched_bufferSize(                              \
      Handle h, Job, int m, int n, const T*, int lda, const T*, const T*,      \
      int ldu, const T*, int ldv, int* size, gesvdjInfo_t options,             \
      int batch) {                                                             \
    return SvdProblem(h, m, n, lda, ldu, ldv, options, batch).Query(size);     \
  }                                                                            \
  Status cusolverDn##X##gesvdjBatched(Handle h, Job job, int m, int n, T* a,   \
                                      int lda, T* s, T* u, int ldu, T* v,      \
                                      int ldv, T* work, int size, int* info,   \
                                      gesvdjInfo_t options, int batch) {       \
    const Problem p = SvdProblem(h, m, n, lda, ldu, ldv, options, batch);      \
    return p.Run(work, size, info,                                             \
                 Gesvdj(p, job, false, a, s, u, ldu, v, ldv));                 \
  }

TARRY_DEFINE(S, float)
TARRY_DEFINE(D, double)

}  // extern "C"
}  // namespace tarry::simgpu
