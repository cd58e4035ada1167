#include "runtime/client.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "runtime/allocator.h"
#include "runtime/calibrate.h"
#include "runtime/completion.h"
#include "runtime/cpu/platform.h"
#include "runtime/cuda/platform.h"
#include "runtime/device.h"
#include "runtime/program.h"
#include "runtime/region.h"
#include "runtime/threads.h"
#include "runtime/validate.h"
#include "runtime/worker.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// Enough for a few large batches, but not for a model that was uploaded once.
constexpr int64_t kHostCacheBytes = 512 << 20;

class ShardedArray final : public Array {
 public:
  explicit ShardedArray(ArrayType type, Buffer upload = nullptr)
      : type_(std::move(type)), upload_(std::move(upload)) {}

  const ArrayType& type() const override { return type_; }
  std::optional<Placement> placement() const override { return placement_; }

  // Null once placed.
  const Buffer& upload() const { return upload_; }
  const std::shared_ptr<Shard>& shard(int device) const {
    return shards_[device];
  }

  void Place(Placement placement, int device_count) {
    placement_ = placement;
    for (int device = 0; device < device_count; ++device) {
      shards_.push_back(std::make_shared<Shard>(
          Shard{.region = ShardRegion(type_.dtype, type_.sizes, placement,
                                      device, device_count),
                .host = upload_}));
    }
    upload_.reset();
  }

 private:
  const ArrayType type_;
  Buffer upload_;
  std::optional<Placement> placement_;
  absl::InlinedVector<std::shared_ptr<Shard>, 1> shards_;
};

ShardedArray& Sharded(const std::shared_ptr<Array>& array) {
  return static_cast<ShardedArray&>(*array);
}

ArrayType TypeOf(const proto::Tensor& tensor) {
  return {tensor.dtype(), {tensor.sizes().begin(), tensor.sizes().end()}};
}

std::string Describe(const ArrayType& type, Placement placement) {
  return absl::StrFormat("%s[%s] %s", proto::DType_Name(type.dtype),
                         absl::StrJoin(type.sizes, ", "),
                         placement.whole()
                             ? "whole"
                             : absl::StrCat("split along ", placement.dim,
                                            " in units of ", placement.unit));
}

Counters CountSteps(const proto::Executable& executable) {
  Counters counts{.executions = 1};
  for (const proto::Program& program : executable.programs()) {
    const auto raise = [&](int64_t& count, auto matches) {
      count = std::max<int64_t>(
          count, std::ranges::count_if(program.steps(), matches));
    };
    raise(counts.kernel_launches, &proto::Step::has_launch);
    raise(counts.library_calls, [](const proto::Step& step) {
      return step.has_matmul() || step.has_convolution();
    });
    raise(counts.collectives, IsCollective);
  }
  return counts;
}

// What is known of the executions that have ended.
class Ledger {
 public:
  explicit Ledger(int device_count) : dot_flops_(device_count) {}

  // A GPU runs ahead, and so only here is an execution known to have been void.
  void Settle(const Loaded& loaded, int64_t era, Outcome& outcome) {
    absl::MutexLock lock(mutex_);
    if (era == failed_era_) outcome = {SkippedError()};
    if (!outcome.status.ok()) {
      failed_era_ = era;
      return;
    }
    counters_.executions += loaded.counts.executions;
    counters_.kernel_launches += loaded.counts.kernel_launches;
    counters_.library_calls += loaded.counts.library_calls;
    counters_.collectives += loaded.counts.collectives;
    for (int device = 0; device < std::ssize(dot_flops_); ++device) {
      dot_flops_[device] += loaded.executable.programs(device).dot_flops();
    }
    counters_.dot_flops = std::ranges::max(dot_flops_);
  }

  Counters counters() const {
    absl::MutexLock lock(mutex_);
    return counters_;
  }

  void Reset() {
    absl::MutexLock lock(mutex_);
    counters_ = {};
    absl::c_fill(dot_flops_, 0);
  }

 private:
  mutable absl::Mutex mutex_;
  int64_t failed_era_ = -1;
  Counters counters_;
  std::vector<int64_t> dot_flops_;
};

