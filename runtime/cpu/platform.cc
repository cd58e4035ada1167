#include "runtime/cpu/platform.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "oneapi/dnnl/dnnl_threadpool.h"
#include "runtime/cpu/collectives/collectives.h"
#include "runtime/cpu/library/onednn.h"
#include "runtime/cpu/loader.h"
#include "runtime/cpu/processor.h"
#include "runtime/cpu/registry.h"
#include "runtime/device/cores.h"
#include "runtime/device/host_memory.h"
#include "runtime/device/interop.h"
#include "runtime/device/thread_pool.h"
#include "runtime/distributed/topology.h"
#include "support/sharding.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

using KernelFunction = void (*)(const int64_t* words, int64_t begin,
                                int64_t end);

// The smallest copy that is worth another thread.
constexpr int64_t kCopyChunkBytes = 256 << 10;

// Some cores, and the threads that work on them.
struct Team {
  Team(int threads, std::vector<int> cores)
      : cores(std::move(cores)), pool(threads), onednn(pool) {}

  const std::vector<int> cores;  // Empty for any.
  ThreadPool pool;
  OneDnn onednn;
};

class CpuDevice final : public Device {
 public:
  // `all` has the cores of all the process's devices. It may be null.
  CpuDevice(const ClientOptions& options, const std::string& name, int index,
            std::unique_ptr<Team> own, std::unique_ptr<Team> all,
            std::shared_ptr<Collectives> collectives)
      : Device(name, HostMemoryFor(options)),
        index_(index),
        own_(std::move(own)),
        all_(std::move(all)),
        collectives_(std::move(collectives)) {}

  absl::Status Start() override {
    thread_ = std::this_thread::get_id();
    if (all_) RETURN_IF_ERROR(all_->onednn.Start());
    PinToCores(own_->cores);
    return own_->onednn.Start();
  }

  void UseAllCores(bool all) override {
    team_ = all && all_ ? all_.get() : own_.get();
    // A brief execution may run on the caller's thread, which plans nothing and
    // must keep its cores.
    if (std::this_thread::get_id() != thread_ ||
        std::exchange(joined_, team_) == team_) {
      return;
    }
    PinToCores(team_->cores);
    dnnl_threadpool_interop_set_max_concurrency(team_->pool.threads());
  }

  bool uses_host_memory() const override { return true; }
  bool launches_early() const override { return true; }
  Interop& interop() override { return interop_; }

  absl::Status Write(const std::byte* host, const ShardLayout& layout,
                     std::byte* shard) override {
    layout.Extract(host, shard);
    return absl::OkStatus();
  }

  absl::Status Read(const std::byte* shard, const ShardLayout& layout,
                    std::byte* host) override {
    layout.Insert(shard, host);
    return absl::OkStatus();
  }

  absl::Status Copy(const std::byte* from, std::byte* to,
                    int64_t bytes) override {
    if (from != to) team_->pool.Copy(from, to, bytes, kCopyChunkBytes);
    return absl::OkStatus();
  }

  absl::StatusOr<Thunk> PrepareLaunch(const proto::Launch& launch,
                                      const proto::Kernel& kernel) override {
    auto it = kernels_.find(kernel.name());
    if (it == kernels_.end()) {
      ASSIGN_OR_RETURN(auto code, LoadFunction(kernel.code(), kernel.name()));
      it = kernels_.emplace(kernel.name(), std::move(code)).first;
    }
    std::vector<int64_t> words(launch.buffers_size());
    words.insert(words.end(), launch.integers().begin(),
                 launch.integers().end());
    return Thunk{[pool = &team_->pool, words = std::move(words),
                  tasks = launch.tasks(), threads = launch.threads(),
                  function =
                      reinterpret_cast<KernelFunction>(it->second.get())](
                     Pointers pointers, std::byte*) mutable {
      std::ranges::transform(pointers, words.begin(), [](std::byte* pointer) {
        return reinterpret_cast<int64_t>(pointer);
      });
      pool->Run(
          tasks,
          [&](int64_t begin, int64_t end) {
            function(words.data(), begin, end);
          },
          threads);
      return absl::OkStatus();
    }};
  }

  absl::StatusOr<Thunk> PrepareCall(const proto::Step& call) override {
    return PrepareFromRegistry(Routines(), call, team_->onednn);
  }

  absl::StatusOr<Thunk> PrepareCollective(
      const proto::Step& collective) override {
    return collectives_->Prepare(collective, index_, own_->pool);
  }

  std::byte* fault_record() override {
    return reinterpret_cast<std::byte*>(&fault_);
  }

  absl::Status ClearFault() override {
    fault_ = {};
    return absl::OkStatus();
  }

  absl::Status GuardCommit() override {
    if (fault_.failed == 0) return absl::OkStatus();
    return absl::AbortedError("a check failed");
  }

