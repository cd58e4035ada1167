#include "runtime/client/client.h"

#include <algorithm>
#include <climits>
#include <deque>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "runtime/client/calibrate.h"
#include "runtime/client/early_launch.h"
#include "runtime/client/platforms.h"
#include "runtime/device/allocator.h"
#include "runtime/device/cores.h"
#include "runtime/device/device.h"
#include "runtime/device/host_memory.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/threads.h"
#include "runtime/distributed/topology.h"
#include "runtime/execute/completion.h"
#include "runtime/execute/program.h"
#include "runtime/execute/quorum.h"
#include "runtime/execute/worker.h"
#include "runtime/format/shard_layout.h"
#include "runtime/format/validate.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// Enough for a few large batches, but not for a model that was uploaded once.
constexpr int64_t kHostCacheBytes = 512 << 20;
// Uploads are copied by several threads, since one is slower than the bus.
constexpr int kMostCopiers = 8;
constexpr int64_t kUploadChunkBytes = 1 << 20;
// Device memory budget for downloading an array that is split over a mesh.
constexpr int64_t kMeshDownloadBytes = 16 << 20;
constexpr int64_t kMeshDownloadsInLimit = 16;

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
  std::optional<Sharding> sharding() const override { return sharding_; }
  const Buffer& upload() const override { return upload_; }
  const std::shared_ptr<Shard>& shard(int device) const {
    return shards_[device];
  }

  // `local` are this process's devices in `mesh`.
  void Place(Sharding sharding, Range local, const DeviceMesh& mesh) {
    sharding_ = sharding;
    for (int device = 0; device < local.size; ++device) {
      shards_.push_back(std::make_shared<Shard>(
          Shard{.layout = LayoutOfShard(type_.dtype, type_.sizes, sharding,
                                        mesh, local.begin + device),
                .host = upload_,
                .reservation =
                    reservations_.empty() ? nullptr : reservations_[device]}));
    }
    reservations_.clear();
  }
  // Gives a shard to each device that a first_device_only execution has left
  // without one. Returns whether `execution` may have to copy the first
  // device's shard into them.
  bool Replicate(int count, const std::shared_ptr<Event>& execution) {
    while (std::ssize(shards_) < count) {
      shards_.push_back(std::make_shared<Shard>(
          Shard{.layout = shards_[0]->layout, .original = shards_[0]}));
      replicating_ = execution;
    }
    if (replicating_ && replicating_->Wait(absl::ZeroDuration())) {
      replicating_ = replicating_->status().ok() ? nullptr : execution;
    }
    return replicating_ != nullptr;
  }
  void ConfirmSharding() { upload_.reset(); }
  void RevokeSharding() {
    sharding_.reset();
    shards_.clear();
  }

  const std::optional<Client::Download>& preview() const { return preview_; }
  void SetPreview(Client::Download preview) { preview_ = std::move(preview); }

  // Sources the shards from `part`, which holds only this process's portion.
  void SetLocalPart(const ArrayType& part_type, const Buffer& part) {
    const int count = static_cast<int>(shards_.size());
    for (int device = 0; device < count; ++device) {
      shards_[device]->layout = LayoutOfShard(part_type.dtype, part_type.sizes,
                                              *sharding_, {{1, count}}, device);
      shards_[device]->host = part;
    }
  }

 private:
  const ArrayType type_;
  Buffer upload_;
  Reservations reservations_;  // Until the shards take them over.
  std::optional<Sharding> sharding_;
  absl::InlinedVector<std::shared_ptr<Shard>, 1> shards_;
  std::shared_ptr<Event> replicating_;
  std::optional<Client::Download> preview_;
};

ShardedArray& Sharded(const std::shared_ptr<Array>& array) {
  return static_cast<ShardedArray&>(*array);
}

std::string Describe(const ArrayType& type, const Sharding& sharding) {
  std::string text = absl::StrFormat("%s[%s]%s", proto::DType_Name(type.dtype),
                                     absl::StrJoin(type.sizes, ", "),
                                     sharding.replicated() ? " whole" : "");
  for (const MeshAxis axis : kMeshAxes) {
    if (const Split split = sharding.splits[axis]) {
      absl::StrAppend(&text, " split along ", split.dim, " in units of ",
                      split.unit, " by ", kMeshAxisNames[axis]);
    }
  }
  return text;
}

