#include "runtime/client.h"

#include <algorithm>
#include <deque>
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
#include "runtime/cpu/cores.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/platform.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/cuda/platform.h"
#include "runtime/device.h"
#include "runtime/program.h"
#include "runtime/quorum.h"
#include "runtime/region.h"
#include "runtime/threads.h"
#include "runtime/topology.h"
#include "runtime/validate.h"
#include "runtime/worker.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// Enough for a few large batches, but not for a model that was uploaded once.
constexpr int64_t kHostCacheBytes = 512 << 20;
// One thread copies a batch more slowly than the bus carries it.
constexpr int kMostCopiers = 8;
constexpr int64_t kUploadChunkBytes = 1 << 20;
// Of each device's memory, for downloading an array that is split over a mesh.
constexpr int64_t kCollectionBytes = 16 << 20;
constexpr int64_t kCollectionsInLimit = 16;

// One for each device: see `Allocator::Reserve`.
using Reservations = absl::InlinedVector<std::shared_ptr<void>, 1>;

class ShardedArray final : public Array {
 public:
  explicit ShardedArray(ArrayType type, Buffer upload = nullptr,
                        Reservations reservations = {})
      : type_(std::move(type)),
        upload_(std::move(upload)),
        reservations_(std::move(reservations)) {}

  const ArrayType& type() const override { return type_; }
  std::optional<Placement> placement() const override { return placement_; }

  // Null once placed for good.
  const Buffer& upload() const { return upload_; }
  const std::shared_ptr<Shard>& shard(int device) const {
    return shards_[device];
  }

  // `local` are this process's among the `device_count` devices.
  void Place(Placement placement, Range local, int device_count) {
    placement_ = placement;
    for (int device = 0; device < local.size; ++device) {
      shards_.push_back(std::make_shared<Shard>(Shard{
          .region =
              ShardRegion(type_.dtype, type_.sizes, placement,
                          static_cast<int>(local.begin + device), device_count),
          .host = upload_,
          .reservation =
              reservations_.empty() ? nullptr : reservations_[device]}));
    }
    reservations_.clear();
  }
  // Gives a shard to each device that a solo execution has left without one.
  // Returns whether `execution` may be the one to fill them.
  bool Spread(int count, const std::shared_ptr<Event>& execution) {
    while (std::ssize(shards_) < count) {
      shards_.push_back(std::make_shared<Shard>(
          Shard{.region = shards_[0]->region, .original = shards_[0]}));
      spreader_ = execution;
    }
    if (spreader_ && spreader_->Wait(absl::ZeroDuration())) {
      spreader_ = spreader_->status().ok() ? nullptr : execution;
    }
    return spreader_ != nullptr;
  }
  void ConfirmPlacement() { upload_.reset(); }
  void RevokePlacement() {
    placement_.reset();
    shards_.clear();
  }

  // Takes the shards from a tensor that has only those of this process.
  void Feed(const ArrayType& part_type, const Buffer& part) {
    const int count = static_cast<int>(shards_.size());
    for (int device = 0; device < count; ++device) {
      shards_[device]->region = ShardRegion(part_type.dtype, part_type.sizes,
                                            *placement_, device, count);
      shards_[device]->host = part;
    }
  }

 private:
  const ArrayType type_;
  Buffer upload_;
  Reservations reservations_;  // Until the shards take them over.
  std::optional<Placement> placement_;
  absl::InlinedVector<std::shared_ptr<Shard>, 1> shards_;
  std::shared_ptr<Event> spreader_;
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
      return step.has_matmul() || step.has_convolution() ||
             step.has_attention();
    });
    raise(counts.collectives, IsCollective);
  }
  return counts;
}

