// Matmuls by cuBLASLt.

// clang-format off
#include "runtime/cuda/opaque_floats.h"
#include <cublasLt.h>
// clang-format on

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "runtime/cuda/libraries.h"
#include "runtime/cuda/library.h"
#include "runtime/matrix.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// What NVIDIA recommends for Hopper, the hungriest architecture.
constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;
constexpr int kMostCandidates = 8;

struct Api final : Library {
  using Library::Library;
  const char* Explain(int code) const override {
    return cublasLtGetStatusName.raw()(static_cast<cublasStatus_t>(code));
  }
  bool IsUnsupported(int code) const override {
    return code == CUBLAS_STATUS_NOT_SUPPORTED ||
           code == CUBLAS_STATUS_INVALID_VALUE ||
           code == CUBLAS_STATUS_ARCH_MISMATCH;
  }

  TARRY_ENTRY_POINT(cublasLtCreate);
  TARRY_ENTRY_POINT(cublasLtDestroy);
  TARRY_ENTRY_POINT(cublasLtGetStatusName);
  TARRY_ENTRY_POINT(cublasLtGetVersion);
  TARRY_ENTRY_POINT(cublasLtGetCudartVersion);
  TARRY_ENTRY_POINT(cublasLtMatmulDescCreate);
  TARRY_ENTRY_POINT(cublasLtMatmulDescDestroy);
  TARRY_ENTRY_POINT(cublasLtMatmulDescSetAttribute);
  TARRY_ENTRY_POINT(cublasLtMatrixLayoutCreate);
  TARRY_ENTRY_POINT(cublasLtMatrixLayoutDestroy);
  TARRY_ENTRY_POINT(cublasLtMatrixLayoutSetAttribute);
  TARRY_ENTRY_POINT(cublasLtMatmulPreferenceCreate);
  TARRY_ENTRY_POINT(cublasLtMatmulPreferenceDestroy);
  TARRY_ENTRY_POINT(cublasLtMatmulPreferenceSetAttribute);
  TARRY_ENTRY_POINT(cublasLtMatmulAlgoGetHeuristic);
  TARRY_ENTRY_POINT(cublasLtMatmul);
};

using Operation = std::shared_ptr<cublasLtMatmulDescOpaque_t>;
using Layout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;
using Preference = std::shared_ptr<cublasLtMatmulPreferenceOpaque_t>;

cudaDataType DataType(proto::DType dtype) {
  switch (dtype) {
    case proto::F16:
      return CUDA_R_16F;
    case proto::BF16:
      return CUDA_R_16BF;
    case proto::F64:
      return CUDA_R_64F;
    default:
      return CUDA_R_32F;
  }
}

