// What tarry's own autograd nodes share.

#ifndef TARRY_FRONTEND_TORCH_OPS_AUTOGRAD_H_
#define TARRY_FRONTEND_TORCH_OPS_AUTOGRAD_H_

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>

namespace tarry::pytorch {

// Modes, subclasses, `torch.func` and forward mode need ops that they know.
inline bool IsOrdinary(const at::Tensor& x) {
  return x.is_privateuseone() && x.layout() == c10::kStrided &&
         !x.is_nested() && !x._is_zerotensor() && !x.is_neg() &&
         !at::isTensorSubclassLike(x) && !x._fw_grad(/*level=*/0).defined();
}

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_OPS_AUTOGRAD_H_