// Whether all devices would compute the very same.
bool IsRedundant(const proto::Executable& executable) {
  const auto whole = [](const proto::Tensor& tensor) {
    return PlacementOf(tensor).whole();
  };
  const auto& programs = executable.programs();
  if (programs.size() < 2 ||
      absl::c_any_of(programs[0].steps(), IsCollective) ||
      !absl::c_all_of(executable.parameters(), whole) ||
      !absl::c_all_of(executable.results(), whole)) {
    return false;
  }
  const std::string first = programs[0].SerializeAsString();
  return std::all_of(
      programs.begin() + 1, programs.end(),
      [&](const auto& other) { return other.SerializeAsString() == first; });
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
      dot_flops_[device] +=
          loaded.executable.programs(loaded.ProgramOf(device)).dot_flops();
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
  LocalClient(Platform platform, const ClientOptions& options)
      : options_(options),
        target_(std::move(platform.target)),
        ledger_(device_count()),
        quorum_(device_count(), options.mesh) {
    host_->SetCacheLimit(kHostCacheBytes);
    for (int i = 0; i < device_count(); ++i) {
      workers_.push_back(std::make_unique<Worker>(
          std::move(platform.devices[i]), i, device_count(), quorum_));
    }
  }

  ~LocalClient() override {
    // No device may shut down while another still has work to share with it.
    if (last_event_ != nullptr) last_event_->Wait(absl::InfiniteDuration());
  }

  absl::Status Configure() {
    if (target_.device_count() > 1 && options_.speeds) {
      *target_.mutable_speeds() = *options_.speeds;
    } else if (target_.device_count() > 1 && options_.measures_speeds) {
      ASSIGN_OR_RETURN(*target_.mutable_speeds(), Calibrate(*this, mesh()));
      ResetCounters();
    }
    if (options_.memory_limit.has_value()) {
      target_.set_memory_bytes(*options_.memory_limit);
      for (const auto& worker : workers_) {
        worker->device().allocator().SetLimit(*options_.memory_limit);
      }
    }
    return absl::OkStatus();
  }

  const proto::Target& target() const override { return target_; }

  std::vector<std::string> device_names() const override {
    return options_.DeviceNames();
  }

  absl::StatusOr<std::shared_ptr<Array>> Upload(const ArrayType& type,
                                                const void* data) override {
    ASSIGN_OR_RETURN(Reservations reservations, ReserveFor(type));
    ASSIGN_OR_RETURN(Buffer copy, CopyOf(type, data));
    return std::make_shared<ShardedArray>(type, std::move(copy),
                                          std::move(reservations));
  }

  absl::StatusOr<std::shared_ptr<Array>> UploadPart(const ArrayType& type,
                                                    int64_t dim,
                                                    const void* data) override {
    if (mesh() == nullptr || dim < 0 || dim >= std::ssize(type.sizes) ||
        type.sizes[dim] % target_.device_count() != 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("a mesh's devices cannot have equal parts of ",
                       Describe(type, {dim})));
    }
    ArrayType part_type = type;
    part_type.sizes[dim] /= mesh()->count();
    ASSIGN_OR_RETURN(Reservations reservations, ReserveFor(type));
    ASSIGN_OR_RETURN(const Buffer part, CopyOf(part_type, data));
    auto array =
        std::make_shared<ShardedArray>(type, nullptr, std::move(reservations));
    Place(*array, {dim});
    array->Feed(part_type, part);
    return array;
  }

  absl::StatusOr<std::shared_ptr<Array>> Duplicate(
      const Array& upload) override {
    if (upload.placement()) {
      return absl::FailedPreconditionError("the array is on the devices");
    }
    return Upload(upload.type(),
                  static_cast<const ShardedArray&>(upload).upload().get());
  }

  Download StartDownload(std::shared_ptr<Array> array,
                         uint64_t fingerprint) override {
    const ShardedArray& source = Sharded(array);
    const int64_t bytes = *DenseBytes(source.type().dtype, source.type().sizes);
    const absl::StatusOr<Buffer> whole = host_->Allocate(bytes);
    const Buffer data = whole.value_or(nullptr);
    if (mesh() && !source.placement().value_or(Placement()).whole()) {
      return Collect(source, fingerprint, data);
    }

    // Each device has a part of a split array, and the first speaks for all on
    // a whole one.
    int senders = 0;
    if (const auto placement = source.placement(); data && placement) {
      senders = placement->whole() ? 1 : device_count();
    } else if (data) {
      std::copy_n(source.upload().get(), bytes, data.get());
    }
    const int involved = Involved(/*solo=*/senders <= 1 && shares_memory());
    auto completion = std::make_shared<Completion>(
        involved, [allocated = whole.status()](Outcome& outcome) {
          outcome.status.Update(allocated);
        });
    for (int i = 0; i < involved; ++i) {
      workers_[i]->Download(i < senders ? source.shard(i) : nullptr, data,
                            completion);
    }
    NoteQueued(completion, involved);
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
    loaded->solo = shares_memory() && IsRedundant(executable);
    loaded->programs.resize(device_count());
    loaded->replays = std::vector<std::optional<Replay>>(device_count());
    loaded->executable = std::move(executable);
    return loaded;
  }

  absl::StatusOr<Execution> Execute(
      std::shared_ptr<LoadedExecutable> executable,
      std::vector<std::shared_ptr<Array>> arguments,
      std::vector<uint64_t> scalars, const ExecuteOptions& options) override {
    const auto loaded = std::static_pointer_cast<Loaded>(executable);
    if (mesh() && !options.fingerprint &&
        loaded->counts.collectives != std::ssize(options.clearances)) {
      return absl::InvalidArgumentError(
          "a collective needs a fingerprint or a clearance");
    }
    Placing placing;
    RETURN_IF_ERROR(PlaceArguments(*loaded, arguments, scalars, placing));

    const int involved = Involved(loaded->solo);
    auto completion = std::make_shared<Completion>(
        involved, [this, loaded, era = era_](Outcome& outcome) {
          ledger_.Settle(*loaded, era, outcome);
        });
    const int runners = loaded->solo ? 1 : device_count();
    bool copies_originals = false;
    for (const auto& argument : arguments) {
      copies_originals |=
          !loaded->solo && Sharded(argument).Spread(runners, completion);
    }
    ConfirmPlacements();
    placing.event = completion;
    if (!placing.uploads.empty()) placings_.push_back(std::move(placing));
    Execution execution{.event = completion};
    execution.results.reserve(loaded->executable.results_size());
    for (const proto::Tensor& tensor : loaded->executable.results()) {
      auto result = std::make_shared<ShardedArray>(TypeOf(tensor));
      Place(*result, PlacementOf(tensor), loaded->solo);
      execution.results.push_back(std::move(result));
    }

    if (const std::shared_ptr<Timing>& timing = options.timing) {
      timing->executable = {loaded, &loaded->executable};
      timing->devices.resize(device_count());
    }
    std::vector<bool> preserved = FindRepeats(arguments);
    for (const int argument : options.preserved) preserved[argument] = true;
    for (int i = 0; i < runners; ++i) {
      workers_[i]->Execute({.loaded = loaded,
                            .arguments = ShardsOf(arguments, i),
                            .results = ShardsOf(execution.results, i),
                            .preserved = preserved,
                            .scalars = scalars,
                            .era = era_,
                            .fingerprint = options.fingerprint,
                            .clearances = options.clearances,
                            .timing = options.timing,
                            .copies_originals = copies_originals},
                           completion);
    }
    for (int i = runners; i < involved; ++i) {
      workers_[i]->Download(nullptr, nullptr, completion);
    }
    NoteQueued(completion, involved);
    return execution;
  }

  void Recover() override {
    ++era_;
    ConfirmPlacements();
    for (const Placing& placing : std::exchange(placings_, {})) {
      placing.Apply(&ShardedArray::RevokePlacement);
    }
  }

  Counters counters() const override {
    Counters counters = ledger_.counters();
    for (const auto& worker : workers_) {
      const Allocator& allocator = worker->device().allocator();
      counters.peak_bytes =
          std::max(counters.peak_bytes, allocator.peak_bytes());
      if (const int64_t used = allocator.used_bytes();
          used >= counters.used_bytes) {
        counters.used_bytes = used;
        counters.limit_bytes = allocator.limit_bytes();
      }
    }
    return counters;
  }

  void ResetCounters() override {
    ledger_.Reset();
    ResetPeak();
  }

  void ResetPeak() override {
    for (const auto& worker : workers_) {
      worker->device().allocator().ResetPeak();
    }
  }

 private:
  using Arrays = std::span<const std::shared_ptr<Array>>;

  // The uploads that an execution in a mesh has placed, until it has ended
  // well.
  struct Placing {
    std::shared_ptr<Event> event;
    std::vector<std::weak_ptr<Array>> uploads;

    void Apply(void (ShardedArray::*method)()) const {
      for (const std::weak_ptr<Array>& upload : uploads) {
        if (const auto array = upload.lock()) (Sharded(array).*method)();
      }
    }
  };

  int device_count() const { return options_.device_count; }
  Mesh* mesh() const { return options_.mesh.get(); }

  bool shares_memory() const {
    return mesh() == nullptr && target_.kind() == proto::Target::CPU;
  }

  // How many devices must report on new work. That of the first alone may not
  // end before what the others are still doing.
  int Involved(bool solo) const {
    const bool others_idle =
        !last_of_all_ || last_of_all_->Wait(absl::ZeroDuration());
    return solo && others_idle ? 1 : device_count();
  }

  void NoteQueued(const std::shared_ptr<Event>& event, int involved) {
    last_event_ = event;
    if (involved > 1) last_of_all_ = event;
  }

  void Place(ShardedArray& array, Placement placement,
             bool solo = false) const {
    array.Place(placement, solo ? Range{0, 1} : LocalDevices(target_),
                target_.device_count());
  }

  void ConfirmPlacements() {
    for (; !placings_.empty(); placings_.pop_front()) {
      Event& event = *placings_.front().event;
      if (!event.Wait(absl::ZeroDuration()) || !event.status().ok()) return;
      placings_.front().Apply(&ShardedArray::ConfirmPlacement);
    }
  }

  // An upload may yet be split, so each device reserves only an equal share.
  absl::StatusOr<Reservations> ReserveFor(const ArrayType& type) const {
    ASSIGN_OR_RETURN(const int64_t bytes, DenseBytes(type.dtype, type.sizes));
    const int64_t share = CeilDiv(bytes, target_.device_count());
    Reservations reservations;
    for (const auto& worker : workers_) {
      ASSIGN_OR_RETURN(
          reservations.emplace_back(),
          worker->device().allocator().Reserve(share, target_.memory_bytes()));
    }
    return reservations;
  }

  absl::StatusOr<Buffer> CopyOf(const ArrayType& type, const void* data) {
    ASSIGN_OR_RETURN(const int64_t bytes, DenseBytes(type.dtype, type.sizes));
    Buffer copy = workers_[0]->device().LendHostMemory(bytes);
    const bool is_lent = copy != nullptr;
    if (!is_lent) {
      ASSIGN_OR_RETURN(copy, host_->Allocate(bytes));
    }
    copiers_.Copy(static_cast<const std::byte*>(data), copy.get(), bytes,
                  kUploadChunkBytes);
    // With one device nothing is left to decide, so it can travel while the
    // step is being recorded.
    if (is_lent && target_.device_count() == 1) {
      workers_[0]->Prefetch(copy, bytes);
    }
    return copy;
  }

  Download Collect(const ShardedArray& source, uint64_t fingerprint,
                   const Buffer& whole) {
    const auto collection = std::make_shared<Collection>(fingerprint);
    const auto& [dtype, sizes] = source.type();
    for (int i = 0; i < target_.device_count(); ++i) {
      collection->regions.push_back(ShardRegion(
          dtype, sizes, *source.placement(), i, target_.device_count()));
    }
    collection->budget_bytes =
        std::min(kCollectionBytes, options_.memory_limit.value_or(INT64_MAX) /
                                       kCollectionsInLimit);
    const bool in_order = !whole || collection->regions[0].rows == 1;
    collection->shards =
        in_order ? whole
                 : host_->Allocate(*DenseBytes(dtype, sizes)).value_or(nullptr);
    auto completion =
        std::make_shared<Completion>(device_count(), [=](Outcome& outcome) {
          if (in_order || !outcome.status.ok()) return;
          const std::byte* shard = collection->shards.get();
          for (const Region& region : collection->regions) {
            region.Insert(shard, whole.get());
            shard += region.bytes();
          }
        });
    for (int i = 0; i < device_count(); ++i) {
      workers_[i]->Collect(source.shard(i), collection, completion);
    }
    last_event_ = completion;
    return {.event = std::move(completion), .data = whole};
  }

  absl::Status PlaceArguments(const Loaded& loaded, Arrays arguments,
                              std::span<const uint64_t> scalars,
                              Placing& placing) const {
    const proto::Executable& executable = loaded.executable;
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
      if (argument.placement()) continue;
      Place(argument, wanted, loaded.solo);
      if (mesh()) {
        placing.uploads.push_back(arguments[i]);
      } else {
        argument.ConfirmPlacement();
      }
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

  const ClientOptions options_;
  proto::Target target_;
  // For uploads and downloads.
  const std::shared_ptr<Allocator> host_ =
      std::make_shared<Allocator>("the host", cpu::HostMemoryFor(options_));
  cpu::ThreadPool copiers_{
      std::clamp(cpu::UsableCores() / options_.core_sharers, 1, kMostCopiers)};
  int64_t era_ = 0;
  std::shared_ptr<Event> last_event_;
  std::shared_ptr<Event> last_of_all_;  // The last that involved every device.
  Ledger ledger_;
  std::deque<Placing> placings_;
  Quorum quorum_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

absl::StatusOr<std::unique_ptr<Client>> Open(const ClientOptions& options) {
  ASSIGN_OR_RETURN(Platform platform, options.kind == proto::Target::CUDA
                                          ? cuda::OpenPlatform(options)
                                          : cpu::OpenPlatform(options));
  if (options.mesh) {
    ASSIGN_OR_RETURN(platform.target,
                     AgreeOnTarget(*options.mesh, std::move(platform.target)));
  }
  auto client = std::make_unique<LocalClient>(std::move(platform), options);
  RETURN_IF_ERROR(client->Configure());
  return client;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> Client::Create(
    const ClientOptions& options) {
  if (options.device_count < 1) {
    return absl::InvalidArgumentError("a client needs at least one device");
  }
  auto client = Open(options);
  if (client.ok() || !options.mesh) return client;
  return Blame(*options.mesh, client.status());
}

}  // namespace tarry::runtime
