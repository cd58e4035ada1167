// The routines of the family "linalg", by cuSOLVER and cuBLAS.
//
// A batch of small matrices takes one batched call, where a library has one.
// A large matrix fills the GPU alone, so those take a call each. cuBLAS's
// calls may be captured in a graph. cuSOLVER's manual does not promise that,
// and its iterations wait for the GPU, so none of its calls is captured.

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "runtime/cuda/driver/builtins.h"
#include "runtime/cuda/library/linalg_libraries.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

using linalg::Kind;
using linalg::Role;

// The most blocks that a grid has along its third dimension.
constexpr int64_t kLargestBatch = 65535;
// The size up to which Jacobi's method has batched calls.
constexpr int kLargestBatchedJacobi = 32;
constexpr int64_t kAlignment = 256;
// Without a workspace, cuBLAS would allocate one inside a captured graph. This
// is its own default for most GPUs.
constexpr int64_t kBlasWorkspaceBytes = 4 << 20;
constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;

// Prepares one call. Its thunk holds a copy of this.
template <typename T>
class SolverCall : linalg::Call {
 public:
  SolverCall(const Solvers& solvers, const linalg::Call& call)
      : linalg::Call(call),
        solvers_(solvers),
        cublas_(*solvers.cublas),
        cusolver_(*solvers.cusolver),
        blas_handle_(solvers.blas_handle.get()),
        handle_(solvers.handle.get()) {}

  absl::StatusOr<Thunk> Prepare() {
    switch (kind) {
      case Kind::kPotrf:
        return Potrf();
      case Kind::kTrsm:
        return Trsm();
      case Kind::kGetrf:
        return Getrf();
      case Kind::kGeqrf:
        return Geqrf();
      case Kind::kOrgqr:
        return Orgqr();
      case Kind::kOrmqr:
        return Ormqr();
      case Kind::kSyevd:
        return Syevd();
      case Kind::kGesvd:
        return Gesvd();
      case Kind::kPermutation:
        return BuiltinPermutation(*solvers_.context, batch, k, m);
    }
  }

 private:
  // What one call of a library is given: `count` elements of the batch.
  struct Piece : linalg::Arguments<T> {
    int count;
    std::byte* workspace;
    T* work;  // Of `work_size_` elements.
    // For each role in `listed_`, the addresses of the piece's elements.
    T** lists[linalg::kRoles];
  };
  using Body = std::function<absl::Status(const Piece&)>;
  enum class Api : uint8_t { kCublas, kCusolver };

  // Sets a part of the workspace aside, and returns its offset.
  int64_t Reserve(int64_t bytes) {
    return std::exchange(reserved_, reserved_ + RoundUp(bytes, kAlignment));
  }

  void UseBatchedCalls(std::vector<Role> listed = {}) {
    piece_size_ = std::min(batch, kLargestBatch);
    listed_ = std::move(listed);
  }

  // A thunk that runs `body` on each piece of the batch.
  absl::StatusOr<Thunk> InPieces(Api api, const Body& body) {
    if (work_size_ < 0) return Refusal("the workspace is too large");
    const int64_t work = Reserve(api == Api::kCublas ? kBlasWorkspaceBytes
                                                     : work_size_ * sizeof(T));
    const int64_t spare_info = Reserve(sizeof(int));
    struct List {
      Role role;
      int64_t offset;
      Thunk fill;
    };
    std::vector<List> lists;
    for (const Role role : listed_) {
      ASSIGN_OR_RETURN(Thunk fill, BuiltinAddresses(*solvers_.context, batch,
                                                    tensors[role].pitch_bytes));
      lists.push_back({role, Reserve(batch * sizeof(T*)), std::move(fill)});
    }
    const auto run = [=, *this](Pointers pointers,
                                std::byte* workspace) -> absl::Status {
      if (api == Api::kCublas) {
        RETURN_IF_ERROR(cublas_.cublasSetWorkspace(
            blas_handle_, workspace + work, kBlasWorkspaceBytes));
      }
      for (const auto& [role, offset, fill] : lists) {
        RETURN_IF_ERROR(fill.run(
            {{pointers[tensors[role].position], workspace + offset}}, nullptr));
      }
      for (int64_t first = 0; first < batch; first += piece_size_) {
        Piece piece = {At<T>(pointers, first),
                       static_cast<int>(std::min(piece_size_, batch - first)),
                       workspace, reinterpret_cast<T*>(workspace + work)};
        if (piece.info == nullptr)
          piece.info = reinterpret_cast<int*>(workspace + spare_info);
        for (const auto& [role, offset, fill] : lists)
          piece.lists[role] = reinterpret_cast<T**>(workspace + offset) + first;
        const absl::Status status = body(piece);
        // Earlier pieces have overwritten their operands.
        if (first > 0 && IsRefusal(status))
          return absl::InternalError(status.message());
        RETURN_IF_ERROR(status);
      }
      return absl::OkStatus();
    };
    return Thunk{.run = run,
                 .workspace_bytes = reserved_,
                 .capturable = api == Api::kCublas};
  }

