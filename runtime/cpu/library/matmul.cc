#include "runtime/cpu/library/matmul.h"

#include <array>
#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "runtime/cpu/library/blocked_matmul.h"
#include "runtime/device/contractions.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

// The left, the right and the result.
using Matrices = std::array<Matrix, 3>;
using DTypes = std::array<proto::DType, 3>;

int64_t Extent(const Matrix& matrix) {
  return matrix.leading * (matrix.transposed ? matrix.columns : matrix.rows);
}

absl::StatusOr<Layout> LayoutOf(proto::DType dtype, const Matrix& matrix,
                                int64_t batch) {
  std::array<int64_t, 3> strides = {Extent(matrix), matrix.leading, 1};
  if (matrix.transposed) std::swap(strides[1], strides[2]);
  return StridedLayout(dtype, {{batch, matrix.rows, matrix.columns}}, strides);
}

absl::StatusOr<Thunk> PreparePrimitive(OneDnn& onednn, const DTypes& dtypes,
                                       const Matrices& matrices,
                                       int64_t batch) {
  std::array<OneDnn::Argument, 3> arguments = {
      {{DNNL_ARG_SRC}, {DNNL_ARG_WEIGHTS}, {DNNL_ARG_DST, nullptr, true}}};
  for (int i = 0; i < 3; ++i) {
    ASSIGN_OR_RETURN(arguments[i].layout,
                     LayoutOf(dtypes[i], matrices[i],
                              matrices[i].batch_stride == 0 ? 1 : batch));
  }
  ASSIGN_OR_RETURN(
      const PrimitiveDescriptor descriptor,
      onednn.Describe("plan a matmul", [&](auto* out, auto engine, auto attr) {
        return dnnl_matmul_primitive_desc_create(
            out, engine, arguments[0].layout.get(), arguments[1].layout.get(),
            nullptr, arguments[2].layout.get(), attr);
      }));
  return onednn.Instantiate(descriptor, arguments);
}

// Whether one primitive can take the whole batch.
bool IsPlainBatch(const Matrices& matrices) {
  for (const Matrix& matrix : matrices) {
    if (matrix.batch_stride != 0 && matrix.batch_stride != Extent(matrix)) {
      return false;
    }
  }
  return matrices[0].batch_stride != 0 || matrices[1].batch_stride != 0;
}

std::array<std::byte*, 3> BatchElement(const DTypes& dtypes,
                                       const Matrices& matrices,
                                       Pointers pointers, int64_t index) {
  std::array<std::byte*, 3> element;
  for (int i = 0; i < 3; ++i) {
    element[i] =
        pointers[i] + index * matrices[i].batch_stride * BytesOf(dtypes[i]);
  }
  return element;
}

// oneDNN has the instructions for half types: AVX-512's and AMX. They do not
// help where reading the right operand takes all the time.
bool SuitsOneDnn(const Matmul& call) {
  constexpr int64_t kMostMemoryBoundRows = 4;
  if (call.dtype() != proto::BF16) return call.dtype() != proto::F32;
  return HasIsa(dnnl_cpu_isa_avx512_core_bf16) &&
         call.lhs.sizes(1) > kMostMemoryBoundRows;
}

// Whether the transposed product is one of a single row, in the same memory.
bool IsMatrixTimesVector(const Matmul& call) {
  const Matrix result(call.result);
  return result.columns == 1 && result.rows > 1 && result.leading == 1 &&
         !call.packed && !call.epilogue.bias;
}

absl::StatusOr<Thunk> PlanTransposed(OneDnn& onednn, Matmul call) {
  std::swap(call.lhs, call.rhs);
  for (proto::Operand* matrix : {&call.lhs, &call.rhs, &call.result}) {
    matrix->mutable_sizes()->SwapElements(1, 2);
    matrix->mutable_strides()->SwapElements(1, 2);
  }
  ASSIGN_OR_RETURN(Thunk thunk, PlanMatmul(onednn, call));
  thunk.run = [run = std::move(thunk.run)](Pointers pointers,
                                           std::byte* workspace) {
    absl::InlinedVector<std::byte*, 4> swapped(pointers.begin(),
                                               pointers.end());
    std::swap(swapped[0], swapped[1]);
    return run(swapped, workspace);
  };
  return thunk;
}

}  // namespace

absl::StatusOr<Thunk> PlanMatmul(OneDnn& onednn, const Matmul& call) {
  if (IsMatrixTimesVector(call)) return PlanTransposed(onednn, call);
  if (!SuitsOneDnn(call)) return PrepareBlocked(onednn.pool(), call);
  const DTypes dtypes = {call.dtype(), call.dtype(), call.result.dtype()};
  const Matrices matrices = {Matrix(call.lhs), Matrix(call.rhs),
                             Matrix(call.result)};
  const int64_t batch = matrices[2].batch;
  if (batch == 1 || IsPlainBatch(matrices)) {
    return PreparePrimitive(onednn, dtypes, matrices, batch);
  }
  ASSIGN_OR_RETURN(Thunk thunk, PreparePrimitive(onednn, dtypes, matrices, 1));
  thunk.run = [dtypes, matrices, batch, each = std::move(thunk.run)](
                  Pointers pointers, std::byte* workspace) {
    for (int64_t i = 0; i < batch; ++i) {
      RETURN_IF_ERROR(
          each(BatchElement(dtypes, matrices, pointers, i), workspace));
    }
    return absl::OkStatus();
  };
  return thunk;
}

absl::StatusOr<Thunk> PrepareMatmul(const proto::Step& call, OneDnn& onednn) {
  ASSIGN_OR_RETURN(const Matmul matmul, Matmul::Parse(call));
  if (!matmul.epilogue.empty() && matmul.dtype() != proto::F32)
    return MalformedCall(call, "f32 for an epilogue on a CPU");
  return PlanMatmul(onednn, matmul);
}

}  // namespace tarry::runtime::cpu
