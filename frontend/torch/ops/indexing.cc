// Indexing with tensors. A mask has a data-dependent number of positions, so it
// becomes indices here, and only `nonzero` falls back.

#include <ATen/ops/_index_put_impl_ops.h>
#include <ATen/ops/index_ops.h>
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

// If `indices` is one mask among whole slices: that mask, broadcast to `self`.
std::optional<at::Tensor> OnlyMask(const at::Tensor& self,
                                   const Indices& indices) {
  std::optional<at::Tensor> mask;
  int64_t dim = 0;
  for (const std::optional<at::Tensor> index : indices) {
    if (index && index->defined()) {
      if (mask || !IsMask(*index)) return std::nullopt;
      CheckMask(self, dim, *index);
      c10::DimVector sizes(index->sizes());
      sizes.resize(self.dim() - dim, 1);
      mask = index->to(TheDevice(), c10::kBool).reshape(sizes);
    }
    ++dim;
  }
  return mask;
}

at::Tensor Index(const at::Tensor& self, const Indices& indices) {
  return RecordOp<at::_ops::index_Tensor>({self, Positions(self, indices)})[0]
      .toTensor();
}

at::Tensor& IndexPut(at::Tensor& self, const Indices& indices,
                     const at::Tensor& values, bool accumulate, bool unsafe) {
  if (!accumulate && values.dim() == 0) {
    if (const std::optional<at::Tensor> mask = OnlyMask(self, indices)) {
      return self.masked_fill_(*mask, values);
    }
  }
  RecordOp<at::_ops::_index_put_impl_>(
      {self, Positions(self, indices), values, accumulate, unsafe});
  return self;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("index.Tensor", TORCH_FN(Index));
  library.impl("_index_put_impl_", TORCH_FN(IndexPut));
}

}  // namespace
}  // namespace tarry::pytorch
