#include "frontend/torch/record/transfer.h"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/fill_ops.h>
#include <c10/util/Load.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <tuple>

#include "frontend/api/api.h"
#include "frontend/api/placement_api.h"
#include "frontend/torch/device/captured_graph.h"
#include "frontend/torch/device/pinned_memory.h"
#include "frontend/torch/device/stand_in.h"
#include "frontend/torch/device/storage.h"
#include "frontend/torch/interpreter/python.h"
#include "frontend/torch/record/record.h"

namespace tarry::pytorch {
namespace {

constexpr char kReading[] = "reading a tensor's value";

// A tensor's distinct elements in the order that they have in memory, which is
// the cheapest order in which to move them.
class Transfer {
 public:
  explicit Transfer(const at::Tensor& tensor)
      : tensor_(tensor),
        host_sizes_(tensor.sizes()),
        host_strides_(tensor.dim()) {
    c10::DimVector order(tensor.dim());
    std::iota(order.begin(), order.end(), 0);
    if (!tensor.is_contiguous()) {
      std::ranges::stable_sort(order, std::greater<>(),
                               [&](int64_t d) { return tensor.stride(d); });
    }
    for (int64_t d : order) {
      if (tensor.stride(d) == 0 && tensor.size(d) > 1) host_sizes_[d] = 1;
      sizes_.push_back(host_sizes_[d]);
      strides_.push_back(tensor.stride(d));
    }
    int64_t stride = 1;
    for (auto d = order.rbegin(); d != order.rend(); ++d) {
      host_strides_[*d] = stride;
      stride *= std::max<int64_t>(host_sizes_[*d], 1);
    }
    Describe();
  }

  const tarry_view& view() const { return view_; }

  // Whether `host` is on `device`, and laid out as the elements travel.
  bool Suits(const at::Tensor& host, c10::Device device = c10::kCPU) const {
    return host.device() == device && host.dtype() == tensor_.dtype() &&
           host.sizes() == tensor_.sizes() && host.sizes() == host_sizes_ &&
           host.strides() == host_strides_ && !host._is_zerotensor() &&
           host.is_conj() == tensor_.is_conj() &&
           host.is_neg() == tensor_.is_neg();
  }

  at::Tensor NewHostTensor() const {
    at::Tensor host = at::detail::empty_strided_cpu(host_sizes_, host_strides_,
                                                    tensor_.scalar_type());
    CopySignFlags(tensor_, host);
    return host;
  }

  at::Tensor NewGpuTensor(c10::Device gpu) const {
    at::Tensor staged = at::empty_strided(host_sizes_, host_strides_,
                                          tensor_.options().device(gpu));
    CopySignFlags(tensor_, staged);
    return staged;
  }

  void Read(const at::Tensor& host) const {
    CapturedGraph::Refuse(kReading);
    if (host.numel() > 0) Check(tarry_read(&view_, host.mutable_data_ptr()));
  }

  void Write(const at::Tensor& host) const {
    if (host.numel() > 0) Check(tarry_write(&view_, host.const_data_ptr()));
  }

 private:
  // A complex number travels as two reals, and any other foreign type as bytes.
  void Describe() {
    const c10::ScalarType type = c10::toRealValueType(tensor_.scalar_type());
    const c10::ScalarType part = DtypeOf(type) ? type : c10::kByte;
    const auto parts =
        static_cast<int64_t>(tensor_.itemsize() / c10::elementSize(part));
    if (parts > 1) {
      for (int64_t& stride : strides_) stride *= parts;
      sizes_.push_back(parts);
      strides_.push_back(1);
    }
    view_ = ViewOf(tensor_, DtypeOf(type).value_or(TARRY_U8));
    view_.rank = static_cast<int32_t>(sizes_.size());
    view_.sizes = sizes_.data();
    view_.strides = strides_.data();
    view_.offset *= parts;
  }

