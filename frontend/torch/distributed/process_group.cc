// The `torch.distributed` backend: each collective in terms of an exchange and
// ordinary ops. On the device all that is only recorded, and the tape keeps the
// order, so the work that a call returns is already complete.

#include <ATen/ATen.h>
#include <torch/library.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <string>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>
#include <utility>
#include <vector>

#include "frontend/api/api.h"
#include "frontend/torch/device/storage.h"
#include "frontend/torch/distributed/exchange.h"
#include "frontend/torch/interpreter/python.h"

namespace tarry::pytorch {
namespace {

using Tensors = std::vector<at::Tensor>;
using c10d::ReduceOp;

// Runs the ops of a collective with autograd and autocast disabled.
template <typename Body>
WorkPtr Complete(const Tensors& results, Body body) {
  const at::AutoDispatchBelowADInplaceOrView below;
  const c10::impl::ExcludeDispatchKeyGuard plain(c10::autocast_dispatch_keyset);
  body();
  auto future =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  future->markCompleted(results);
  return c10d::Work::create_from_future(future);
}

template <typename T>
T& Only(std::vector<T>& list) {
  TORCH_CHECK_VALUE(list.size() == 1,
                    "a rank has one device, but the call has ", list.size(),
                    " tensors or lists");
  return list[0];
}

// `value` has as many elements as `tensor`, in any shape.
void Store(const at::Tensor& tensor, const at::Tensor& value) {
  tensor.copy_(value.reshape(tensor.sizes()));
}

void RequireFit(const at::Tensor& tensor, int64_t count, const at::Tensor& like,
                const char* what) {
  TORCH_CHECK_VALUE(tensor.numel() == count && tensor.dtype() == like.dtype(),
                    what, " must have ", count, " elements of ", like.dtype(),
                    ", but has ", tensor.numel(), " of ", tensor.dtype());
}

// Views a flat tensor's bits as a dtype that the device has.
at::Tensor AsDeviceDtype(const at::Tensor& flat) {
  if (DtypeOf(flat.scalar_type())) return flat;
  return flat.resolve_conj().contiguous().view(c10::kByte);
}

// A flat tensor's bits as integers, since adding floats would change the bits
// of a NaN.
at::Tensor AsIntegers(const at::Tensor& flat) {
  at::Tensor bits = AsDeviceDtype(flat.resolve_neg());
  if (!bits.is_floating_point()) return bits;
  if (bits.element_size() == 2) return bits.contiguous().view(c10::kByte);
  return bits.view(bits.element_size() == 4 ? c10::kInt : c10::kLong);
}

at::Tensor Padded(const at::Tensor& flat, int64_t count) {
  if (flat.numel() == count) return flat;
  return at::cat({flat, flat.new_zeros({count - flat.numel()})});
}

at::Tensor Joined(const Tensors& tensors) {
  return at::cat(
      c10::fmap(tensors, [](const at::Tensor& t) { return t.reshape(-1); }));
}

// One row for each tensor, padded to `count` elements.
at::Tensor Stacked(const Tensors& tensors, int64_t count) {
  return at::stack(c10::fmap(tensors, [&](const at::Tensor& t) {
    return Padded(t.reshape(-1), count);
  }));
}

std::vector<int64_t> CountsOf(const Tensors& tensors) {
  return c10::fmap(tensors, [](const at::Tensor& t) { return t.numel(); });
}

class Backend final : public c10d::Backend {
 public:
  Backend(int rank, int size, Exchange exchange)
      : c10d::Backend(rank, size), exchange_(std::move(exchange)) {}

  const std::string getBackendName() const override { return "tarry"; }
  void setTimeout(std::chrono::milliseconds) override {}
  void shutdown() override { Check(tarry_launch_collectives()); }

  WorkPtr allreduce(Tensors& tensors,
                    const c10d::AllreduceOptions& options) override {
    const at::Tensor& tensor = Only(tensors);
    return Complete(tensors, [&] {
      tensor.copy_(Reduce("all_reduce", options.reduceOp, tensor));
    });
  }

  WorkPtr allreduce_coalesced(
      Tensors& tensors,
      const c10d::AllreduceCoalescedOptions& options) override {
    return Complete(tensors, [&] {
      for (const at::Tensor& tensor : tensors) {
        RequireFit(tensor, tensor.numel(), tensors[0], "each tensor");
      }
      const Tensors parts =
          Reduce("all_reduce", options.reduceOp, Joined(tensors))
              .split_with_sizes(CountsOf(tensors));
      for (size_t i = 0; i < parts.size(); ++i) Store(tensors[i], parts[i]);
    });
  }

