// An op's tensors on the CPU or on CUDA, for PyTorch's own kernel to work on.

#ifndef TARRY_FRONTEND_TORCH_RECORD_MIRROR_H_
#define TARRY_FRONTEND_TORCH_RECORD_MIRROR_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "frontend/torch/device/loan.h"

namespace tarry::pytorch {

// An argument's image lies in tarry's own memory if that can be borrowed, and
// is otherwise a copy. Either way it has the strides and offset of its
// original, and images share a storage where the originals do. The kernel
// therefore sees the same overlaps, and a result that aliases an image can be
// made to alias the original. Call the methods in their order here.
class Mirror {
 public:
  // `written` are the arguments that the kernel may write.
  Mirror(c10::Device device, std::vector<at::Tensor> written);

  at::Tensor ImageOf(const at::Tensor& tensor);

  // Gives the written arguments the layouts that their images now have.
  void WriteBack();
  // The device's counterparts of all the kernel's results.
  std::vector<at::Tensor> ToDevice(const std::vector<at::Tensor>& results);
  // Gives those arguments and results their elements. The caller must first
  // drop the kernel's tensors, since only unused memory can be taken over.
  void Finish() &&;

 private:
  struct StorageImage {
    c10::Storage storage;
    std::unique_ptr<Loan> loan;  // Null for a copy.
  };

  StorageImage NewImage(const at::Tensor& tensor) const;
  void WriteBack(const at::Tensor& tensor);
  // The first argument whose image had the storage of `image`, if any.
  const at::Tensor* OwnerOf(const at::Tensor& image) const;
  void UploadLater(const at::Tensor& image, const at::Tensor& tensor);

  const c10::Device device_;
  const std::vector<at::Tensor> written_;
  const bool borrows_;
  // Each of these two maps keeps the keys of the other alive.
  std::unordered_map<const c10::TensorImpl*, at::Tensor> images_;
  std::unordered_map<const c10::TensorImpl*, at::Tensor> originals_;
  std::unordered_map<const c10::StorageImpl*, StorageImage> storages_;
  std::unordered_map<const c10::StorageImpl*, at::Tensor> owners_;
  std::vector<std::pair<at::Tensor, at::Tensor>> uploads_;  // From, and to.
};

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_MIRROR_H_
