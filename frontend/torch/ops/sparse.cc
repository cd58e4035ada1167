// Sparse tensors, whose indices and values are dense tensors on the device.
// What sparse gradients and graph networks need of the COO, CSR and CSC layouts
// is built from dense ops here, and the rest falls back.

#include <ATen/ops/_convert_indices_from_csr_to_coo.h>
#include <ATen/ops/_embedding_bag_backward_ops.h>
#include <ATen/ops/_embedding_bag_sparse_backward.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe_ops.h>
#include <ATen/ops/_sparse_mm_reduce_impl_backward_ops.h>
#include <ATen/ops/_sparse_mm_reduce_impl_ops.h>
#include <ATen/ops/_to_sparse_csr_ops.h>
#include <ATen/ops/_to_sparse_ops.h>
#include <ATen/ops/_unique2.h>
#include <ATen/ops/add_ops.h>
#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/mm_ops.h>
#include <ATen/ops/mul_ops.h>
#include <ATen/ops/sparse_mask_ops.h>
#include <torch/library.h>

#include <array>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "frontend/torch/record/record.h"
#include "frontend/torch/record/transfer.h"

namespace tarry::pytorch {
namespace {

template <typename Op>
at::Tensor FallBackTo(torch::jit::Stack stack) {
  return RecordOp<Op>(std::move(stack))[0].toTensor();
}

template <typename Op>
std::tuple<at::Tensor, at::Tensor> FallBackToPair(torch::jit::Stack stack) {
  const auto results = RecordOp<Op>(std::move(stack));
  return {results[0].toTensor(), results[1].toTensor()};
}

at::Tensor Sparse(const at::Tensor& indices, const at::Tensor& values,
                  c10::IntArrayRef sizes, bool coalesced) {
  return at::_ops::_sparse_coo_tensor_unsafe::call(
      indices, values, c10::fromIntArrayRefSlow(sizes), values.scalar_type(),
      c10::kSparse, values.device(), false, coalesced);
}

c10::List<std::optional<at::Tensor>> Positions(const at::Tensor& sparse) {
  c10::List<std::optional<at::Tensor>> positions;
  for (const at::Tensor& row : sparse._indices().unbind()) {
    positions.push_back(row);
  }
  return positions;
}

// Whether `sparse` and `other` agree as the kernels below need. If not,
// PyTorch's own kernel either copes or says what is wrong.
bool Matches(const at::Tensor& sparse, const at::Tensor& other) {
  return sparse.is_sparse() && sparse.sparse_dim() > 0 &&
         sparse.sizes() == other.sizes() && sparse.dtype() == other.dtype() &&
         sparse.device() == other.device();
}

at::Tensor Coalesce(const at::Tensor& self) {
  const at::Tensor indices = self._indices(), values = self._values();
  at::Tensor flat = indices.new_zeros(self._nnz());
  for (int64_t d = 0; d < self.sparse_dim(); ++d) {
    flat = indices[d].add(flat, self.size(d));
  }
  const auto [distinct, places, counts] =
      at::_unique2(flat, /*sorted=*/true, /*return_inverse=*/true);
  c10::DimVector sizes(values.sizes());
  sizes[0] = distinct.size(0);
  return Sparse(indices.new_zeros({self.sparse_dim(), sizes[0]})
                    .index_copy_(1, places, indices),
                values.new_zeros(sizes).index_add_(0, places, values),
                self.sizes(), /*coalesced=*/true);
}

at::Tensor& Add(const at::Tensor& self, const at::Tensor& other,
                const c10::Scalar& alpha, at::Tensor& out) {
  if (!Matches(other, self) || out.layout() != self.layout() ||
      out.dtype() != self.dtype() ||
      (self.is_sparse() && self.sparse_dim() != other.sparse_dim())) {
    FallBackTo<at::_ops::add_out>({self, other, alpha, out});
    return out;
  }
  const at::Tensor values = other._values().mul(alpha).to(self.scalar_type());
  if (self.is_sparse()) {
    const at::Tensor sum =
        Sparse(at::cat({self._indices(), other._indices()}, 1),
               at::cat({self._values(), values}), self.sizes(), false);
    // A running sum would otherwise grow without end.
    AssignSparse(sum._values().numel() > sum.numel() ? sum.coalesce() : sum,
                 out);
    return out;
  }
  if (!out.is_same(self)) out.resize_as_(self).copy_(self);
  return out.index_put_(Positions(other), values, /*accumulate=*/true);
}

at::Tensor& Mul(const at::Tensor& self, const at::Tensor& other,
                at::Tensor& out) {
  const at::Tensor& sparse = self.is_sparse() ? self : other;
  const at::Tensor& factor = self.is_sparse() ? other : self;
  if (factor.is_sparse() || factor.dim() > 0 || !out.is_sparse() ||
      !out.is_floating_point()) {
    FallBackTo<at::_ops::mul_out>({self, other, out});
  } else {
    AssignSparse(Sparse(sparse._indices(), sparse._values().mul(factor),
                        sparse.sizes(), sparse.is_coalesced()),
                 out);
  }
  return out;
}

at::Tensor Mask(const at::Tensor& self, const at::Tensor& mask) {
  if (self.is_sparse() || !Matches(mask, self)) {
    return FallBackTo<at::_ops::sparse_mask>({self, mask});
  }
  return Sparse(mask._indices().clone(), self.index(Positions(mask)),
                mask.sizes(), mask.is_coalesced());
}

// Whether `Addmm` computes the product of these two itself.
bool CanMultiply(const at::Tensor& sparse, const at::Tensor& dense) {
  const c10::Layout layout = sparse.layout();
  return (layout == c10::kSparse || layout == c10::kSparseCsr ||
          layout == c10::kSparseCsc) &&
         dense.layout() == c10::kStrided && sparse.sparse_dim() == 2 &&
         sparse.dim() == 2 && dense.dim() == 2 &&
         sparse.size(1) == dense.size(0) && sparse.dtype() == dense.dtype() &&
         dense.is_floating_point();
}

// The row and column of each element that a sparse matrix stores.
at::Tensor Coordinates(const at::Tensor& matrix) {
  if (matrix.is_sparse()) return matrix._indices();
  const bool by_column = matrix.layout() == c10::kSparseCsc;
  return at::_convert_indices_from_csr_to_coo(
      by_column ? matrix.ccol_indices() : matrix.crow_indices(),
      by_column ? matrix.row_indices() : matrix.col_indices(),
      /*out_int32=*/false, /*transpose=*/by_column);
}

at::Tensor Addmm(const at::Tensor& self, const at::Tensor& sparse,
                 const at::Tensor& dense, const c10::Scalar& beta,
                 const c10::Scalar& alpha) {
  if (self.layout() != c10::kStrided || !CanMultiply(sparse, dense)) {
    return FallBackTo<at::_ops::addmm>({self, sparse, dense, beta, alpha});
  }
  const at::Tensor indices = Coordinates(sparse);
  const at::Tensor values =
      sparse.is_sparse() ? sparse._values() : sparse.values();
  const at::Tensor base = self.expand({sparse.size(0), dense.size(1)});
  const at::Tensor terms =
      dense.index_select(0, indices[1]).mul(values.unsqueeze(1));
  return (beta.equal(0) ? base.new_zeros(base.sizes()) : base.mul(beta))
      .index_add(0, indices[0], terms, alpha);
}

at::Tensor Mm(const at::Tensor& left, const at::Tensor& right) {
  if (CanMultiply(left, right)) {
    return Addmm(right.new_zeros({}), left, right, /*beta=*/0, /*alpha=*/1);
  }
  if (left.dim() == 2 && right.dim() == 2 && CanMultiply(right.t(), left.t())) {
    return Mm(right.t(), left.t()).t().contiguous();
  }
  return FallBackTo<at::_ops::mm>({left, right});
}

bool IsSumOrMeanOfRows(const at::Tensor& sparse, const at::Tensor& dense,
                       std::string_view reduction) {
  return sparse.layout() == c10::kSparseCsr && CanMultiply(sparse, dense) &&
         (reduction == "sum" || reduction == "mean");
}

// For a mean, divides each of `rows` by the length of that row of `sparse`.
at::Tensor Normalize(const at::Tensor& rows, const at::Tensor& sparse,
                     std::string_view reduction) {
  if (reduction != "mean") return rows;
  return rows.div(sparse.crow_indices().diff().clamp_min(1).unsqueeze(1));
}

// The second result holds positions only for a maximum or a minimum.
std::tuple<at::Tensor, at::Tensor> MmReduce(const at::Tensor& sparse,
                                            const at::Tensor& dense,
                                            std::string_view reduction) {
  if (!IsSumOrMeanOfRows(sparse, dense, reduction)) {
    return FallBackToPair<at::_ops::_sparse_mm_reduce_impl>(
        {sparse, dense, std::string(reduction)});
  }
  return {Normalize(Mm(sparse, dense), sparse, reduction),
          sparse.col_indices().new_empty({0})};
}

std::tuple<at::Tensor, at::Tensor> MmReduceBackward(
    const at::Tensor& sparse, const at::Tensor& grad, const at::Tensor& dense,
    std::string_view reduction, const at::Tensor& positions,
    std::array<bool, 2> wanted) {
  if (wanted[0] || !IsSumOrMeanOfRows(sparse, dense, reduction)) {
    return FallBackToPair<at::_ops::_sparse_mm_reduce_impl_backward>(
        {sparse, grad, dense, std::string(reduction), positions, wanted});
  }
  return {at::Tensor(), Mm(sparse.t(), Normalize(grad, sparse, reduction))};
}

at::Tensor NonzeroElements(const at::Tensor& dense) {
  const at::Tensor indices = dense.nonzero().t().contiguous();
  return Sparse(indices, dense.masked_select(dense.ne(0)), dense.sizes(),
                /*coalesced=*/true);
}

at::Tensor ToSparse(const at::Tensor& self, std::optional<c10::Layout> layout,
                    at::OptionalIntArrayRef block,
                    std::optional<int64_t> dense_dim) {
  if (layout.value_or(c10::kSparse) != c10::kSparse || block || dense_dim ||
      self.dim() == 0) {
    return FallBackTo<at::_ops::_to_sparse>({self, layout, block, dense_dim});
  }
  return NonzeroElements(self);
}

at::Tensor ToSparseCsr(const at::Tensor& self,
                       std::optional<int64_t> dense_dim) {
  if (dense_dim || self.dim() != 2) {
    return FallBackTo<at::_ops::_to_sparse_csr>({self, dense_dim});
  }
  return NonzeroElements(self).to_sparse_csr();
}

// A rule cannot give a sparse result, so it serves only the dense gradient.
at::Tensor EmbeddingBagBackward(const at::Tensor& grad,
                                const at::Tensor& indices,
                                const at::Tensor& offsets,
                                const at::Tensor& bags, const at::Tensor& sizes,
                                const at::Tensor& winners, int64_t rows,
                                bool by_frequency, int64_t mode, bool is_sparse,
                                const std::optional<at::Tensor>& weights,
                                int64_t padding_index) {
  if (is_sparse) {
    return at::_embedding_bag_sparse_backward(grad, indices, offsets, bags,
                                              sizes, rows, by_frequency, mode,
                                              weights, padding_index);
  }
  return RecordOp<at::_ops::_embedding_bag_backward>(
             {grad, indices, offsets, bags, sizes, winners, rows, by_frequency,
              mode, is_sparse, weights, padding_index})[0]
      .toTensor();
}

template <c10::DispatchKey kKey>
void Redispatch(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(kKey), stack);
}

// For kernels of PyTorch's that touch only metadata, or call other ops.
template <c10::DispatchKey kKey>
void ReuseCpuKernels(torch::Library& library,
                     std::initializer_list<const char*> ops) {
  for (const char* op : ops) {
    library.impl(
        op, torch::CppFunction::makeFromBoxedFunction<&Redispatch<kKey>>());
  }
}

// A backend-wide fallback is not enough: it has lower priority than the
// composite kernels, which are meant for dense tensors.
void FallBackForTheRest(torch::Library& library, c10::DispatchKey host,
                        c10::DispatchKey device) {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name :
       dispatcher.getRegistrationsForDispatchKey(host)) {
    if (name.getNamespace() == "aten" &&
        !dispatcher.findOp(name)->hasKernelForDispatchKey(device)) {
      library.impl(c10::toString(name).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<&Record>());
    }
  }
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_embedding_bag_backward", TORCH_FN(EmbeddingBagBackward));
  library.impl("_to_sparse", TORCH_FN(ToSparse));
  library.impl("_to_sparse_csr", TORCH_FN(ToSparseCsr));
}

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, library) {
  library.impl("_coalesce", TORCH_FN(Coalesce));
  library.impl("add.out", TORCH_FN(Add));
  library.impl("addmm", TORCH_FN(Addmm));
  library.impl("mul.out", TORCH_FN(Mul));
  library.impl("sparse_mask", TORCH_FN(Mask));
  // clang-format off
  ReuseCpuKernels<c10::DispatchKey::SparseCPU>(library, {
      "_sparse_coo_tensor_with_dims", "_sparse_coo_tensor_with_dims_and_tensors",
      "empty.memory_format", "empty_like", "zeros.out", "zero_", "clone",
      "copy_", "copy_sparse_to_sparse_", "resize_as_sparse_", "sparse_resize_",
      "sparse_resize_and_clear_", "sparse_dim", "dense_dim", "_nnz",
      "is_coalesced", "_coalesced_", "_indices", "_values", "indices", "values",
      "_to_dense", "unsqueeze", "permute", "sum", "sum.dim_IntList", "mm",
      "add.Tensor", "add_.Tensor", "sub.Tensor", "sub_.Tensor", "sub.out",
      "mul.Tensor", "mul_.Tensor", "div.Tensor", "div_.Tensor", "div.out",
      "neg", "neg_", "neg.out", "_to_sparse_csr", "_to_sparse_csc"});
  // clang-format on
  FallBackForTheRest(library, c10::DispatchKey::SparseCPU,
                     c10::DispatchKey::SparsePrivateUse1);
}

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, library) {
  library.impl("_sparse_mm_reduce_impl", TORCH_FN(MmReduce));
  library.impl("_sparse_mm_reduce_impl_backward", TORCH_FN(MmReduceBackward));
  library.impl("addmm", TORCH_FN(Addmm));
  library.impl("mm", TORCH_FN(Mm));
  // clang-format off
  ReuseCpuKernels<c10::DispatchKey::SparseCsrCPU>(library, {
      "empty.memory_format", "empty_like", "zero_", "clone", "copy_",
      "resize_as_sparse_", "sparse_dim", "dense_dim", "_nnz", "crow_indices",
      "col_indices", "ccol_indices", "row_indices", "values", "select.int"});
  // clang-format on
  FallBackForTheRest(library, c10::DispatchKey::SparseCsrCPU,
                     c10::DispatchKey::SparseCsrPrivateUse1);
}

}  // namespace
}  // namespace tarry::pytorch
