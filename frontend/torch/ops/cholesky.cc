// Gives the Cholesky factorisation an autograd node whose gradient is one op.
// PyTorch's takes a full product and two full solves, 4 n^3 operations, where
// the rule in rules/linalg_gradients.py takes under n^3.

#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/linalg_cholesky_ex.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <cstdint>
#include <utility>

#include "frontend/api/device_api.h"
#include "frontend/torch/interpreter/python.h"
#include "frontend/torch/ops/autograd.h"
#include "frontend/torch/record/record.h"

namespace tarry::pytorch {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The rule does not halve a matrix up to this size. On a GPU, the launches for
// small blocks would take longer than the arithmetic that they save.
int64_t LargestWholeBlock() {
  tarry_hardware hardware;
  Check(tarry_get_hardware(&hardware));
  return hardware.gpu >= 0 ? 2048 : 128;
}

Tensor Gradient(const Tensor& gradient, const Tensor& lower) {
  if (c10::GradMode::is_enabled() || !IsOrdinary(gradient)) {
    const Tensor half = 0.5 * lower.mT().matmul(gradient).tril();
    const Tensor left = at::linalg_solve_triangular(
        lower.mT(), half + half.tril(-1).mT(), /*upper=*/true);
    return at::linalg_solve_triangular(lower, left, /*upper=*/false,
                                       /*left=*/false);
  }
  static const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow("tarry::cholesky_backward",
                                                     "");
  static const int64_t largest_block = LargestWholeBlock();
  torch::jit::Stack stack = {gradient, lower, largest_block};
  Record(op, &stack);
  return std::move(stack[0]).toTensor();
}

// NOLINTBEGIN(readability-identifier-naming): PyTorch looks for these names.
struct Cholesky : torch::autograd::Function<Cholesky> {
  static variable_list forward(AutogradContext* context, const Tensor& a,
                               bool upper, bool check_errors) {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const auto [factor, info] = at::linalg_cholesky_ex(a, upper, check_errors);
    context->set_materialize_grads(false);
    context->mark_non_differentiable({info});
    context->save_for_backward({factor});
    context->saved_data["upper"] = upper;
    return {factor, info};
  }

  static variable_list backward(AutogradContext* context,
                                const variable_list& gradients) {
    variable_list results(3);
    if (!gradients[0].defined()) return results;
    const Tensor factor = context->get_saved_variables()[0];
    results[0] = context->saved_data["upper"].toBool()
                     ? Gradient(gradients[0].mT(), factor.mT())
                     : Gradient(gradients[0], factor);
    return results;
  }
};
// NOLINTEND(readability-identifier-naming)

// An unusual or invalid call uses PyTorch's own node.
void TrackCholesky(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 3);
  const Tensor& a = arguments[0].toTensor();
  if (!c10::GradMode::is_enabled() || !a.requires_grad() || !IsOrdinary(a) ||
      (a.scalar_type() != at::kFloat && a.scalar_type() != at::kDouble) ||
      a.numel() == 0) {
    return op.callBoxedForDispatchKey(c10::DispatchKey::AutogradOther, *stack);
  }
  const variable_list results =
      Cholesky::apply(a, arguments[1].toBool(), arguments[2].toBool());
  torch::jit::drop(*stack, arguments.size());
  torch::jit::push(*stack, results[0], results[1]);
}

TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def(
      "cholesky_backward(Tensor gradient, Tensor lower, int largest_block) -> "
      "Tensor");
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("linalg_cholesky_ex",
               torch::CppFunction::makeFromBoxedFunction<TrackCholesky>());
}

}  // namespace
}  // namespace tarry::pytorch