cublasComputeType_t ComputeType(const proto::Matmul& call) {
  if (call.dtype() == proto::F64) return CUBLAS_COMPUTE_64F;
  const bool tf32 = call.dtype() == proto::F32 && call.allow_tf32();
  return tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

// cuBLAS is column-major, so it computes the result's transpose: its A is our
// right operand, and its B our left.
class CublasLt final : public Planner<proto::Matmul> {
 public:
  CublasLt(std::shared_ptr<const Api> api, Context& context, Tuner& tuner)
      : api_(std::move(api)), context_(context), tuner_(tuner) {}

  absl::StatusOr<Routine> Prepare(const proto::Matmul& call) override {
    if (handle_ == nullptr) {
      ASSIGN_OR_RETURN(handle_,
                       Own(api_->cublasLtCreate, api_->cublasLtDestroy));
    }
    ASSIGN_OR_RETURN(const Operation operation, OperationOf(call));
    ASSIGN_OR_RETURN(const Layout a, LayoutOf(call.dtype(), call.rhs()));
    ASSIGN_OR_RETURN(const Layout b, LayoutOf(call.dtype(), call.lhs()));
    ASSIGN_OR_RETURN(const Layout c, LayoutOf(ResultType(call), call.result()));
    ASSIGN_OR_RETURN(const Preference preference, PreferenceOf(call));

    std::array<cublasLtMatmulHeuristicResult_t, kMostCandidates> ranked = {};
    int found = 0;
    RETURN_IF_ERROR(api_->cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), operation.get(), a.get(), b.get(), c.get(), c.get(),
        preference.get(), call.tunable() ? kMostCandidates : 1, ranked.data(),
        &found));

    const Scales scales = ScalesFor(call.dtype());
    std::vector<Candidate> candidates;
    for (const auto& choice : std::span(ranked).first(found)) {
      if (choice.state != CUBLAS_STATUS_SUCCESS) continue;
      const auto run = [=, this, has_bias = call.has_bias()](
                           Pointers pointers, std::byte* workspace) {
        if (has_bias) RETURN_IF_ERROR(SetBias(operation, pointers[3]));
        return api_->cublasLtMatmul(
            handle_.get(), operation.get(), scales.one, pointers[1], a.get(),
            pointers[0], b.get(), scales.zero, pointers[2], c.get(),
            pointers[2], c.get(), &choice.algo,
            choice.workspaceSize > 0 ? workspace : nullptr,
            choice.workspaceSize, context_.stream());
      };
      candidates.push_back({absl::StrJoin(choice.algo.data, " "),
                            {run, static_cast<int64_t>(choice.workspaceSize)}});
    }
    if (candidates.empty()) {
      return Refusal("it has no algorithm for these sizes");
    }
    Tuner::LibraryCall tuned = {
        .operands = {{&call.lhs(), call.dtype()},
                     {&call.rhs(), call.dtype()},
                     {&call.result(), ResultType(call)}},
        .flops = 2.0 * static_cast<double>(Product(call.result().sizes())) *
                 static_cast<double>(call.lhs().sizes(2)),
        .tunable = call.tunable()};
    if (call.has_bias()) tuned.operands.push_back({&call.bias(), call.dtype()});
    return tuner_.ChooseAlgorithm(
        TuningKey(api_->cublasLtGetVersion, call.SerializeAsString()),
        std::move(candidates), tuned);
  }

 private:
  absl::Status SetBias(const Operation& operation, const void* bias) const {
    return api_->cublasLtMatmulDescSetAttribute(
        operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        static_cast<const void*>(&bias), sizeof(bias));
  }

  absl::StatusOr<Operation> OperationOf(const proto::Matmul& call) const {
    ASSIGN_OR_RETURN(Operation operation,
                     Own(api_->cublasLtMatmulDescCreate,
                         api_->cublasLtMatmulDescDestroy, ComputeType(call),
                         call.dtype() == proto::F64 ? CUDA_R_64F : CUDA_R_32F));
    for (const auto& [attribute, operand] :
         {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, &call.rhs()),
          std::pair(CUBLASLT_MATMUL_DESC_TRANSB, &call.lhs())}) {
      const int32_t op =
          Matrix(*operand).transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      RETURN_IF_ERROR(api_->cublasLtMatmulDescSetAttribute(
          operation.get(), attribute, &op, sizeof(op)));
    }
    if (!call.has_bias()) return operation;
    const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    RETURN_IF_ERROR(api_->cublasLtMatmulDescSetAttribute(
        operation.get(), CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
        sizeof(epilogue)));
    // The heuristic looks at this pointer's alignment, and does not follow it.
    RETURN_IF_ERROR(SetBias(
        operation, std::bit_cast<void*>(Alignment(call.bias().address()))));
    return operation;
  }

  absl::StatusOr<Layout> LayoutOf(proto::DType dtype,
                                  const proto::Operand& operand) const {
    const Matrix matrix(operand);
    if (!std::in_range<int32_t>(matrix.batch)) {
      return Refusal("the batch is too large");
    }
    ASSIGN_OR_RETURN(
        Layout layout,
        Own(api_->cublasLtMatrixLayoutCreate, api_->cublasLtMatrixLayoutDestroy,
            DataType(dtype), matrix.transposed ? matrix.rows : matrix.columns,
            matrix.transposed ? matrix.columns : matrix.rows, matrix.leading));
    if (matrix.batch == 1) return layout;
    const auto batch = static_cast<int32_t>(matrix.batch);
    RETURN_IF_ERROR(api_->cublasLtMatrixLayoutSetAttribute(
        layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
        sizeof(batch)));
    RETURN_IF_ERROR(api_->cublasLtMatrixLayoutSetAttribute(
        layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        &matrix.batch_stride, sizeof(matrix.batch_stride)));
    return layout;
  }

  absl::StatusOr<Preference> PreferenceOf(const proto::Matmul& call) const {
    ASSIGN_OR_RETURN(Preference preference,
                     Own(api_->cublasLtMatmulPreferenceCreate,
                         api_->cublasLtMatmulPreferenceDestroy));
    RETURN_IF_ERROR(api_->cublasLtMatmulPreferenceSetAttribute(
        preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        &kMaxWorkspaceBytes, sizeof(kMaxWorkspaceBytes)));
    // The other schemes round the parts of a long sum to the result's type, and
    // one of them has the blocks add to the result itself as they finish.
    const uint32_t schemes = ElementBytes(call.dtype()) == 2 || !call.tunable()
                                 ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                 : CUBLASLT_REDUCTION_SCHEME_MASK;
    RETURN_IF_ERROR(api_->cublasLtMatmulPreferenceSetAttribute(
        preference.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes,
        sizeof(schemes)));
    for (const auto& [attribute, operand] :
         {std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &call.rhs()),
          std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &call.lhs()),
          std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &call.result()),
          std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
                    &call.result())}) {
      const proto::DType dtype =
          operand == &call.result() ? ResultType(call) : call.dtype();
      // It must hold for each matrix of the batch.
      const auto alignment = static_cast<uint32_t>(
          std::gcd(Alignment(operand->address()),
                   Matrix(*operand).batch_stride * ElementBytes(dtype)));
      RETURN_IF_ERROR(api_->cublasLtMatmulPreferenceSetAttribute(
          preference.get(), attribute, &alignment, sizeof(alignment)));
    }
    return preference;
  }

  const std::shared_ptr<const Api> api_;
  Context& context_;
  Tuner& tuner_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Planner<proto::Matmul>>> OpenCublasLt(
    const std::string& library_dir, const Hardware& hardware, Context& context,
    Tuner& tuner) {
  constexpr int kCuda13 = 13000;
  std::vector<std::string> files = {"libcublasLt.so.13", "libcublasLt.so.12"};
  if (!CheckCudaVersion(kCuda13, hardware).ok()) std::swap(files[0], files[1]);
  ASSIGN_OR_RETURN(auto api, Open<Api>(library_dir, files));
  RETURN_IF_ERROR(
      CheckCudaVersion(api->cublasLtGetCudartVersion.raw()(), hardware));
  return std::make_unique<CublasLt>(std::move(api), context, tuner);
}

}  // namespace tarry::runtime::cuda