  absl::StatusOr<Thunk> Potrf() {
    if (batch > 1 && n <= 64 * batch) {
      UseBatchedCalls({linalg::kA});
      return InPieces(Api::kCusolver, [*this](const Piece& x) {
        return cusolver_.potrfBatched(handle_, kLower, n, x.lists[linalg::kA],
                                      n, x.info, x.count);
      });
    }
    RETURN_IF_ERROR(
        cusolver_.potrf_bufferSize(handle_, kLower, n, kNull, n, &work_size_));
    return InPieces(Api::kCusolver, [*this](const Piece& x) {
      return cusolver_.potrf(handle_, kLower, n, x.a, n, x.work, work_size_,
                             x.info);
    });
  }

  absl::StatusOr<Thunk> Trsm() {
    if (batch > 8 || (batch > 1 && m < 64))
      UseBatchedCalls({linalg::kA, linalg::kB});
    return InPieces(Api::kCublas, [*this](const Piece& x) {
      const T one = 1;
      const auto triangle = upper ? CUBLAS_FILL_MODE_UPPER : kLower;
      const auto diagonal = unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
      if (listed_.empty()) {
        return cublas_.trsm_v2(blas_handle_, CUBLAS_SIDE_LEFT, triangle,
                               Operation(), diagonal, m, n, &one, x.a, m, x.b,
                               m);
      }
      return cublas_.trsmBatched(
          blas_handle_, CUBLAS_SIDE_LEFT, triangle, Operation(), diagonal, m, n,
          &one, x.lists[linalg::kA], m, x.lists[linalg::kB], m, x.count);
    });
  }

  absl::StatusOr<Thunk> Getrf() {
    if (batch > 1 && m == n && n < 512) {
      UseBatchedCalls({linalg::kA});
      return InPieces(Api::kCublas, [*this](const Piece& x) {
        return cublas_.getrfBatched(blas_handle_, n, x.lists[linalg::kA], n,
                                    x.pivots, x.info, x.count);
      });
    }
    RETURN_IF_ERROR(
        cusolver_.getrf_bufferSize(handle_, m, n, kNull, m, &work_size_));
    return InPieces(Api::kCusolver, [*this](const Piece& x) {
      return cusolver_.getrf(handle_, m, n, x.a, m, x.work, x.pivots, x.info);
    });
  }

  absl::StatusOr<Thunk> Geqrf() {
    if (batch > 1 && m <= 256 && m <= 16 * batch) {
      UseBatchedCalls({linalg::kA, linalg::kValues});
      return InPieces(Api::kCublas, [*this](const Piece& x) {
        int bad_argument = 0;  // Unlike every other `info`, it is on the host.
        RETURN_IF_ERROR(cublas_.geqrfBatched(
            blas_handle_, m, n, x.lists[linalg::kA], m,
            x.lists[linalg::kValues], &bad_argument, x.count));
        return bad_argument == 0 ? absl::OkStatus()
                                 : Refusal("geqrfBatched rejects the sizes");
      });
    }
    RETURN_IF_ERROR(
        cusolver_.geqrf_bufferSize(handle_, m, n, kNull, m, &work_size_));
    return InPieces(Api::kCusolver, [*this](const Piece& x) {
      return cusolver_.geqrf(handle_, m, n, x.a, m, x.values, x.work,
                             work_size_, x.info);
    });
  }

  absl::StatusOr<Thunk> Orgqr() {
    RETURN_IF_ERROR(cusolver_.orgqr_bufferSize(handle_, m, n, k, kNull, m,
                                               kNull, &work_size_));
    return InPieces(Api::kCusolver, [*this](const Piece& x) {
      return cusolver_.orgqr(handle_, m, n, k, x.a, m, x.values, x.work,
                             work_size_, x.info);
    });
  }

  absl::StatusOr<Thunk> Ormqr() {
    RETURN_IF_ERROR(cusolver_.ormqr_bufferSize(handle_, CUBLAS_SIDE_LEFT,
                                               Operation(), m, n, k, kNull, m,
                                               kNull, kNull, m, &work_size_));
    return InPieces(Api::kCusolver, [*this](const Piece& x) {
      return cusolver_.ormqr(handle_, CUBLAS_SIDE_LEFT, Operation(), m, n, k,
                             x.a, m, x.values, x.b, m, x.work, work_size_,
                             x.info);
    });
  }