  void Finish(bool read_fault, Callback callback) override {
    callback(absl::OkStatus(), read_fault ? fault_ : FaultRecord{});
  }

 private:
  const int index_;
  const std::unique_ptr<Team> own_, all_;
  Team* team_ = own_.get();    // For the work that is issued now.
  Team* joined_ = own_.get();  // The one that `thread_` is set up for.
  std::thread::id thread_;
  const std::shared_ptr<Collectives> collectives_;
  absl::flat_hash_map<std::string, std::shared_ptr<void>> kernels_;
  FaultRecord fault_;
  Interop interop_;
};

class CpuPlatform final : public Platform {
 public:
  std::string_view name() const override { return "cpu"; }
  std::string_view noun() const override { return "CPU"; }

  absl::StatusOr<std::string> Identify(const ClientOptions&) const override {
    std::string machine;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> machine;
    cpu_set_t cores = {};
    sched_getaffinity(0, sizeof(cores), &cores);
    return machine.append(reinterpret_cast<const char*>(&cores), sizeof(cores));
  }

  absl::Status Claim(const DeviceRequest& request,
                     ClientOptions& options) const override {
    options.device_count = request.count.value_or(1) /
                           (request.counts_for_host() ? request.hostmates : 1);
    options.core_sharers = request.sharers;
    return absl::OkStatus();
  }

  absl::StatusOr<OpenDevices> Open(
      const ClientOptions& options,
      std::span<const std::string> names) const override;

  std::optional<proto::Hardware> HardwareNamed(
      std::string_view name) const override {
    return ProcessorNamed(name);
  }
  std::string ListHardware() const override { return ListProcessors(); }
  std::string NameOf(const proto::Hardware& hardware) const override {
    return hardware.architecture();
  }
  proto::Hardware Portable(proto::Hardware open) const override {
    proto::Hardware hardware = *ProcessorNamed(HostArchitecture());
    *hardware.mutable_libraries() = open.libraries();
    return hardware;
  }
  bool Covers(const std::string& present,
              const std::string& needed) const override {
    return ArchitectureCovers(present, needed);
  }
};

absl::StatusOr<OpenDevices> CpuPlatform::Open(
    const ClientOptions& options, std::span<const std::string> names) const {
  if (options.mesh && !options.network) {
    return absl::FailedPreconditionError("CPU processes need a network");
  }
  const int device_count = options.device_count;
  const int on_these_cores = device_count * options.core_sharers;
  const int threads = std::max(1, UsableCores() / on_these_cores);
  // Outside a mesh, the first device runs a graph with nothing split alone.
  const int most_threads =
      options.mesh ? threads
                   : std::max(1, UsableCores() / options.core_sharers);
  OpenDevices open;
  open.hardware.set_architecture("host");
  if (options.mesh) {
    const std::string own = IdentifyProcessor();
    ASSIGN_OR_RETURN(const auto all, AllOffers(*options.mesh, own));
    if (std::ranges::count(all, own) != std::ssize(all)) {
      // `AgreeOnTarget` then takes the oldest architecture of them all.
      open.hardware.set_architecture(HostArchitecture());
      open.mixed = true;
    }
  }
  open.hardware.set_core_count(most_threads);
  // Planning uses the total memory, so that results are the same in every run.
  // Only the allocator's limit depends on how much memory is free.
  const MemoryStatus memory = MemoryProbe().Read();
  open.hardware.set_memory_bytes(memory.total_bytes / on_these_cores);
  const int64_t limit_bytes =
      std::min(memory.available_bytes + memory.own_bytes, memory.total_bytes) /
      on_these_cores;
  AddOneDnn(open.hardware, HasIsa(dnnl_cpu_isa_avx512_core),
            HasIsa(dnnl_cpu_isa_avx512_core_fp16));
  ASSIGN_OR_RETURN(const auto collectives, Collectives::Create(options));
  // Pin the devices: they wake each other, so Linux would put them on one core.
  std::vector<int> cores;
  if (device_count > 1 && options.core_sharers == 1) cores = CoresByLocality();
  if (std::ssize(cores) < device_count) cores.clear();
  for (int i = 0; i < device_count; ++i) {
    const auto [first, count] =
        ShardRange(std::ssize(cores), 1, i, device_count);
    std::vector<int> own(cores.begin() + first, cores.begin() + first + count);
    open.devices.push_back(std::make_unique<CpuDevice>(
        options, names[i], i, std::make_unique<Team>(threads, std::move(own)),
        i == 0 && most_threads > threads
            ? std::make_unique<Team>(most_threads, cores)
            : nullptr,
        collectives));
    open.devices[i]->allocator().SetLimit(limit_bytes);
  }
  return open;
}

}  // namespace

const Platform& GetPlatform() {
  static const absl::NoDestructor<CpuPlatform> platform;
  return *platform;
}

}  // namespace tarry::runtime::cpu
