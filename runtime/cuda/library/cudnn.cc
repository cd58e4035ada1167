#include "runtime/cuda/library/cudnn.h"

namespace tarry::runtime::cuda {
namespace {

// From 9.11 on, even the builds for CUDA 12 leave out Volta and older GPUs.
constexpr size_t kFirstVersionWithoutVolta = 91100;
// A workspace may take one part in this many of the device's memory.
constexpr int64_t kWorkspaceShare = 16;
// Devices that must get the same bits must choose the same engine, however much
// memory each has.
constexpr int64_t kAgreedWorkspaceBytes = 1 << 30;

std::vector<void*> HandlesOf(const std::vector<Descriptor>& descriptors) {
  std::vector<void*> handles;
  handles.reserve(descriptors.size());
  for (const Descriptor& each : descriptors) handles.push_back(each.get());
  return handles;
}

}  // namespace

Attribute::Attribute(Name name, cudnnBackendAttributeType_t type, int64_t count,
                     const void* values, size_t value_bytes)
    : name(name),
      type(type),
      count(count),
      bytes(static_cast<const std::byte*>(values),
            static_cast<const std::byte*>(values) + count * value_bytes) {}

Attribute::Attribute(Name name, const std::vector<Descriptor>& values)
    : Attribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(values),
                HandlesOf(values).data(), sizeof(void*)) {
  descriptors = values;
}

const char* Cudnn::Api::Explain(int code) const {
  return cudnnGetErrorString.raw()(static_cast<cudnnStatus_t>(code));
}

bool Cudnn::Api::IsUnsupported(int code) const {
  return CUDNN_STATUS_CATEGORY(code) == CUDNN_STATUS_NOT_SUPPORTED ||
         CUDNN_STATUS_CATEGORY(code) == CUDNN_STATUS_BAD_PARAM;
}

absl::StatusOr<std::shared_ptr<Cudnn>> Cudnn::Open(Libraries& libraries) {
  ASSIGN_OR_RETURN(auto api, cuda::Open<Api>(libraries.directory));
  RETURN_IF_ERROR(
      CheckCudaVersion(api->cudnnGetCudartVersion.raw()(), libraries.machine));
  if (api->cudnnGetVersion.raw()() >= kFirstVersionWithoutVolta) {
    RETURN_IF_ERROR(RequireTuring(libraries.machine));
  }
  return std::make_shared<Cudnn>(std::move(api), libraries);
}

Cudnn::Cudnn(std::shared_ptr<const Api> api, const Libraries& libraries)
    : api_(std::move(api)),
      context_(*libraries.context),
      tuner_(*libraries.tuner),
      memory_bytes_(libraries.memory_bytes) {}

int64_t Cudnn::MostWorkspaceBytes(bool tunable) const {
  return tuner_.has_peers() && !tunable ? kAgreedWorkspaceBytes
                                        : memory_bytes_ / kWorkspaceShare;
}

absl::StatusOr<cudnnHandle_t> Cudnn::Handle() {
  if (handle_ == nullptr) {
    ASSIGN_OR_RETURN(auto handle, Own(api_->cudnnCreate, api_->cudnnDestroy));
    RETURN_IF_ERROR(api_->cudnnSetStream(handle.get(), context_.stream()));
    handle_ = std::move(handle);
  }
  return handle_.get();
}

absl::StatusOr<Descriptor> Cudnn::Create(
    cudnnBackendDescriptorType_t type,
    std::vector<Descriptor> referents) const {
  cudnnBackendDescriptor_t created = nullptr;
  RETURN_IF_ERROR(api_->cudnnBackendCreateDescriptor(type, &created));
  return Descriptor(created,
                    [destroy = api_->cudnnBackendDestroyDescriptor.raw(),
                     referents = std::move(referents)](void* descriptor) {
                      destroy(descriptor);
                    });
}

absl::StatusOr<Descriptor> Cudnn::Describe(
    cudnnBackendDescriptorType_t type,
    std::vector<Attribute> attributes) const {
  std::vector<Descriptor> referents;
  for (Attribute& attribute : attributes) {
    for (Descriptor& each : attribute.descriptors)
      referents.push_back(std::move(each));
  }
  ASSIGN_OR_RETURN(Descriptor descriptor, Create(type, std::move(referents)));
  for (const Attribute& attribute : attributes) {
    RETURN_IF_ERROR(api_->cudnnBackendSetAttribute(
        descriptor.get(), attribute.name, attribute.type, attribute.count,
        attribute.bytes.data()));
  }
  RETURN_IF_ERROR(api_->cudnnBackendFinalize(descriptor.get()));
  return descriptor;
}

absl::StatusOr<std::vector<Descriptor>> Cudnn::Descriptors(
    const Descriptor& owner, Attribute::Name name,
    cudnnBackendDescriptorType_t type, int64_t most) const {
  // The caller creates the descriptors, and cuDNN fills them in.
  std::vector<Descriptor> descriptors(most);
  for (Descriptor& each : descriptors) {
    ASSIGN_OR_RETURN(each, Create(type, {owner}));
  }
  int64_t count = 0;
  RETURN_IF_ERROR(api_->cudnnBackendGetAttribute(
      owner.get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count,
      HandlesOf(descriptors).data()));
  if (count < most) descriptors.resize(count);
  return descriptors;
}

}  // namespace tarry::runtime::cuda
