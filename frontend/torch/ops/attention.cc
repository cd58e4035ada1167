// Sends `scaled_dot_product_attention` to the `attention` primitive, where that
// pays. Otherwise PyTorch splits it into plain ops.

#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/SDPBackend.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <array>
#include <cmath>
#include <optional>
#include <tuple>
#include <vector>

#include "frontend/torch/ops/autograd.h"

namespace tarry::pytorch {
namespace {

using at::Tensor;
using c10::SymInt;

// A draw of 16 bits is too coarse for a smaller chance to be kept.
constexpr double kMostDropout = 0.99;

// `torch.nn.attention.sdpa_kernel` can disable fused kernels.
bool AllowsFusedKernels() {
  const at::Context& context = at::globalContext();
  return context.userEnabledFlashSDP() ||
         context.userEnabledMemEfficientSDP() ||
         context.userEnabledCuDNNSDP() || context.userEnabledOverrideableSDP();
}

bool IsMaskFor(const Tensor& mask, const Tensor& query, const Tensor& key) {
  return mask.device() == query.device() && !mask.requires_grad() &&
         (mask.scalar_type() == at::kBool ||
          mask.scalar_type() == query.scalar_type()) &&
         at::is_expandable_to(mask.sizes(), {query.size(0), query.size(1),
                                             query.size(2), key.size(2)});
}

// Forward differentiation, `torch.func` and tracers need ops that they know.
bool IsPlain(const Tensor& x) {
  return !x.key_set().has_any(c10::functorch_transforms_ks | c10::python_ks) &&
         !x.is_nested() && !x._fw_grad(/*level=*/0).defined();
}

// `vmap` decides whether its calls share their random numbers, even those of an
// op that has no batched operand.
bool CanDrop(double dropout) {
  return dropout == 0 ||
         (dropout <= kMostDropout && !c10::impl::tls_is_dispatch_key_included(
                                         c10::DispatchKey::FuncTorchVmapMode));
}

// An invalid call is decomposed, so that it gets PyTorch's error.
int64_t ChooseBackend(const Tensor& query, const Tensor& key,
                      const Tensor& value, const std::optional<Tensor>& mask,
                      double dropout, bool causal, std::optional<double>,
                      bool groups_heads) {
  const at::ScalarType dtype = query.scalar_type();
  const auto is_plain = [](const Tensor& x) {
    return IsPlain(x) && x.dim() == 4 && x.numel() > 0;
  };
  const bool fuses =
      CanDrop(dropout) && is_plain(query) && is_plain(key) && is_plain(value) &&
      (dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16) &&
      key.sizes() == value.sizes() && query.size(0) == key.size(0) &&
      query.size(3) == key.size(3) &&
      (groups_heads ? query.size(1) % key.size(1) == 0
                    : query.size(1) == key.size(1)) &&
      (!mask || (!causal && IsPlain(*mask) && IsMaskFor(*mask, query, key))) &&
      AllowsFusedKernels();
  return static_cast<int64_t>(fuses ? at::SDPBackend::overrideable
                                    : at::SDPBackend::math);
}

// 0 where `mask` is true, and else minus infinity. Unlike PyTorch's conversion,
// it expands nothing, and takes no scalars, so layers that share a mask share
// the result.
Tensor ToBias(Tensor mask, at::ScalarType dtype) {
  for (int64_t d = 0; d < mask.dim(); ++d) {
    if (mask.stride(d) == 0 && mask.size(d) > 1) mask = mask.narrow(d, 0, 1);
  }
  return mask.to(dtype).log();
}

// Swaps heads and length: the rules take [batch, length, heads, depth].
Tensor SwapHeads(const Tensor& x) { return x.transpose(1, 2); }

torch::jit::Stack CallRule(const char* name, torch::jit::Stack stack) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(&stack);
  return stack;
}

std::tuple<Tensor, Tensor, Tensor, Tensor, SymInt, SymInt, Tensor, Tensor,
           Tensor>
Forward(const Tensor& query, const Tensor& key, const Tensor& value,
        const std::optional<Tensor>& bias, double dropout, bool causal, bool,
        std::optional<double> scale) {
  TORCH_CHECK(dropout >= 0 && dropout <= kMostDropout,
              "tarry's fused attention takes a dropout from 0 to ",
              kMostDropout, ", but got ", dropout);
  std::optional<Tensor> seeds;
  if (dropout > 0) {
    seeds =
        CallRule("tarry::attention_seeds", {SwapHeads(query)})[0].toTensor();
  }
  static const c10::OperatorHandle attention =
      c10::Dispatcher::singleton().findSchemaOrThrow("tarry::attention", "");
  torch::jit::Stack results = {
      SwapHeads(query), SwapHeads(key), SwapHeads(value), bias, seeds, dropout,
      causal,           scale};
  attention.callBoxed(&results);
  // As with PyTorch's kernels, the heads lie in the query's order.
  const Tensor output = SwapHeads(results[0].toTensor());
  return {query.stride(1) > query.stride(2) ? output.contiguous() : output,
          results[1].toTensor(),
          {},
          {},
          query.size(2),
          key.size(2),
          seeds.value_or(Tensor()),
          {},
          {}};
}

// In plain ops, for a gradient that will itself be differentiated.
std::tuple<Tensor, Tensor, Tensor, Tensor> DecomposedBackward(
    const Tensor& gradient, const Tensor& query, const Tensor& key,
    const Tensor& value, const std::optional<Tensor>& bias,
    const std::optional<Tensor>& seeds, double dropout, bool causal,
    std::optional<double> scale) {
  const int64_t shared = key.size(1), group = query.size(1) / shared;
  const auto spread = [&](const Tensor& x) {
    return x.unsqueeze(2).expand({-1, -1, group, -1, -1}).flatten(1, 2);
  };
  const auto collect = [&](const Tensor& x) {
    return x.unflatten(1, {shared, group}).sum(2);
  };
  const auto drop = [&](const Tensor& x) {
    if (!seeds) return x;
    const torch::jit::Stack kept = CallRule(
        "tarry::attention_kept", {*seeds, query.size(2), key.size(2), dropout});
    return x.mul(kept[0].toTensor()).div(1 - dropout);
  };
  const Tensor keys = spread(key), values = spread(value);
  const Tensor weights = std::get<1>(at::_scaled_dot_product_attention_math(
      query, keys, values, bias, 0, causal, std::nullopt, scale));
  const Tensor of_weights = drop(gradient.matmul(values.mT()));
  const Tensor of_scores =
      weights
          .mul(
              of_weights.sub(weights.mul(of_weights).sum(-1, /*keepdim=*/true)))
          .mul(scale.value_or(std::pow(query.size(3), -0.5)));
  return {of_scores.matmul(keys),
          collect(of_scores.mT().matmul(query)),
          collect(drop(weights).mT().matmul(gradient)),
          {}};
}

// NOLINTBEGIN(performance-unnecessary-value-param): the dispatcher's signature.
std::tuple<Tensor, Tensor, Tensor, Tensor> Backward(
    const Tensor& gradient, const Tensor& query, const Tensor& key,
    const Tensor& value, const Tensor& bias, std::array<bool, 4> wanted,
    const Tensor& output, const Tensor& logsumexp, const Tensor&, const Tensor&,
    SymInt, SymInt, double dropout, bool causal, const Tensor& philox_seed,
    const Tensor&, std::optional<double> scale) {
  TORCH_CHECK(!wanted[3], "tarry's fused attention has no gradient for a mask");
  if (!gradient.defined()) return {};
  const auto mask = bias.defined() ? std::optional(bias) : std::nullopt;
  const auto seeds = dropout > 0 ? std::optional(philox_seed) : std::nullopt;
  if (c10::GradMode::is_enabled() || !IsPlain(gradient)) {
    return DecomposedBackward(gradient, query, key, value, mask, seeds, dropout,
                              causal, scale);
  }
  const torch::jit::Stack results = CallRule(
      "tarry::attention_backward",
      {SwapHeads(gradient), SwapHeads(output), logsumexp, SwapHeads(query),
       SwapHeads(key), SwapHeads(value), mask, seeds, dropout, causal, scale});
  return {SwapHeads(results[0].toTensor()),
          SwapHeads(results[1].toTensor()),
          SwapHeads(results[2].toTensor()),
          {}};
}
// NOLINTEND(performance-unnecessary-value-param)

// Gives the result the strides that it has on the CPU, whichever way it was
// computed. Callers `view` that result, and a program from `torch.export` has
// lost each `contiguous` that did nothing there.
Tensor Attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const std::optional<Tensor>& mask, double dropout, bool causal,
                 std::optional<double> scale, bool groups_heads) {
  TORCH_CHECK(dropout >= 0,
              "dropout probability has to be between 0 and 1, but got ",
              dropout);
  const bool has_mask = mask && mask->defined();
  const bool fuses = ChooseBackend(query, key, value, mask, dropout, causal,
                                   scale, groups_heads) ==
                     static_cast<int64_t>(at::SDPBackend::overrideable);
  const std::optional<Tensor> bias =
      fuses && has_mask && mask->scalar_type() == at::kBool
          ? ToBias(*mask, query.scalar_type())
          : mask;
  const auto suits = [&](const Tensor& x) {
    return IsOrdinary(x) && x.scalar_type() == query.scalar_type();
  };
  Tensor output;
  if (fuses && !c10::GradMode::is_enabled() && suits(query) && suits(key) &&
      suits(value)) {
    // This spares inference PyTorch's own checks, and autograd's view records.
    const at::AutoDispatchBelowADInplaceOrView untracked;
    output = std::get<0>(
        Forward(query, key, value, bias, dropout, causal, false, scale));
  } else {
    output = at::native::scaled_dot_product_attention(
        query, key, value, bias, dropout, causal, scale, groups_heads);
  }
  if (at::isTensorSubclassLike(output) || output.is_nested()) return output;
  // With the math backend off, asking for the CPU's choice could raise.
  const bool is_flash =
      query.dim() == 4 && output.dim() == 4 &&
      (!at::globalContext().userEnabledMathSDP() ||
       at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout,
                                         causal, scale, groups_heads) ==
           static_cast<int64_t>(at::SDPBackend::flash_attention));
  if (!is_flash) return output.contiguous();

  // The CPU's flash kernel lays its result out like the query.
  const std::vector<int64_t> strides =
      at::infer_dense_strides(output.sizes(), query.strides());
  for (int64_t d = 0; d < output.dim(); ++d) {
    if (output.size(d) > 1 && output.stride(d) != strides[d]) {
      return output.new_empty_strided(output.sizes(), strides).copy_(output);
    }
  }
  return output;
}

TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def(
      "attention(Tensor query, Tensor key, Tensor value, Tensor? bias, "
      "Tensor? seeds, float dropout, bool causal, float? scale) -> (Tensor, "
      "Tensor)");
  library.def(
      "attention_backward(Tensor gradient, Tensor output, Tensor logsumexp, "
      "Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor? seeds, "
      "float dropout, bool causal, float? scale) -> (Tensor, Tensor, Tensor)");
  library.def("attention_seeds(Tensor query) -> Tensor",
              {at::Tag::nondeterministic_seeded});
  library.def(
      "attention_kept(Tensor seeds, SymInt queries, SymInt keys, "
      "float dropout) -> Tensor");
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  // For inference mode, which skips the autograd key below.
  library.impl("scaled_dot_product_attention", Attention);
  library.impl("_scaled_dot_product_fused_attention_overrideable", Forward);
  library.impl("_scaled_dot_product_fused_attention_overrideable_backward",
               Backward);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("scaled_dot_product_attention", Attention);
  // Also registered above autograd, so that autograd sees the decomposed ops.
  library.impl("_scaled_dot_product_fused_attention_overrideable_backward",
               Backward);
}

}  // namespace
}  // namespace tarry::pytorch

namespace at::native {

REGISTER_PRIVATEUSE1_DISPATCH(_fused_sdp_choice_stub,
                              &tarry::pytorch::ChooseBackend)

}  // namespace at::native