  WorkPtr reduce(Tensors& tensors,
                 const c10d::ReduceOptions& options) override {
    const at::Tensor& tensor = Only(tensors);
    return Complete(tensors, [&] {
      const at::Tensor total =
          Reduce(NameWithRoot("reduce to", options.rootRank), options.reduceOp,
                 tensor);
      if (rank_ == options.rootRank) tensor.copy_(total);
    });
  }

  WorkPtr broadcast(Tensors& tensors,
                    const c10d::BroadcastOptions& options) override {
    const at::Tensor& tensor = Only(tensors);
    return Complete(tensors, [&] {
      Store(tensor, SendFromRoot("broadcast from", options.rootRank, tensor,
                                 /*scatters=*/false));
    });
  }

  WorkPtr scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                  const c10d::ScatterOptions& options) override {
    const at::Tensor& output = Only(outputs);
    const int64_t count = output.numel();
    return Complete(outputs, [&] {
      const bool gives = rank_ == options.rootRank;
      if (gives) RequireEach(Only(inputs), output);
      const at::Tensor all =
          gives ? Joined(inputs[0]) : output.new_empty({size_ * count});
      Store(output, SendFromRoot("scatter from", options.rootRank, all,
                                 /*scatters=*/true));
    });
  }

  WorkPtr gather(std::vector<Tensors>& outputs, Tensors& inputs,
                 const c10d::GatherOptions& options) override {
    const at::Tensor& input = Only(inputs);
    const Tensors list = rank_ == options.rootRank ? Only(outputs) : Tensors();
    return Complete(list, [&] {
      if (rank_ == options.rootRank) RequireEach(list, input);
      const at::Tensor all =
          Gather(NameWithRoot("gather to", options.rootRank), input);
      for (int i = 0; i < std::ssize(list); ++i) Store(list[i], all[i]);
    });
  }

