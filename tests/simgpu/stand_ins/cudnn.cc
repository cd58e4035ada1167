// cuDNN's entry points: the descriptor API for convolutions.

#include "cudnn.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "tests/simgpu/api.h"
#include "tests/simgpu/capture.h"
#include "tests/simgpu/settings.h"
#include "tests/simgpu/stand_ins/convolution.h"
#include "tests/simgpu/tensor.h"

namespace tarry::simgpu {
namespace {

struct Algorithm {
  int number;
  size_t workspace_bytes;
  int64_t microseconds;
};

// In the heuristic's order. For a gradient, algorithm 0 uses atomics.
constexpr Algorithm kAlgorithms[] = {{0, 0, 50}, {1, 4096, 100}, {5, 8192, 40}};
// It is listed last, and does not apply, as some never do.
constexpr int kInapplicable = 2;
constexpr uint64_t kAlignment = 16;

struct Library {
  using Handle = cudnnHandle_t;
  Device* device;
  cudaStream_t stream = nullptr;
};

struct TensorDescription : Tensor {
  using Handle = cudnnTensorDescriptor_t;
};

struct FilterDescription : Tensor {
  using Handle = cudnnFilterDescriptor_t;
};

struct ConvolutionDescription : Window {
  using Handle = cudnnConvolutionDescriptor_t;
  cudnnDataType_t compute = CUDNN_DATA_FLOAT;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

// The descriptors of one call.
struct Call {
  cudnnHandle_t handle;
  cudnnTensorDescriptor_t input;
  cudnnFilterDescriptor_t filter;
  cudnnTensorDescriptor_t output;
  cudnnConvolutionDescriptor_t convolution;
  Convolution::Role result;
};

std::optional<Element> ToElement(cudnnDataType_t type) {
  if (type == CUDNN_DATA_HALF) return Element::kF16;
  if (type == CUDNN_DATA_BFLOAT16) return Element::kBF16;
  if (type == CUDNN_DATA_FLOAT) return Element::kF32;
  if (type == CUDNN_DATA_DOUBLE) return Element::kF64;
  return std::nullopt;
}

bool AllAtLeast(const int* values, int count, int least) {
  return std::all_of(values, values + count, [=](int v) { return v >= least; });
}

template <typename T>
cudnnStatus_t Create(typename T::Handle* handle) {
  *handle = Table<T>().Add(T{});
  return CUDNN_STATUS_SUCCESS;
}

template <typename T>
cudnnStatus_t Destroy(typename T::Handle handle) {
  if (Table<T>().Remove(handle)) return CUDNN_STATUS_SUCCESS;
  return Reject(CUDNN_STATUS_BAD_PARAM, "unknown cuDNN object");
}

cudnnStatus_t SetShape(Tensor* tensor, cudnnDataType_t type, int rank,
                       const int* sizes) {
  const std::optional<Element> element = ToElement(type);
  if (!tensor || !element || rank < 4 || rank > 5 ||
      !AllAtLeast(sizes, rank, 1)) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "a bad descriptor, type or size");
  }
  *tensor = {*element, {sizes, sizes + rank}, std::vector<int64_t>(rank)};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t DescribeConvolution(const Call& call, Convolution& convolution) {
  const auto library = Table<Library>().Find(call.handle);
  if (!library || library->device != CurrentDevice()) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "not this context's handle");
  }
  const auto input = Table<TensorDescription>().Find(call.input);
  const auto filter = Table<FilterDescription>().Find(call.filter);
  const auto output = Table<TensorDescription>().Find(call.output);
  const auto window = Table<ConvolutionDescription>().Find(call.convolution);
  if (!input || !filter || !output || !window || window->strides.empty()) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "an unknown or unset descriptor");
  }
  // TF32 is the default: only CUDNN_FMA_MATH rules it out.
  convolution = {
      {*input, *filter, *output},
      *window,
      call.result,
      input->element == Element::kF32 && window->math != CUDNN_FMA_MATH};
  if (!convolution.SizesAgree() || filter->element != input->element ||
      output->element != input->element) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "the sizes or types do not agree");
  }
  if (window->compute != (input->element == Element::kF64 ? CUDNN_DATA_DOUBLE
                                                          : CUDNN_DATA_FLOAT)) {
    return Reject(CUDNN_STATUS_NOT_SUPPORTED, "that compute type");
  }
  if (input->element == Element::kBF16 && Capability() < 80) {
    return Reject(CUDNN_STATUS_NOT_SUPPORTED, "bfloat16 before sm_80");
  }
  if (input->element == Element::kF64 && call.result != Convolution::kOutput) {
    return Reject(CUDNN_STATUS_NOT_SUPPORTED, "an NHWC gradient of doubles");
  }
  return CUDNN_STATUS_SUCCESS;
}

