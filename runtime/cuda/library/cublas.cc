// Matmuls by cuBLASLt.

// clang-format off
#include "runtime/cuda/driver/opaque_floats.h"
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
#include "runtime/cuda/driver/shared_library.h"
#include "runtime/cuda/library/libraries.h"
#include "runtime/device/contractions.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// NVIDIA's recommendation for Hopper, which needs the most workspace.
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

cublasComputeType_t ComputeType(const Matmul& call) {
  if (call.dtype() == proto::F64) return CUBLAS_COMPUTE_64F;
  const bool tf32 = call.dtype() == proto::F32 && call.allow_tf32;
  return tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

int64_t BatchStrideBytes(const proto::Operand& matrices) {
  if (matrices.sizes_size() == 2) return 0;
  return Matrix(matrices).batch_stride * BytesOf(matrices.dtype());
}

// cuBLAS is column-major, so it computes the result's transpose: its A is our
// right operand, and its B our left. A matrix to add is its C.
class CublasLt final : public Planner<Matmul> {
 public:
  CublasLt(std::shared_ptr<const Api> api, Context& context, Tuner& tuner)
      : api_(std::move(api)), context_(context), tuner_(tuner) {}

  absl::StatusOr<Thunk> Prepare(const Matmul& call) override {
    if (handle_ == nullptr) {
      ASSIGN_OR_RETURN(handle_,
                       Own(api_->cublasLtCreate, api_->cublasLtDestroy));
    }
    ASSIGN_OR_RETURN(const Operation operation, OperationOf(call));
    ASSIGN_OR_RETURN(const Layout a, LayoutOf(call.rhs));
    ASSIGN_OR_RETURN(const Layout b, LayoutOf(call.lhs));
    ASSIGN_OR_RETURN(const Layout c, LayoutOf(call.result));
    ASSIGN_OR_RETURN(const Preference preference, PreferenceOf(call));

    std::array<cublasLtMatmulHeuristicResult_t, kMostCandidates> ranked = {};
    int found = 0;
    RETURN_IF_ERROR(api_->cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), operation.get(), a.get(), b.get(), c.get(), c.get(),
        preference.get(), call.tunable ? kMostCandidates : 1, ranked.data(),
        &found));

    const auto &bias = call.epilogue.bias, &addend = call.epilogue.addend;
    const Scales scales = ScalesFor(call.dtype());
    std::vector<Candidate> candidates;
    for (const auto& choice : std::span(ranked).first(found)) {
      if (choice.state != CUBLAS_STATUS_SUCCESS) continue;
      const auto run = [=, this, has_bias = bias.has_value(),
                        adds_matrix = addend.has_value()](
                           Pointers pointers, std::byte* workspace) {
        if (has_bias) RETURN_IF_ERROR(SetBias(operation, pointers[2]));
        return api_->cublasLtMatmul(
            handle_.get(), operation.get(), scales.one, pointers[1], a.get(),
            pointers[0], b.get(), adds_matrix ? scales.one : scales.zero,
            adds_matrix ? pointers[2] : pointers.back(), c.get(),
            pointers.back(), c.get(), &choice.algo,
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
        .operands = {&call.lhs, &call.rhs, &call.result},
        .flops = 2.0 * static_cast<double>(Product(call.result.sizes())) *
                 static_cast<double>(call.lhs.sizes(2)),
        .tunable = call.tunable};
    if (bias || addend) {
      tuned.operands.insert(tuned.operands.begin() + 2,
                            bias ? &*bias : &*addend);
    }
    return tuner_.ChooseAlgorithm(
        TuningKey(api_->cublasLtGetVersion, tuned, call.allow_tf32),
        std::move(candidates), tuned);
  }

 private:
  absl::Status SetBias(const Operation& operation, const void* bias) const {
    return api_->cublasLtMatmulDescSetAttribute(
        operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        static_cast<const void*>(&bias), sizeof(bias));
  }

  absl::StatusOr<Operation> OperationOf(const Matmul& call) const {
    ASSIGN_OR_RETURN(Operation operation,
                     Own(api_->cublasLtMatmulDescCreate,
                         api_->cublasLtMatmulDescDestroy, ComputeType(call),
                         call.dtype() == proto::F64 ? CUDA_R_64F : CUDA_R_32F));
    for (const auto& [attribute, operand] :
         {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, &call.rhs),
          std::pair(CUBLASLT_MATMUL_DESC_TRANSB, &call.lhs)}) {
      const int32_t op =
          Matrix(*operand).transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      RETURN_IF_ERROR(api_->cublasLtMatmulDescSetAttribute(
          operation.get(), attribute, &op, sizeof(op)));
    }
    const std::optional<proto::Operand>& bias = call.epilogue.bias;
    if (!bias) return operation;
    const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    RETURN_IF_ERROR(api_->cublasLtMatmulDescSetAttribute(
        operation.get(), CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
        sizeof(epilogue)));
    // The heuristic checks this pointer's alignment, but never dereferences it.
    RETURN_IF_ERROR(
        SetBias(operation, std::bit_cast<void*>(Alignment(bias->address()))));
    return operation;
  }

  absl::StatusOr<Layout> LayoutOf(const proto::Operand& operand) const {
    const Matrix matrix(operand);
    if (!std::in_range<int32_t>(matrix.batch)) {
      return Refusal("the batch is too large");
    }
    ASSIGN_OR_RETURN(
        Layout layout,
        Own(api_->cublasLtMatrixLayoutCreate, api_->cublasLtMatrixLayoutDestroy,
            DataType(operand.dtype()),
            matrix.transposed ? matrix.rows : matrix.columns,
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

  absl::StatusOr<Preference> PreferenceOf(const Matmul& call) const {
    ASSIGN_OR_RETURN(Preference preference,
                     Own(api_->cublasLtMatmulPreferenceCreate,
                         api_->cublasLtMatmulPreferenceDestroy));
    RETURN_IF_ERROR(api_->cublasLtMatmulPreferenceSetAttribute(
        preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        &kMaxWorkspaceBytes, sizeof(kMaxWorkspaceBytes)));
    // The other schemes round the parts of a long sum to the result's type, and
    // one of them has the blocks add to the result itself as they finish.
    const uint32_t schemes = BytesOf(call.dtype()) == 2 || !call.tunable
                                 ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                 : CUBLASLT_REDUCTION_SCHEME_MASK;
    RETURN_IF_ERROR(api_->cublasLtMatmulPreferenceSetAttribute(
        preference.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes,
        sizeof(schemes)));
    const proto::Operand* c =
        call.epilogue.addend ? &*call.epilogue.addend : &call.result;
    for (const auto& [attribute, operand] :
         {std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &call.rhs),
          std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &call.lhs),
          std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c),
          std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
                    &call.result)}) {
      // The alignment must hold for each matrix of the batch.
      const auto alignment = static_cast<uint32_t>(
          std::gcd(Alignment(operand->address()), BatchStrideBytes(*operand)));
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

absl::StatusOr<std::unique_ptr<Planner<Matmul>>> OpenCublasLt(
    const std::string& library_dir, const Machine& machine, Context& context,
    Tuner& tuner) {
  constexpr int kCuda13 = 13000;
  std::vector<std::string> files = {"libcublasLt.so.13", "libcublasLt.so.12"};
  if (!CheckCudaVersion(kCuda13, machine).ok()) std::swap(files[0], files[1]);
  ASSIGN_OR_RETURN(auto api, Open<Api>(library_dir, files));
  RETURN_IF_ERROR(
      CheckCudaVersion(api->cublasLtGetCudartVersion.raw()(), machine));
  return std::make_unique<CublasLt>(std::move(api), context, tuner);
}

absl::StatusOr<Thunk> PrepareMatmul(const proto::Step& call,
                                    Libraries& libraries) {
  if (!libraries.matmuls) return MissingError("cuBLASLt");
  ASSIGN_OR_RETURN(const Matmul matmul, Matmul::Parse(call));
  if (matmul.packed || matmul.epilogue.count() > 1 ||
      matmul.epilogue.arguments > 0 ||
      matmul.epilogue.activation.kind != Activation::kNone) {
    return MalformedCall(call,
                         "plain matrices and at most one addend on a GPU");
  }
  return PrepareWithFallback(*libraries.matmuls, matmul, *libraries.context);
}

}  // namespace tarry::runtime::cuda