  const at::Tensor& tensor_;
  c10::DimVector host_sizes_, host_strides_, sizes_, strides_;
  tarry_view view_ = {};
};

// The first elements of `tensor` along each dimension.
at::Tensor LeadingSlice(const at::Tensor& tensor, c10::IntArrayRef sizes) {
  return tensor.as_strided(sizes, tensor.strides());
}

// tarry's GPU, if it can exchange memory with the tensor `other` directly.
std::optional<c10::Device> GpuBeside(const at::Tensor& other) {
  if (!other.is_cuda() || other.numel() == 0) return std::nullopt;
  const auto [device, refusal] = Lending::Get();
  return device.is_cuda() && refusal == nullptr ? std::optional(device)
                                                : std::nullopt;
}

// Returns false if the copy has to go through the host.
bool CopyToCuda(const at::Tensor& source, const at::Tensor& destination) {
  const std::unique_ptr<Loan> loan =
      GpuBeside(destination) ? Borrow(source, TARRY_READ) : nullptr;
  if (!loan) return false;
  destination.copy_(ViewLike(source, loan->storage()));
  loan->End();
  return true;
}

at::Tensor CopyFrom(const at::Tensor& source, const at::Tensor& destination,
                    bool non_blocking) {
  // CUDA's copy kernels, and `NewGpuTensor`, allocate by the device's name.
  const RealCudaScope real_cuda(source.is_cuda() || destination.is_cuda());
  if (CapturedGraph* graph = CapturedGraph::Current();
      graph && source.is_privateuseone() != destination.is_privateuseone() &&
      (non_blocking || destination.is_privateuseone())) {
    // As on CUDA, each replay reads pinned memory anew.
    const bool is_constant =
        source.is_cpu() && !IsPinned(source.const_data_ptr());
    graph->AddAction(
        [from =
             is_constant ? source.tensor_data().clone() : source.tensor_data(),
         to = destination.tensor_data()] { CopyFrom(from, to, false); });
  } else if (!destination.is_privateuseone()) {
    const Transfer transfer(source);
    if (transfer.Suits(destination)) {
      transfer.Read(destination);
    } else if (!CopyToCuda(source, destination)) {
      destination.copy_(Download(source));
    }
  } else if (source.is_privateuseone()) {
    RecordOp<at::_ops::copy_>({destination, source, false});
  } else if (source.sizes() == destination.sizes()) {
    at::assert_no_internal_overlap(destination);
    if (non_blocking) {
      const Transfer transfer(destination);
      if (transfer.Suits(source) && WritePinned(transfer.view(), source)) {
        return destination;
      }
    }
    Upload(source, destination);
  } else {
    // The device broadcasts for free.
    RecordOp<at::_ops::copy_>({destination, source.to(TheDevice()), false});
  }
  return destination;
}

template <typename T>
c10::Scalar ReadElement(const at::Tensor& self, tarry_dtype dtype) {
  CapturedGraph::Refuse(kReading);
  const tarry_view view = ViewOf(self, dtype);
  T element;
  Check(tarry_read(&view, &element));
  return c10::load(&element);
}

// The commonest dtypes need no tensor on the host.
c10::Scalar ReadScalar(const at::Tensor& self) {
  if (self.layout() == c10::kStrided && self.numel() == 1 && !self.is_neg()) {
    const c10::ScalarType type = self.scalar_type();
    if (type == c10::kBool) return ReadElement<bool>(self, TARRY_BOOL);
    if (type == c10::kLong) return ReadElement<int64_t>(self, TARRY_I64);
    if (type == c10::kFloat) return ReadElement<float>(self, TARRY_F32);
    if (type == c10::kDouble) return ReadElement<double>(self, TARRY_F64);
  }
  return Download(self).item();
}

bool Equal(const at::Tensor& self, const at::Tensor& other) {
  return self.sizes() == other.sizes() && self.eq(other).all().item().toBool();
}

// The one op that lets a tensor on the CPU take a value from the device.
at::Tensor& Fill(at::Tensor& self, const at::Tensor& value) {
  if (!self.is_privateuseone()) return self.fill_(Download(value));
  RecordOp<at::_ops::fill__Tensor>({self, value});
  return self;
}

// `part` is a contiguous CPU tensor, and each of `count` processes has its own.
at::Tensor FromParts(const at::Tensor& part, int64_t dim, int64_t count) {
  const std::optional<tarry_dtype> dtype = DtypeOf(part.scalar_type());
  TORCH_CHECK_TYPE(dtype, "tarry cannot split a tensor of ", part.dtype());
  c10::DimVector sizes(part.sizes());
  sizes[dim] *= count;
  at::Tensor whole =
      NewTensor(sizes, c10::contiguous_strides(sizes), part.scalar_type());
  const tarry_view view = ViewOf(whole, *dtype);
  Check(tarry_write_part(&view, static_cast<int32_t>(dim),
                         part.const_data_ptr()));
  return whole;
}

// A copy of a CPU tensor. See `tarry_stage`.
at::Tensor Stage(const at::Tensor& host) {
  at::Tensor staged = at::empty_like(host, host.options().device(TheDevice()));
  const Transfer transfer(staged);
  if (!transfer.Suits(host) || CapturedGraph::Current() != nullptr)
    return staged.copy_(host);
  if (host.numel() > 0)
    Check(tarry_stage(&transfer.view(), host.const_data_ptr()));
  return staged;
}

// A CPU or CUDA tensor in the memory of `tensor`. See `TARRY_SHARE`.
at::Tensor Share(const at::Tensor& tensor) {
  const std::unique_ptr<Loan> loan = Borrow(tensor, TARRY_SHARE);
  TORCH_CHECK(loan, "this tensor on 'tarry' has no memory to share");
  return ViewLike(tensor, loan->storage());
}

// The device of what `Share` returns, and why it would fail, if it would.
std::tuple<c10::Device, std::string> DescribeLending() {
  const auto [device, refusal] = Lending::Get();
  return {device, refusal != nullptr ? refusal : ""};
}

TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def("from_parts", FromParts);
  library.def("stage", Stage);
  library.def("share", Share);
  library.def("lending", DescribeLending);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("fill_.Tensor", TORCH_FN(Fill));
  library.impl("_copy_from", TORCH_FN(CopyFrom));
  library.impl("_local_scalar_dense", TORCH_FN(ReadScalar));
  library.impl("equal", TORCH_FN(Equal));
}

}  // namespace

