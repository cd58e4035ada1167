// Loads executables, and queues their executions and head starts.

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "runtime/client/local/local_client.h"
#include "runtime/execute/completion.h"
#include "runtime/format/shard_layout.h"
#include "runtime/format/validate.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

using Arrays = std::span<const std::shared_ptr<Array>>;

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
  if (std::ranges::any_of(programs[0].steps(), &proto::Step::has_collective) ||
      !absl::c_all_of(executable.parameters(), whole) ||
      !absl::c_all_of(executable.results(), whole)) {
    return false;
  }
  if (programs.size() == 1) return true;
  const std::string first = programs[0].SerializeAsString();
  return std::all_of(
      programs.begin() + 1, programs.end(),
      [&](const auto& other) { return other.SerializeAsString() == first; });
}

// Whether `executable` is for the devices of one of the target's several hosts.
bool IsForOneHost(const proto::Executable& executable,
                  const proto::Target& target) {
  const DeviceMesh own = MeshOf(executable.target());
  return own.size() > 1 && own.sizes[kHostAxis] < target.topology().hosts();
}

void ConfineCollectivesToHost(proto::Executable& executable) {
  for (proto::Program& program : *executable.mutable_programs()) {
    for (proto::Step& step : *program.mutable_steps()) {
      if (!step.has_collective()) continue;
      step.mutable_collective()->set_axes(
          AxisSet(step.collective().axes()).reset(kHostAxis).to_ulong());
    }
  }
}

// As `LoadedExecutable::peak_bytes`, for the mesh's device number `device`.
int64_t PeakBytes(const proto::Executable& executable, const DeviceMesh& mesh,
                  int64_t device) {
  // More than any machine has, and small enough that no sum overflows.
  constexpr int64_t kMostBytes = int64_t{1} << 61;
  const proto::Program& program = executable.programs(0);
  int64_t peak = std::min(program.arena_bytes(), kMostBytes);
  const auto add = [&](const proto::Tensor& tensor) {
    peak += std::min(LayoutOfShard(tensor, mesh, device).bytes(),
                     kMostBytes - peak);
  };
  absl::c_for_each(executable.parameters(), add);
  for (int i = 0; i < executable.results_size(); ++i) {
    if (program.donors(i) < 0) add(executable.results(i));
  }
  return peak;
}

std::vector<bool> FindRepeats(Arrays arrays) {
  std::vector<bool> repeated(arrays.size());
  absl::flat_hash_map<const Array*, size_t> first(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const auto [it, fresh] = first.try_emplace(arrays[i].get(), i);
    if (!fresh) repeated[i] = repeated[it->second] = true;
  }
  return repeated;
}

std::vector<std::shared_ptr<Shard>> ShardsOf(Arrays arrays, int device) {
  std::vector<std::shared_ptr<Shard>> shards;
  shards.reserve(arrays.size());
  for (const auto& array : arrays) {
    shards.push_back(Sharded(array).shard(device));
  }
  return shards;
}

}  // namespace

absl::StatusOr<std::shared_ptr<LoadedExecutable>> LocalClient::Load(
    proto::Executable executable) {
  if (IsForOneHost(executable, target_)) ConfineCollectivesToHost(executable);
  RETURN_IF_ERROR(Validate(executable, target_));
  auto loaded = std::make_shared<LoadedExecutable>();
  loaded->has_checks = absl::c_any_of(
      executable.programs(),
      [](const proto::Program& program) { return program.checks_size(); });
  loaded->counts = CountSteps(executable);
  loaded->first_device_only =
      device_count() > 1 && shares_memory() && IsRedundant(executable);
  loaded->peak_bytes =
      PeakBytes(executable, device_mesh(), LocalDevices(target_).begin);
  loaded->programs.resize(device_count());
  loaded->replays = std::vector<std::optional<Replay>>(device_count());
  loaded->executable = std::move(executable);
  derived_->Register(*loaded, device_count());
  return loaded;
}