  WorkPtr allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions&) override {
    const at::Tensor& input = Only(inputs);
    const Tensors& list = Only(outputs);
    return Complete(list, [&] {
      RequireOnePerRank(list, input);
      RequireFit(list[rank_], input.numel(), input, "this rank's output");
      const std::vector<int64_t> counts = CountsOf(list);
      const int64_t most = std::ranges::max(counts);
      const at::Tensor all = Gather(WithCounts("all_gather", counts),
                                    Padded(input.reshape(-1), most));
      for (int i = 0; i < size_; ++i) {
        Store(list[i], all[i].narrow(0, 0, counts[i]));
      }
    });
  }

  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions&) override {
    return Complete({output}, [&] {
      RequireFit(output, size_ * input.numel(), input, "the output");
      Store(output, Gather("all_gather", input));
    });
  }

  WorkPtr allgather_into_tensor_coalesced(
      Tensors& outputs, Tensors& inputs,
      const c10d::AllgatherOptions& options) override {
    return Complete(outputs, [&] {
      for (size_t i = 0; i < inputs.size(); ++i) {
        _allgather_base(outputs.at(i), inputs[i], options);
      }
    });
  }

  WorkPtr reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ReduceScatterOptions& options) override {
    const at::Tensor& output = Only(outputs);
    const Tensors& list = Only(inputs);
    return Complete(outputs, [&] {
      RequireOnePerRank(list, output);
      RequireFit(output, list[rank_].numel(), output, "the output");
      const std::vector<int64_t> counts = CountsOf(list);
      const at::Tensor total =
          Reduce(WithCounts("reduce_scatter", counts), options.reduceOp,
                 Stacked(list, std::ranges::max(counts)), /*scatters=*/true);
      Store(output, total.narrow(0, 0, counts[rank_]));
    });
  }

  WorkPtr _reduce_scatter_base(
      at::Tensor& output, at::Tensor& input,
      const c10d::ReduceScatterOptions& options) override {
    return Complete({output}, [&] {
      RequireFit(input, size_ * output.numel(), output, "the input");
      Store(output, Reduce("reduce_scatter", options.reduceOp, Rows(input),
                           /*scatters=*/true));
    });
  }

  WorkPtr reduce_scatter_tensor_coalesced(
      Tensors& outputs, Tensors& inputs,
      const c10d::ReduceScatterOptions& options) override {
    return Complete(outputs, [&] {
      for (size_t i = 0; i < inputs.size(); ++i) {
        _reduce_scatter_base(outputs.at(i), inputs[i], options);
      }
    });
  }

  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input,
                        std::vector<int64_t>& output_rows,
                        std::vector<int64_t>& input_rows,
                        const c10d::AllToAllOptions&) override {
    return Complete({output}, [&] {
      c10d::checkSplitSizes(input_rows, input, size_);
      c10d::checkSplitSizes(output_rows, output, size_);
      if (!input_rows.empty() || !output_rows.empty()) {
        return UnevenAllToAll(Split(output, output_rows),
                              Split(input, input_rows));
      }
      RequireFit(output, input.numel(), input, "the output");
      Store(output, AllToAll(Rows(input)));
    });
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions&) override {
    return Complete(outputs, [&] { UnevenAllToAll(outputs, inputs); });
  }

  WorkPtr barrier(const c10d::BarrierOptions&) override {
    return Complete({}, [&] {
      exchange_.Run("barrier", TARRY_SUM, at::zeros({1}, c10::kInt));
    });
  }

  WorkPtr send(Tensors& tensors, int to, int tag) override {
    return exchange_.Send(Only(tensors), to, tag);
  }
  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    return exchange_.Receive(Only(tensors), from, tag);
  }
  WorkPtr recvAnysource(Tensors& tensors, int tag) override {
    return exchange_.Receive(Only(tensors), -1, tag);
  }

 private:
  // A call's name holds everything that the ranks must agree on, except the
  // dtype and count of its elements.
  std::string NameWithRoot(const char* verb, int64_t root) const {
    TORCH_CHECK_VALUE(0 <= root && root < size_, "cannot ", verb, " rank ",
                      root, " in a group of ", size_);
    return c10::str(verb, " rank ", root);
  }

  static std::string WithCounts(const char* name, c10::IntArrayRef counts) {
    const auto [least, most] = std::ranges::minmax(counts);
    return least == most ? name : c10::str(name, " in parts ", counts);
  }

  void RequireOnePerRank(const Tensors& list, const at::Tensor& like) const {
    TORCH_CHECK_VALUE(std::ssize(list) == size_, "the list must have ", size_,
                      " tensors, one for each rank, but has ", list.size());
    for (const at::Tensor& tensor : list) {
      RequireFit(tensor, tensor.numel(), like, "each tensor of the list");
    }
  }

  void RequireEach(const Tensors& list, const at::Tensor& like) const {
    RequireOnePerRank(list, like);
    for (const at::Tensor& tensor : list) {
      RequireFit(tensor, like.numel(), like, "each tensor of the list");
    }
  }

  Tensors Split(const at::Tensor& tensor, c10::IntArrayRef rows) const {
    return rows.empty() ? tensor.tensor_split(size_)
                        : tensor.split_with_sizes(rows);
  }

  // One row for each rank.
  at::Tensor Rows(const at::Tensor& tensor) const {
    return tensor.reshape({size_, tensor.numel() / size_});
  }

  // An all-reduce or, with `scatters`, a reduce-scatter. In that case `input`
  // has a row for each rank, and each rank gets only the total of its own row.
  at::Tensor Reduce(const std::string& verb, const ReduceOp& op,
                    const at::Tensor& input, bool scatters = false) const {
    if (input.is_complex()) {
      TORCH_CHECK_VALUE(c10d::isComplexViewAsRealAllowed(op), verb,
                        " can only add complex numbers");
      return at::view_as_complex(
          Reduce(verb, op, at::view_as_real(input.resolve_conj()), scatters));
    }
    const auto with = [&](const char* op_name, tarry_collective kind,
                          const at::Tensor& terms) {
      return exchange_.Run(c10::str(verb, " with ", op_name),
                           !scatters              ? kind
                           : kind == TARRY_GATHER ? TARRY_ALL_TO_ALL
                                                  : Scattered(kind),
                           terms);
    };
    const auto bitwise = [&](const char* op_name, auto combine) {
      TORCH_CHECK_TYPE(!input.is_floating_point(), op_name, " needs integers");
      const Tensors terms = with(op_name, TARRY_GATHER, input).unbind();
      return std::accumulate(terms.begin() + 1, terms.end(), terms[0], combine);
    };
    switch (op.op_) {
      case ReduceOp::SUM:
        return with("SUM", TARRY_SUM, input);
      case ReduceOp::AVG:
        TORCH_CHECK_TYPE(input.dtype() != c10::kBool, "AVG needs numbers");
        return input.is_floating_point()
                   ? with("AVG", TARRY_SUM, input).div(size_)
                   : with("AVG", TARRY_SUM, input).div(size_, "trunc");
      case ReduceOp::PRODUCT:
        return with("PRODUCT", TARRY_PRODUCT, input);
      case ReduceOp::MIN:
        return with("MIN", TARRY_MINIMUM, input);
      case ReduceOp::MAX:
        return with("MAX", TARRY_MAXIMUM, input);
      case ReduceOp::BAND:
        return bitwise("BAND", std::bit_and<>());
      case ReduceOp::BOR:
        return bitwise("BOR", std::bit_or<>());
      case ReduceOp::BXOR:
        return bitwise("BXOR", std::bit_xor<>());
      default:
        return with("PREMUL_SUM", TARRY_SUM, Premultiplied(op, input));
    }
  }

  static at::Tensor Premultiplied(const ReduceOp& op, const at::Tensor& input) {
    const auto* factor = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(
        op.supplement_.get());
    TORCH_CHECK_VALUE(factor && input.is_floating_point(),
                      "PREMUL_SUM needs a factor and floating-point tensors");
    if (!factor->tensor_factor.defined()) return input * factor->double_factor;
    return input * factor->tensor_factor.reshape({});
  }

  // One flat row for each rank.
  at::Tensor Gather(const std::string& name, const at::Tensor& input) const {
    return exchange_.Run(name, TARRY_GATHER, AsDeviceDtype(input.reshape(-1)))
        .view(input.scalar_type());
  }

  // Row `r` of the result is this rank's row of rank `r`.
  at::Tensor AllToAll(const at::Tensor& rows) const {
    return exchange_
        .Run("all_to_all", TARRY_ALL_TO_ALL,
             Rows(AsDeviceDtype(rows.reshape(-1))))
        .view(rows.scalar_type());
  }

  // Returns the root's `tensor` flattened, or with `scatters` this rank's part.
  // It is sent as a sum of integers, to which the other ranks contribute zeros.
  at::Tensor SendFromRoot(const char* verb, int64_t root,
                          const at::Tensor& tensor, bool scatters) const {
    const std::string name =
        c10::str(NameWithRoot(verb, root), " of ", tensor.dtype());
    at::Tensor term = AsIntegers(tensor.reshape(-1));
    if (rank_ != root) term = at::zeros_like(term);
    return (scatters ? exchange_.Run(name, TARRY_SCATTERED_SUM, Rows(term))
                     : exchange_.Run(name, TARRY_SUM, term))
        .view(tensor.scalar_type());
  }

  // An all-to-all of parts that may differ, so their sizes are read back first.
  void UnevenAllToAll(const Tensors& outputs, const Tensors& inputs) const {
    RequireOnePerRank(inputs, inputs.at(0));
    RequireOnePerRank(outputs, inputs[0]);
    std::vector<int64_t> own = CountsOf(inputs);
    for (const at::Tensor& output : outputs) own.push_back(output.numel());
    const at::Tensor counts = Gather("all_to_all's sizes", at::tensor(own));
    const at::Tensor sent = counts.narrow(1, 0, size_);
    const at::Tensor expected = counts.narrow(1, size_, size_).t();
    if (!sent.equal(expected)) {
      const at::Tensor pair = sent.ne(expected).nonzero()[0];
      const int64_t from = pair[0].item<int64_t>(),
                    to = pair[1].item<int64_t>();
      TORCH_CHECK_VALUE(false, "in all_to_all, rank ", from, " sends ",
                        sent[from][to].item(), " elements to rank ", to,
                        ", which expects ", expected[from][to].item());
    }
    const at::Tensor all =
        AllToAll(Stacked(inputs, sent.max().item<int64_t>()));
    for (int i = 0; i < size_; ++i)
      Store(outputs[i], all[i].narrow(0, 0, outputs[i].numel()));
  }

  const Exchange exchange_;
};

