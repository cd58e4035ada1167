#include "runtime/linalg/host.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "runtime/linalg/blocked.h"
#include "runtime/linalg/openblas.h"
#include "runtime/linalg/unblocked.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::linalg {
namespace {

// LAPACK counts its workspace in an int, and needs up to 4 k^2 elements and a
// little more for k eigenvectors or singular vectors.
constexpr int kMostVectors = 23000;
// Less work than this is not worth waking another thread for.
constexpr double kLeastTaskFlops = 1 << 16;
constexpr double kCallOverheadFlops = 1 << 10;
constexpr int64_t kCacheLine = 64;

// What to do for each element of a batch.
template <typename T>
struct Kernel {
  std::function<void(const Arguments<T>&, std::byte* workspace)> run;
  int64_t workspace_bytes = 0;
  bool is_parallel = false;  // Whether it has work for several threads.
};

template <typename T>
Kernel<T> Permutation(const Call& call) {
  return {[m = call.m, k = call.k](const Arguments<T>& x, std::byte*) {
    std::iota(x.order, x.order + m, 0);
    for (int row = 0; row < k; ++row) {
      if (x.pivots[row] >= 1 && x.pivots[row] <= m)
        std::swap(x.order[row], x.order[x.pivots[row] - 1]);
    }
  }};
}

template <typename T>
Kernel<T> Syevd(const Call& call, const OpenBlas<T>& blas) {
  const char job = call.vectors ? 'V' : 'N';
  const int n = call.n;
  T wanted = 0;
  int integers = 0;
  blas.syevd(LAPACK_COL_MAJOR, job, 'L', n, nullptr, n, nullptr, &wanted, -1,
             &integers, -1);
  const auto floats = static_cast<int64_t>(wanted);
  const auto run = [=, &blas](const Arguments<T>& x, std::byte* workspace) {
    T* const work = reinterpret_cast<T*>(workspace);
    *x.info =
        blas.syevd(LAPACK_COL_MAJOR, job, 'L', n, x.a, n, x.values, work,
                   floats, reinterpret_cast<int*>(work + floats), integers);
  };
  return {run, static_cast<int64_t>((floats + integers) * sizeof(T))};
}

// LAPACK destroys its matrix and gives the transpose of v, so the workspace
// holds both.
template <typename T>
Kernel<T> Gesvd(const Call& call, const OpenBlas<T>& blas) {
  const char job = !call.vectors ? 'N' : call.full ? 'A' : 'S';
  const int m = call.m, n = call.n, vt_rows = call.v_columns();
  T wanted = 0;
  blas.gesdd(LAPACK_COL_MAJOR, job, m, n, nullptr, m, nullptr, nullptr, m,
             nullptr, vt_rows, &wanted, -1, nullptr);
  const auto floats = static_cast<int64_t>(wanted);
  const int64_t a_size = int64_t{m} * n, integers = int64_t{8} * call.k;
  const int64_t vt_size = call.vectors ? int64_t{vt_rows} * n : 0;
  const auto run = [=, &blas](const Arguments<T>& x, std::byte* workspace) {
    T* const a = reinterpret_cast<T*>(workspace);
    T* const vt = std::copy_n(x.a, a_size, a);
    T* const work = vt + vt_size;
    *x.info = blas.gesdd(LAPACK_COL_MAJOR, job, m, n, a, m, x.values, x.u, m,
                         vt, vt_rows, work, floats,
                         reinterpret_cast<int*>(work + floats));
    for (int64_t i = 0; x.v != nullptr && i < vt_rows; ++i) {
      for (int64_t j = 0; j < n; ++j) x.v[i * n + j] = vt[j * vt_rows + i];
    }
  };
  return {run, static_cast<int64_t>((a_size + vt_size + floats + integers) *
                                    sizeof(T))};
}

template <typename T>
Kernel<T> KernelFor(const Call& call, const OpenBlas<T>& blas,
                    ThreadPool& pool) {
  const auto bind = [&](const auto& routines, auto method) -> Kernel<T> {
    const auto run = [=](const Arguments<T>& x, std::byte*) {
      (routines.*method)(x);
    };
    return {.run = run, .is_parallel = call.n > 2 * kBlockColumns};
  };
  const Blocked<T> blocked(blas, pool, call);
  const Unblocked<T> unblocked(call);
  const bool is_tiny = std::max(call.m, call.n) <= kLargestUnblocked;
  switch (call.kind) {
    case Kind::kPotrf:
      return is_tiny ? bind(unblocked, &Unblocked<T>::Potrf)
                     : bind(blocked, &Blocked<T>::Potrf);
    case Kind::kTrsm:
      return is_tiny ? bind(unblocked, &Unblocked<T>::Trsm)
                     : bind(blocked, &Blocked<T>::Trsm);
    case Kind::kGetrf:
      return is_tiny ? bind(unblocked, &Unblocked<T>::Getrf)
                     : bind(blocked, &Blocked<T>::Getrf);
    case Kind::kPermutation:
      return Permutation<T>(call);
    case Kind::kGeqrf:
      return bind(blocked, &Blocked<T>::Geqrf);
    case Kind::kOrgqr:
      return bind(blocked, &Blocked<T>::Orgqr);
    case Kind::kOrmqr:
      return bind(blocked, &Blocked<T>::Ormqr);
    case Kind::kSyevd:
      return Syevd(call, blas);
    case Kind::kGesvd:
      return Gesvd(call, blas);
  }
}

// The threads share out the batch, unless it is too short for them all and they
// can share each matrix instead.
template <typename T>
absl::StatusOr<Thunk> Prepare(const Call& call, ThreadPool& pool) {
  const absl::StatusOr<OpenBlas<T>>& blas = OpenBlas<T>::Get();
  RETURN_IF_ERROR(blas.status());
  const Kernel<T> kernel = KernelFor(call, *blas, pool);
  const double flops = kCallOverheadFlops + 1.0 * call.m * call.n * call.k;
  const int64_t per_task =
      kernel.is_parallel && 2 * call.batch <= pool.threads()
          ? call.batch
          : 1 + static_cast<int64_t>(kLeastTaskFlops / flops);
  const int64_t tasks = CeilDiv(call.batch, per_task);
  const int64_t pitch = RoundUp(kernel.workspace_bytes, kCacheLine);
  const auto run = [=, &pool](Pointers pointers, std::byte* workspace) {
    return pool.ForEachWithWorker(tasks, [&](int worker, int64_t task) {
      return UseOpenBlas([&] {
        const int64_t end = std::min((task + 1) * per_task, call.batch);
        for (int64_t i = task * per_task; i < end; ++i)
          kernel.run(call.At<T>(pointers, i), workspace + worker * pitch);
        return absl::OkStatus();
      });
    });
  };
  return Thunk{run, pool.WorkersFor(tasks) * pitch};
}

}  // namespace

absl::StatusOr<Thunk> PrepareOnHost(const Call& call, ThreadPool& pool) {
  if (call.batch == 0) {
    return Thunk{[](Pointers, std::byte*) { return absl::OkStatus(); }};
  }
  if (call.vectors && call.k > kMostVectors) {
    return InvalidArgument("LAPACK cannot find more than ", kMostVectors,
                           " eigenvectors or singular vectors");
  }
  return call.dtype == proto::F64 ? Prepare<double>(call, pool)
                                  : Prepare<float>(call, pool);
}

absl::StatusOr<Thunk> PrepareOnHost(const proto::Step& step, ThreadPool& pool) {
  ASSIGN_OR_RETURN(const Call call, Call::Parse(step));
  return PrepareOnHost(call, pool);
}

}  // namespace tarry::runtime::linalg
