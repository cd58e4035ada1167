#include "runtime/cuda/library/cudnn_builder.h"

#include <utility>

#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

using Tensor = CudnnBuilder::Tensor;

// The alignment of the thunk's workspace, which the plan's own part keeps.
constexpr int64_t kScratchAlignment = 256;

}  // namespace

cudnnDataType_t CudnnType(DType dtype) {
  switch (dtype) {
    case proto::F16:
      return CUDNN_DATA_HALF;
    case proto::BF16:
      return CUDNN_DATA_BFLOAT16;
    default:
      return CUDNN_DATA_FLOAT;
  }
}

Tensor CudnnBuilder::Argument(int index, TensorType type, int64_t alignment) {
  return NewTensor(std::move(type), alignment, CudnnGraph::Argument{index});
}

Tensor CudnnBuilder::Scratch(std::vector<int64_t> sizes) {
  const int64_t offset = graph_.scratch_bytes;
  graph_.scratch_bytes +=
      RoundUp(Product(sizes) * BytesOf(proto::F32), kScratchAlignment);
  return NewTensor({std::move(sizes)}, kGreatestAlignment,
                   CudnnGraph::Scratch{offset});
}

Tensor CudnnBuilder::Constant(float value) {
  return NewTensor({{1, 1, 1, 1}}, alignof(float), CudnnGraph::Constant{value});
}

Tensor CudnnBuilder::Virtual(TensorType type) {
  return NewTensor(std::move(type), kGreatestAlignment, std::nullopt);
}

Tensor CudnnBuilder::NewTensor(TensorType type, int64_t alignment,
                               std::optional<CudnnGraph::Location> location) {
  if (type.strides.empty())
    type.strides = DenseStrides<std::vector<int64_t>>(type.sizes);
  const int64_t id = ++tensor_count_;
  if (location) {
    graph_.ids.push_back(id);
    graph_.locations.push_back(*location);
  }
  const bool is_constant =
      location && std::holds_alternative<CudnnGraph::Constant>(*location);
  Descriptor descriptor =
      Describe(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
               {{CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
                {CUDNN_ATTR_TENSOR_DATA_TYPE, type.element},
                {CUDNN_ATTR_TENSOR_DIMENSIONS, type.sizes},
                {CUDNN_ATTR_TENSOR_STRIDES, type.strides},
                {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment},
                {CUDNN_ATTR_TENSOR_IS_VIRTUAL, !location},
                {CUDNN_ATTR_TENSOR_IS_BY_VALUE, is_constant}});
  return {std::move(descriptor), std::move(type)};
}

Tensor CudnnBuilder::Matmul(const Tensor& lhs, const Tensor& rhs,
                            Tensor result) {
  const Descriptor how =
      Describe(CUDNN_BACKEND_MATMUL_DESCRIPTOR,
               {{CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT}});
  Add(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATION_MATMUL_DESC, how},
       {CUDNN_ATTR_OPERATION_MATMUL_ADESC, lhs.descriptor},
       {CUDNN_ATTR_OPERATION_MATMUL_BDESC, rhs.descriptor},
       {CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor}});
  return result;
}

Tensor CudnnBuilder::Reduce(cudnnReduceTensorOp_t combiner, const Tensor& x,
                            Tensor result) {
  const Descriptor how =
      Describe(CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
               {{CUDNN_ATTR_REDUCTION_OPERATOR, combiner},
                {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT}});
  Add(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATION_REDUCTION_DESC, how},
       {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor},
       {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor}});
  return result;
}

Tensor CudnnBuilder::Map(cudnnPointwiseMode_t mode,
                         const std::vector<Tensor>& inputs,
                         std::optional<Tensor> result) {
  return Pointwise(
      {{CUDNN_ATTR_POINTWISE_MODE, mode},
       {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT}},
      inputs, result ? *std::move(result) : Virtual({inputs[0].type.sizes}));
}

Tensor CudnnBuilder::Positions(const Tensor& x, int64_t axis) {
  return Pointwise({{CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_GEN_INDEX},
                    {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT},
                    {CUDNN_ATTR_POINTWISE_AXIS, axis}},
                   {x}, Virtual({x.type.sizes, CUDNN_DATA_INT32}));
}

Tensor CudnnBuilder::AtLeast(const Tensor& lhs, const Tensor& rhs) {
  return Pointwise({{CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_CMP_GE},
                    {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_BOOLEAN}},
                   {lhs, rhs}, Virtual({lhs.type.sizes, CUDNN_DATA_BOOLEAN}));
}

Tensor CudnnBuilder::Pointwise(std::vector<Attribute> function,
                               const std::vector<Tensor>& inputs,
                               Tensor result) {
  constexpr Attribute::Name kInputs[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                         CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                         CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  std::vector<Attribute> attributes = {
      {CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
       Describe(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, std::move(function))},
      {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor}};
  for (size_t i = 0; i < inputs.size(); ++i)
    attributes.emplace_back(kInputs[i], inputs[i].descriptor);
  Add(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, std::move(attributes));
  return result;
}

// A reshape sees the same memory through other strides.
Tensor CudnnBuilder::Transpose(const Tensor& x, cudnnDataType_t element) {
  TensorType type = {x.type.sizes, element, x.type.strides};
  type.Swap(2, 3);
  Tensor result = Virtual(std::move(type));
  Add(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor},
       {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor}});
  return result;
}

void CudnnBuilder::Add(cudnnBackendDescriptorType_t operation,
                       std::vector<Attribute> attributes) {
  operations_.push_back(Describe(operation, std::move(attributes)));
}

Descriptor CudnnBuilder::Describe(cudnnBackendDescriptorType_t type,
                                  std::vector<Attribute> attributes) {
  if (!status_.ok()) return nullptr;
  absl::StatusOr<Descriptor> made =
      cudnn_.Describe(type, std::move(attributes));
  status_ = made.status();
  return std::move(made).value_or(nullptr);
}

absl::StatusOr<CudnnGraph> CudnnBuilder::Finish() && {
  if (!status_.ok()) return status_;
  ASSIGN_OR_RETURN(cudnnHandle_t handle, cudnn_.Handle());
  ASSIGN_OR_RETURN(
      graph_.descriptor,
      cudnn_.Describe(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                      {{CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle},
                       {CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_}}));
  return std::move(graph_);
}

}  // namespace tarry::runtime::cuda
