#include "frontend/torch/distributed/exchange.h"

#include <ATen/ATen.h>

#include <chrono>
#include <exception>
#include <future>
#include <thread>
#include <vector>

#include "frontend/torch/device/captured_graph.h"
#include "frontend/torch/device/storage.h"
#include "frontend/torch/interpreter/python.h"

namespace tarry::pytorch {
namespace {

constexpr std::chrono::milliseconds kPollInterval(50);
constexpr int64_t kMaxCallNameBytes = 128;

at::Tensor BytesOf(const at::Tensor& dense) {
  return dense.view(-1).view(c10::kByte);
}

at::Tensor OnHost(const at::Tensor& tensor) {
  return tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
}

// Gloo usually notices a lost rank first, but only the mesh can name that rank.
// So Gloo's errors are replaced by the mesh's.
template <typename Body>
auto WithMeshErrors(const std::string& name, Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    Check(tarry_mesh_status((name + ": " + error.what()).c_str()));
    throw;
  }
}

// Gloo cannot tell that a rank has stopped, and its waits cannot be polled. So
// a thread does the wait, and keeps `gloo` alive if the caller gives up.
std::shared_future<void> WaitOnThread(
    const c10::intrusive_ptr<c10d::Backend>& gloo, const WorkPtr& work) {
  std::packaged_task<void()> wait([gloo, work] { work->wait(); });
  std::shared_future<void> ended = wait.get_future();
  std::thread(std::move(wait)).detach();
  return ended;
}

void Await(const std::string& name, const std::shared_future<void>& ended,
           std::chrono::milliseconds timeout = kNoTimeout) {
  using Clock = std::chrono::steady_clock;
  Check(tarry_launch_collectives());
  const Clock::time_point start = Clock::now();
  // `wait_for` needs a newer libstdc++ than the wheel may ask of its host.
  while (ended.wait_until(std::chrono::system_clock::now() + kPollInterval) !=
         std::future_status::ready) {
    Check(tarry_mesh_status(nullptr));
    TORCH_CHECK(timeout <= kNoTimeout || Clock::now() - start < timeout, name,
                " timed out after ", timeout.count(), " ms");
  }
  WithMeshErrors(name, [&] { ended.get(); });
}

// A message to or from one rank. What arrives is stored when it is waited for.
class Message final : public c10d::Work {
 public:
  Message(std::string name, c10::intrusive_ptr<c10d::Backend> gloo,
          WorkPtr work, at::Tensor arriving = {}, at::Tensor destination = {})
      : name_(std::move(name)),
        gloo_(std::move(gloo)),
        work_(std::move(work)),
        arriving_(std::move(arriving)),
        destination_(std::move(destination)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    if (isCompleted()) return true;
    if (!ended_.valid()) ended_ = WaitOnThread(gloo_, work_);
    Await(name_, ended_, timeout);
    if (destination_.defined()) destination_.detach().copy_(arriving_);
    finish();
    return true;
  }

  int sourceRank() const override { return work_->sourceRank(); }

 private:
  const std::string name_;
  const c10::intrusive_ptr<c10d::Backend> gloo_;
  const WorkPtr work_;
  const at::Tensor arriving_, destination_;
  std::shared_future<void> ended_;
};

at::Tensor Combine(tarry_collective kind, const at::Tensor& a,
                   const at::Tensor& b) {
  const auto is = [&](tarry_collective reduce) {
    return kind == reduce || kind == Scattered(reduce);
  };
  if (is(TARRY_SUM)) return a + b;
  if (is(TARRY_PRODUCT)) return a * b;
  return is(TARRY_MINIMUM) ? a.minimum(b) : a.maximum(b);
}

at::Tensor Record(const std::string& name, tarry_collective kind,
                  tarry_dtype dtype, const at::Tensor& input,
                  c10::IntArrayRef sizes) {
  const at::Tensor from = input.to(TheDevice()).resolve_neg();
  const at::Tensor to = from.new_empty(sizes);
  const auto record = [=] {
    const tarry_view source = ViewOf(from, dtype), target = ViewOf(to, dtype);
    Check(tarry_record_collective(name.c_str(), kind, &source, &target));
  };
  if (CapturedGraph* graph = CapturedGraph::Current()) {
    graph->AddAction(record);
  } else {
    record();
  }
  return to.to(input.device());
}

}  // namespace