absl::StatusOr<Execution> LocalClient::Execute(
    std::shared_ptr<LoadedExecutable> loaded,
    std::vector<std::shared_ptr<Array>> arguments,
    std::vector<uint64_t> scalars, const ExecuteOptions& options) {
  if (mesh() && !options.fingerprint &&
      !IsForOneHost(loaded->executable, target_) &&
      loaded->counts.collectives != std::ssize(options.permits)) {
    return absl::InvalidArgumentError(
        "a collective needs a fingerprint or a permit");
  }
  const auto& result_types = options.result_types;
  if (result_types) RETURN_IF_ERROR(CheckResultTypes(*loaded, *result_types));
  RETURN_IF_ERROR(RepadArguments(*loaded, result_types.has_value(), arguments));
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

  if (!begun) {
    begun = {.results = result_types ? NewResults(*loaded, *result_types)
                                     : NewResults(*loaded)};
  }
  if (options.stages && shares_cores())
    bytes_at_start_[loaded.get()] = placed_.bytes();
  ChargeResults(*loaded, arguments, preserved, begun->results);

  const int runners = loaded->first_device_only ? 1 : device_count();
  DerivedCache::Tensors derived =
      FindDerived(*loaded, runners, arguments, scalars);

  const int involved = Involved(loaded->first_device_only);
  auto completion = std::make_shared<Completion>(
      involved,
      [this, loaded, generation = generation_,
       bytes = placed_.bytes() + derived_->bytes()](Outcome& outcome) {
        log_.RecordOutcome(*loaded, generation, bytes, outcome);
      });
  bool copies_originals = false;
  for (const auto& argument : arguments) {
    copies_originals |= !loaded->first_device_only &&
                        Sharded(argument).Replicate(runners, completion);
  }
  ConfirmShardings();
  pending.event = completion;
  if (!pending.uploads.empty()) pending_.push_back(std::move(pending));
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
         .derived = std::move(derived[i]),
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

void LocalClient::Recover() {
  Abandon();
  ++generation_;
  // The failure may have been a lack of memory, or have left some wrong.
  DropDerivedTensors();
  ConfirmShardings();
  for (const PendingShardings& pending : std::exchange(pending_, {})) {
    pending.Apply(&ShardedArray::RevokeSharding);
  }
}

absl::Status LocalClient::PlaceArguments(const LoadedExecutable& loaded,
                                         Arrays arguments,
                                         std::span<const uint64_t> scalars,
                                         PendingShardings& pending,
                                         bool all) const {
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
        !absl::c_equal(argument.padded_sizes(), parameter.sizes())) {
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

void LocalClient::ConfirmShardings() {
  for (; !pending_.empty(); pending_.pop_front()) {
    Event& event = *pending_.front().event;
    if (!event.Wait(absl::ZeroDuration()) || !event.status().ok()) return;
    pending_.front().Apply(&ShardedArray::ConfirmSharding);
  }
}

std::vector<std::shared_ptr<Array>> LocalClient::NewResults(
    const LoadedExecutable& loaded, std::span<const ArrayType> types) const {
  std::vector<std::shared_ptr<Array>> results;
  results.reserve(loaded.executable.results_size());
  for (const proto::Tensor& tensor : loaded.executable.results()) {
    ArrayType padded = ArrayType::Of(tensor);
    auto result = std::make_shared<ShardedArray>(
        types.empty() ? padded : types[results.size()]);
    result->SetPaddedSizes(std::move(padded.sizes));
    LayOut(*result, ShardingOf(tensor), loaded.first_device_only);
    results.push_back(std::move(result));
  }
  return results;
}

void LocalClient::ChargeResults(const LoadedExecutable& loaded,
                                Arrays arguments,
                                const std::vector<bool>& preserved,
                                Arrays results) const {
  for (int i = 0; i < std::ssize(results); ++i) {
    ShardedArray& result = Sharded(results[i]);
    const int donor = loaded.ProgramOf(0).donors(i);
    if (donor < 0 || preserved[donor]) {
      result.SetCharge(placed_.Add(result.shard(0)->layout.bytes()));
      continue;
    }
    result.SetCharge(Sharded(arguments[donor]).charge());
    Sharded(arguments[donor]).DropDerived();
  }
}

// --- Head starts. ---

absl::StatusOr<Arrays> LocalClient::Advance(ExecutionInputs inputs, int step) {
  RETURN_IF_ERROR(inputs.CheckPauseAt(step));
  if (device_count() > 1 && !inputs.loaded->first_device_only)
    return absl::FailedPreconditionError("a head start is for one device");
  if (inputs.loaded->lacked_room || WouldRaisePeak(*inputs.loaded))
    return absl::ResourceExhaustedError("there is no room for a head start");
  for (const auto& argument : inputs.arguments) Unpad(Sharded(argument));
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
         .derived =
             std::move(FindDerived(*inputs.loaded, /*runners=*/1,
                                   inputs.arguments, inputs.scalars, step)[0]),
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

bool LocalClient::WouldRaisePeak(const LoadedExecutable& loaded) {
  constexpr int64_t kToleratedShare = 64;
  const int64_t* const usual = bytes_at_start_.Find(&loaded);
  return shares_cores() &&
         (usual == nullptr ||
          placed_.bytes() > *usual + loaded.peak_bytes / kToleratedShare);
}

std::shared_ptr<Event> LocalClient::Abandon() {
  if (!std::exchange(begun_, std::nullopt)) return nullptr;
  const int involved = Involved(/*first_device_only=*/true);
  auto completion = std::make_shared<Completion>(involved, [](Outcome&) {});
  workers_[0]->AbandonHeadStart(completion);
  for (int i = 1; i < involved; ++i)
    workers_[i]->Download(nullptr, nullptr, completion);
  NoteQueued(completion, involved);
  return completion;
}

std::optional<Client::Download> LocalClient::PreviewOf(
    const Array& result) const {
  return static_cast<const ShardedArray&>(result).preview();
}

std::optional<LocalClient::Begun> LocalClient::Resume(
    const ExecutionInputs& inputs) {
  if (!begun_ || !begun_->inputs.AgreesWith(inputs, begun_->step)) return {};
  return std::exchange(begun_, std::nullopt);
}

std::vector<PreviewRequest> LocalClient::RequestPreviews(const Stages* stages,
                                                         Arrays results,
                                                         int begin, int end) {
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

}  // namespace tarry::runtime
