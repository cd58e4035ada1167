// Calls that write memory which another of their arguments also covers.

#ifndef TARRY_FRONTEND_TORCH_RECORD_OVERLAP_H_
#define TARRY_FRONTEND_TORCH_RECORD_OVERLAP_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>

namespace tarry::pytorch {

// Whether the argument `written` overlaps another of `tensors` in a way that
// PyTorch's kernel may refuse. `written` is one of `tensors`, by its address.
bool HasUnsafeOverlap(const c10::FunctionSchema& schema,
                      const at::Tensor* written,
                      c10::ArrayRef<const at::Tensor*> tensors);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_OVERLAP_H_
