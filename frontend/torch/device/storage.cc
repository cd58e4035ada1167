#include "frontend/torch/device/storage.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <tuple>
#include <utility>

#include "frontend/api/placement_api.h"
#include "frontend/torch/device/loan.h"
#include "frontend/torch/device/pinned_memory.h"
#include "frontend/torch/device/profiled_memory.h"
#include "frontend/torch/interpreter/python.h"

namespace tarry::pytorch {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

// PyTorch compares data pointers to find shared and overlapping tensors, so
// each storage gets a range of its own, where no memory can be mapped. Python
// never sees these: see _integrations/addresses.py.
void* NewAddress(size_t bytes) {
  constexpr uint64_t kSpace = uint64_t{1} << 62, kAlignment = 512;
  static std::atomic<uint64_t> used = 0;
  if (bytes == 0) return nullptr;
  const uint64_t start = used.fetch_add((bytes / kAlignment + 1) * kAlignment);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(kSpace + start % kSpace);
}

void Release(void* storage) {
  ProfileRelease(storage);
  tarry_storage_release(static_cast<tarry_storage*>(storage));
}

c10::DataPtr Own(void* storage, size_t bytes) {
  void* address = NewAddress(bytes);
  ProfileAllocation(storage, address, bytes);
  return {address, storage, Release, TheDevice()};
}

// C++ code outside the dispatcher would take the storage's pointer for a real
// one. This makes `data_ptr()` raise there, and advise a custom op. PyTorch has
// no such guard for `const_data_ptr()` alone.
void HideAddress(const c10::Storage& storage) {
  if (storage.nbytes() > 0) {
    storage.unsafeGetStorageImpl()->set_throw_on_mutable_data_ptr();
  }
}

at::Tensor WithoutAddress(at::Tensor tensor) {
  HideAddress(tensor.storage());
  return tensor;
}

tarry_metrics Metrics() {
  tarry_metrics metrics = {};
  Check(tarry_get_metrics(&metrics));
  return metrics;
}

class Allocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    return Own(tarry_storage_create(static_cast<int64_t>(bytes)), bytes);
  }
  void copy_data(void*, const void*, size_t) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "tarry's storages have no raw memory");
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {
    Check(tarry_empty_cache());
    ReleaseSentBatches();
    // The results of PyTorch's CUDA kernels lay in memory of its own.
    if (!HasCuda()) return;
    c10::DeviceAllocator* cuda = c10::getDeviceAllocator(c10::kCUDA);
    if (cuda->initialized()) cuda->emptyCache();
  }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex) override {
    Check(tarry_reset_peak_bytes());
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(
      c10::DeviceIndex) override {
    const tarry_metrics metrics = Metrics();
    c10::CachingDeviceAllocator::DeviceStats stats;
    for (auto* pools : {&stats.allocated_bytes, &stats.reserved_bytes,
                        &stats.active_bytes, &stats.requested_bytes}) {
      pools->front() = {
          .current = metrics.used_bytes,
          .peak = std::max(metrics.peak_bytes, metrics.used_bytes)};
    }
    return stats;
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) override {
    int32_t count = 0;
    Check(tarry_device_count(&count));  // Starts the devices.
    const tarry_metrics metrics = Metrics();
    return {metrics.limit_bytes - metrics.used_bytes, metrics.limit_bytes};
  }
};

Allocator allocator;
const c10::AllocatorRegisterer<kDeviceType> kRegistration(&allocator);

// Set in per-rank mode, where a script may ask for "tarry:<local rank>".
std::atomic<bool> any_index = false;

void CheckOptions(std::optional<c10::Device> device,
                  std::optional<bool> pinned) {
  TORCH_CHECK(!device || device->index() <= 0 || any_index,
              "there is no device ", *device,
              ": the one device 'tarry' spans all physical devices");
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
}

at::Tensor Empty(c10::IntArrayRef sizes, std::optional<c10::ScalarType> type,
                 std::optional<c10::Layout>, std::optional<c10::Device> device,
                 std::optional<bool> pinned,
                 std::optional<c10::MemoryFormat> format) {
  CheckOptions(device, pinned);
  return WithoutAddress(at::detail::empty_generic(
      sizes, &allocator, kKeys, c10::dtype_or_default(type), format));
}

at::Tensor EmptyStrided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                        std::optional<c10::ScalarType> type,
                        std::optional<c10::Layout>,
                        std::optional<c10::Device> device,
                        std::optional<bool> pinned) {
  CheckOptions(device, pinned);
  return NewTensor(sizes, strides, c10::dtype_or_default(type));
}

void GrowStorageToFit(const at::Tensor& tensor) {
  const size_t bytes = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(),
      tensor.storage_offset());
  if (tensor.numel() > 0 && bytes > tensor.storage().nbytes()) {
    ResizeStorage(tensor.storage(), bytes);
  }
}

