// cuDNN's backend API, in which everything is a descriptor with attributes.

#ifndef TARRY_RUNTIME_CUDA_LIBRARY_CUDNN_H_
#define TARRY_RUNTIME_CUDA_LIBRARY_CUDNN_H_

#include <cudnn_graph.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver/shared_library.h"
#include "runtime/cuda/library/libraries.h"
#include "support/status.h"

namespace tarry::runtime::cuda {

// A descriptor keeps alive the descriptors that it refers to.
using Descriptor = std::shared_ptr<void>;

// cuDNN's name for the type of an attribute's values.
template <typename T>
constexpr cudnnBackendAttributeType_t AttributeType() = delete;

#define TARRY_ATTRIBUTE_TYPE(type, name)                        \
  template <>                                                   \
  constexpr cudnnBackendAttributeType_t AttributeType<type>() { \
    return name;                                                \
  }
TARRY_ATTRIBUTE_TYPE(bool, CUDNN_TYPE_BOOLEAN)
TARRY_ATTRIBUTE_TYPE(int64_t, CUDNN_TYPE_INT64)
TARRY_ATTRIBUTE_TYPE(float, CUDNN_TYPE_FLOAT)
TARRY_ATTRIBUTE_TYPE(const void*, CUDNN_TYPE_VOID_PTR)
TARRY_ATTRIBUTE_TYPE(cudnnHandle_t, CUDNN_TYPE_HANDLE)
TARRY_ATTRIBUTE_TYPE(cudnnDataType_t, CUDNN_TYPE_DATA_TYPE)
TARRY_ATTRIBUTE_TYPE(cudnnConvolutionMode_t, CUDNN_TYPE_CONVOLUTION_MODE)
TARRY_ATTRIBUTE_TYPE(cudnnPointwiseMode_t, CUDNN_TYPE_POINTWISE_MODE)
TARRY_ATTRIBUTE_TYPE(cudnnReduceTensorOp_t, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE)
TARRY_ATTRIBUTE_TYPE(cudnnBackendHeurMode_t, CUDNN_TYPE_HEUR_MODE)
TARRY_ATTRIBUTE_TYPE(cudnnBackendKnobType_t, CUDNN_TYPE_KNOB_TYPE)
TARRY_ATTRIBUTE_TYPE(cudnnBackendNumericalNote_t, CUDNN_TYPE_NUMERICAL_NOTE)
TARRY_ATTRIBUTE_TYPE(cudnnBackendBehaviorNote_t, CUDNN_TYPE_BEHAVIOR_NOTE)
#undef TARRY_ATTRIBUTE_TYPE

// An attribute's name, and one value or several.
struct Attribute {
  using Name = cudnnBackendAttributeName_t;

  template <typename T>
  Attribute(Name name, const T& value)
      : Attribute(name, AttributeType<T>(), 1, &value, sizeof(T)) {}
  template <typename T>
  Attribute(Name name, const std::vector<T>& values)
      : Attribute(name, AttributeType<T>(), std::ssize(values), values.data(),
                  sizeof(T)) {}
  Attribute(Name name, const Descriptor& value)
      : Attribute(name, std::vector{value}) {}
  Attribute(Name name, const std::vector<Descriptor>& values);
  Attribute(Name name, cudnnBackendAttributeType_t type, int64_t count,
            const void* values, size_t value_bytes);

  Name name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  std::vector<std::byte> bytes;
  std::vector<Descriptor> descriptors;
};

// One device's cuDNN.
class Cudnn {
 public:
  struct Api final : Library {
    explicit Api(const std::string& directory)
        : Library(directory, {"libcudnn.so.9"}) {}
    const char* Explain(int code) const override;
    bool IsUnsupported(int code) const override;

    TARRY_ENTRY_POINT(cudnnCreate);
    TARRY_ENTRY_POINT(cudnnDestroy);
    TARRY_ENTRY_POINT(cudnnSetStream);
    TARRY_ENTRY_POINT(cudnnGetErrorString);
    TARRY_ENTRY_POINT(cudnnGetVersion);
    TARRY_ENTRY_POINT(cudnnGetCudartVersion);
    TARRY_ENTRY_POINT(cudnnBackendCreateDescriptor);
    TARRY_ENTRY_POINT(cudnnBackendDestroyDescriptor);
    TARRY_ENTRY_POINT(cudnnBackendSetAttribute);
    TARRY_ENTRY_POINT(cudnnBackendGetAttribute);
    TARRY_ENTRY_POINT(cudnnBackendFinalize);
    TARRY_ENTRY_POINT(cudnnBackendExecute);
  };

  // An error says why cuDNN is missing, or cannot run on this machine.
  static absl::StatusOr<std::shared_ptr<Cudnn>> Open(Libraries& libraries);
  Cudnn(std::shared_ptr<const Api> api, const Libraries& libraries);

  const Api& api() const { return *api_; }
  // Such as 91900 for 9.19.
  size_t version() const { return api_->cudnnGetVersion.raw()(); }
  Tuner& tuner() const { return tuner_; }
  // A plan that needs more workspace is skipped, even if it is faster.
  int64_t MostWorkspaceBytes(bool tunable) const;
  // The first call creates it, on the device's stream.
  absl::StatusOr<cudnnHandle_t> Handle();

  // Creates a descriptor, sets its attributes, and finalises it.
  absl::StatusOr<Descriptor> Describe(cudnnBackendDescriptorType_t type,
                                      std::vector<Attribute> attributes) const;
  // Keeps a descriptor for as long as the handle.
  void Retain(Descriptor descriptor) {
    retained_.push_back(std::move(descriptor));
  }

  // Up to `most` of an attribute's values.
  template <typename T>
  absl::StatusOr<std::vector<T>> Values(const Descriptor& owner,
                                        Attribute::Name name,
                                        int64_t most) const {
    std::vector<T> values(most);
    int64_t count = 0;
    RETURN_IF_ERROR(api_->cudnnBackendGetAttribute(
        owner.get(), name, AttributeType<T>(), most, &count, values.data()));
    if (count < most) values.resize(count);
    return values;
  }

  template <typename T>
  absl::StatusOr<T> Value(const Descriptor& owner, Attribute::Name name) const {
    ASSIGN_OR_RETURN(const std::vector<T> values, Values<T>(owner, name, 1));
    if (values.empty()) return Refusal("it leaves an attribute empty");
    return values[0];
  }

  // As `Values`, for an attribute that holds descriptors of `type`.
  absl::StatusOr<std::vector<Descriptor>> Descriptors(
      const Descriptor& owner, Attribute::Name name,
      cudnnBackendDescriptorType_t type, int64_t most) const;

 private:
  absl::StatusOr<Descriptor> Create(cudnnBackendDescriptorType_t type,
                                    std::vector<Descriptor> referents) const;

  const std::shared_ptr<const Api> api_;
  Context& context_;
  Tuner& tuner_;
  const int64_t memory_bytes_;
  std::shared_ptr<cudnnContext> handle_;
  std::vector<Descriptor> retained_;
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_LIBRARY_CUDNN_H_
