#include "frontend/torch/record/host_mirror.h"

#include <c10/core/CPUAllocator.h>

#include <utility>

#include "frontend/torch/device/storage.h"
#include "frontend/torch/record/transfer.h"

namespace tarry::pytorch {
namespace {

bool IsStrided(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && tensor.has_storage() &&
         !tensor.is_quantized() && !tensor.is_nested();
}

const c10::StorageImpl* StorageId(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl();
}

c10::Storage NewStorage(size_t bytes, c10::DeviceType device) {
  return {c10::Storage::use_byte_size_t(), bytes, c10::GetAllocator(device),
          /*resizable=*/true};
}

void CopySignFlags(const at::Tensor& from, const at::Tensor& to) {
  to._set_conj(from.is_conj());
  to._set_neg(from.is_neg());
}

// A tensor that lies in `storage` as `like` does in its own.
at::Tensor ViewLike(const at::Tensor& like, c10::Storage storage) {
  const c10::DispatchKeySet keys(storage.device_type() == c10::kCPU
                                     ? c10::DispatchKey::CPU
                                     : c10::DispatchKey::PrivateUse1);
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), keys, like.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(
      like.sizes(), like.strides(), like.storage_offset());
  CopySignFlags(like, view);
  return view;
}

// As `ViewLike`, but autograd knows the result to be a view of `base`.
at::Tensor ViewOfArgument(const at::Tensor& like, const at::Tensor& base) {
  if (like.dtype() != base.dtype()) return ViewLike(like, base.storage());
  at::Tensor view =
      base.as_strided(like.sizes(), like.strides(), like.storage_offset());
  CopySignFlags(like, view);
  return view;
}

}  // namespace

at::Tensor HostMirror::ToHost(const at::Tensor& tensor) {
  at::Tensor& host = by_device_tensor_[tensor.unsafeGetTensorImpl()];
  if (host.defined()) return host;
  if (IsStrided(tensor)) {
    c10::Storage& storage = host_storages_[StorageId(tensor)];
    // The pages that no argument touches cost no memory.
    if (!storage) storage = NewStorage(tensor.storage().nbytes(), c10::kCPU);
    host = ViewLike(tensor, storage);
    owners_.try_emplace(StorageId(host), tensor);
    Download(tensor, host);
  } else {
    host = Download(tensor);
  }
  by_host_tensor_.emplace(host.unsafeGetTensorImpl(), tensor);
  return host;
}

void HostMirror::WriteBack(const at::Tensor& tensor) {
  const at::Tensor& host = by_device_tensor_.at(tensor.unsafeGetTensorImpl());
  if (!IsStrided(tensor)) return AssignSparse(host, tensor);

  // The kernel may have resized the tensor, or given it another storage.
  const at::Tensor* owner = OwnerOf(host);
  const size_t bytes = host.storage().nbytes();
  c10::Storage storage =
      owner ? owner->storage() : NewStorage(bytes, kDeviceType);
  if (storage.nbytes() < bytes) ResizeStorage(storage, bytes);
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  if (!storage.is_alias_of(tensor.storage())) {
    impl->set_storage_keep_dtype(std::move(storage));
  }
  if (tensor.sizes() != host.sizes() || tensor.strides() != host.strides() ||
      tensor.storage_offset() != host.storage_offset()) {
    impl->set_sizes_and_strides(host.sizes(), host.strides(),
                                host.storage_offset());
  }
  CopySignFlags(host, tensor);
  Upload(host, tensor);
}

std::vector<at::Tensor> HostMirror::ToDevice(
    const std::vector<at::Tensor>& results) {
  struct Use {
    int count = 0;
    c10::Storage on_device;
  };
  std::unordered_map<const c10::StorageImpl*, Use> uses;
  for (const at::Tensor& host : results) {
    if (IsStrided(host)) ++uses[StorageId(host)].count;
  }
  const auto to_device = [&](const at::Tensor& host) {
    if (!host.is_cpu() || !IsStrided(host)) return host.to(TheDevice());
    if (const at::Tensor* owner = OwnerOf(host)) {
      return ViewOfArgument(host, *owner);
    }
    Use& use = uses[StorageId(host)];
    if (use.count == 1) return host.to(TheDevice());
    if (!use.on_device) {
      use.on_device = NewStorage(host.storage().nbytes(), kDeviceType);
    }
    at::Tensor view = ViewLike(host, use.on_device);
    Upload(host, view);
    return view;
  };
  return c10::fmap(results, [&](const at::Tensor& host) {
    at::Tensor& tensor = by_host_tensor_[host.unsafeGetTensorImpl()];
    if (!tensor.defined()) tensor = to_device(host);
    return tensor;
  });
}

const at::Tensor* HostMirror::OwnerOf(const at::Tensor& host) const {
  const auto found = owners_.find(StorageId(host));
  return found == owners_.end() ? nullptr : &found->second;
}

}  // namespace tarry::pytorch
