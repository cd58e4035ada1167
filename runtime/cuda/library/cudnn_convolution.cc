// Convolutions and their gradients, each as a cuDNN graph of one operation.

#include <array>
#include <climits>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "runtime/cuda/driver/builtins.h"
#include "runtime/cuda/library/cudnn.h"
#include "runtime/cuda/library/cudnn_builder.h"
#include "runtime/cuda/library/cudnn_engines.h"
#include "runtime/cuda/library/libraries.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// cuDNN's names for an operation and its attributes.
struct Direction {
  cudnnBackendDescriptorType_t operation;
  Attribute::Name window, alpha, beta;
  std::array<Attribute::Name, 3> tensors;  // The input, filter and output.
};

Direction DirectionOf(Convolution::Kind kind) {
  switch (kind) {
    case Convolution::kInput:
      return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY}};
    case Convolution::kFilter:
      return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}};
    default:
      return {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}};
  }
}

// cuDNN has no 1-d convolution, so one gets a height: `filler`, inserted after
// the `leading` values that are not spatial.
std::vector<int64_t> AtLeast2d(std::span<const int64_t> values, int leading,
                               int64_t filler) {
  std::vector<int64_t> result(values.begin(), values.end());
  if (std::ssize(result) == leading + 1) {
    result.insert(result.begin() + leading, filler);
  }
  return result;
}

// cuDNN recognises a layout by its strides, even where a size is 1. So there a
// stride is what it would be in a channels-last tensor.
CudnnBuilder::TensorType TypeOf(const proto::Operand& operand) {
  CudnnBuilder::TensorType type = {AtLeast2d(operand.sizes(), 2, 1),
                                   CudnnType(operand.dtype()),
                                   AtLeast2d(operand.strides(), 2, 1)};
  int64_t stride = 1;
  const auto place = [&](size_t dim) {
    if (type.sizes[dim] == 1) type.strides[dim] = stride;
    stride *= type.sizes[dim];
  };
  place(1);
  for (size_t dim = type.sizes.size() - 1; dim >= 2; --dim) place(dim);
  place(0);
  return type;
}

// cuDNN infers the number of groups from the channels.
absl::StatusOr<CudnnGraph> BuildGraph(Cudnn& cudnn, const Convolution& call) {
  CudnnBuilder b(cudnn);
  const std::vector<int64_t> padding = AtLeast2d(call.padding, 0, 0);
  const Descriptor window = b.Describe(
      CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
      {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT},
       {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION},
       {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{std::ssize(padding)}},
       {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding},
       {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding},
       {CUDNN_ATTR_CONVOLUTION_DILATIONS, AtLeast2d(call.dilations, 0, 1)},
       {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, AtLeast2d(call.strides, 0, 1)}});
  const Direction direction = DirectionOf(call.kind);
  std::vector<Attribute> attributes = {{direction.window, window},
                                       {direction.alpha, 1.0F},
                                       {direction.beta, 0.0F}};
  int index = 0;
  for (const auto* operand : {&call.input, &call.filter, &call.output}) {
    const CudnnBuilder::Tensor tensor =
        b.Argument(index, TypeOf(*operand), Alignment(operand->address()));
    attributes.emplace_back(direction.tensors[index++], tensor.descriptor);
  }
  b.Add(direction.operation, std::move(attributes));
  return std::move(b).Finish();
}

class ConvolutionPlanner final : public Planner<Convolution> {
 public:
  explicit ConvolutionPlanner(Cudnn& cudnn) : cudnn_(cudnn) {}

  absl::StatusOr<Thunk> Prepare(const Convolution& call) override {
    if (call.dtype() == proto::F64) {
      return Refusal("it has no channels-last doubles");
    }
    const int64_t terms = Product(call.filter.sizes()) / call.filter.sizes(0);
    const Tuner::LibraryCall tuned = {
        .operands = {&call.input, &call.filter, &call.output},
        .flops = static_cast<double>(2 * Product(call.output.sizes())) *
                 static_cast<double>(terms),
        .tunable = call.tunable};
    // Few engines index with 64 bits, but all can take pieces of the batch.
    for (const proto::Operand* operand : tuned.operands) {
      if (Product(operand->sizes()) > INT_MAX) {
        return Refusal("a tensor has 2^31 elements or more");
      }
    }
    ASSIGN_OR_RETURN(const CudnnGraph graph, BuildGraph(cudnn_, call));
    const bool allow_tensor_cores =
        call.dtype() != proto::F32 || call.allow_tf32;
    const std::string key = TuningKey(
        cudnn_.api().cudnnGetVersion, tuned, call.kind, allow_tensor_cores,
        absl::StrJoin(call.strides, "x"), absl::StrJoin(call.padding, "x"),
        absl::StrJoin(call.dilations, "x"), "engine ");
    return ChooseEngine(cudnn_, graph, key, tuned, allow_tensor_cores);
  }

 private:
  Cudnn& cudnn_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Planner<Convolution>>> OpenCudnn(
    Libraries& libraries) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Cudnn> cudnn, libraries.Get<Cudnn>());
  return std::make_unique<ConvolutionPlanner>(*cudnn);
}

absl::StatusOr<Thunk> PrepareConvolution(const proto::Step& call,
                                         Libraries& libraries) {
  if (!libraries.convolutions) return MissingError("cuDNN");
  ASSIGN_OR_RETURN(const Convolution convolution, Convolution::Parse(call));
  Context& context = *libraries.context;
  ASSIGN_OR_RETURN(
      Thunk thunk,
      libraries.switches.cudnn_graphs
          ? PrepareWithFallback(*libraries.convolutions, convolution, context)
          : Builtin(context, convolution));
  return convolution.InCallOrder(std::move(thunk));
}

}  // namespace tarry::runtime::cuda
