// Gives the result of `scaled_dot_product_attention` the strides that it has on
// the CPU, whichever way it was computed. Callers `view` that result, and a
// program from `torch.export` has lost each `contiguous` that did nothing
// there.

#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/SDPBackend.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <torch/library.h>

#include <optional>
#include <vector>

namespace tarry::pytorch {
namespace {

using at::Tensor;

Tensor Attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const std::optional<Tensor>& mask, double dropout, bool causal,
                 std::optional<double> scale, bool groups_heads) {
  TORCH_CHECK(dropout >= 0,
              "dropout probability has to be between 0 and 1, but got ",
              dropout);
  Tensor output = at::native::scaled_dot_product_attention(
      query, key, value, mask, dropout, causal, scale, groups_heads);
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

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("scaled_dot_product_attention", Attention);
}

// For inference mode, which skips the key above.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("scaled_dot_product_attention", Attention);
}

}  // namespace
}  // namespace tarry::pytorch
