#include "runtime/cpu/platform.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "runtime/cpu/attention.h"
#include "runtime/cpu/collectives.h"
#include "runtime/cpu/convolution.h"
#include "runtime/cpu/cores.h"
#include "runtime/cpu/loader.h"
#include "runtime/cpu/matmul.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/onednn.h"
#include "runtime/cpu/processor.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/topology.h"
#include "support/placement.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

using KernelFunction = void (*)(const int64_t* words, int64_t begin,
                                int64_t end);

// Enough to be worth a thread.
constexpr int64_t kCopyChunkBytes = 256 << 10;

class CpuDevice final : public Device {
 public:
  CpuDevice(const ClientOptions& options, int index, int threads,
            std::vector<int> cores, std::shared_ptr<Collectives> collectives)
      : Device(options.NameOf(index), HostMemoryFor(options)),
        index_(index),
        cores_(std::move(cores)),
        pool_(threads),
        onednn_(pool_),
        collectives_(std::move(collectives)) {}

  absl::Status Start() override {
    StayOn(cores_);
    return onednn_.Start();
  }
  bool uses_host_memory() const override { return true; }

  absl::Status Write(const std::byte* host, const Region& region,
                     std::byte* shard) override {
    region.Extract(host, shard);
    return absl::OkStatus();
  }

  absl::Status Read(const std::byte* shard, const Region& region,
                    std::byte* host) override {
    region.Insert(shard, host);
    return absl::OkStatus();
  }

  absl::Status Copy(const std::byte* from, std::byte* to,
                    int64_t bytes) override {
    if (from != to) pool_.Copy(from, to, bytes, kCopyChunkBytes);
    return absl::OkStatus();
  }

  absl::StatusOr<Routine> Prepare(const proto::Launch& launch,
                                  const proto::Kernel& kernel) override {
    auto it = kernels_.find(kernel.name());
    if (it == kernels_.end()) {
      ASSIGN_OR_RETURN(auto code, LoadFunction(kernel.code(), kernel.name()));
      it = kernels_.emplace(kernel.name(), std::move(code)).first;
    }
    std::vector<int64_t> words(launch.buffers_size());
    words.insert(words.end(), launch.integers().begin(),
                 launch.integers().end());
    return Routine{[this, words = std::move(words), tasks = launch.tasks(),
                    threads = launch.threads(),
                    function =
                        reinterpret_cast<KernelFunction>(it->second.get())](
                       Pointers pointers, std::byte*) mutable {
      std::ranges::transform(pointers, words.begin(), [](std::byte* pointer) {
        return reinterpret_cast<int64_t>(pointer);
      });
      pool_.Run(
          tasks,
          [&](int64_t begin, int64_t end) {
            function(words.data(), begin, end);
          },
          threads);
      return absl::OkStatus();
    }};
  }

  absl::StatusOr<Routine> Prepare(const proto::Matmul& matmul) override {
    return PrepareMatmul(onednn_, matmul);
  }

  absl::StatusOr<Routine> Prepare(
      const proto::Convolution& convolution) override {
    return PrepareConvolution(onednn_, convolution);
  }

  absl::StatusOr<Routine> Prepare(const proto::Attention& attention) override {
    return PrepareAttention(pool_, attention);
  }

  absl::StatusOr<Routine> Prepare(const proto::AllReduce& reduce) override {
    return collectives_->Prepare(reduce, index_, pool_);
  }

  absl::StatusOr<Routine> Prepare(const proto::AllGather& gather) override {
    return collectives_->Prepare(gather, index_);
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
  const std::vector<int> cores_;  // Empty for any.
  ThreadPool pool_;
  OneDnn onednn_;
  const std::shared_ptr<Collectives> collectives_;
  absl::flat_hash_map<std::string, std::shared_ptr<void>> kernels_;
  FaultRecord fault_;
};

}  // namespace

std::string IdentifyCores() {
  std::string machine;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> machine;
  cpu_set_t cores = {};
  sched_getaffinity(0, sizeof(cores), &cores);
  return machine.append(reinterpret_cast<const char*>(&cores), sizeof(cores));
}

absl::StatusOr<Platform> OpenPlatform(const ClientOptions& options) {
  if (options.mesh && !options.network) {
    return absl::FailedPreconditionError("CPU processes need a network");
  }
  const int device_count = options.device_count;
  const int on_these_cores = device_count * options.core_sharers;
  const int threads = std::max(1, UsableCores() / on_these_cores);
  Platform platform;
  platform.target.set_kind(proto::Target::CPU);
  platform.target.set_architecture("host");
  if (options.mesh) {
    const std::string own = IdentifyProcessor();
    ASSIGN_OR_RETURN(const auto all, Poll(*options.mesh, own));
    if (std::ranges::count(all, own) != std::ssize(all)) {
      // `AgreeOnTarget` then takes the oldest architecture of them all.
      platform.target.set_architecture(HostArchitecture());
      platform.target.set_mixed(true);
    }
  }
  platform.target.set_device_count(device_count);
  platform.target.set_core_count(threads);
  // Plans, and so results, follow the total, which is the same in every run.
  // Only the limit follows what other programs have left.
  const MemoryStatus memory = MemoryProbe().Read();
  platform.target.set_memory_bytes(memory.total_bytes / on_these_cores);
  const int64_t limit_bytes =
      std::min(memory.available_bytes + memory.own_bytes, memory.total_bytes) /
      on_these_cores;
  for (proto::DType dtype : FastDTypes()) {
    platform.target.add_matmul_dtypes(dtype);
    platform.target.add_convolution_dtypes(dtype);
  }
  const auto collectives = std::make_shared<Collectives>(
      device_count, options.mesh, options.network);
  // Devices keep waking each other, which would draw them onto the same cores.
  std::vector<int> cores;
  if (device_count > 1 && options.core_sharers == 1) cores = CoresByLocality();
  if (std::ssize(cores) < device_count) cores.clear();
  for (int i = 0; i < device_count; ++i) {
    const auto [first, count] =
        ShardRange(std::ssize(cores), 1, i, device_count);
    std::vector<int> own(cores.begin() + first, cores.begin() + first + count);
    platform.devices.push_back(std::make_unique<CpuDevice>(
        options, i, threads, std::move(own), collectives));
    platform.devices[i]->allocator().SetLimit(limit_bytes);
  }
  return platform;
}

}  // namespace tarry::runtime::cpu
