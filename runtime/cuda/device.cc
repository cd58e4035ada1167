#include "runtime/cuda/device.h"

#include <nvtx3/nvToolsExt.h>

#include <array>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "runtime/cuda/interop.h"
#include "runtime/cuda/library/attention.h"
#include "runtime/cuda/transfers.h"
#include "runtime/device/threads.h"
#include "support/environment.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// More executions than a client usually has in flight.
constexpr size_t kMostExecutionsInFlight = 4;
// Below this, all blocks run at once at any block size, so tuning is useless.
constexpr int64_t kLeastTunedThreads = 1 << 18;

// The device's thread issues work and runs ahead of the GPU. A second thread
// waits for each piece of work to finish, and runs its callback.
class CudaDevice final : public Device {
 public:
  CudaDevice(const std::string& name, int index, Libraries libraries,
             std::shared_ptr<Collectives> collectives, Switches switches,
             int64_t memory_bytes)
      : Device(name, DeviceMemory(libraries.context)),
        index_(index),
        context_(libraries.context),
        driver_(context_->driver()),
        transfers_(name, context_, memory_bytes, switches.uploads),
        interop_(NewInterop(context_, transfers_, switches)),
        fault_copies_(std::make_shared<Allocator>("the host's pinned memory",
                                                  PinnedMemory(context_))),
        libraries_(std::move(libraries)),
        collectives_(std::move(collectives)),
        switches_(switches),
        callbacks_(absl::StrCat("tarry events:", index)) {}

  // The libraries' handles are destroyed in their own context.
  ~CudaDevice() override {
    if (context_->stream() != nullptr) context_->MakeCurrent().IgnoreError();
  }

  absl::Status Start() override {
    RETURN_IF_ERROR(context_->Start());
    RETURN_IF_ERROR(transfers_.Start());
    ASSIGN_OR_RETURN(fault_, allocator().Allocate(sizeof(FaultRecord)));
    // Fills the cache now, since allocating after a collective could deadlock.
    std::array<Buffer, kMostExecutionsInFlight> cached;
    for (Buffer& copy : cached) {
      ASSIGN_OR_RETURN(copy, fault_copies_->Allocate(sizeof(FaultRecord)));
    }
    return absl::OkStatus();
  }

  bool uses_host_memory() const override { return false; }
  Interop& interop() override { return *interop_; }

  Buffer LendHostMemory(int64_t bytes) override {
    return transfers_.LendHostMemory(bytes);
  }

  void Prefetch(const Buffer& lent, int64_t bytes) override {
    transfers_.Prefetch(lent, bytes);
  }

  absl::Status Send(const Buffer& host, const ShardLayout& layout,
                    std::byte* shard) override {
    return transfers_.Send(host, layout, shard);
  }

  absl::Status Write(const std::byte* host, const ShardLayout& layout,
                     std::byte* shard) override {
    return transfers_.Write(host, layout, shard);
  }

  absl::Status Read(const std::byte* shard, const ShardLayout& layout,
                    std::byte* host) override {
    return transfers_.Read(
        shard, layout, host,
        shard == fault_.get() ? fault_copies_.get() : nullptr);
  }

  absl::Status Copy(const std::byte* from, std::byte* to,
                    int64_t bytes) override {
    if (bytes == 0 || from == to) return absl::OkStatus();
    return driver_.cuMemcpyDtoDAsync(DevicePointer(to), DevicePointer(from),
                                     bytes, context_->stream());
  }

  absl::StatusOr<Thunk> PrepareLaunch(const proto::Launch& launch,
                                      const proto::Kernel& kernel) override {
    ASSIGN_OR_RETURN(
        CUfunction function,
        context_->LoadKernel(kernel.name(), kernel.code().c_str()));
    if (launch.shared_bytes() > 0) {
      RETURN_IF_ERROR(driver_.cuFuncSetAttribute(
          function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          launch.shared_bytes()));
    }
    const auto thunk = [&](int parts) {
      const LaunchShape shape = {launch.tasks() * parts,
                                 launch.threads() / parts,
                                 launch.shared_bytes()};
      return Thunk{[this, function, shape, integers = launch.integers()](
                       Pointers pointers, std::byte*) {
        absl::InlinedVector<const void*, 32> words;
        for (std::byte* const& pointer : pointers) words.push_back(&pointer);
        for (const int64_t& integer : integers) words.push_back(&integer);
        return context_->Launch(function, shape, words);
      }};
    };
    if (launch.fewest_threads() <= 0 || launch.threads() <= 0 ||
        launch.tasks() < kLeastTunedThreads / launch.threads() ||
        launch.tasks() > INT32_MAX / launch.threads()) {
      return thunk(1);
    }
    std::vector<Candidate> shapes = {{"1", thunk(1)}};
    for (int parts = 2; launch.threads() / parts >= launch.fewest_threads();
         parts *= 2) {
      shapes.push_back({absl::StrCat(parts), thunk(parts)});
    }
    const std::string key =
        absl::StrCat(kernel.name(), " ", launch.tasks(), " ", launch.threads(),
                     " ", shapes.size(), ": ");
    return libraries_.tuner->ChooseShape(key, std::move(shapes));
  }