at::Tensor Exchange::Run(const std::string& name, tarry_collective kind,
                         const at::Tensor& input) const {
  const std::optional<tarry_dtype> dtype = DtypeOf(input.scalar_type());
  TORCH_CHECK_TYPE(dtype, name, " cannot combine tensors of ", input.dtype());
  c10::DimVector sizes(input.sizes());
  if (kind == TARRY_GATHER) sizes.insert(sizes.begin(), size_);
  if (kind >= TARRY_SCATTERED_SUM) sizes.erase(sizes.begin());
  if (size_ == 1) return input.reshape(sizes);
  if (input.numel() == 0) {
    // An empty tensor still takes part, since another rank's may not be empty.
    Run(name + " of no elements", kind,
        input.new_zeros({kind > TARRY_GATHER ? size_ : 1}));
    return input.new_empty(sizes);
  }
  if (recorded_) return Record(name, kind, *dtype, input, sizes);
  return RunOnHost(name, kind, OnHost(input)).to(input.device());
}

at::Tensor Exchange::RunOnHost(const std::string& name, tarry_collective kind,
                               const at::Tensor& input) const {
  RequireSameCall(
      c10::str(name, " of ", input.numel(), " ", input.scalar_type()));
  if (kind == TARRY_SUM && input.element_size() >= 4) {
    std::vector<at::Tensor> sum = {input.clone()};
    Await(name, WaitOnThread(gloo_, gloo_->allreduce(sum)));
    return sum[0];
  }
  // Gloo lacks some of the narrow types, and its min and max drop NaNs.
  at::Tensor all = kind > TARRY_GATHER ? AllToAllOnHost(name, input)
                                       : GatherOnHost(name, input);
  if (kind == TARRY_GATHER || kind == TARRY_ALL_TO_ALL) return all;
  at::Tensor total = all[0];
  for (int rank = 1; rank < size_; ++rank) {
    total = Combine(kind, total, all[rank]);
  }
  return total;
}

at::Tensor Exchange::GatherOnHost(const std::string& name,
                                  const at::Tensor& input) const {
  c10::DimVector sizes(input.sizes());
  sizes.insert(sizes.begin(), size_);
  at::Tensor all = input.new_empty(sizes);
  at::Tensor to = BytesOf(all), from = BytesOf(input);
  Await(name, WaitOnThread(gloo_, gloo_->_allgather_base(to, from)));
  return all;
}

at::Tensor Exchange::AllToAllOnHost(const std::string& name,
                                    const at::Tensor& input) const {
  at::Tensor received = at::empty_like(input);
  at::Tensor to = BytesOf(received), from = BytesOf(input);
  std::vector<int64_t> evenly;
  Await(name,
        WaitOnThread(gloo_, gloo_->alltoall_base(to, from, evenly, evenly)));
  return received;
}

// Without this check, Gloo would match up different calls, or abort the
// process.
void Exchange::RequireSameCall(const std::string& call) const {
  const at::Tensor own = at::zeros({kMaxCallNameBytes}, c10::kByte);
  call.copy(static_cast<char*>(own.data_ptr()), kMaxCallNameBytes - 1);
  const at::Tensor all = GatherOnHost(call, own);
  const auto call_of = [&](int rank) {
    return std::string(static_cast<const char*>(all[rank].data_ptr()));
  };
  for (int rank = 1; rank < size_; ++rank) {
    TORCH_CHECK(
        call_of(rank) == call_of(0),
        "the ranks' collectives do not match: rank 0 of the group calls ",
        call_of(0), ", and rank ", rank, " calls ", call_of(rank));
  }
}

WorkPtr Exchange::Send(const at::Tensor& tensor, int to, int tag) const {
  std::vector<at::Tensor> bytes = {BytesOf(OnHost(tensor))};
  const std::string name = c10::str("send to rank ", to);
  WorkPtr work =
      WithMeshErrors(name, [&] { return gloo_->send(bytes, to, tag); });
  return c10::make_intrusive<Message>(name, gloo_, std::move(work));
}

WorkPtr Exchange::Receive(const at::Tensor& tensor, int from, int tag) const {
  const at::Tensor arriving =
      at::empty(tensor.sizes(), tensor.options().device(c10::kCPU));
  std::vector<at::Tensor> bytes = {BytesOf(arriving)};
  const std::string name =
      from < 0 ? "recv" : c10::str("recv from rank ", from);
  WorkPtr work = WithMeshErrors(name, [&] {
    return from < 0 ? gloo_->recvAnysource(bytes, tag)
                    : gloo_->recv(bytes, from, tag);
  });
  return c10::make_intrusive<Message>(name, gloo_, std::move(work), arriving,
                                      tensor);
}

}  // namespace tarry::pytorch