Counters CountSteps(const proto::Executable& executable) {
  Counters counts{.executions = 1};
  for (const proto::Program& program : executable.programs()) {
    const auto raise = [&](int64_t& count, auto matches) {
      count = std::max<int64_t>(
          count, std::ranges::count_if(program.steps(), matches));
    };
    raise(counts.kernel_launches, &proto::Step::has_launch);
    raise(counts.library_calls, &proto::Step::has_call);
    raise(counts.collectives, &proto::Step::has_collective);
  }
  return counts;
}

// Whether every device would compute the same values.
bool IsRedundant(const proto::Executable& executable) {
  const auto whole = [](const proto::Tensor& tensor) {
    return ShardingOf(tensor).replicated();
  };
  const auto& programs = executable.programs();
  if (programs.size() < 2 ||
      std::ranges::any_of(programs[0].steps(), &proto::Step::has_collective) ||
      !absl::c_all_of(executable.parameters(), whole) ||
      !absl::c_all_of(executable.results(), whole)) {
    return false;
  }
  const std::string first = programs[0].SerializeAsString();
  return std::all_of(
      programs.begin() + 1, programs.end(),
      [&](const auto& other) { return other.SerializeAsString() == first; });
}

// Counters and failures of finished executions.
class ExecutionLog {
 public:
  explicit ExecutionLog(int device_count) : dot_flops_(device_count) {}