class LocalClient final : public Client {
 public:
  explicit LocalClient(Platform platform)
      : target_(std::move(platform.target)),
        ledger_(device_count()),
        peers_(device_count()) {
    host_->SetCacheLimit(kHostCacheBytes);
    for (int i = 0; i < device_count(); ++i) {
      workers_.push_back(std::make_unique<Worker>(
          std::move(platform.devices[i]), i, device_count(), peers_));
    }
  }

  ~LocalClient() override {
    // No device may shut down while another still has work to share with it.
    if (last_event_ != nullptr) last_event_->Wait(absl::InfiniteDuration());
  }

  absl::Status Configure(const ClientOptions& options) {
    if (device_count() > 1) {
      ASSIGN_OR_RETURN(*target_.mutable_speeds(), Calibrate(*this));
      ResetCounters();
    }
    if (options.memory_limit.has_value()) {
      target_.set_memory_bytes(*options.memory_limit);
      for (const auto& worker : workers_) {
        worker->device().allocator().SetLimit(*options.memory_limit);
      }
    }
    return absl::OkStatus();
  }

  const proto::Target& target() const override { return target_; }

  std::vector<std::string> device_names() const override {
    std::vector<std::string> names;
    names.reserve(workers_.size());
    for (const auto& worker : workers_) {
      names.push_back(worker->device().name());
    }
    return names;
  }

  absl::StatusOr<std::shared_ptr<Array>> Upload(const ArrayType& type,
                                                const void* data) override {
    ASSIGN_OR_RETURN(const int64_t bytes, DenseBytes(type.dtype, type.sizes));
    ASSIGN_OR_RETURN(Buffer copy, host_->Allocate(bytes));
    std::copy_n(static_cast<const std::byte*>(data), bytes, copy.get());
    return std::make_shared<ShardedArray>(type, std::move(copy));
  }

  Download StartDownload(std::shared_ptr<Array> array) override {
    const ShardedArray& source = Sharded(array);
    const int64_t bytes = *DenseBytes(source.type().dtype, source.type().sizes);
    const absl::StatusOr<Buffer> whole = host_->Allocate(bytes);
    const Buffer data = whole.value_or(nullptr);

    // Each device has a part of a split array, and the first speaks for all on
    // a whole one.
    int senders = 0;
    if (const auto placement = source.placement(); data && placement) {
      senders = placement->whole() ? 1 : device_count();
    } else if (data) {
      std::copy_n(source.upload().get(), bytes, data.get());
    }
    auto completion = std::make_shared<Completion>(
        device_count(), [allocated = whole.status()](Outcome& outcome) {
          outcome.status.Update(allocated);
        });
    for (int i = 0; i < device_count(); ++i) {
      workers_[i]->Download(i < senders ? source.shard(i) : nullptr, data,
                            completion);
    }
    last_event_ = completion;
    return {.event = std::move(completion), .data = data};
  }

  absl::StatusOr<std::shared_ptr<LoadedExecutable>> Load(
      proto::Executable executable) override {
    RETURN_IF_ERROR(Validate(executable, target_));
    auto loaded = std::make_shared<Loaded>();
    loaded->has_checks = absl::c_any_of(
        executable.programs(),
        [](const proto::Program& program) { return program.checks_size(); });
    loaded->counts = CountSteps(executable);
    loaded->programs.resize(device_count());
    loaded->executable = std::move(executable);
    return loaded;
  }

