// Moving tensors of any dtype and layout between the host and the device.

#ifndef TARRY_FRONTEND_TORCH_TRANSFER_H_
#define TARRY_FRONTEND_TORCH_TRANSFER_H_

#include <ATen/core/Tensor.h>

namespace tarry::pytorch {

// A CPU tensor of the same value, as like `tensor` as can be: its dimensions
// are in the same order in memory, and broadcast where they were.
at::Tensor Download(const at::Tensor& tensor);

// Writes `source` to the CPU tensor `destination`, which has the same sizes and
// strides.
void Download(const at::Tensor& source, const at::Tensor& destination);

// Gives the sparse tensor `destination` the sizes and entries of `source`.
void AssignSparse(const at::Tensor& source, const at::Tensor& destination);

// Writes the CPU tensor `source`, which has the same sizes, to `destination`.
void Upload(const at::Tensor& source, const at::Tensor& destination);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_TRANSFER_H_
