// Moving tensors of any dtype and layout between the device and the CPU or
// CUDA.

#ifndef TARRY_FRONTEND_TORCH_RECORD_TRANSFER_H_
#define TARRY_FRONTEND_TORCH_RECORD_TRANSFER_H_

#include <ATen/core/Tensor.h>

#include <memory>

#include "frontend/torch/device/loan.h"

namespace tarry::pytorch {

// A CPU copy of `tensor` with the same order of dimensions in memory, and the
// same broadcast dimensions.
at::Tensor Download(const at::Tensor& tensor);

// Writes `source` to `destination`, which has the same sizes and strides.
void Download(const at::Tensor& source, const at::Tensor& destination);

// Gives the sparse tensor `destination` the sizes and entries of `source`.
void AssignSparse(const at::Tensor& source, const at::Tensor& destination);

// Writes `source`, which has the same sizes, to `destination`.
void Upload(const at::Tensor& source, const at::Tensor& destination);

// The same, but takes the memory of `source` if its storage has no other user.
// Nobody else may have the tensor `source` itself.
void HandOver(at::Tensor source, const at::Tensor& destination);

// Borrows the storage of `tensor`. Null if tarry refuses.
std::unique_ptr<Loan> Borrow(const at::Tensor& tensor, tarry_access access);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_TRANSFER_H_