const at::Tensor& Resize(const at::Tensor& self, c10::IntArrayRef sizes,
                         std::optional<c10::MemoryFormat> format) {
  at::detail::check_size_nonnegative(sizes);
  c10::TensorImpl* tensor = self.unsafeGetTensorImpl();
  if (self.sizes() != sizes) tensor->set_sizes_contiguous(sizes);
  if (format) tensor->empty_tensor_restride(*format);
  GrowStorageToFit(self);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

at::Tensor& SetStorage(at::Tensor& self, c10::Storage storage, int64_t offset,
                       c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides);
  c10::TensorImpl* tensor = self.unsafeGetTensorImpl();
  tensor->set_storage_offset(offset);
  if (strides.empty()) {
    tensor->set_sizes_contiguous(sizes);
  } else {
    tensor->set_sizes_and_strides(sizes, strides);
  }
  GrowStorageToFit(self);
  HideAddress(self.storage());
  // This is how `torch.load` makes a tensor of the bytes that it has read.
  if (const auto dtype = DtypeOf(self.scalar_type());
      dtype && self.numel() > 0) {
    const tarry_view view = ViewOf(self, *dtype);
    Check(tarry_retype(&view));
  }
  return self;
}

at::Tensor& SetEmpty(at::Tensor& self) {
  return SetStorage(self, NewTensor({0}, {1}, self.scalar_type()).storage(), 0,
                    {0}, {});
}

// Null for a tensor that is not in one of tarry's storages.
tarry_storage* FindStorage(const at::Tensor& tensor) {
  if (!tensor.has_storage()) return nullptr;
  return tensor.storage()
      .unsafeGetStorageImpl()
      ->_mutable_data_ptr_no_checks()
      .cast_context<tarry_storage>(Release);
}

void PlaceLike(const at::Tensor& tensor, const at::Tensor& model) {
  tarry_storage *storage = FindStorage(tensor), *other = FindStorage(model);
  if (storage != nullptr && other != nullptr)
    Check(tarry_place_like(storage, other));
}

// Lets `Module.to` move parameters in place, which keeps tied weights tied.
bool CanShallowCopy(const at::Tensor& self, const at::Tensor& from) {
  // This is all that a device sees of `self.data = from`.
  PlaceLike(from, self);
  return self.layout() == c10::kStrided && from.layout() == c10::kStrided &&
         !self.is_meta() && !from.is_meta() && !self.is_quantized() &&
         !from.is_quantized() && !self.is_nested() && !from.is_nested();
}

TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def("allow_any_index", [] { any_index = true; });
  library.def("place_like", PlaceLike);
  library.def("placement", [](const at::Tensor& tensor) {
    const auto [among_hosts, within_host] =
        tarry_storage_placement(StorageOf(tensor.storage()));
    return std::tuple(among_hosts, within_host);
  });
  // For the package's own calls of the C API.
  library.def("storage_handle", [](const at::Tensor& tensor) {
    return reinterpret_cast<int64_t>(StorageOf(tensor.storage()));
  });
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", TORCH_FN(Empty));
  library.impl("empty_strided", TORCH_FN(EmptyStrided));
  library.impl("resize_", TORCH_FN(Resize));
  library.impl("set_", TORCH_FN(SetEmpty));
  library.impl("set_.source_Storage_storage_offset", TORCH_FN(SetStorage));
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(CanShallowCopy));
  // These touch only metadata, and every other view is made of them.
  library.impl("set_.source_Storage", TORCH_FN(at::native::set_));
  library.impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  library.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("unfold", TORCH_FN(at::native::unfold));
  library.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  library.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
}

}  // namespace

std::optional<tarry_dtype> DtypeOf(c10::ScalarType type) {
  // clang-format off
  switch (type) {
    case c10::kBool:     return TARRY_BOOL;
    case c10::kByte:     return TARRY_U8;
    case c10::kChar:     return TARRY_I8;
    case c10::kShort:    return TARRY_I16;
    case c10::kInt:      return TARRY_I32;
    case c10::kLong:     return TARRY_I64;
    case c10::kHalf:     return TARRY_F16;
    case c10::kBFloat16: return TARRY_BF16;
    case c10::kFloat:    return TARRY_F32;
    case c10::kDouble:   return TARRY_F64;
    default:             return std::nullopt;
  }
  // clang-format on
}

tarry_view ViewOf(const at::Tensor& tensor, tarry_dtype dtype) {
  return {.storage = StorageOf(tensor.storage()),
          .dtype = dtype,
          .rank = static_cast<int32_t>(tensor.dim()),
          .sizes = tensor.sizes().data(),
          .strides = tensor.strides().data(),
          .offset = tensor.storage_offset()};
}

at::Tensor NewTensor(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     c10::ScalarType type) {
  return WithoutAddress(at::detail::empty_strided_generic(
      sizes, strides, &allocator, kKeys, type));
}

at::Tensor ViewLike(const at::Tensor& like, c10::Storage storage) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(
      like.scalar_type(), c10::kStrided, storage.device()));
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), keys, like.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(
      like.sizes(), like.strides(), like.storage_offset());
  CopySignFlags(like, view);
  return view;
}

void CopySignFlags(const at::Tensor& from, const at::Tensor& to) {
  to._set_conj(from.is_conj());
  to._set_neg(from.is_neg());
}

tarry_storage* StorageOf(const c10::Storage& storage) {
  auto* result = storage.data_ptr().cast_context<tarry_storage>(Release);
  TORCH_CHECK(result, "tarry cannot use memory that it did not allocate");
  return result;
}

void ResizeStorage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(),
              "Trying to resize storage that is not resizable");
  Check(tarry_storage_resize(StorageOf(storage), static_cast<int64_t>(bytes)));
  c10::DataPtr& old =
      storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
  storage.set_data_ptr_noswap(Own(old.release_context(), bytes));
  storage.set_nbytes(bytes);
  HideAddress(storage);
}

}  // namespace tarry::pytorch