void AssignSparse(const at::Tensor& source, const at::Tensor& destination) {
  if (source.is_sparse()) {
    destination.sparse_resize_and_clear_(source.sizes(), source.sparse_dim(),
                                         source.dense_dim());
  } else {
    destination.resize_as_sparse_(source.to(TheDevice()));
  }
  destination.copy_(source);
}

at::Tensor Download(const at::Tensor& tensor) {
  if (tensor.layout() != c10::kStrided) return tensor.cpu();
  const Transfer transfer(tensor);
  const at::Tensor host = transfer.NewHostTensor();
  transfer.Read(host);
  return host.sizes() == tensor.sizes() ? host : host.expand(tensor.sizes());
}

void Download(const at::Tensor& source, const at::Tensor& destination) {
  const Transfer transfer(source);
  if (transfer.Suits(destination)) return transfer.Read(destination);
  const at::Tensor host = transfer.NewHostTensor();
  transfer.Read(host);
  LeadingSlice(destination, host.sizes()).copy_(host);
}

void Upload(const at::Tensor& source, const at::Tensor& destination) {
  const Transfer transfer(destination);
  if (transfer.Suits(source)) return transfer.Write(source);
  if (const std::optional<c10::Device> gpu = GpuBeside(source)) {
    const at::Tensor staged = transfer.NewGpuTensor(*gpu);
    staged.copy_(LeadingSlice(source, staged.sizes()));
    if (Adopt(transfer.view(), staged.storage())) return;
  }
  const at::Tensor host = transfer.NewHostTensor();
  transfer.Write(host.copy_(LeadingSlice(source, host.sizes())));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it drops the source.
void HandOver(at::Tensor source, const at::Tensor& destination) {
  const Transfer transfer(destination);
  const c10::Storage& storage = source.storage();
  // A storage that cannot be resized belongs to another library, such as NumPy.
  const bool is_free =
      storage.use_count() == 1 && storage.resizable() &&
      c10::impl::cow::has_simple_data_ptr(*storage.unsafeGetStorageImpl());
  // The rest of a much larger storage would stay allocated.
  const bool is_whole =
      source.storage_offset() == 0 && storage.nbytes() <= 2 * source.nbytes();
  if (!is_free || !is_whole || !transfer.Suits(source, Lending::Get().device) ||
      !Adopt(transfer.view(), storage)) {
    Upload(source, destination);
  }
}

std::unique_ptr<Loan> Borrow(const at::Tensor& tensor, tarry_access access) {
  CapturedGraph::Refuse("a kernel that takes a tensor's address");
  return Loan::Take(Transfer(tensor).view(), tensor.storage().nbytes(), access);
}

}  // namespace tarry::pytorch
