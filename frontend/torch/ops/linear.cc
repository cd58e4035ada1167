// Gives `linear` one node in the autograd graph, and one op for its gradients.
// Where no gradient is wanted, it is one op itself. PyTorch's has up to four
// nodes and a dozen ops, most of them views, and they are much of the time that
// a step takes to record.

#include <ATen/SavedTensorHooks.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/linear_native.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <optional>

#include "frontend/torch/ops/autograd.h"
#include "frontend/torch/record/record.h"

namespace tarry::pytorch {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The input's gradient needs `weight`, and the weight's gradient needs `input`.
// Each is saved only if needed.
variable_list Gradients(const Tensor& gradient, const Tensor& input,
                        const Tensor& weight, bool of_bias) {
  if (c10::GradMode::is_enabled() || !IsOrdinary(gradient)) {
    const Tensor rows = gradient.reshape({-1, gradient.size(-1)});
    return {weight.defined() ? gradient.matmul(weight) : Tensor(),
            input.defined() ? rows.t().mm(input.reshape({-1, input.size(-1)}))
                            : Tensor(),
            of_bias ? rows.sum(0) : Tensor()};
  }
  static const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow("tarry::linear_backward",
                                                     "");
  torch::jit::Stack stack = {gradient, input, weight, of_bias};
  Record(op, &stack);
  return {std::move(stack[0]).toTensor(), std::move(stack[1]).toTensor(),
          std::move(stack[2]).toTensor()};
}

// NOLINTBEGIN(readability-identifier-naming): PyTorch looks for these names.
template <bool kHasBias>
struct Linear : torch::autograd::Function<Linear<kHasBias>> {
  static Tensor forward(AutogradContext* context, const Tensor& input,
                        const Tensor& weight,
                        const std::optional<Tensor>& bias) {
    context->set_materialize_grads(false);
    context->save_for_backward({weight.requires_grad() ? input : Tensor(),
                                input.requires_grad() ? weight : Tensor()});
    const at::AutoDispatchBelowADInplaceOrView untracked;
    return at::native::linear(input, weight, bias);
  }

  static variable_list backward(AutogradContext* context,
                                const variable_list& gradients) {
    if (!gradients[0].defined()) return variable_list(3);
    const variable_list saved = context->get_saved_variables();
    return Gradients(gradients[0],
                     context->needs_input_grad(1) ? saved[0] : Tensor(),
                     context->needs_input_grad(0) ? saved[1] : Tensor(),
                     kHasBias && context->needs_input_grad(2));
  }
};
// NOLINTEND(readability-identifier-naming)

// Whether a call is valid, and needs none of PyTorch's special cases.
bool IsUsual(const Tensor& input, const Tensor& weight,
             const std::optional<Tensor>& bias) {
  const at::ScalarType dtype = input.scalar_type();
  const auto suits = [&](const Tensor& x) {
    return IsOrdinary(x) && x.scalar_type() == dtype && x.numel() > 0 &&
           x.is_contiguous();
  };
  return (dtype == at::kFloat || dtype == at::kDouble || dtype == at::kHalf ||
          dtype == at::kBFloat16) &&
         suits(input) && suits(weight) && input.dim() >= 1 &&
         weight.dim() == 2 && input.size(-1) == weight.size(1) &&
         (!bias || !bias->defined() ||
          (suits(*bias) && bias->sizes() == weight.sizes().slice(0, 1)));
}

// For a call that needs no gradient. PyTorch's makes three views as well.
Tensor UntrackedLinear(const Tensor& input, const Tensor& weight,
                       const std::optional<Tensor>& bias) {
  if (!IsUsual(input, weight, bias))
    return at::native::linear(input, weight, bias);
  static const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow("tarry::linear", "");
  torch::jit::Stack stack = {input, weight, bias};
  Record(op, &stack);
  return std::move(stack[0]).toTensor();
}

// An unusual call uses PyTorch's own nodes. So does a checkpointed call, which
// must save the same tensors when it is repeated under a mode.
Tensor TrackLinear(const Tensor& input, const Tensor& weight,
                   const std::optional<Tensor>& bias) {
  const bool has_bias = bias && bias->defined();
  const bool tracks_product = input.requires_grad() || weight.requires_grad();
  if (!c10::GradMode::is_enabled() ||
      (!tracks_product && !(has_bias && bias->requires_grad()))) {
    return UntrackedLinear(input, weight, bias);
  }
  if (!tracks_product || input.dim() < 2 || !IsUsual(input, weight, bias) ||
      at::SavedTensorDefaultHooks::get_hooks(/*ignore_is_tracing=*/true)) {
    return at::native::linear(input, weight, bias);
  }
  return has_bias
             ? Linear<true>::apply(input, weight, bias)
             : Linear<false>::apply(input, weight, std::optional<Tensor>());
}

TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def("linear(Tensor input, Tensor weight, Tensor? bias) -> Tensor");
  library.def(
      "linear_backward(Tensor gradient, Tensor? input, Tensor? weight, "
      "bool of_bias) -> (Tensor, Tensor, Tensor)");
}

// For inference mode, which skips the autograd key below.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("linear", UntrackedLinear);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("linear", TrackLinear);
}

}  // namespace
}  // namespace tarry::pytorch
