// The operations of a cuDNN graph: their checks, and their arithmetic.

#ifndef TARRY_TESTS_SIMGPU_STAND_INS_CUDNN_OPERATIONS_H_
#define TARRY_TESTS_SIMGPU_STAND_INS_CUDNN_OPERATIONS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "cudnn.h"
#include "tests/simgpu/stand_ins/convolution.h"
#include "tests/simgpu/stand_ins/cudnn_descriptor.h"
#include "tests/simgpu/tensor.h"

namespace tarry::simgpu {

struct GraphTensor : Tensor {
  explicit GraphTensor(const Descriptor& descriptor);

  int64_t id;
  int64_t alignment;
  bool is_virtual;
  bool is_by_value;
};

struct Operation {
  explicit Operation(const Descriptor& descriptor);

  // Whether the sizes and types of its tensors agree.
  bool IsValid() const;

  cudnnBackendDescriptorType_t type;
  // The inputs, and then the result. An operation has at least two.
  std::vector<GraphTensor> tensors;
  int64_t mode = 0;  // Of a pointwise operation or a reduction.
  int64_t axis = 0;
  std::optional<Convolution> convolution;
  float alpha = 1, beta = 0;
};

std::vector<Operation> OperationsOf(const Descriptor& graph);

// Runs operations other than convolutions, in order. `values` starts with the
// tensors that are passed by value, by their ids.
absl::Status Interpret(const std::vector<Operation>& operations, int device,
                       std::map<int64_t, std::vector<double>> values);

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_STAND_INS_CUDNN_OPERATIONS_H_