  absl::StatusOr<Thunk> PrepareCall(const proto::Step& call) override {
    return PrepareFromRegistry(Routines(), call, libraries_);
  }

  absl::StatusOr<Thunk> PrepareCallOr(const proto::Step& call,
                                      Thunk generated) override {
    return ChooseAttention(call, std::move(generated), libraries_);
  }

  absl::StatusOr<Thunk> PrepareCollective(
      const proto::Step& collective) override {
    proto::Step step = collective;
    if (!switches_.overlap) step.mutable_collective()->clear_overlapped_steps();
    return collectives_->Prepare(step, index_, *context_);
  }

  // NVTX is header-only, and loads the profiler that this variable names.
  bool is_profiled() const override {
    static const bool kIsProfiled = !Variable("NVTX_INJECTION64_PATH").empty();
    return kIsProfiled;
  }

  void Annotate(const char* name, absl::FunctionRef<void()> body) override {
    if (!is_profiled()) return body();
    nvtxRangePushA(name);
    body();
    nvtxRangePop();
  }

  bool launches_early() const override { return switches_.early_launch; }
  bool can_record() const override { return switches_.graphs; }

  absl::StatusOr<Recording> Record(
      absl::FunctionRef<absl::Status()> issue) override {
    return context_->Capture(issue);
  }

  std::unique_ptr<Stopwatch> NewStopwatch() override {
    return EventStopwatch(*context_);
  }

  std::byte* fault_record() override { return fault_.get(); }

  absl::Status ClearFault() override {
    static constexpr FaultRecord kClear;
    return Write(reinterpret_cast<const std::byte*>(&kClear),
                 {.row_bytes = sizeof(kClear)}, fault_.get());
  }

  absl::Status GuardCommit() override {
    if (!collectives_) return absl::OkStatus();
    return collectives_->ShareFlag(fault_.get(), index_, *context_);
  }

  void Finish(bool read_fault, Callback callback) override {
    auto fault = std::make_unique<FaultRecord>();
    absl::Status issued = transfers_.Join();
    if (read_fault && fault_ != nullptr) {
      issued.Update(Read(fault_.get(), {.row_bytes = sizeof(FaultRecord)},
                         reinterpret_cast<std::byte*>(fault.get())));
    }
    callbacks_.Push([this, event = RecordEvent(), issued = std::move(issued),
                     fault = std::move(fault), callback = std::move(callback),
                     transfers = transfers_.TakeIssued()]() mutable {
      absl::Status status = event.ok() ? Await(event->get()) : event.status();
      status.Update(issued);
      for (const auto& [staging, layout, host, landing] : transfers) {
        if (status.ok() && host != nullptr) layout.Insert(staging.get(), host);
      }
      transfers.clear();
      callback(std::move(status), *fault);
    });
  }

 private:
  absl::StatusOr<EventHandle> RecordEvent() const {
    if (context_->stream() == nullptr) {
      return absl::UnavailableError(absl::StrCat(name(), " did not start"));
    }
    ASSIGN_OR_RETURN(
        EventHandle event,
        context_->NewEvent(CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC));
    RETURN_IF_ERROR(driver_.cuEventRecord(event.get(), context_->stream()));
    return event;
  }

  absl::Status Await(CUevent event) const {
    RETURN_IF_ERROR(context_->MakeCurrent());
    Spin(
        [&] {
          return driver_.cuEventQuery.raw()(event) != CUDA_ERROR_NOT_READY;
        },
        kBriefSpin);
    return driver_.cuEventSynchronize(event);
  }

  const int index_;
  const std::shared_ptr<Context> context_;
  const Driver& driver_;
  Transfers transfers_;
  const std::unique_ptr<Interop> interop_;
  const std::shared_ptr<Allocator> fault_copies_;
  Libraries libraries_;
  const std::shared_ptr<Collectives> collectives_;  // Null for a lone device.
  const Switches switches_;
  Buffer fault_;
  WorkQueue callbacks_;
};

}  // namespace

std::unique_ptr<Device> NewDevice(const std::string& name, int index,
                                  Libraries libraries,
                                  std::shared_ptr<Collectives> collectives,
                                  Switches switches, int64_t memory_bytes) {
  return std::make_unique<CudaDevice>(name, index, std::move(libraries),
                                      std::move(collectives), switches,
                                      memory_bytes);
}

}  // namespace tarry::runtime::cuda