bool HasAtomics(const Call& call, int algorithm) {
  return algorithm == 0 && call.result != Convolution::kOutput;
}

// Null unless the algorithm applies.
const Algorithm* FindAlgorithm(const Call& call, int number) {
  const auto* found =
      std::ranges::find(kAlgorithms, number, &Algorithm::number);
  const bool needs_atomics = call.result != Convolution::kOutput &&
                             IntegerSetting("SIM_GPU_ONLY_ATOMICS", 0) != 0;
  if (found == std::end(kAlgorithms) ||
      Table<TensorDescription>().Find(call.input)->sizes[0] > LargestBatch() ||
      (needs_atomics && !HasAtomics(call, number))) {
    return nullptr;
  }
  return found;
}

template <typename Performance>
cudnnStatus_t RankAlgorithms(const Call& call, int requested, int* returned,
                             Performance* results) {
  Convolution convolution;
  if (auto status = DescribeConvolution(call, convolution)) return status;
  if (requested < 1) return Reject(CUDNN_STATUS_BAD_PARAM, "no room");
  const cudnnMathType_t math =
      Table<ConvolutionDescription>().Find(call.convolution)->math;
  *returned = std::min<int>(requested, std::size(kAlgorithms) + 1);
  for (int i = 0; i < *returned; ++i) {
    const Algorithm algorithm =
        i < std::ssize(kAlgorithms) ? kAlgorithms[i] : Algorithm{kInapplicable};
    const bool applies = FindAlgorithm(call, algorithm.number) != nullptr;
    const bool has_atomics = HasAtomics(call, algorithm.number);
    results[i] = {
        .algo = static_cast<decltype(results->algo)>(algorithm.number),
        .status = applies ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
        .time = -1,
        .memory = algorithm.workspace_bytes,
        .determinism =
            has_atomics ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC,
        .mathType = math};
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t GetWorkspaceSize(const Call& call, int algorithm, size_t* bytes) {
  Convolution convolution;
  if (auto status = DescribeConvolution(call, convolution)) return status;
  const Algorithm* found = FindAlgorithm(call, algorithm);
  if (found == nullptr) return CUDNN_STATUS_NOT_SUPPORTED;
  *bytes = found->workspace_bytes;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t Convolve(const Call& call, std::array<const void*, 3> data,
                       const void* alpha, const void* beta, int algorithm,
                       void* workspace, size_t workspace_bytes) {
  Convolution convolution;
  size_t needed = 0;
  if (auto status = GetWorkspaceSize(call, algorithm, &needed)) return status;
  DescribeConvolution(call, convolution);
  const auto stream =
      FindCurrentStream(Table<Library>().Find(call.handle)->stream);
  if (!stream) return Reject(CUDNN_STATUS_BAD_PARAM, kNotACurrentStream);
  if (stream->device().fault || IsSpoiled(*stream)) {
    return CUDNN_STATUS_EXECUTION_FAILED;
  }
  if (RefusesCalls()) return CUDNN_STATUS_NOT_SUPPORTED;
  convolution.has_atomics = HasAtomics(call, algorithm);
  if (!alpha || !beta || workspace_bytes < needed ||
      !IsAligned(workspace, kAlignment)) {
    return Reject(CUDNN_STATUS_BAD_PARAM,
                  "no scale, or a small or misaligned workspace");
  }
  for (int role = 0; role < 3; ++role) {
    if (!IsAligned(data[role], kAlignment)) {
      return Reject(CUDNN_STATUS_BAD_PARAM, "a misaligned tensor");
    }
    convolution.tensors[role].data = data[role];
  }
  const Tensor& result = convolution.tensors[call.result];
  for (const Tensor& tensor : convolution.tensors) {
    if (&tensor != &result && tensor.Overlaps(result)) {
      return Reject(CUDNN_STATUS_BAD_PARAM, "the result overlaps an input");
    }
  }
  const auto run = [=, device = &stream->device(),
                    microseconds = FindAlgorithm(call, algorithm)->microseconds,
                    alpha = ReadScale(result.element, alpha),
                    beta = ReadScale(result.element, beta)] {
    device->microseconds += microseconds;
    absl::Status status = UseWorkspace(device->ordinal, workspace, needed);
    if (status.ok() && !SampledBlocks()) {
      status = convolution.Run(device->ordinal, alpha, beta);
    }
    return InCall("cuDNN convolution", status);
  };
  const auto window = Table<ConvolutionDescription>().Find(call.convolution);
  const auto is_channels_last = [](const Tensor& tensor) {
    return tensor.strides[1] == 1;
  };
  Issue(*stream, run, "convolution",
        {{"math", convolution.uses_tf32 ? "tf32" : NameOf(result.element)},
         {"math_type", int64_t{window->math}},
         {"algorithm", int64_t{algorithm}},
         {"gradient", int64_t{call.result != Convolution::kOutput}},
         {"channels_last", int64_t{std::ranges::all_of(convolution.tensors,
                                                       is_channels_last)}}});
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

extern "C" {

const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
    case CUDNN_STATUS_SUCCESS:
      return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_NOT_INITIALIZED:
      return "CUDNN_STATUS_NOT_INITIALIZED";
    case CUDNN_STATUS_BAD_PARAM:
      return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED:
      return "CUDNN_STATUS_NOT_SUPPORTED";
    default:
      return "CUDNN_STATUS_EXECUTION_FAILED";
  }
}

size_t cudnnGetVersion() { return CUDNN_VERSION; }

size_t cudnnGetCudartVersion() { return CUDA_VERSION; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (CheckSafeCall()) return CUDNN_STATUS_NOT_INITIALIZED;
  if (!CurrentDevice()) {
    return Reject(CUDNN_STATUS_NOT_INITIALIZED, "no context is current");
  }
  if (IsDriverTooOld() || IsGpuTooOld()) {
    return Reject(CUDNN_STATUS_NOT_INITIALIZED, "the driver or GPU is too old");
  }
  *handle = Table<Library>().Add(Library{CurrentDevice()});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return Destroy<Library>(handle);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream_handle) {
  const auto library = Table<Library>().Find(handle);
  const auto stream = Streams().Find(stream_handle);
  if (!library || !stream || &stream->device() != library->device) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "not a stream of the handle's");
  }
  library->stream = stream_handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* handle) {
  return Create<TensorDescription>(handle);
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t handle) {
  return Destroy<TensorDescription>(handle);
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* handle) {
  return Create<FilterDescription>(handle);
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t handle) {
  return Destroy<FilterDescription>(handle);
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(
    cudnnConvolutionDescriptor_t* handle) {
  return Create<ConvolutionDescription>(handle);
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(
    cudnnConvolutionDescriptor_t handle) {
  return Destroy<ConvolutionDescription>(handle);
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t handle,
                                         cudnnDataType_t type, int rank,
                                         const int sizes[],
                                         const int strides[]) {
  const auto tensor = Table<TensorDescription>().Find(handle);
  if (auto status = SetShape(tensor.get(), type, rank, sizes)) return status;
  if (!AllAtLeast(strides, rank, 1)) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "a stride below 1");
  }
  tensor->strides.assign(strides, strides + rank);
  if (tensor->SpanBytes() / SizeOf(tensor->element) >
      std::numeric_limits<int>::max()) {
    return Reject(CUDNN_STATUS_NOT_SUPPORTED, "2^31 elements or more");
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t handle,
                                         cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank,
                                         const int sizes[]) {
  const auto filter = Table<FilterDescription>().Find(handle);
  if (auto status = SetShape(filter.get(), type, rank, sizes)) return status;
  if (format != CUDNN_TENSOR_NHWC) {
    return Reject(CUDNN_STATUS_NOT_SUPPORTED, "only NHWC is simulated");
  }
  int64_t stride = sizes[1];
  for (int dim = rank - 1; dim >= 2; stride *= sizes[dim--]) {
    filter->strides[dim] = stride;
  }
  filter->strides[1] = 1;
  filter->strides[0] = stride;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(
    cudnnConvolutionDescriptor_t handle, int rank, const int padding[],
    const int strides[], const int dilations[], cudnnConvolutionMode_t mode,
    cudnnDataType_t compute) {
  const auto window = Table<ConvolutionDescription>().Find(handle);
  if (!window || rank < 2 || rank > 3 || !AllAtLeast(padding, rank, 0) ||
      !AllAtLeast(strides, rank, 1) || !AllAtLeast(dilations, rank, 1)) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "a bad descriptor or window");
  }
  if (mode != CUDNN_CROSS_CORRELATION) {
    return Reject(CUDNN_STATUS_NOT_SUPPORTED, "that mode is not simulated");
  }
  window->padding.assign(padding, padding + rank);
  window->strides.assign(strides, strides + rank);
  window->dilations.assign(dilations, dilations + rank);
  window->compute = compute;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t handle,
                                            int groups) {
  const auto window = Table<ConvolutionDescription>().Find(handle);
  if (!window || groups < 1) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "a bad descriptor or count");
  }
  window->groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t handle,
                                          cudnnMathType_t math) {
  const auto window = Table<ConvolutionDescription>().Find(handle);
  if (!window) return Reject(CUDNN_STATUS_BAD_PARAM, "unknown descriptor");
  window->math = math;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t y,
    int requested, int* returned, cudnnConvolutionFwdAlgoPerf_t* results) {
  return RankAlgorithms({handle, x, w, y, window, Convolution::kOutput},
                        requested, returned, results);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return GetWorkspaceSize({handle, x, w, y, window, Convolution::kOutput},
                          algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x,
    const void* x_data, cudnnFilterDescriptor_t w, const void* w_data,
    cudnnConvolutionDescriptor_t window, cudnnConvolutionFwdAlgo_t algorithm,
    void* workspace, size_t workspace_bytes, const void* beta,
    cudnnTensorDescriptor_t y, void* y_data) {
  return Convolve({handle, x, w, y, window, Convolution::kOutput},
                  {x_data, w_data, y_data}, alpha, beta, algorithm, workspace,
                  workspace_bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t x,
    int requested, int* returned, cudnnConvolutionBwdDataAlgoPerf_t* results) {
  return RankAlgorithms({handle, x, w, y, window, Convolution::kInput},
                        requested, returned, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t x,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  return GetWorkspaceSize({handle, x, w, y, window, Convolution::kInput},
                          algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(
    cudnnHandle_t handle, const void* alpha, cudnnFilterDescriptor_t w,
    const void* w_data, cudnnTensorDescriptor_t y, const void* y_data,
    cudnnConvolutionDescriptor_t window,
    cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
    size_t workspace_bytes, const void* beta, cudnnTensorDescriptor_t x,
    void* x_data) {
  return Convolve({handle, x, w, y, window, Convolution::kInput},
                  {x_data, w_data, y_data}, alpha, beta, algorithm, workspace,
                  workspace_bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t window, cudnnFilterDescriptor_t w,
    int requested, int* returned,
    cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  return RankAlgorithms({handle, x, w, y, window, Convolution::kFilter},
                        requested, returned, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t window, cudnnFilterDescriptor_t w,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return GetWorkspaceSize({handle, x, w, y, window, Convolution::kFilter},
                          algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x,
    const void* x_data, cudnnTensorDescriptor_t y, const void* y_data,
    cudnnConvolutionDescriptor_t window,
    cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace,
    size_t workspace_bytes, const void* beta, cudnnFilterDescriptor_t w,
    void* w_data) {
  return Convolve({handle, x, w, y, window, Convolution::kFilter},
                  {x_data, w_data, y_data}, alpha, beta, algorithm, workspace,
                  workspace_bytes);
}

}  // extern "C"
}  // namespace tarry::simgpu