  absl::StatusOr<Thunk> Syevd() {
    if (batch > 1 && n <= kLargestBatchedJacobi) {
      UseBatchedCalls();
      syevjInfo_t options = solvers_.syevj_options.get();
      RETURN_IF_ERROR(cusolver_.syevjBatched_bufferSize(
          handle_, Job(), kLower, n, kNull, n, kNull, &work_size_, options,
          piece_size_));
      return InPieces(Api::kCusolver, [*this, options](const Piece& x) {
        return cusolver_.syevjBatched(handle_, Job(), kLower, n, x.a, n,
                                      x.values, x.work, work_size_, x.info,
                                      options, x.count);
      });
    }
    RETURN_IF_ERROR(cusolver_.syevd_bufferSize(handle_, Job(), kLower, n, kNull,
                                               n, kNull, &work_size_));
    return InPieces(Api::kCusolver, [*this](const Piece& x) {
      return cusolver_.syevd(handle_, Job(), kLower, n, x.a, n, x.values,
                             x.work, work_size_, x.info);
    });
  }

  // By Jacobi's method, which destroys its matrix, and needs room for u and v
  // even if they are not wanted. Its batched call makes them square.
  absl::StatusOr<Thunk> Gesvd() {
    const bool is_batched = batch > 1 &&
                            std::max(m, n) <= kLargestBatchedJacobi &&
                            (!vectors || full || m == n);
    const int economy = !full && !is_batched;
    gesvdjInfo_t options = solvers_.gesvdj_options.get();
    if (is_batched) {
      UseBatchedCalls();
      RETURN_IF_ERROR(cusolver_.gesvdjBatched_bufferSize(
          handle_, Job(), m, n, kNull, m, kNull, kNull, m, kNull, n,
          &work_size_, options, piece_size_));
    } else {
      RETURN_IF_ERROR(cusolver_.gesvdj_bufferSize(
          handle_, Job(), economy, m, n, kNull, m, kNull, kNull, m, kNull, n,
          &work_size_, options));
    }
    const auto reserve = [&](int64_t rows, int64_t columns) {
      return Reserve(piece_size_ * rows * columns * sizeof(T));
    };
    const int64_t copy = reserve(m, n);
    const int64_t spare_u = reserve(vectors ? 0 : m, economy ? k : m);
    const int64_t spare_v = reserve(vectors ? 0 : n, economy ? k : n);
    const auto body = [=, *this](const Piece& x) {
      const auto at = [&](int64_t offset) {
        return reinterpret_cast<T*>(x.workspace + offset);
      };
      T* const u = vectors ? x.u : at(spare_u);
      T* const v = vectors ? x.v : at(spare_v);
      const Context& context = *solvers_.context;
      RETURN_IF_ERROR(context.driver().cuMemcpyDtoDAsync(
          DevicePointer(x.workspace + copy), reinterpret_cast<CUdeviceptr>(x.a),
          x.count * tensors[linalg::kA].pitch_bytes, context.stream()));
      if (is_batched) {
        return cusolver_.gesvdjBatched(handle_, Job(), m, n, at(copy), m,
                                       x.values, u, m, v, n, x.work, work_size_,
                                       x.info, options, x.count);
      }
      return cusolver_.gesvdj(handle_, Job(), economy, m, n, at(copy), m,
                              x.values, u, m, v, n, x.work, work_size_, x.info,
                              options);
    };
    ASSIGN_OR_RETURN(Thunk thunk, InPieces(Api::kCusolver, body));
    thunk.run = [*this, run = std::move(thunk.run)](Pointers pointers,
                                                    std::byte* workspace) {
      RETURN_IF_ERROR(run(pointers, workspace));
      return RequireConvergence(At<T>(pointers, 0).info);
    };
    return thunk;
  }

  // Jacobi's method may not converge where LAPACK's does.
  absl::Status RequireConvergence(const int* info) const {
    const Context& context = *solvers_.context;
    std::vector<int> codes(batch);
    RETURN_IF_ERROR(context.driver().cuMemcpyDtoHAsync(
        codes.data(), reinterpret_cast<CUdeviceptr>(info), batch * sizeof(int),
        context.stream()));
    RETURN_IF_ERROR(context.driver().cuStreamSynchronize(context.stream()));
    return std::ranges::count(codes, 0) == batch
               ? absl::OkStatus()
               : Refusal("Jacobi's method did not converge");
  }

  cublasOperation_t Operation() const {
    return transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
  }
  cusolverEigMode_t Job() const {
    return vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  }

  // For a query of the workspace's size, which reads no matrix.
  static constexpr T* kNull = nullptr;

  const Solvers& solvers_;
  const Cublas& cublas_;
  const Cusolver& cusolver_;
  cublasHandle_t blas_handle_;
  cusolverDnHandle_t handle_;
  int64_t piece_size_ = 1;
  std::vector<Role> listed_;
  int work_size_ = 0;
  int64_t reserved_ = 0;
};

}  // namespace

absl::StatusOr<Thunk> PrepareInSolvers(const Solvers& solvers,
                                       const linalg::Call& call) {
  return call.dtype == proto::F64 ? SolverCall<double>(solvers, call).Prepare()
                                  : SolverCall<float>(solvers, call).Prepare();
}

}  // namespace tarry::runtime::cuda
