// Autocast, with the lists of operators that PyTorch uses for CUDA.

#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <initializer_list>
#include <string>

#include "frontend/torch/device/storage.h"

namespace tarry::pytorch {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

c10::IValue Cast(const c10::IValue& value, c10::ScalarType type) {
  if (value.isTensor()) {
    return at::autocast::cached_cast(type, value.toTensor(), kDeviceType);
  }
  if (!value.isTensorList()) return value;
  return at::autocast::cached_cast(type, at::TensorList(value.toTensorVector()),
                                   kDeviceType);
}

c10::ScalarType Narrow(Arguments) {
  return at::autocast::get_autocast_dtype(kDeviceType);
}

c10::ScalarType Single(Arguments) { return c10::kFloat; }

c10::ScalarType Widest(Arguments arguments) {
  c10::ScalarType type = Narrow(arguments);
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) {
      type = at::autocast::prioritize(type, argument.toTensor(), kDeviceType);
    }
  }
  return type;
}

template <c10::ScalarType (*kPolicy)(Arguments)>
void CastAndCall(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard guard(
      c10::DispatchKey::AutocastPrivateUse1);
  const size_t count = op.schema().arguments().size();
  const c10::ScalarType type = kPolicy(torch::jit::last(*stack, count));
  for (size_t i = stack->size() - count; i < stack->size(); ++i) {
    (*stack)[i] = Cast((*stack)[i], type);
  }
  op.callBoxed(stack);
}

// The lists name an overload as "op, overload".
template <c10::ScalarType (*kPolicy)(Arguments)>
void Register(torch::Library& library, std::initializer_list<const char*> ops) {
  for (std::string op : ops) {
    const size_t comma = op.find(", ");
    if (comma != std::string::npos) op.replace(comma, 2, ".");
    library.impl(
        op.c_str(),
        torch::CppFunction::makeFromBoxedFunction<&CastAndCall<kPolicy>>());
  }
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
#define TARRY_NAME(...) #__VA_ARGS__,
  Register<Narrow>(library, {AT_FORALL_LOWER_PRECISION_FP(TARRY_NAME)});
  Register<Widest>(library, {AT_FORALL_PROMOTE(TARRY_NAME)});
  // Casts fuse, so widening an input costs no more than setting `dtype` would.
  Register<Single>(library, {AT_FORALL_FP32(TARRY_NAME)});
  Register<Single>(library, {AT_FORALL_FP32_SET_OPT_DTYPE(TARRY_NAME)});
  Register<Single>(library, {"norm.Scalar", "norm.ScalarOpt_dim"});
#undef TARRY_NAME
}

}  // namespace
}  // namespace tarry::pytorch
