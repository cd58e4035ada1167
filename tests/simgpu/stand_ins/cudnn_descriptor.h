// The descriptors of cuDNN's backend API, and the attributes that each takes.

#ifndef TARRY_TESTS_SIMGPU_STAND_INS_CUDNN_DESCRIPTOR_H_
#define TARRY_TESTS_SIMGPU_STAND_INS_CUDNN_DESCRIPTOR_H_

#include <cstdint>
#include <map>
#include <vector>

#include "cudnn.h"

namespace tarry::simgpu {

// It holds copies of the descriptors that it refers to, as cuDNN's does.
struct Descriptor {
  using Handle = cudnnBackendDescriptor_t;
  using Name = cudnnBackendAttributeName_t;

  // As `cudnnBackendSetAttribute` and `cudnnBackendGetAttribute`.
  cudnnStatus_t Set(Name name, cudnnBackendAttributeType_t value_type,
                    int64_t count, const void* values);
  cudnnStatus_t Get(Name name, cudnnBackendAttributeType_t value_type,
                    int64_t requested, int64_t* count, void* values) const;
  bool HasRequiredAttributes() const;

  // An attribute that is not set counts as 0.
  int64_t Number(Name name) const {
    return numbers.contains(name) ? numbers.at(name).front() : 0;
  }
  const Descriptor& Child(Name name) const { return children.at(name).front(); }

  cudnnBackendDescriptorType_t type;
  bool is_finalized = false;
  // The bits of each value.
  std::map<Name, std::vector<int64_t>> numbers;
  std::map<Name, std::vector<Descriptor>> children;
};

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_STAND_INS_CUDNN_DESCRIPTOR_H_
