// Convolutions by cuDNN's descriptor API.

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "runtime/cuda/driver/shared_library.h"
#include "runtime/cuda/library/libraries.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// An algorithm that needs more workspace is skipped, even if it is faster.
constexpr size_t kMaxWorkspaceBytes = 1 << 30;
// From 9.11 on, even the builds for CUDA 12 leave out Volta and older GPUs.
constexpr size_t kFirstVersionWithoutVolta = 91100;

struct Api final : Library {
  explicit Api(const std::string& directory)
      : Library(directory, {"libcudnn.so.9"}) {}
  const char* Explain(int code) const override {
    return cudnnGetErrorString.raw()(static_cast<cudnnStatus_t>(code));
  }
  bool IsUnsupported(int code) const override {
    return CUDNN_STATUS_CATEGORY(code) == CUDNN_STATUS_NOT_SUPPORTED ||
           CUDNN_STATUS_CATEGORY(code) == CUDNN_STATUS_BAD_PARAM;
  }

  TARRY_ENTRY_POINT(cudnnCreate);
  TARRY_ENTRY_POINT(cudnnDestroy);
  TARRY_ENTRY_POINT(cudnnSetStream);
  TARRY_ENTRY_POINT(cudnnGetErrorString);
  TARRY_ENTRY_POINT(cudnnGetVersion);
  TARRY_ENTRY_POINT(cudnnGetCudartVersion);
  TARRY_ENTRY_POINT(cudnnCreateTensorDescriptor);
  TARRY_ENTRY_POINT(cudnnDestroyTensorDescriptor);
  TARRY_ENTRY_POINT(cudnnSetTensorNdDescriptor);
  TARRY_ENTRY_POINT(cudnnCreateFilterDescriptor);
  TARRY_ENTRY_POINT(cudnnDestroyFilterDescriptor);
  TARRY_ENTRY_POINT(cudnnSetFilterNdDescriptor);
  TARRY_ENTRY_POINT(cudnnCreateConvolutionDescriptor);
  TARRY_ENTRY_POINT(cudnnDestroyConvolutionDescriptor);
  TARRY_ENTRY_POINT(cudnnSetConvolutionNdDescriptor);
  TARRY_ENTRY_POINT(cudnnSetConvolutionGroupCount);
  TARRY_ENTRY_POINT(cudnnSetConvolutionMathType);
  TARRY_ENTRY_POINT(cudnnGetConvolutionForwardAlgorithm_v7);
  TARRY_ENTRY_POINT(cudnnGetConvolutionForwardWorkspaceSize);
  TARRY_ENTRY_POINT(cudnnConvolutionForward);
  TARRY_ENTRY_POINT(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  TARRY_ENTRY_POINT(cudnnGetConvolutionBackwardDataWorkspaceSize);
  TARRY_ENTRY_POINT(cudnnConvolutionBackwardData);
  TARRY_ENTRY_POINT(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  TARRY_ENTRY_POINT(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  TARRY_ENTRY_POINT(cudnnConvolutionBackwardFilter);
};

template <typename Descriptor>
struct Operand {
  std::shared_ptr<Descriptor> descriptor;
  int pointer;  // Its index in `Pointers`.
};

using Tensor = Operand<cudnnTensorStruct>;
using Filter = Operand<cudnnFilterStruct>;
using Window = std::shared_ptr<cudnnConvolutionStruct>;

cudnnDataType_t DataType(proto::DType dtype) {
  switch (dtype) {
    case proto::F16:
      return CUDNN_DATA_HALF;
    case proto::BF16:
      return CUDNN_DATA_BFLOAT16;
    default:
      return CUDNN_DATA_FLOAT;
  }
}

cudnnMathType_t MathType(const Convolution& call) {
  if (BytesOf(call.dtype()) == 2) return CUDNN_TENSOR_OP_MATH;
  // The default lets f32 drop to TF32.
  return call.allow_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
}

// cuDNN has no 1-d convolution, so one gets a height: `filler`, inserted after
// the `leading` values that are not spatial.
std::vector<int> AtLeast2d(std::span<const int64_t> values, int leading,
                           int filler) {
  std::vector<int> result(values.begin(), values.end());
  if (std::ssize(result) == leading + 1) {
    result.insert(result.begin() + leading, filler);
  }
  return result;
}

class Cudnn final : public Planner<Convolution> {
 public:
  Cudnn(std::shared_ptr<const Api> api, Context& context, Tuner& tuner)
      : api_(std::move(api)), context_(context), tuner_(tuner) {}

  absl::StatusOr<Thunk> Prepare(const Convolution& call) override {
    if (call.dtype() == proto::F64) {
      return Refusal("it has no channels-last doubles");
    }
    for (const auto* operand : {&call.input, &call.filter, &call.output}) {
      if (Product(operand->sizes()) > INT_MAX) {
        return Refusal("a tensor has 2^31 elements or more");
      }
      if (Alignment(operand->address()) < kGreatestAlignment) {
        return Refusal("a tensor is not aligned");
      }
    }
    if (handle_ == nullptr) {
      ASSIGN_OR_RETURN(auto handle, Own(api_->cudnnCreate, api_->cudnnDestroy));
      RETURN_IF_ERROR(api_->cudnnSetStream(handle.get(), context_.stream()));
      handle_ = std::move(handle);
    }
    ASSIGN_OR_RETURN(const Tensor x, TensorOf(call.dtype(), call.input, 0));
    ASSIGN_OR_RETURN(const Filter w, FilterOf(call));
    ASSIGN_OR_RETURN(const Tensor y, TensorOf(call.dtype(), call.output, 2));
    ASSIGN_OR_RETURN(const Window window, WindowOf(call));

    switch (call.kind) {
      case Convolution::kInput:
        return Plan<cudnnConvolutionBwdDataAlgoPerf_t>(
            api_->cudnnGetConvolutionBackwardDataAlgorithm_v7,
            api_->cudnnGetConvolutionBackwardDataWorkspaceSize,
            api_->cudnnConvolutionBackwardData, w, y, window, x, call);
      case Convolution::kFilter:
        return Plan<cudnnConvolutionBwdFilterAlgoPerf_t>(
            api_->cudnnGetConvolutionBackwardFilterAlgorithm_v7,
            api_->cudnnGetConvolutionBackwardFilterWorkspaceSize,
            api_->cudnnConvolutionBackwardFilter, x, y, window, w, call);
      default:
        return Plan<cudnnConvolutionFwdAlgoPerf_t>(
            api_->cudnnGetConvolutionForwardAlgorithm_v7,
            api_->cudnnGetConvolutionForwardWorkspaceSize,
            api_->cudnnConvolutionForward, x, w, window, y, call);
    }
  }

 private:
  // The three directions differ only in the types of `a`, `b` and `result`.
  template <typename Ranked>
  absl::StatusOr<Thunk> Plan(const auto& rank, const auto& measure,
                             const auto& convolve, const auto& a, const auto& b,
                             const Window& window, const auto& result,
                             const Convolution& call) const {
    // An algorithm is listed once for each math type.
    std::array<Ranked, size_t{2} * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranked =
        {};
    int count = 0;
    RETURN_IF_ERROR(rank(handle_.get(), a.descriptor.get(), b.descriptor.get(),
                         window.get(), result.descriptor.get(), ranked.size(),
                         &count, ranked.data()));

    std::vector<Ranked> usable;
    for (Ranked entry : std::span(ranked).first(count)) {
      // The entry's own size may be for another math type than ours.
      if (entry.status == CUDNN_STATUS_SUCCESS &&
          std::ranges::count(usable, entry.algo, &Ranked::algo) == 0 &&
          measure(handle_.get(), a.descriptor.get(), b.descriptor.get(),
                  window.get(), result.descriptor.get(), entry.algo,
                  &entry.memory)
              .ok()) {
        usable.push_back(entry);
      }
    }
    if (usable.empty()) return Refusal("it has no algorithm for these sizes");
    // Algorithms with atomics give different bits on each device and run. They
    // are a last resort, and only for calls that need not be reproducible.
    const auto is_deterministic = [](const Ranked& entry) {
      return entry.determinism == CUDNN_DETERMINISTIC;
    };
    if (std::ranges::any_of(usable, is_deterministic)) {
      std::erase_if(usable, std::not_fn(is_deterministic));
    } else if (!call.tunable) {
      return Refusal("it has no deterministic algorithm for these sizes");
    }
    const size_t most =
        std::max(kMaxWorkspaceBytes,
                 std::ranges::min(usable, {}, &Ranked::memory).memory);
    std::erase_if(usable,
                  [&](const Ranked& entry) { return entry.memory > most; });

    const Scales scales = ScalesFor(call.dtype());
    std::vector<Candidate> candidates;
    for (const Ranked& entry : usable) {
      const auto run = [=, &convolve, handle = handle_.get()](
                           Pointers pointers, std::byte* workspace) {
        return convolve(
            handle, scales.one, a.descriptor.get(), pointers[a.pointer],
            b.descriptor.get(), pointers[b.pointer], window.get(), entry.algo,
            entry.memory > 0 ? workspace : nullptr, entry.memory, scales.zero,
            result.descriptor.get(), pointers[result.pointer]);
      };
      candidates.push_back({absl::StrCat(static_cast<int>(entry.algo)),
                            {run, static_cast<int64_t>(entry.memory)}});
    }
    const int64_t terms = Product(call.filter.sizes()) / call.filter.sizes(0);
    const Tuner::LibraryCall tuned = {
        .operands = {&call.input, &call.filter, &call.output},
        .flops = static_cast<double>(2 * Product(call.output.sizes())) *
                 static_cast<double>(terms),
        .tunable = call.tunable};
    const std::string key = TuningKey(
        api_->cudnnGetVersion, tuned, call.kind, call.groups, call.allow_tf32,
        absl::StrJoin(call.strides, "x"), absl::StrJoin(call.padding, "x"),
        absl::StrJoin(call.dilations, "x"));
    return tuner_.ChooseAlgorithm(key, std::move(candidates), tuned);
  }

  absl::StatusOr<Tensor> TensorOf(proto::DType dtype,
                                  const proto::Operand& operand,
                                  int pointer) const {
    const std::vector<int> sizes = AtLeast2d(operand.sizes(), 2, 1);
    const int rank = static_cast<int>(sizes.size());
    std::vector<int> strides(rank, 1);
    strides[0] = sizes[1];
    for (int d = rank - 1; d >= 2; --d) {
      strides[d] = strides[0];
      strides[0] *= sizes[d];
    }
    ASSIGN_OR_RETURN(auto tensor, Own(api_->cudnnCreateTensorDescriptor,
                                      api_->cudnnDestroyTensorDescriptor));
    RETURN_IF_ERROR(api_->cudnnSetTensorNdDescriptor(
        tensor.get(), DataType(dtype), rank, sizes.data(), strides.data()));
    return Tensor{std::move(tensor), pointer};
  }

  absl::StatusOr<Filter> FilterOf(const Convolution& call) const {
    const std::vector<int> sizes = AtLeast2d(call.filter.sizes(), 2, 1);
    ASSIGN_OR_RETURN(auto filter, Own(api_->cudnnCreateFilterDescriptor,
                                      api_->cudnnDestroyFilterDescriptor));
    RETURN_IF_ERROR(api_->cudnnSetFilterNdDescriptor(
        filter.get(), DataType(call.dtype()), CUDNN_TENSOR_NHWC,
        static_cast<int>(sizes.size()), sizes.data()));
    return Filter{std::move(filter), 1};
  }

  absl::StatusOr<Window> WindowOf(const Convolution& call) const {
    ASSIGN_OR_RETURN(Window window,
                     Own(api_->cudnnCreateConvolutionDescriptor,
                         api_->cudnnDestroyConvolutionDescriptor));
    RETURN_IF_ERROR(api_->cudnnSetConvolutionNdDescriptor(
        window.get(), std::max(call.spatial_rank(), 2),
        AtLeast2d(call.padding, 0, 0).data(),
        AtLeast2d(call.strides, 0, 1).data(),
        AtLeast2d(call.dilations, 0, 1).data(), CUDNN_CROSS_CORRELATION,
        CUDNN_DATA_FLOAT));
    RETURN_IF_ERROR(api_->cudnnSetConvolutionGroupCount(
        window.get(), static_cast<int>(call.groups)));
    RETURN_IF_ERROR(
        api_->cudnnSetConvolutionMathType(window.get(), MathType(call)));
    return window;
  }

  const std::shared_ptr<const Api> api_;
  Context& context_;
  Tuner& tuner_;
  std::shared_ptr<cudnnContext> handle_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Planner<Convolution>>> OpenCudnn(
    const std::string& library_dir, const Machine& machine, Context& context,
    Tuner& tuner) {
  ASSIGN_OR_RETURN(auto api, Open<Api>(library_dir));
  RETURN_IF_ERROR(
      CheckCudaVersion(api->cudnnGetCudartVersion.raw()(), machine));
  if (api->cudnnGetVersion.raw()() >= kFirstVersionWithoutVolta) {
    RETURN_IF_ERROR(RequireTuring(machine));
  }
  return std::make_unique<Cudnn>(std::move(api), context, tuner);
}

absl::StatusOr<Thunk> PrepareConvolution(const proto::Step& call,
                                         Libraries& libraries) {
  if (!libraries.convolutions) return MissingError("cuDNN");
  ASSIGN_OR_RETURN(const Convolution convolution, Convolution::Parse(call));
  ASSIGN_OR_RETURN(Thunk thunk,
                   PrepareWithFallback(*libraries.convolutions, convolution,
                                       *libraries.context));
  return convolution.InCallOrder(std::move(thunk));
}

}  // namespace tarry::runtime::cuda
