// tarry standing in for CUDA: an op that is asked for a tensor on "cuda" makes
// one on "tarry". The rest of the stand-in is the package tarry/_as_cuda.

#ifndef TARRY_FRONTEND_TORCH_DEVICE_STAND_IN_H_
#define TARRY_FRONTEND_TORCH_DEVICE_STAND_IN_H_

#include <ATen/core/dispatch/Dispatcher.h>

namespace tarry::pytorch {

bool StandsInForCuda();

// While an enabled scope lives, "cuda" means CUDA itself on this thread. Code
// that works on real CUDA tensors needs one, since kernels allocate by name.
class RealCudaScope {
 public:
  explicit RealCudaScope(bool enabled = true);
  RealCudaScope(const RealCudaScope&) = delete;
  RealCudaScope& operator=(const RealCudaScope&) = delete;
  ~RealCudaScope();

 private:
  const bool was_real_;
};

// Whether `op` has a kernel for "cuda" that is a Python function. Under the
// stand-in, such a function can take tarry's tensors. Otherwise this is false.
bool HasPythonCudaKernel(const c10::OperatorHandle& op);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_DEVICE_STAND_IN_H_