  // The host runs ahead of a GPU, so it may have issued executions that follow
  // a failed one. They are marked as skipped here.
  void RecordOutcome(const LoadedExecutable& loaded, int64_t generation,
                     Outcome& outcome) {
    absl::MutexLock lock(mutex_);
    if (generation == failed_generation_) outcome = {SkippedError()};
    if (!outcome.status.ok()) {
      failed_generation_ = generation;
      return;
    }
    counters_.executions += loaded.counts.executions;
    counters_.kernel_launches += loaded.counts.kernel_launches;
    counters_.library_calls += loaded.counts.library_calls;
    counters_.collectives += loaded.counts.collectives;
    for (int device = 0; device < std::ssize(dot_flops_); ++device) {
      dot_flops_[device] += loaded.ProgramOf(device).dot_flops();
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
  int64_t failed_generation_ = -1;
  Counters counters_;
  std::vector<int64_t> dot_flops_;
};

class LocalClient final : public Client, EarlyLaunch {
 public:
  LocalClient(proto::Target target,
              std::vector<std::unique_ptr<Device>> devices,
              const ClientOptions& options)
      : options_(options),
        target_(std::move(target)),
        log_(device_count()),
        quorum_(device_count(), options.mesh) {
    host_->SetCacheLimit(kHostCacheBytes);
    for (int i = 0; i < device_count(); ++i) {
      workers_.push_back(std::make_unique<Worker>(std::move(devices[i]), i,
                                                  device_count(), quorum_));
    }
  }

  ~LocalClient() override {
    Abandon();
    // No device may shut down while another still has work to share with it.
    if (last_event_ != nullptr) last_event_->Wait(absl::InfiniteDuration());
  }

  absl::Status Configure() {
    if (device_mesh().size() > 1 && options_.speeds) {
      *target_.mutable_topology()->mutable_speeds() = *options_.speeds;
    } else if (device_mesh().size() > 1 && options_.measures_speeds) {
      ASSIGN_OR_RETURN(*target_.mutable_topology()->mutable_speeds(),
                       Calibrate(*this, mesh()));
      ResetCounters();
    }
    if (options_.memory_limit.has_value()) {
      target_.mutable_hardware()->set_memory_bytes(*options_.memory_limit);
      for (const auto& worker : workers_) {
        worker->device().allocator().SetLimit(*options_.memory_limit);
      }
    }
    return absl::OkStatus();
  }

  const proto::Target& target() const override { return target_; }

  std::vector<std::string> device_names() const override {
    return DeviceNames(options_);
  }

  // With several devices, a head start would decide how uploads are split.
  EarlyLaunch* early_launch() override {
    const bool is_alone = mesh() == nullptr && device_count() == 1;
    return is_alone && workers_[0]->device().launches_early() ? this : nullptr;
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
    const Sharding sharding = Sharding::Along(device_mesh(), {dim});
    if (mesh() == nullptr || dim < 0 || dim >= std::ssize(type.sizes) ||
        type.sizes[dim] % device_mesh().size() != 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("a mesh's devices cannot have equal parts of ",
                       Describe(type, sharding)));
    }
    ArrayType part_type = type;
    part_type.sizes[dim] /= mesh()->count();
    ASSIGN_OR_RETURN(Reservations reservations, ReserveFor(type));
    ASSIGN_OR_RETURN(const Buffer part, CopyOf(part_type, data));
    auto array =
        std::make_shared<ShardedArray>(type, nullptr, std::move(reservations));
    Place(*array, sharding);
    array->SetLocalPart(part_type, part);
    return array;
  }

  absl::StatusOr<std::shared_ptr<Array>> Duplicate(
      const Array& upload) override {
    if (upload.sharding()) {
      return absl::FailedPreconditionError("the array is on the devices");
    }
    return Upload(upload.type(), upload.upload().get());
  }

  Download StartDownload(std::shared_ptr<Array> array,
                         uint64_t fingerprint) override {
    const ShardedArray& source = Sharded(array);
    const int64_t bytes = *DenseBytes(source.type().dtype, source.type().sizes);
    const absl::StatusOr<Buffer> whole = host_->Allocate(bytes);
    const Buffer data = whole.value_or(nullptr);
    if (mesh() && !source.sharding().value_or(Sharding()).replicated()) {
      return DownloadFromMesh(source, fingerprint, data);
    }

    // A split array is read from every device, and a replicated one from the
    // first device only.
    int senders = 0;
    if (const auto sharding = source.sharding(); data && sharding) {
      senders = sharding->replicated() ? 1 : device_count();
    } else if (data) {
      std::copy_n(source.upload().get(), bytes, data.get());
    }
    const int involved =
        Involved(/*first_device_only=*/senders <= 1 && shares_memory());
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
    auto loaded = std::make_shared<LoadedExecutable>();
    loaded->has_checks = absl::c_any_of(
        executable.programs(),
        [](const proto::Program& program) { return program.checks_size(); });
    loaded->counts = CountSteps(executable);
    loaded->first_device_only = shares_memory() && IsRedundant(executable);
    loaded->programs.resize(device_count());
    loaded->replays = std::vector<std::optional<Replay>>(device_count());
    loaded->executable = std::move(executable);
    return loaded;
  }

  absl::StatusOr<Execution> Execute(
      std::shared_ptr<LoadedExecutable> loaded,
      std::vector<std::shared_ptr<Array>> arguments,
      std::vector<uint64_t> scalars, const ExecuteOptions& options) override {
    if (mesh() && !options.fingerprint &&
        loaded->counts.collectives != std::ssize(options.permits)) {
      return absl::InvalidArgumentError(
          "a collective needs a fingerprint or a permit");
    }
    PendingShardings pending;
    RETURN_IF_ERROR(PlaceArguments(*loaded, arguments, scalars, pending));
    std::vector<bool> preserved = FindRepeats(arguments);
    for (const int argument : options.preserved) preserved[argument] = true;
    std::optional<Begun> begun;
    if (begun_ && begun_->inputs.loaded == loaded) {
      const bool may_resume =
          !options.timing && !absl::c_linear_search(preserved, true);
      if (may_resume)
        begun = Resume({loaded, options.stages, arguments, scalars});
      Abandon();
    }

    const int involved = Involved(loaded->first_device_only);
    auto completion = std::make_shared<Completion>(
        involved, [this, loaded, generation = generation_](Outcome& outcome) {
          log_.RecordOutcome(*loaded, generation, outcome);
        });
    const int runners = loaded->first_device_only ? 1 : device_count();
    bool copies_originals = false;
    for (const auto& argument : arguments) {
      copies_originals |= !loaded->first_device_only &&
                          Sharded(argument).Replicate(runners, completion);
    }
    ConfirmShardings();
    pending.event = completion;
    if (!pending.uploads.empty()) pending_.push_back(std::move(pending));
    if (!begun) begun = {.results = NewResults(*loaded)};
    Execution execution{.results = std::move(begun->results),
                        .event = completion,
                        .had_head_start = begun->step > 0};

    if (const std::shared_ptr<Timing>& timing = options.timing) {
      timing->executable = {loaded, &loaded->executable};
      timing->devices.resize(device_count());
    }
    for (int i = 0; i < runners; ++i) {
      workers_[i]->Execute(
          {.loaded = loaded,
           .arguments = ShardsOf(arguments, i),
           .results = ShardsOf(execution.results, i),
           .preserved = preserved,
           .scalars = scalars,
           .generation = generation_,
           .fingerprint = options.fingerprint,
           .permits = options.permits,
           .timing = options.timing,
           .copies_originals = copies_originals,
           .stages = options.stages,
           .previews = RequestPreviews(options.stages.get(), execution.results,
                                       begun->step, INT_MAX),
           .has_head_start = execution.had_head_start},
          completion);
    }
    for (int i = runners; i < involved; ++i) {
      workers_[i]->Download(nullptr, nullptr, completion);
    }
    NoteQueued(completion, involved);
    return execution;
  }

  void Recover() override {
    Abandon();
    ++generation_;
    ConfirmShardings();
    for (const PendingShardings& pending : std::exchange(pending_, {})) {
      pending.Apply(&ShardedArray::RevokeSharding);
    }
  }

  Device& first_device() const override { return workers_[0]->device(); }
  Allocator& host_allocator() const override { return *host_; }

  absl::StatusOr<std::shared_ptr<Array>> UploadInPlace(const ArrayType& type,
                                                       Buffer host) override {
    ASSIGN_OR_RETURN(Reservations reservations, ReserveFor(type));
    if (!first_device().uses_host_memory() && device_mesh().size() == 1) {
      workers_[0]->Prefetch(host, *DenseBytes(type.dtype, type.sizes));
    }
    return std::make_shared<ShardedArray>(type, std::move(host),
                                          std::move(reservations));
  }

  std::shared_ptr<Array> Wrap(const ArrayType& type, Buffer buffer) override {
    auto array = std::make_shared<ShardedArray>(type);
    Place(*array, Sharding(), /*first_device_only=*/true);
    array->shard(0)->buffer = std::move(buffer);
    return array;
  }

  std::shared_ptr<Event> Visit(const std::shared_ptr<Array>& array,
                               const Visitor& visitor) override {
    if (array && !array->sharding()) {
      Place(Sharded(array), Sharding(), /*first_device_only=*/true);
      Sharded(array).ConfirmSharding();
    }
    const bool whole = array && array->sharding()->replicated();
    const int involved = Involved(whole && shares_memory());
    auto completion = std::make_shared<Completion>(involved, [](Outcome&) {});
    for (int i = 0; i < involved; ++i) {
      const std::shared_ptr<Shard> shard =
          array && (i == 0 || !whole) ? Sharded(array).shard(i) : nullptr;
      Device& device = workers_[i]->device();
      workers_[i]->Visit(
          shard, [=, &device] { return visitor(device, shard.get()); },
          completion);
    }
    NoteQueued(completion, involved);
    return completion;
  }

  Counters counters() const override {
    Counters counters = log_.counters();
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
    log_.Reset();
    ResetPeak();
  }

  void ResetPeak() override {
    for (const auto& worker : workers_) {
      worker->device().allocator().ResetPeak();
    }
  }

 private:
  using Arrays = std::span<const std::shared_ptr<Array>>;

  // Uploads whose sharding is provisional until `event`, an execution in a
  // mesh, succeeds.
  struct PendingShardings {
    std::shared_ptr<Event> event;
    std::vector<std::weak_ptr<Array>> uploads;

    void Apply(void (ShardedArray::*method)()) const {
      for (const std::weak_ptr<Array>& upload : uploads) {
        if (const auto array = upload.lock()) (Sharded(array).*method)();
      }
    }
  };

  // The head start, as far as it has been queued.
  struct Begun {
    ExecutionInputs inputs;
    std::vector<std::shared_ptr<Array>> results;
    int step = 0;
  };

  absl::StatusOr<Arrays> Advance(ExecutionInputs inputs, int step) override {
    RETURN_IF_ERROR(inputs.CheckPauseAt(step));
    if (inputs.loaded->lacked_room)
      return absl::ResourceExhaustedError("there is no room for a head start");
    PendingShardings pending;
    RETURN_IF_ERROR(PlaceArguments(*inputs.loaded, inputs.arguments,
                                   inputs.scalars, pending, /*all=*/false));
    std::optional<Begun> begun = Resume(inputs);
    Abandon();
    if (!begun) begun = {.results = NewResults(*inputs.loaded)};
    if (step > begun->step) {
      workers_[0]->Advance(
          {.loaded = inputs.loaded,
           .arguments = ShardsOf(inputs.arguments, 0),
           .results = ShardsOf(begun->results, 0),
           .preserved = std::vector<bool>(inputs.arguments.size()),
           .scalars = inputs.scalars,
           .generation = generation_,
           .stages = inputs.stages,
           .previews = RequestPreviews(inputs.stages.get(), begun->results,
                                       begun->step, step),
           .has_head_start = begun->step > 0},
          step);
      begun->inputs = std::move(inputs);
      begun->step = step;
    }
    return begun_.emplace(*std::move(begun)).results;
  }

  std::shared_ptr<Event> Abandon() override {
    if (!std::exchange(begun_, std::nullopt)) return nullptr;
    auto completion = std::make_shared<Completion>(1, [](Outcome&) {});
    workers_[0]->AbandonHeadStart(completion);
    NoteQueued(completion, 1);
    return completion;
  }

  std::optional<Download> PreviewOf(const Array& result) const override {
    return static_cast<const ShardedArray&>(result).preview();
  }

  // Takes the head start, if it agrees with `inputs`.
  std::optional<Begun> Resume(const ExecutionInputs& inputs) {
    if (!begun_ || !begun_->inputs.AgreesWith(inputs, begun_->step)) return {};
    return std::exchange(begun_, std::nullopt);
  }

  // For the previews after step `begin`, up to step `end`.
  std::vector<PreviewRequest> RequestPreviews(const Stages* stages,
                                              Arrays results, int begin,
                                              int end) {
    std::vector<PreviewRequest> requests;
    if (stages == nullptr) return requests;
    for (const Stages::Preview& preview : stages->previews) {
      if (preview.step <= begin || preview.step > end) continue;
      ShardedArray& result = Sharded(results[preview.result]);
      const absl::StatusOr<Buffer> host =
          host_->Allocate(result.shard(0)->layout.bytes());
      if (!host.ok()) continue;
      const auto completion = std::make_shared<Completion>(1, [](Outcome&) {});
      result.SetPreview({.event = completion, .data = *host});
      requests.push_back({preview, *host, completion});
    }
    return requests;
  }

  std::vector<std::shared_ptr<Array>> NewResults(
      const LoadedExecutable& loaded) const {
    std::vector<std::shared_ptr<Array>> results;
    results.reserve(loaded.executable.results_size());
    for (const proto::Tensor& tensor : loaded.executable.results()) {
      auto result = std::make_shared<ShardedArray>(ArrayType::Of(tensor));
      Place(*result, ShardingOf(tensor), loaded.first_device_only);
      results.push_back(std::move(result));
    }
    return results;
  }

  int device_count() const { return options_.device_count; }
  DeviceMesh device_mesh() const { return MeshOf(target_); }
  Mesh* mesh() const { return options_.mesh.get(); }

  bool shares_memory() const {
    return mesh() == nullptr && workers_[0]->device().uses_host_memory();
  }

  // How many devices must report on new work. Work for the first device alone
  // must not complete before earlier work on the other devices.
  int Involved(bool first_device_only) const {
    const bool others_idle =
        !last_of_all_ || last_of_all_->Wait(absl::ZeroDuration());
    return first_device_only && others_idle ? 1 : device_count();
  }

  void NoteQueued(const std::shared_ptr<Event>& event, int involved) {
    last_event_ = event;
    if (involved > 1) last_of_all_ = event;
  }

  void Place(ShardedArray& array, Sharding sharding,
             bool first_device_only = false) const {
    array.Place(sharding,
                first_device_only ? Range{0, 1} : LocalDevices(target_),
                device_mesh());
  }

  void ConfirmShardings() {
    for (; !pending_.empty(); pending_.pop_front()) {
      Event& event = *pending_.front().event;
      if (!event.Wait(absl::ZeroDuration()) || !event.status().ok()) return;
      pending_.front().Apply(&ShardedArray::ConfirmSharding);
    }
  }

  // An upload may yet be split, so each device reserves only an equal share.
  absl::StatusOr<Reservations> ReserveFor(const ArrayType& type) const {
    ASSIGN_OR_RETURN(const int64_t bytes, DenseBytes(type.dtype, type.sizes));
    const int64_t share = CeilDiv(bytes, device_mesh().size());
    Reservations reservations;
    for (const auto& worker : workers_) {
      ASSIGN_OR_RETURN(reservations.emplace_back(),
                       worker->device().allocator().Reserve(
                           share, target_.hardware().memory_bytes()));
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
    if (type.dtype == proto::BOOL) {
      // To NumPy and C any byte but 0 is true; kernels count on 1.
      std::replace_if(
          copy.get(), copy.get() + bytes,
          [](std::byte byte) { return byte != std::byte{0}; }, std::byte{1});
    }
    // With one device the sharding is known, so the transfer can start while
    // the step is still being recorded.
    if (is_lent && device_mesh().size() == 1) {
      workers_[0]->Prefetch(copy, bytes);
    }
    return copy;
  }

  Download DownloadFromMesh(const ShardedArray& source, uint64_t fingerprint,
                            const Buffer& whole) {
    const auto download = std::make_shared<MeshDownload>(fingerprint);
    const auto& [dtype, sizes] = source.type();
    for (int i = 0; i < device_mesh().size(); ++i) {
      download->layouts.push_back(
          LayoutOfShard(dtype, sizes, *source.sharding(), device_mesh(), i));
    }
    download->budget_bytes =
        std::min(kMeshDownloadBytes, options_.memory_limit.value_or(INT64_MAX) /
                                         kMeshDownloadsInLimit);
    // The shards arrive back to back. If that is their order, skip the copy.
    int64_t bytes = 0;
    bool in_order = true;
    for (const ShardLayout& layout : download->layouts) {
      in_order &= !whole || (layout.is_contiguous() && layout.offset == bytes);
      bytes += layout.bytes();
    }
    download->shards =
        in_order ? whole : host_->Allocate(bytes).value_or(nullptr);
    auto completion =
        std::make_shared<Completion>(device_count(), [=](Outcome& outcome) {
          if (in_order || !outcome.status.ok()) return;
          const std::byte* shard = download->shards.get();
          for (const ShardLayout& layout : download->layouts) {
            layout.Insert(shard, whole.get());
            shard += layout.bytes();
          }
        });
    for (int i = 0; i < device_count(); ++i) {
      workers_[i]->DownloadFromMesh(source.shard(i), download, completion);
    }
    last_event_ = completion;
    return {.event = std::move(completion), .data = whole};
  }

  absl::Status PlaceArguments(const LoadedExecutable& loaded, Arrays arguments,
                              std::span<const uint64_t> scalars,
                              PendingShardings& pending,
                              bool all = true) const {
    const proto::Executable& executable = loaded.executable;
    if ((all && std::ssize(arguments) != executable.parameters_size()) ||
        std::ssize(scalars) != executable.scalar_count()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the executable takes %d arrays and %d scalars, not %d and %d",
          executable.parameters_size(), executable.scalar_count(),
          arguments.size(), scalars.size()));
    }
    for (int i = 0; i < std::ssize(arguments); ++i) {
      const proto::Tensor& parameter = executable.parameters(i);
      ShardedArray& argument = Sharded(arguments[i]);
      const Sharding wanted = ShardingOf(parameter);
      const Sharding found = argument.sharding().value_or(wanted);
      if (found != wanted || argument.type().dtype != parameter.dtype() ||
          !absl::c_equal(argument.type().sizes, parameter.sizes())) {
        return absl::InvalidArgumentError(
            absl::StrFormat("argument %d is %s, but the executable takes %s", i,
                            Describe(argument.type(), found),
                            Describe(ArrayType::Of(parameter), wanted)));
      }
      if (argument.sharding()) continue;
      Place(argument, wanted, loaded.first_device_only);
      if (mesh()) {
        pending.uploads.push_back(arguments[i]);
      } else {
        argument.ConfirmSharding();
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
      std::make_shared<Allocator>("the host", HostMemoryFor(options_));
  ThreadPool copiers_{
      std::clamp(UsableCores() / options_.core_sharers, 1, kMostCopiers)};
  int64_t generation_ = 0;
  std::shared_ptr<Event> last_event_;
  std::shared_ptr<Event> last_of_all_;  // The last that involved every device.
  ExecutionLog log_;
  std::deque<PendingShardings> pending_;
  std::optional<Begun> begun_;
  Quorum quorum_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

absl::StatusOr<std::unique_ptr<Client>> Open(const ClientOptions& options) {
  const std::vector<std::string> names = DeviceNames(options);
  const int first =
      options.mesh ? options.mesh->index() * options.device_count : 0;
  ASSIGN_OR_RETURN(OpenDevices open,
                   PlatformOf(options.kind)
                       .Open(options, std::span(names).subspan(
                                          first, options.device_count)));
  proto::Target target;
  *target.mutable_hardware() = std::move(open.hardware);
  target.mutable_topology()->set_hosts(1);
  target.mutable_topology()->set_devices_per_host(options.device_count);
  target.mutable_topology()->set_mixed(open.mixed);
  if (options.mesh) {
    ASSIGN_OR_RETURN(target, AgreeOnTarget(*options.mesh, std::move(target)));
  }
  auto client = std::make_unique<LocalClient>(std::move(target),
                                              std::move(open.devices), options);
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
  return FailMesh(*options.mesh, client.status());
}

}  // namespace tarry::runtime
