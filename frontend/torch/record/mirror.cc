#include "frontend/torch/record/mirror.h"

#include <ATen/ops/empty_like.h>

#include <algorithm>

#include "frontend/torch/device/storage.h"
#include "frontend/torch/interpreter/python.h"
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

// As `ViewLike`, but autograd knows the result to be a view of `base`.
at::Tensor ViewOfArgument(const at::Tensor& like, const at::Tensor& base) {
  if (like.dtype() != base.dtype()) return ViewLike(like, base.storage());
  at::Tensor view =
      base.as_strided(like.sizes(), like.strides(), like.storage_offset());
  CopySignFlags(like, view);
  return view;
}

bool Lends(c10::Device device) {
  const Lending lending = Lending::Get();
  return lending.refusal == nullptr && lending.device == device;
}

}  // namespace

Mirror::Mirror(c10::Device device, std::vector<at::Tensor> written)
    : device_(device), written_(std::move(written)), borrows_(Lends(device)) {}

at::Tensor Mirror::ImageOf(const at::Tensor& tensor) {
  at::Tensor& image = images_[tensor.unsafeGetTensorImpl()];
  if (image.defined()) return image;
  if (IsStrided(tensor)) {
    StorageImage& known = storages_[StorageId(tensor)];
    if (!known.storage) known = NewImage(tensor);
    image = ViewLike(tensor, known.storage);
    owners_.try_emplace(StorageId(image), tensor);
    if (!known.loan) Download(tensor, image);
  } else {
    image = Download(tensor);
  }
  originals_.emplace(image.unsafeGetTensorImpl(), tensor);
  return image;
}

Mirror::StorageImage Mirror::NewImage(const at::Tensor& tensor) const {
  if (borrows_ && tensor.numel() > 0) {
    const bool is_written =
        std::ranges::any_of(written_, [&](const at::Tensor& other) {
          return IsStrided(other) && other.is_alias_of(tensor);
        });
    // An optimizer's update is undone whole, if any of it fails.
    const tarry_access access = !is_written           ? TARRY_READ
                                : IsInOptimizerStep() ? TARRY_WRITE_UNDOABLY
                                                      : TARRY_WRITE;
    if (std::unique_ptr<Loan> loan = Borrow(tensor, access)) {
      return {loan->storage(), std::move(loan)};
    }
  }
  // On the CPU, the pages that no argument touches cost no memory.
  return {NewStorage(tensor.storage().nbytes(), device_.type())};
}

void Mirror::WriteBack() {
  for (const auto& [original, image] : storages_) {
    if (image.loan) image.loan->End();
  }
  for (const at::Tensor& tensor : written_) WriteBack(tensor);
}

void Mirror::WriteBack(const at::Tensor& tensor) {
  const at::Tensor& image = images_.at(tensor.unsafeGetTensorImpl());
  if (!IsStrided(tensor)) return AssignSparse(image, tensor);

  // The kernel may have resized the tensor, or given it another storage.
  const at::Tensor* owner = OwnerOf(image);
  const size_t bytes = image.storage().nbytes();
  c10::Storage storage =
      owner ? owner->storage() : NewStorage(bytes, kDeviceType);
  if (storage.nbytes() < bytes) ResizeStorage(storage, bytes);
  const auto known = storages_.find(storage.unsafeGetStorageImpl());
  const bool is_there = owner != nullptr && known != storages_.end() &&
                        known->second.loan && !known->second.loan->HasMoved();
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  if (!storage.is_alias_of(tensor.storage())) {
    impl->set_storage_keep_dtype(std::move(storage));
  }
  if (tensor.sizes() != image.sizes() || tensor.strides() != image.strides() ||
      tensor.storage_offset() != image.storage_offset()) {
    impl->set_sizes_and_strides(image.sizes(), image.strides(),
                                image.storage_offset());
  }
  CopySignFlags(image, tensor);
  if (!is_there) UploadLater(image, tensor);
}

std::vector<at::Tensor> Mirror::ToDevice(
    const std::vector<at::Tensor>& results) {
  struct Use {
    int count = 0;
    c10::Storage on_device;
  };
  std::unordered_map<const c10::StorageImpl*, Use> uses;
  for (const at::Tensor& result : results) {
    if (IsStrided(result)) ++uses[StorageId(result)].count;
  }
  const auto to_device = [&](const at::Tensor& result) {
    if (result.device() != device_ || !IsStrided(result)) {
      return result.to(TheDevice());
    }
    if (const at::Tensor* owner = OwnerOf(result)) {
      return ViewOfArgument(result, *owner);
    }
    Use& use = uses[StorageId(result)];
    if (use.count > 1 && !use.on_device) {
      use.on_device = NewStorage(result.storage().nbytes(), kDeviceType);
    }
    at::Tensor tensor =
        use.count > 1
            ? ViewLike(result, use.on_device)
            : at::empty_like(result, result.options().device(TheDevice()));
    UploadLater(result, tensor);
    return tensor;
  };
  return c10::fmap(results, [&](const at::Tensor& result) {
    at::Tensor& tensor = originals_[result.unsafeGetTensorImpl()];
    if (!tensor.defined()) tensor = to_device(result);
    return tensor;
  });
}

void Mirror::Finish() && {
  images_.clear();
  storages_.clear();
  for (auto& [from, to] : uploads_) HandOver(std::move(from), to);
}

const at::Tensor* Mirror::OwnerOf(const at::Tensor& image) const {
  const auto found = owners_.find(StorageId(image));
  return found == owners_.end() ? nullptr : &found->second;
}

// It keeps a view of its own, which is known to have no other user.
void Mirror::UploadLater(const at::Tensor& image, const at::Tensor& tensor) {
  uploads_.emplace_back(
      image._is_zerotensor() ? image : ViewLike(image, image.storage()),
      tensor);
}

}  // namespace tarry::pytorch