// Gives `group` the backend for tensors on the device. `gloo` is a group of the
// same ranks, whose backend for the CPU carries what is not `recorded`. Without
// it, no rank may send to another.
void AddBackend(
    const c10::intrusive_ptr<c10d::ProcessGroup>& group,
    const std::optional<c10::intrusive_ptr<c10d::ProcessGroup>>& gloo,
    bool recorded) {
  const int size = group->getSize();
  const Exchange exchange(gloo ? (*gloo)->getBackend(c10::kCPU) : nullptr, size,
                          recorded);
  group->setBackend(
      kDeviceType, c10d::ProcessGroup::BackendType::CUSTOM,
      c10::make_intrusive<Backend>(group->getRank(), size, exchange));
}

// DistributedDataParallel warns of a device that has no timer. The phases that
// it would time are only recorded, so there is nothing to say of them.
class NoTimer final : public c10d::Timer {
 public:
  explicit NoTimer(c10::Device) {}
  std::optional<int64_t> measureDifference(Event, Event) override { return {}; }
};

using c10d::RegistererTimerRegistry;
using c10d::TimerRegistry;
C10_REGISTER_TYPED_CLASS(TimerRegistry, kDeviceType, NoTimer)

TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def("add_backend", AddBackend);
}

}  // namespace
}  // namespace tarry::pytorch
