// PyTorch's storages and tensors as tarry's storages and views.

#ifndef TARRY_FRONTEND_TORCH_DEVICE_STORAGE_H_
#define TARRY_FRONTEND_TORCH_DEVICE_STORAGE_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <optional>

#include "frontend/api/api.h"

namespace tarry::pytorch {

inline constexpr c10::DeviceType kDeviceType = c10::DeviceType::PrivateUse1;

// One logical device spans the whole mesh.
inline c10::Device TheDevice() { return {kDeviceType, 0}; }

// Null for a complex type, which is recorded as pairs of reals, and for the
// types that only fallbacks handle.
std::optional<tarry_dtype> DtypeOf(c10::ScalarType type);

// Borrows the handle of `storage`, which is on the device.
tarry_storage* StorageOf(const c10::Storage& storage);

// Borrows the sizes and strides of `tensor`, which is on the device.
tarry_view ViewOf(const at::Tensor& tensor, tarry_dtype dtype);

at::Tensor NewTensor(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     c10::ScalarType type);

// A tensor that lies in `storage`, on any device, as `like` does in its own.
at::Tensor ViewLike(const at::Tensor& like, c10::Storage storage);
void CopySignFlags(const at::Tensor& from, const at::Tensor& to);

// PyTorch counts the writes of an op that returns what it wrote. One that
// returns nothing, as those over lists do, leaves that to the kernel.
inline void CountWrite(const at::Tensor& tensor) {
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

void ResizeStorage(const c10::Storage& storage, size_t bytes);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_DEVICE_STORAGE_H_
