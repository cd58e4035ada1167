#include "frontend/torch/record/overlap.h"

#include <ATen/MemoryOverlap.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace tarry::pytorch {
namespace {

// Ops that move elements between positions refuse even an exact overlap, which
// an elementwise op such as `x.add_(x)` allows.
bool MovesElements(std::string_view name) {
  constexpr std::array<std::string_view, 9> kPrefixes = {
      "aten::_index_put", "aten::cat",          "aten::gather",
      "aten::index",      "aten::linalg_cross", "aten::masked_scatter",
      "aten::put",        "aten::scatter",      "aten::take"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) {
    return name.starts_with(prefix);
  });
}

// These read their 0-d value before they write, as in `x.fill_(x[0])`.
bool IsFillValue(std::string_view name, const at::Tensor& argument) {
  return argument.dim() == 0 && name.ends_with("fill_");
}

}  // namespace

bool HasUnsafeOverlap(const c10::FunctionSchema& schema,
                      const at::Tensor* written,
                      c10::ArrayRef<const at::Tensor*> tensors) {
  return std::ranges::any_of(tensors, [&](const at::Tensor* other) {
    if (other == written || !other->is_alias_of(*written) ||
        IsFillValue(schema.name(), *other)) {
      return false;
    }
    const at::MemOverlapStatus status =
        at::get_overlap_status(*written, *other);
    return status == at::MemOverlapStatus::Partial ||
           (status == at::MemOverlapStatus::Full &&
            MovesElements(schema.name()));
  });
}

}  // namespace tarry::pytorch
