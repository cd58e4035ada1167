// Tells the core which calls belong to a forward or a backward pass.

#ifndef TARRY_FRONTEND_TORCH_RECORD_DIFFERENTIATION_H_
#define TARRY_FRONTEND_TORCH_RECORD_DIFFERENTIATION_H_

#include "frontend/torch/record/call.h"

namespace tarry::pytorch {

// Call this before `call` is recorded.
void ForwardDifferentiation(const Call& call);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_DIFFERENTIATION_H_
