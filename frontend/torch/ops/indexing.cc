// Indexing with tensors. A mask has a data-dependent number of positions, so it
// becomes indices here, which reads that number back unless it can be avoided.

#include <ATen/ExpandUtils.h>
#include <ATen/ops/_index_put_impl_ops.h>
#include <ATen/ops/index_ops.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include <optional>

#include "frontend/torch/device/storage.h"
#include "frontend/torch/record/record.h"

namespace tarry::pytorch {
namespace {

using Indices = c10::List<std::optional<at::Tensor>>;

bool IsMask(const at::Tensor& index) {
  return index.scalar_type() == c10::kBool || index.scalar_type() == c10::kByte;
}

void CheckMask(const at::Tensor& self, int64_t dim, const at::Tensor& mask) {
  TORCH_CHECK_INDEX(dim + mask.dim() <= self.dim() &&
                        self.sizes().slice(dim, mask.dim()) == mask.sizes(),
                    "The shape of the mask ", mask.sizes(),
                    " does not match the shape of the indexed tensor ",
                    self.sizes(), " at index ", dim);
}

Indices Positions(const at::Tensor& self, const Indices& indices) {
  Indices positions;
  for (const std::optional<at::Tensor> index : indices) {
    if (!index || !index->defined()) {
      positions.push_back(std::nullopt);
    } else if (IsMask(*index)) {
      CheckMask(self, static_cast<int64_t>(positions.size()), *index);
      for (const at::Tensor& column : index->nonzero().unbind(1)) {
        positions.push_back(column.to(TheDevice()));
      }
    } else {
      positions.push_back(index->dim() ? index->to(TheDevice()) : *index);
    }
  }
  return positions;
}

// One mask among whole slices.
struct LoneMask {
  static std::optional<LoneMask> Of(const at::Tensor& self,
                                    const Indices& indices) {
    std::optional<LoneMask> found;
    int64_t dim = 0;
    for (const std::optional<at::Tensor> index : indices) {
      if (index && index->defined()) {
        if (found || !IsMask(*index) || index->dim() == 0) return std::nullopt;
        CheckMask(self, dim, *index);
        found = {index->to(TheDevice(), c10::kBool), dim,
                 self.dim() - dim - index->dim()};
      }
      ++dim;
    }
    return found;
  }

  // The size of `values` in the dimension of the mask's positions.
  int64_t CountIn(const at::Tensor& values) const {
    return values.dim() > after ? values.size(-after - 1) : 1;
  }

  at::Tensor BroadcastMask() const {
    c10::DimVector sizes(mask.sizes());
    sizes.resize(sizes.size() + after, 1);
    return mask.reshape(sizes);
  }

  // `values` with a size of 1 in each of the mask's dimensions.
  at::Tensor BroadcastValues(const at::Tensor& values) const {
    if (values.dim() <= after) return values;
    c10::DimVector sizes(values.sizes());
    sizes.insert(sizes.end() - after, mask.dim() - 1, 1);
    return values.reshape(sizes);
  }

  // The indices, given the number of true elements.
  Indices Positions(int64_t count) const {
    static const auto nonzero =
        c10::Dispatcher::singleton().findSchemaOrThrow("tarry::nonzero", "");
    torch::jit::Stack stack = {mask, count};
    Record(nonzero, &stack);
    Indices positions;
    positions.resize(before);
    for (const at::Tensor& row : stack[0].toTensor().unbind()) {
      positions.push_back(row);
    }
    return positions;
  }

  at::Tensor mask;
  int64_t before, after;  // The numbers of the other dimensions.
};

// Writes values that are the same at all of the mask's positions, which are
// then not needed. Returns false for any other values.
bool PutEverywhere(at::Tensor& self, const LoneMask& lone,
                   const at::Tensor& values, bool accumulate) {
  if (!accumulate && values.dim() == 0) {
    self.masked_fill_(lone.BroadcastMask(), values);
    return true;
  }
  if (lone.CountIn(values) != 1 || values.dtype() != self.dtype() ||
      (values.device() != self.device() && values.dim() > 0)) {
    return false;
  }
  const at::Tensor spread = lone.BroadcastValues(values);
  if (!at::is_expandable_to(spread.sizes(), self.sizes())) return false;
  self.copy_(at::where(lone.BroadcastMask(),
                       accumulate ? self.add(spread) : spread, self));
  return true;
}

at::Tensor Index(const at::Tensor& self, const Indices& indices) {
  return RecordOp<at::_ops::index_Tensor>({self, Positions(self, indices)})[0]
      .toTensor();
}

at::Tensor& IndexPut(at::Tensor& self, const Indices& indices,
                     const at::Tensor& values, bool accumulate, bool unsafe) {
  const std::optional<LoneMask> lone = LoneMask::Of(self, indices);
  if (lone && PutEverywhere(self, *lone, values, accumulate)) return self;
  // The gradient of `x[mask]` is `unsafe`, and has a value for each position.
  const bool has_count = lone && unsafe && lone->CountIn(values) != 1;
  RecordOp<at::_ops::_index_put_impl_>(
      {self,
       has_count ? lone->Positions(lone->CountIn(values))
                 : Positions(self, indices),
       values, accumulate, unsafe});
  return self;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("index.Tensor", TORCH_FN(Index));
  library.impl("_index_put_impl_", TORCH_FN(IndexPut));
}

}  // namespace
}  // namespace tarry::pytorch
