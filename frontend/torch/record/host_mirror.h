// Host copies of an op's tensors, for PyTorch's CPU kernel to work on.

#ifndef TARRY_FRONTEND_TORCH_RECORD_HOST_MIRROR_H_
#define TARRY_FRONTEND_TORCH_RECORD_HOST_MIRROR_H_

#include <ATen/core/Tensor.h>

#include <unordered_map>
#include <vector>

namespace tarry::pytorch {

// Each copy has the strides and offset of its original, and copies share a
// storage where the originals do. The kernel therefore sees the same overlaps,
// and a result that aliases a copy can be made to alias the original.
class HostMirror {
 public:
  // The host copy of an argument on the device. Only the argument's own
  // elements are copied, and not the rest of its storage.
  at::Tensor ToHost(const at::Tensor& tensor);

  // Gives an argument the elements and the layout that its copy now has.
  void WriteBack(const at::Tensor& tensor);

  // The device's counterparts of all the kernel's results.
  std::vector<at::Tensor> ToDevice(const std::vector<at::Tensor>& results);

 private:
  // The first argument whose copy had the storage of `host`, if any.
  const at::Tensor* OwnerOf(const at::Tensor& host) const;

  // Each of these two maps keeps the keys of the other alive.
  std::unordered_map<const c10::TensorImpl*, at::Tensor> by_device_tensor_;
  std::unordered_map<const c10::TensorImpl*, at::Tensor> by_host_tensor_;
  std::unordered_map<const c10::StorageImpl*, c10::Storage> host_storages_;
  std::unordered_map<const c10::StorageImpl*, at::Tensor> owners_;
};

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_HOST_MIRROR_H_
