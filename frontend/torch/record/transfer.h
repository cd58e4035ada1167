// Moving tensors of any dtype and layout between the host and the device.

#ifndef TARRY_FRONTEND_TORCH_RECORD_TRANSFER_H_
#define TARRY_FRONTEND_TORCH_RECORD_TRANSFER_H_

#include <ATen/core/Tensor.h>

namespace tarry::pytorch {

// A CPU copy of `tensor` with the same order of dimensions in memory, and the
// same broadcast dimensions.
at::Tensor Download(const at::Tensor& tensor);

// Writes `source` to the CPU tensor `destination`, which has the same sizes and
// strides.
void Download(const at::Tensor& source, const at::Tensor& destination);

// Gives the sparse tensor `destination` the sizes and entries of `source`.
void AssignSparse(const at::Tensor& source, const at::Tensor& destination);

// Writes the CPU tensor `source`, which has the same sizes, to `destination`.
void Upload(const at::Tensor& source, const at::Tensor& destination);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_TRANSFER_H_
