// Builds a cuDNN operation graph, and says where its tensors will lie.

#ifndef TARRY_RUNTIME_CUDA_LIBRARY_CUDNN_BUILDER_H_
#define TARRY_RUNTIME_CUDA_LIBRARY_CUDNN_BUILDER_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/cuda/library/cudnn.h"

namespace tarry::runtime::cuda {

struct CudnnGraph {
  struct Argument {
    int index;  // In the thunk's `Pointers`.
  };
  struct Scratch {
    int64_t offset;  // In the thunk's workspace.
  };
  struct Constant {
    float value;
  };
  using Location = std::variant<Argument, Scratch, Constant>;

  Descriptor descriptor;
  // For each tensor that is not virtual.
  std::vector<int64_t> ids;
  std::vector<Location> locations;
  // The plan's own workspace follows these bytes.
  int64_t scratch_bytes = 0;
};

cudnnDataType_t CudnnType(DType dtype);

// After an error the methods do nothing, and `Finish` returns that error.
class CudnnBuilder {
 public:
  struct TensorType {
    void Swap(int first_dim, int second_dim) {
      std::swap(sizes[first_dim], sizes[second_dim]);
      std::swap(strides[first_dim], strides[second_dim]);
    }

    std::vector<int64_t> sizes;
    cudnnDataType_t element = CUDNN_DATA_FLOAT;
    std::vector<int64_t> strides;  // Row-major if empty.
  };
  struct Tensor {
    Descriptor descriptor;
    TensorType type;
  };

  explicit CudnnBuilder(Cudnn& cudnn) : cudnn_(cudnn) {}

  // The thunk's pointer at `index`, which is a multiple of `alignment` bytes.
  Tensor Argument(int index, TensorType type, int64_t alignment);
  // Dense f32s in the workspace.
  Tensor Scratch(std::vector<int64_t> sizes);
  // An f32 of rank 4 that is passed by value.
  Tensor Constant(float value);
  // A tensor that only passes from one operation to others.
  Tensor Virtual(TensorType type);

  // Each of these adds an operation that computes in f32, and returns `result`.
  Tensor Matmul(const Tensor& lhs, const Tensor& rhs, Tensor result);
  // Combines along each dimension in which `result` has size 1, or is shorter.
  Tensor Reduce(cudnnReduceTensorOp_t combiner, const Tensor& x, Tensor result);
  // By default the result is virtual, in f32, and as large as the first input.
  Tensor Map(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs,
             std::optional<Tensor> result = std::nullopt);

  // The results of these are virtual.

  // Each element's index along `axis` of `x`.
  Tensor Positions(const Tensor& x, int64_t axis);
  Tensor AtLeast(const Tensor& lhs, const Tensor& rhs);
  // Swaps the last two of four dimensions, and converts to `element`.
  Tensor Transpose(const Tensor& x, cudnnDataType_t element);

  // For any other operation, and the descriptors that it needs.
  void Add(cudnnBackendDescriptorType_t operation,
           std::vector<Attribute> attributes);
  Descriptor Describe(cudnnBackendDescriptorType_t type,
                      std::vector<Attribute> attributes);

  absl::StatusOr<CudnnGraph> Finish() &&;

 private:
  Tensor NewTensor(TensorType type, int64_t alignment,
                   std::optional<CudnnGraph::Location> location);
  Tensor Pointwise(std::vector<Attribute> function,
                   const std::vector<Tensor>& inputs, Tensor result);

  Cudnn& cudnn_;
  absl::Status status_;
  CudnnGraph graph_;
  std::vector<Descriptor> operations_;
  int64_t tensor_count_ = 0;
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_LIBRARY_CUDNN_BUILDER_H_
