#include "tests/simgpu/stand_ins/cudnn_operations.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "support/math.h"
#include "support/status.h"
#include "tests/simgpu/numbers.h"

namespace tarry::simgpu {
namespace {

using Values = std::vector<double>;
using Sizes = std::span<const int64_t>;

// Indices and Booleans are only ever virtual, and floats can stand for them.
Element ElementOf(int64_t type) {
  if (type == CUDNN_DATA_HALF) return Element::kF16;
  if (type == CUDNN_DATA_BFLOAT16) return Element::kBF16;
  return type == CUDNN_DATA_DOUBLE ? Element::kF64 : Element::kF32;
}

double Round(Element element, double x) {
  if (element == Element::kF16) return F16(x);
  if (element == Element::kBF16) return BF16(x);
  return static_cast<float>(x);
}

// The number of inputs of a pointwise mode, or 0 if it is not simulated.
size_t ArityOf(int64_t mode) {
  switch (mode) {
    case CUDNN_POINTWISE_EXP:
    case CUDNN_POINTWISE_LOG:
    case CUDNN_POINTWISE_IDENTITY:
    case CUDNN_POINTWISE_GEN_INDEX:
      return 1;
    case CUDNN_POINTWISE_ADD:
    case CUDNN_POINTWISE_SUB:
    case CUDNN_POINTWISE_MUL:
    case CUDNN_POINTWISE_DIV:
    case CUDNN_POINTWISE_CMP_GE:
      return 2;
    case CUDNN_POINTWISE_BINARY_SELECT:
      return 3;
    default:
      return 0;
  }
}

double Apply(int64_t mode, double x, double b, double t) {
  switch (mode) {
    case CUDNN_POINTWISE_EXP:
      return std::exp(x);
    case CUDNN_POINTWISE_LOG:
      return std::log(x);
    case CUDNN_POINTWISE_ADD:
      return x + b;
    case CUDNN_POINTWISE_SUB:
      return x - b;
    case CUDNN_POINTWISE_MUL:
      return x * b;
    case CUDNN_POINTWISE_DIV:
      return x / b;
    case CUDNN_POINTWISE_CMP_GE:
      return x >= b;
    case CUDNN_POINTWISE_BINARY_SELECT:
      return t != 0 ? x : b;
    default:
      return x;
  }
}

// Whether each index of `small` can serve a group of neighbours in `large`.
bool Divides(Sizes small, Sizes large) {
  return std::ranges::equal(small, large,
                            [](int64_t a, int64_t b) { return b % a == 0; });
}

// For each element of a tensor of `sizes`, in row-major order: the sum over the
// dimensions of `term(dimension, index)`.
std::vector<int64_t> SumOverDimensions(Sizes sizes, auto term) {
  std::vector<int64_t> sums = {0};
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    std::vector<int64_t> longer(sums.size() * sizes[dim]);
    for (int64_t i = 0; i < sizes[dim]; ++i) {
      const int64_t addend = term(dim, i);
      for (size_t outer = 0; outer < sums.size(); ++outer)
        longer[outer * sizes[dim] + i] = sums[outer] + addend;
    }
    sums = std::move(longer);
  }
  return sums;
}

// For each element of `large`, the element of `small` that serves it.
std::vector<int64_t> Groups(Sizes small, Sizes large) {
  const auto strides = DenseStrides<std::vector<int64_t>>(small);
  return SumOverDimensions(large, [&](size_t dim, int64_t i) {
    return i * small[dim] / large[dim] * strides[dim];
  });
}

std::vector<int64_t> Offsets(const Tensor& tensor) {
  return SumOverDimensions(tensor.sizes, [&](size_t dim, int64_t i) {
    return i * tensor.strides[dim];
  });
}

Sizes BatchOf(const Tensor& tensor) {
  return Sizes(tensor.sizes).first(tensor.sizes.size() - 2);
}

// The rows and the columns.
std::pair<int64_t, int64_t> MatrixOf(const Tensor& tensor) {
  return {tensor.sizes[tensor.sizes.size() - 2], tensor.sizes.back()};
}

Values Multiply(const Operation& op, const Values& a, const Values& b) {
  const Tensor& result = op.tensors[2];
  const auto [rows, columns] = MatrixOf(result);
  const int64_t terms = op.tensors[0].sizes.back();
  const auto of_a = Groups(BatchOf(op.tensors[0]), BatchOf(result));
  const auto of_b = Groups(BatchOf(op.tensors[1]), BatchOf(result));
  Values c(Product(result.sizes));
  for (int64_t row = 0; row < std::ssize(of_a) * rows; ++row) {
    const double* x = &a[(of_a[row / rows] * rows + row % rows) * terms];
    const double* y = &b[of_b[row / rows] * terms * columns];
    for (int64_t k = 0; k < terms; ++k)
      AddScaled(x[k], y + k * columns, &c[row * columns], columns);
  }
  return c;
}

Values Reduce(const Operation& op, const Values& x) {
  const bool adds = op.mode == CUDNN_REDUCE_TENSOR_ADD;
  Values y(Product(op.tensors[1].sizes),
           adds ? 0 : -std::numeric_limits<double>::infinity());
  const auto groups = Groups(op.tensors[1].sizes, op.tensors[0].sizes);
  for (size_t i = 0; i < x.size(); ++i)
    y[groups[i]] = adds ? y[groups[i]] + x[i] : std::max(y[groups[i]], x[i]);
  return y;
}

// The result sees the input's memory through its own strides.
Values Reshape(const Operation& op, const Values& x) {
  const auto from = Offsets(op.tensors[0]), to = Offsets(op.tensors[1]);
  Values memory(std::max(from.back(), to.back()) + 1, std::nan("")), y;
  for (size_t i = 0; i < x.size(); ++i) memory[from[i]] = x[i];
  for (const int64_t offset : to) y.push_back(memory[offset]);
  return y;
}

Values Map(const Operation& op, std::span<const Values* const> inputs) {
  const Sizes sizes = op.tensors.back().sizes;
  if (op.mode == CUDNN_POINTWISE_GEN_INDEX) {
    const auto indices = SumOverDimensions(sizes, [&](size_t dim, int64_t i) {
      return std::cmp_equal(dim, op.axis) ? i : 0;
    });
    return {indices.begin(), indices.end()};
  }
  std::vector<std::vector<int64_t>> groups(inputs.size());
  for (size_t k = 0; k < inputs.size(); ++k)
    groups[k] = Groups(op.tensors[k].sizes, sizes);
  Values y(Product(sizes));
  for (size_t i = 0; i < y.size(); ++i) {
    std::array<double, 3> x = {};
    for (size_t k = 0; k < inputs.size(); ++k)
      x[k] = (*inputs[k])[groups[k][i]];
    y[i] = Apply(op.mode, x[0], x[1], x[2]);
  }
  return y;
}

Values Compute(const Operation& op, std::span<const Values* const> inputs) {
  switch (op.type) {
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      return Multiply(op, *inputs[0], *inputs[1]);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      return Reduce(op, *inputs[0]);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      return Reshape(op, *inputs[0]);
    default:
      return Map(op, inputs);
  }
}

}  // namespace

