#include "frontend/torch/record/differentiation.h"

#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <utility>

#include "frontend/api/launch_api.h"

namespace tarry::pytorch {
namespace {

// Inside an autograd function, or below autograd, a call of the forward pass
// cannot be told from any other. The core then follows its inputs.
tarry_differentiation DifferentiationOf(const Call& call) {
  if (!c10::GradMode::is_enabled()) {
    return torch::autograd::get_current_node() ? TARRY_BACKWARD
                                               : TARRY_AS_INPUTS;
  }
  const auto requires_grad = [](const at::Tensor* tensor) {
    return tensor->requires_grad();
  };
  return std::ranges::any_of(call.tensors(), requires_grad) ? TARRY_FORWARD
                                                            : TARRY_AS_INPUTS;
}

}  // namespace

void ForwardDifferentiation(const Call& call) {
  thread_local tarry_differentiation forwarded = TARRY_AS_INPUTS;
  const tarry_differentiation now = DifferentiationOf(call);
  if (std::exchange(forwarded, now) != now) tarry_set_differentiation(now);
}

}  // namespace tarry::pytorch
