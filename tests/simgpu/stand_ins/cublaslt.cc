// cuBLASLt's entry points: strided batches of column-major matrices.

#include "cublasLt.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "support/math.h"
#include "support/status.h"
#include "tests/simgpu/api.h"
#include "tests/simgpu/capture.h"
#include "tests/simgpu/settings.h"
#include "tests/simgpu/tensor.h"

namespace tarry::simgpu {
namespace {

constexpr uint64_t kWorkspaceAlignment = 256;
constexpr uint64_t kWantedWorkspace = 4096;
// The fastest kernels move this many bytes at a time, if they are allowed to.
constexpr uint32_t kVectorBytes = 16;
// What the algorithms take, in the heuristic's order, for so many operations
// without tensor cores.
constexpr int64_t kMicroseconds[] = {100, 60, 140};
constexpr int64_t kTimedOperations = 1 << 22;

struct Library {
  using Handle = cublasLtHandle_t;
  Device* device;
};

struct Description {
  using Handle = cublasLtMatmulDesc_t;
  cublasComputeType_t compute;
  cudaDataType_t scale;
  int32_t transposes[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Layout {
  using Handle = cublasLtMatrixLayout_t;
  Element element;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batch = 1;
  int64_t batch_stride = 0;

  // What the fastest kernels need to be a multiple of 16 bytes: the length of a
  // column, and the distances between columns and between matrices.
  int64_t AlignmentBytes() const {
    return SizeOf(element) *
           std::gcd(std::gcd(rows, leading), batch > 1 ? batch_stride : 0);
  }

  // Indexed by batch, column and row.
  Tensor ToTensor(bool transposed) const {
    if (transposed) {
      return {element, {batch, rows, columns}, {batch_stride, 1, leading}};
    }
    return {element, {batch, columns, rows}, {batch_stride, leading, 1}};
  }
};

struct Preference {
  using Handle = cublasLtMatmulPreference_t;
  uint64_t workspace_bytes = 0;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
};

// What the heuristic chose, as it is kept in a cublasLtMatmulAlgo_t.
struct Algorithm {
  uint64_t workspace_bytes = 0;
  std::array<uint32_t, 4> alignments = {};
  uint32_t bias_alignment = 1;
  int32_t rank = 0;
};

struct Problem {
  std::array<Tensor, 4> tensors;  // A, B, C and D.
  bool uses_tf32;
  std::optional<Tensor> bias;        // With an element for each row of D.
  int64_t alignment = kVectorBytes;  // Of all the layouts.

  // The types' rates are roughly in an H100's proportions.
  int64_t Microseconds(int rank) const {
    const auto& [a, b, c, d] = tensors;
    const int64_t speedup = SizeOf(a.element) == 2 ? 16 : uses_tf32 ? 8 : 1;
    return kMicroseconds[rank] * 2 * Product(d.sizes) * a.sizes[1] /
           (kTimedOperations * speedup);
  }

  absl::Status Run(int device, double alpha, double beta) const {
    if (SampledBlocks()) return absl::OkStatus();
    const auto& [a, b, c, d] = tensors;
    ASSIGN_OR_RETURN(const auto lhs, a.Read(device, uses_tf32));
    ASSIGN_OR_RETURN(const auto rhs, b.Read(device, uses_tf32));
    const int64_t m = d.sizes[2], n = d.sizes[1], k = a.sizes[1];
    std::vector<double> product(d.sizes[0] * n * m);
    for (int64_t column = 0; column < d.sizes[0] * n; ++column) {
      for (int64_t i = 0; i < k; ++i) {
        AddScaled(rhs[column * k + i], &lhs[(column / n * k + i) * m],
                  &product[column * m], m);
      }
    }
    for (double& value : product) value *= alpha;
    if (bias) {
      ASSIGN_OR_RETURN(const auto addend, bias->Read(device, false));
      for (size_t i = 0; i < product.size(); ++i) product[i] += addend[i % m];
    }
    if (beta != 0) {
      ASSIGN_OR_RETURN(const auto addend, c.Read(device, false));
      RETURN_IF_ERROR(d.Write(device, addend, 1, 0));
    }
    return d.Write(device, product, 1, beta);
  }
};

std::optional<Element> ToElement(cudaDataType type) {
  if (type == CUDA_R_16F) return Element::kF16;
  if (type == CUDA_R_16BF) return Element::kBF16;
  if (type == CUDA_R_32F) return Element::kF32;
  if (type == CUDA_R_64F) return Element::kF64;
  return std::nullopt;
}

template <typename T>
cublasStatus_t Destroy(typename T::Handle handle) {
  if (Table<T>().Remove(handle)) return CUBLAS_STATUS_SUCCESS;
  return Reject(CUBLAS_STATUS_INVALID_VALUE, "unknown cuBLASLt object");
}

template <typename T>
cublasStatus_t SetAttribute(T& field, const void* value, size_t bytes) {
  if (!value || bytes != sizeof(T)) {
    return Reject(CUBLAS_STATUS_INVALID_VALUE,
                  absl::StrCat("the attribute takes ", sizeof(T), " bytes"));
  }
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t DescribeMatmul(cublasLtHandle_t handle,
                              cublasLtMatmulDesc_t description_handle,
                              std::array<cublasLtMatrixLayout_t, 4> layouts,
                              Problem& problem) {
  const auto library = Table<Library>().Find(handle);
  if (!library || library->device != CurrentDevice()) {
    return Reject(CUBLAS_STATUS_NOT_INITIALIZED, "not this context's handle");
  }
  const auto description = Table<Description>().Find(description_handle);
  for (int i = 0; i < 4; ++i) {
    const auto layout = Table<Layout>().Find(layouts[i]);
    if (!description || !layout) {
      return Reject(CUBLAS_STATUS_INVALID_VALUE, "unknown descriptor");
    }
    if (layout->rows < 1 || layout->columns < 1 || layout->batch < 1 ||
        layout->leading < layout->rows || layout->batch_stride < 0) {
      return Reject(CUBLAS_STATUS_INVALID_VALUE, "an impossible layout");
    }
    problem.tensors[i] =
        layout->ToTensor(i < 2 && description->transposes[i] != CUBLAS_OP_N);
    problem.alignment = std::gcd(problem.alignment, layout->AlignmentBytes());
  }
  const auto& [a, b, c, d] = problem.tensors;
  const int64_t batch = d.sizes[0], k = a.sizes[1];
  if (a.sizes != std::vector{batch, k, d.sizes[2]} ||
      b.sizes != std::vector{batch, d.sizes[1], k} || c.sizes != d.sizes) {
    return Reject(CUBLAS_STATUS_INVALID_VALUE, "the sizes do not agree");
  }
  if (batch > 1 && d.strides[0] == 0) {
    return Reject(CUBLAS_STATUS_INVALID_VALUE, "the results overlap");
  }
  if (a.element == Element::kBF16 && Capability() < 80) {
    return Reject(CUBLAS_STATUS_NOT_SUPPORTED, "bfloat16 before sm_80");
  }
  const bool is_double = d.element == Element::kF64;
  problem.uses_tf32 = description->compute == CUBLAS_COMPUTE_32F_FAST_TF32 &&
                      a.element == Element::kF32;
  const bool widens = SizeOf(a.element) == 2 && d.element == Element::kF32;
  if ((a.element != d.element && !widens) || b.element != a.element ||
      c.element != d.element ||
      description->scale != (is_double ? CUDA_R_64F : CUDA_R_32F) ||
      (!problem.uses_tf32 &&
       description->compute !=
           (is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F))) {
    return Reject(CUBLAS_STATUS_NOT_SUPPORTED, "that mix of types");
  }
  if (description->epilogue == CUBLASLT_EPILOGUE_BIAS && !is_double) {
    problem.bias = Tensor{d.element, {d.sizes[2]}, {1}, description->bias};
  } else if (description->epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    return Reject(CUBLAS_STATUS_NOT_SUPPORTED, "that epilogue");
  }
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

extern "C" {

const char* cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "CUBLAS_STATUS_NOT_SUPPORTED";
    default:
      return "CUBLAS_STATUS_EXECUTION_FAILED";
  }
}

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

size_t cublasLtGetCudartVersion() { return CUDA_VERSION; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  if (CheckSafeCall()) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!CurrentDevice()) {
    return Reject(CUBLAS_STATUS_NOT_INITIALIZED, "no context is current");
  }
  if (IsDriverTooOld() || IsGpuTooOld()) {
    return Reject(CUBLAS_STATUS_NOT_INITIALIZED,
                  "the driver or GPU is too old");
  }
  *handle = Table<Library>().Add(Library{CurrentDevice()});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return Destroy<Library>(handle);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle,
                                        cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  *handle = Table<Description>().Add(Description{compute, scale});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return Destroy<Description>(handle);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(
    cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
    const void* value, size_t bytes) {
  const auto description = Table<Description>().Find(handle);
  if (description && (attribute == CUBLASLT_MATMUL_DESC_TRANSA ||
                      attribute == CUBLASLT_MATMUL_DESC_TRANSB)) {
    return SetAttribute(
        description->transposes[attribute == CUBLASLT_MATMUL_DESC_TRANSB],
        value, bytes);
  }
  if (description && attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) {
    return SetAttribute(description->epilogue, value, bytes);
  }
  if (description && attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) {
    return SetAttribute(description->bias, value, bytes);
  }
  return Reject(CUBLAS_STATUS_INVALID_VALUE, "unknown descriptor or attribute");
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  const std::optional<Element> element = ToElement(type);
  if (!element) return Reject(CUBLAS_STATUS_NOT_SUPPORTED, "that type");
  *handle = Table<Layout>().Add(Layout{*element, static_cast<int64_t>(rows),
                                       static_cast<int64_t>(columns), leading});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return Destroy<Layout>(handle);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(
    cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t attribute,
    const void* value, size_t bytes) {
  const auto layout = Table<Layout>().Find(handle);
  if (layout && attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) {
    return SetAttribute(layout->batch, value, bytes);
  }
  if (layout && attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) {
    return SetAttribute(layout->batch_stride, value, bytes);
  }
  return Reject(CUBLAS_STATUS_INVALID_VALUE, "unknown descriptor or attribute");
}

cublasStatus_t cublasLtMatmulPreferenceCreate(
    cublasLtMatmulPreference_t* handle) {
  *handle = Table<Preference>().Add(Preference{});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(
    cublasLtMatmulPreference_t handle) {
  return Destroy<Preference>(handle);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t handle,
    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
    size_t bytes) {
  const auto preference = Table<Preference>().Find(handle);
  if (preference && attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
    return SetAttribute(preference->workspace_bytes, value, bytes);
  }
  if (preference && attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
    return SetAttribute(preference->reduction_schemes, value, bytes);
  }
  const int matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  if (preference && matrix >= 0 && matrix < 4) {
    return SetAttribute(preference->alignments[matrix], value, bytes);
  }
  return Reject(CUBLAS_STATUS_INVALID_VALUE, "unknown descriptor or attribute");
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference_handle, int requested,
    cublasLtMatmulHeuristicResult_t results[], int* returned) {
  Problem problem;
  if (auto status =
          DescribeMatmul(handle, description, {a, b, c, d}, problem)) {
    return status;
  }
  const auto preference = Table<Preference>().Find(preference_handle);
  if (!preference || requested < 1) {
    return Reject(CUBLAS_STATUS_INVALID_VALUE, "no preference, or no room");
  }
  if (problem.tensors[3].sizes[0] > LargestBatch()) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  Algorithm algorithm{std::min(preference->workspace_bytes, kWantedWorkspace)};
  for (int i = 0; i < 4; ++i) {
    algorithm.alignments[i] = std::min(preference->alignments[i], kVectorBytes);
  }
  // The pointer that the description has now stands for all later ones.
  if (problem.bias) {
    algorithm.bias_alignment = std::gcd<uintptr_t, uintptr_t>(
        reinterpret_cast<uintptr_t>(problem.bias->data), kVectorBytes);
  }
  Note(CurrentDevice()->ordinal, "matmul heuristic",
       {{"reduction_schemes", int64_t{preference->reduction_schemes}}});
  *returned = std::min<int>(requested, std::size(kMicroseconds));
  for (; algorithm.rank < *returned; ++algorithm.rank) {
    cublasLtMatmulHeuristicResult_t& result = results[algorithm.rank];
    result = {.workspaceSize = algorithm.workspace_bytes,
              .state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(result.algo.data, &algorithm, sizeof(algorithm));
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
    const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
    const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
    const void* c, cublasLtMatrixLayout_t c_layout, void* d,
    cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
    void* workspace, size_t workspace_bytes, cudaStream_t stream_handle) {
  Problem problem;
  if (auto status =
          DescribeMatmul(handle, description,
                         {a_layout, b_layout, c_layout, d_layout}, problem)) {
    return status;
  }
  const auto stream = FindCurrentStream(stream_handle);
  if (!stream) return Reject(CUBLAS_STATUS_INVALID_VALUE, kNotACurrentStream);
  if (stream->device().fault || IsSpoiled(*stream)) {
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
  if (RefusesCalls()) return CUBLAS_STATUS_NOT_SUPPORTED;
  Algorithm algorithm;
  if (chosen) {
    std::memcpy(static_cast<void*>(&algorithm), chosen, sizeof(algorithm));
  }
  if (!alpha || !beta || workspace_bytes < algorithm.workspace_bytes ||
      !IsAligned(workspace, kWorkspaceAlignment)) {
    return Reject(CUBLAS_STATUS_INVALID_VALUE,
                  "no scale, or a small or misaligned workspace");
  }
  auto& tensors = problem.tensors;
  const Element element = tensors[3].element;
  for (int i = 0; const void* data : {a, b, c, static_cast<const void*>(d)}) {
    if (!IsAligned(data, std::max<int64_t>(algorithm.alignments[i],
                                           SizeOf(tensors[i].element)))) {
      return Reject(CUBLAS_STATUS_NOT_SUPPORTED,
                    "a matrix is less aligned than the algorithm needs");
    }
    tensors[i++].data = data;
  }
  if (tensors[3].Overlaps(tensors[0]) || tensors[3].Overlaps(tensors[1])) {
    return Reject(CUBLAS_STATUS_INVALID_VALUE, "the result overlaps an input");
  }
  if (c != d && tensors[3].Overlaps(tensors[2])) {
    return Reject(CUBLAS_STATUS_INVALID_VALUE, "C and D overlap in part");
  }
  if (problem.bias &&
      !IsAligned(problem.bias->data, algorithm.bias_alignment)) {
    return Reject(CUBLAS_STATUS_NOT_SUPPORTED, "the bias is misaligned");
  }
  const auto run = [=, device = &stream->device(),
                    alpha = ReadScale(element, alpha),
                    beta = ReadScale(element, beta)] {
    device->microseconds += problem.Microseconds(algorithm.rank);
    absl::Status status =
        UseWorkspace(device->ordinal, workspace, algorithm.workspace_bytes);
    if (status.ok()) status = problem.Run(device->ordinal, alpha, beta);
    return InCall("cublasLtMatmul", status);
  };
  Issue(
      *stream, run, "matmul",
      {{"math", problem.uses_tf32 ? "tf32" : NameOf(tensors[0].element)},
       {"algorithm", int64_t{algorithm.rank}},
       {"alignment", std::min<int64_t>(problem.alignment,
                                       std::ranges::min(algorithm.alignments))},
       {"addend", int64_t{ReadScale(element, beta) != 0}},
       {"bias", int64_t{problem.bias.has_value()}}});
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace tarry::simgpu