  absl::StatusOr<Execution> Execute(
      std::shared_ptr<LoadedExecutable> executable,
      std::vector<std::shared_ptr<Array>> arguments,
      std::vector<uint64_t> scalars) override {
    const auto loaded = std::static_pointer_cast<Loaded>(executable);
    RETURN_IF_ERROR(PlaceArguments(loaded->executable, arguments, scalars));

    auto completion = std::make_shared<Completion>(
        device_count(), [this, loaded, era = era_](Outcome& outcome) {
          ledger_.Settle(*loaded, era, outcome);
        });
    Execution execution{.event = completion};
    execution.results.reserve(loaded->executable.results_size());
    for (const proto::Tensor& tensor : loaded->executable.results()) {
      auto result = std::make_shared<ShardedArray>(TypeOf(tensor));
      result->Place(PlacementOf(tensor), device_count());
      execution.results.push_back(std::move(result));
    }

    const std::vector<bool> repeated = FindRepeats(arguments);
    for (int i = 0; i < device_count(); ++i) {
      workers_[i]->Execute({.loaded = loaded,
                            .arguments = ShardsOf(arguments, i),
                            .results = ShardsOf(execution.results, i),
                            .repeated = repeated,
                            .scalars = scalars,
                            .era = era_},
                           completion);
    }
    last_event_ = std::move(completion);
    return execution;
  }

  void Recover() override { ++era_; }

  Counters counters() const override {
    Counters counters = ledger_.counters();
    for (const auto& worker : workers_) {
      counters.peak_bytes = std::max(counters.peak_bytes,
                                     worker->device().allocator().peak_bytes());
    }
    return counters;
  }

  void ResetCounters() override {
    ledger_.Reset();
    for (const auto& worker : workers_)
      worker->device().allocator().ResetPeak();
  }

 private:
  using Arrays = std::span<const std::shared_ptr<Array>>;

  int device_count() const { return target_.device_count(); }

  absl::Status PlaceArguments(const proto::Executable& executable,
                              Arrays arguments,
                              std::span<const uint64_t> scalars) const {
    if (std::ssize(arguments) != executable.parameters_size() ||
        std::ssize(scalars) != executable.scalar_count()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the executable takes %d arrays and %d scalars, not %d and %d",
          executable.parameters_size(), executable.scalar_count(),
          arguments.size(), scalars.size()));
    }
    for (int i = 0; i < executable.parameters_size(); ++i) {
      const proto::Tensor& parameter = executable.parameters(i);
      ShardedArray& argument = Sharded(arguments[i]);
      const Placement wanted = PlacementOf(parameter);
      const Placement found = argument.placement().value_or(wanted);
      if (found != wanted || argument.type().dtype != parameter.dtype() ||
          !absl::c_equal(argument.type().sizes, parameter.sizes())) {
        return absl::InvalidArgumentError(
            absl::StrFormat("argument %d is %s, but the executable takes %s", i,
                            Describe(argument.type(), found),
                            Describe(TypeOf(parameter), wanted)));
      }
      if (!argument.placement()) argument.Place(wanted, device_count());
    }
    return absl::OkStatus();
  }

  static std::vector<bool> FindRepeats(Arrays arrays) {
    std::vector<bool> repeated(arrays.size());
    absl::flat_hash_map<const Array*, size_t> first(arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i) {
      const auto [it, fresh] = first.try_emplace(arrays[i].get(), i);
      if (!fresh) repeated[i] = repeated[it->second] = true;
    }
    return repeated;
  }

  static std::vector<std::shared_ptr<Shard>> ShardsOf(Arrays arrays,
                                                      int device) {
    std::vector<std::shared_ptr<Shard>> shards;
    shards.reserve(arrays.size());
    for (const auto& array : arrays) {
      shards.push_back(Sharded(array).shard(device));
    }
    return shards;
  }

  proto::Target target_;
  // For uploads and downloads.
  const std::shared_ptr<Allocator> host_ =
      std::make_shared<Allocator>("the host", HostMemory());
  int64_t era_ = 0;
  std::shared_ptr<Event> last_event_;
  Ledger ledger_;
  Rendezvous peers_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> Client::Create(
    const ClientOptions& options) {
  if (options.device_count < 1) {
    return absl::InvalidArgumentError("a client needs at least one device");
  }
  ASSIGN_OR_RETURN(
      Platform platform,
      options.kind == proto::Target::CUDA
          ? cuda::OpenPlatform(options.device_count, options.cuda_library_dir)
          : cpu::OpenPlatform(options.device_count));
  auto client = std::make_unique<LocalClient>(std::move(platform));
  RETURN_IF_ERROR(client->Configure(options));
  return client;
}

}  // namespace tarry::runtime