GraphTensor::GraphTensor(const Descriptor& descriptor)
    : Tensor{ElementOf(descriptor.Number(CUDNN_ATTR_TENSOR_DATA_TYPE)),
             descriptor.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS),
             descriptor.numbers.at(CUDNN_ATTR_TENSOR_STRIDES)},
      id(descriptor.Number(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      alignment(descriptor.Number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
      is_virtual(descriptor.Number(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
      is_by_value(descriptor.Number(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {}

Operation::Operation(const Descriptor& descriptor) : type(descriptor.type) {
  const auto take = [&](std::initializer_list<Descriptor::Name> names) {
    for (const Descriptor::Name name : names) {
      if (descriptor.children.contains(name))
        tensors.emplace_back(descriptor.Child(name));
    }
  };
  // Each direction's attributes start with alpha, beta and the window.
  const auto convolve = [&](Convolution::Role result, int first) {
    const auto name = [&](int i) { return Descriptor::Name(first + i); };
    const auto scale = [&](int i) {
      return std::bit_cast<float>(
          static_cast<uint32_t>(descriptor.Number(name(i))));
    };
    alpha = scale(0);
    beta = scale(1);
    const auto& window = descriptor.Child(name(2)).numbers;
    convolution = {.window = {window.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                              window.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                              window.at(CUDNN_ATTR_CONVOLUTION_DILATIONS)},
                   .result = result};
    convolution->Bind(tensors[0], tensors[1], tensors[2]);
  };
  switch (type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      take({CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y});
      convolve(Convolution::kOutput,
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA);
      break;
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      take({CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX});
      convolve(Convolution::kInput,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA);
      break;
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      take({CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW});
      convolve(Convolution::kFilter,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA);
      break;
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      take({CUDNN_ATTR_OPERATION_MATMUL_ADESC,
            CUDNN_ATTR_OPERATION_MATMUL_BDESC,
            CUDNN_ATTR_OPERATION_MATMUL_CDESC});
      break;
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: {
      take({CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_YDESC});
      const Descriptor& function =
          descriptor.Child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
      mode = function.Number(CUDNN_ATTR_POINTWISE_MODE);
      axis = function.Number(CUDNN_ATTR_POINTWISE_AXIS);
      break;
    }
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      take({CUDNN_ATTR_OPERATION_REDUCTION_XDESC,
            CUDNN_ATTR_OPERATION_REDUCTION_YDESC});
      mode = descriptor.Child(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                 .Number(CUDNN_ATTR_REDUCTION_OPERATOR);
      break;
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      take({CUDNN_ATTR_OPERATION_RESHAPE_XDESC,
            CUDNN_ATTR_OPERATION_RESHAPE_YDESC});
      break;
    default:
      break;
  }
}

bool Operation::IsValid() const {
  const GraphTensor &x = tensors[0], &y = tensors.back();
  if (y.is_by_value) return false;
  if (convolution) {
    return convolution->SizesAgree() && x.element == y.element &&
           tensors[1].element == y.element;
  }
  switch (type) {
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: {
      const GraphTensor& b = tensors[1];
      if (std::min({x.sizes.size(), b.sizes.size(), y.sizes.size()}) < 3)
        return false;
      const auto [rows, columns] = MatrixOf(y);
      const int64_t terms = x.sizes.back();
      return Divides(BatchOf(x), BatchOf(y)) &&
             Divides(BatchOf(b), BatchOf(y)) &&
             MatrixOf(x) == std::pair(rows, terms) &&
             MatrixOf(b) == std::pair(terms, columns);
    }
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      return Divides(y.sizes, x.sizes) && (mode == CUDNN_REDUCE_TENSOR_ADD ||
                                           mode == CUDNN_REDUCE_TENSOR_MAX);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      return Product(x.sizes) == Product(y.sizes);
    default:
      return ArityOf(mode) == tensors.size() - 1 && x.sizes == y.sizes &&
             std::ranges::all_of(tensors, [&](const Tensor& each) {
               return std::ranges::equal(
                   each.sizes, y.sizes,
                   [](int64_t a, int64_t b) { return a == 1 || a == b; });
             });
  }
}

std::vector<Operation> OperationsOf(const Descriptor& graph) {
  const auto& descriptors = graph.children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  return {descriptors.begin(), descriptors.end()};
}

absl::Status Interpret(const std::vector<Operation>& operations, int device,
                       std::map<int64_t, Values> values) {
  for (const Operation& op : operations) {
    std::vector<const Values*> inputs;
    for (const GraphTensor& x :
         std::span(op.tensors).first(op.tensors.size() - 1)) {
      if (!values.contains(x.id)) {
        ASSIGN_OR_RETURN(values[x.id], x.Read(device, /*as_tf32=*/false));
      }
      inputs.push_back(&values[x.id]);
    }
    const GraphTensor& y = op.tensors.back();
    Values& result = values[y.id] = Compute(op, inputs);
    for (double& value : result) value = Round(y.element, value);
    if (!y.is_virtual) RETURN_IF_ERROR(y.Write(device, result, 1, 0));
  }
  return absl::OkStatus();
}

}  // namespace tarry::simgpu
