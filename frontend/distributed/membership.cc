#include "frontend/distributed/membership.h"

#include <dlfcn.h>

#include <optional>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "frontend/execute/alone.h"
#include "mesh/discovery/cluster.h"
#include "runtime/client/options.h"
#include "runtime/client/platforms.h"
#include "runtime/device/threads.h"
#include "runtime/distributed/topology.h"
#include "support/build_id.h"
#include "support/environment.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

constexpr std::string_view kStartChannel = "start";
constexpr absl::Duration kWatchdogTick = absl::Milliseconds(250);
// A program that has recorded nothing for this long counts as absent.
constexpr absl::Duration kAbsence = absl::Seconds(1);

// Adapts the embedding program's table.
class HostNetwork final : public runtime::Network {
 public:
  HostNetwork(const tarry_network& table, tarry_all_to_all all_to_all)
      : table_(table), all_to_all_(all_to_all) {}

  std::shared_ptr<runtime::Event> Sum(std::byte* data, int64_t count,
                                      proto::DType dtype) override {
    auto event = std::make_shared<runtime::Latch<>>();
    table_.sum(data, count, static_cast<tarry_dtype>(dtype), End,
               new Ticket(event));
    return event;
  }

  std::shared_ptr<runtime::Event> Gather(std::byte* slots,
                                         int64_t bytes) override {
    auto event = std::make_shared<runtime::Latch<>>();
    table_.gather(slots, bytes, End, new Ticket(event));
    return event;
  }

  std::shared_ptr<runtime::Event> AllToAll(const std::byte* from, std::byte* to,
                                           int64_t bytes) override {
    auto event = std::make_shared<runtime::Latch<>>();
    all_to_all_(from, to, bytes, End, new Ticket(event));
    return event;
  }

  bool has_all_to_all() const override { return all_to_all_ != nullptr; }

 private:
  using Ticket = std::shared_ptr<runtime::Latch<>>;

  static void End(void* context, const char* error) {
    const std::unique_ptr<Ticket> ticket(static_cast<Ticket*>(context));
    (*ticket)->End(error != nullptr ? absl::UnavailableError(error)
                                    : absl::OkStatus());
  }

  const tarry_network table_;
  const tarry_all_to_all all_to_all_;
};

// Such as "cuda:2-cuda:3".
std::string DescribeOwnDevices(const runtime::ClientOptions& options) {
  const std::vector<std::string> all = runtime::DeviceNames(options);
  const int64_t index = options.mesh ? options.mesh->index() : 0;
  const auto own = std::span(all).subspan(index * options.device_count,
                                          options.device_count);
  return own.size() == 1 ? own[0] : absl::StrCat(own.front(), "-", own.back());
}

// The library lies beside this one, and is never closed.
absl::StatusOr<mesh::JoinFunction> OpenMeshLibrary() {
  void* library = dlopen(mesh::kLibrary, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library ? dlsym(library, mesh::kJoinSymbol) : nullptr;
  if (symbol != nullptr) return *static_cast<mesh::JoinFunction*>(symbol);
  return absl::UnavailableError(
      absl::StrCat("cannot open the mesh's library: ", dlerror()));
}

// `in_use` has the options of devices that are open already, or is null.
absl::StatusOr<runtime::ClientOptions> AgreeOnOptions(
    Session& session, const std::shared_ptr<runtime::Mesh>& mesh, int hostmates,
    const runtime::ClientOptions* in_use) {
  RETURN_IF_ERROR(session.Wait(mesh->joined()));
  RETURN_IF_ERROR(mesh->joined()->status());
  if (runtime::HasShare()) {
    ASSIGN_OR_RETURN(auto options,
                     in_use ? *in_use : runtime::OptionsFromEnvironment());
    return runtime::ConnectIfPossible(std::move(options), mesh);
  }
  for (const char* name : {"TARRY_SHARDING", "TARRY_OPTIMIZE"}) {
    const std::string value = Variable(name);
    RETURN_IF_ERROR(
        runtime::RequireSame(*mesh, name, value.empty() ? "auto" : value));
  }
  return runtime::OptionsFromEnvironment(mesh, hostmates);
}

}  // namespace

absl::Status Membership::Join(Session& session, Executor& executor,
                              std::string_view version) {
  if (mesh()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<mesh::Cluster> cluster,
                   mesh::FindCluster());
  if (!cluster) return absl::OkStatus();
  if (session.devices_started() && !runtime::HasShare()) {
    return absl::FailedPreconditionError(
        "this process has used the device on its own, and cannot join others "
        "any more; make the process group first");
  }
  session.AllowBlocking();
  ASSIGN_OR_RETURN(const mesh::JoinFunction join, OpenMeshLibrary());
  const std::string build = absl::BytesToHexString(BuildId());
  ASSIGN_OR_RETURN(const std::shared_ptr<mesh::Member> joining,
                   join(*cluster, absl::StrCat(version, ", build ", build)));
  mesh::MarkJoined(*cluster);
  session.NoteDevicesStarted();

  auto options = AgreeOnOptions(session, joining, cluster->hostmates,
                                executor.started() ? &options_ : nullptr);
  if (!options.ok()) {
    runtime::FailMesh(*joining, options.status()).IgnoreError();
    session.Wait(joining->Leave()).IgnoreError();
    return options.status();
  }
  member_ = joining;
  options_ = *std::move(options);
  device_names_.clear();
  service_ = cluster->service.ToString();
  address_ = joining->address();
  joining->NoteDevices(DescribeOwnDevices(options_));
  runtime::StartThread("tarry stand-in", [this, &executor] {
    RunLockstepWatchdog(executor);
  }).detach();
  return absl::OkStatus();
}

tarry_place Membership::place() const {
  if (mesh() == nullptr) return {.count = 1};
  return {.index = mesh()->index(),
          .count = mesh()->count(),
          .device_count = options_.device_count,
          .needs_network = options_.kind == proto::Hardware::CPU,
          .service = service_.c_str(),
          .address = address_.c_str()};
}

void Membership::SetNetwork(const tarry_network& network) {
  network_ = network;
  SetAllToAll(nullptr);
}

void Membership::SetAllToAll(tarry_all_to_all all_to_all) {
  if (network_)
    options_.network = std::make_shared<HostNetwork>(*network_, all_to_all);
}

absl::StatusOr<std::span<const std::string>> Membership::DeviceNames(
    Session& session, Executor& executor) {
  if (device_names_.empty() && mesh())
    device_names_ = runtime::DeviceNames(options_);
  if (device_names_.empty()) RETURN_IF_ERROR(executor.Start(session));
  return device_names_;
}

absl::Status Membership::AwaitPeers(Session& session) {
  if (!mesh()) return absl::OkStatus();
  if (!all_starting_) {
    const char* rank = options_.mesh ? "connected rank" : "rank";
    all_starting_ = mesh()->Offer(kStartChannel, starts_as_rank_ ? rank : "");
  }
  RETURN_IF_ERROR(session.Wait(all_starting_));
  RETURN_IF_ERROR(all_starting_->status());
  if (all_starting_->unanimous()) return absl::OkStatus();
  for (int process = 0; process < mesh()->count(); ++process) {
    if (!all_starting_->answer(process).empty()) continue;
    return mesh()->Abort(absl::StrCat(
        mesh()->NameOf(process),
        " uses the device before making the process group, and others do not"));
  }
  return mesh()->Abort("GPU_NUM_DEVICES is set for only some of the ranks");
}

absl::StatusOr<std::unique_ptr<runtime::Client>> Membership::OpenClient(
    Session& session) {
  if (!mesh()) {
    ASSIGN_OR_RETURN(options_, runtime::OptionsFromEnvironment());
  }
  session.AllowBlocking();
  ASSIGN_OR_RETURN(auto client, runtime::Client::Create(options_));
  if (device_names_.empty()) device_names_ = client->device_names();
  return client;
}

std::unique_ptr<Coordinator> Membership::MakeCoordinator(Executor& executor) {
  if (!options_.mesh)
    return std::make_unique<AloneCoordinator>(executor,
                                              executor.devices().cache);
  auto coordinator =
      std::make_unique<lockstep::LockstepCoordinator>(executor, *mesh());
  lockstep_ = coordinator.get();
  return coordinator;
}

absl::Status Membership::PrepareRank(Session& session, Executor& executor) {
  starts_as_rank_ = true;
  // One CPU device uses all of a rank's cores, but a GPU that was asked for
  // would be idle.
  if (options_.device_count > 1 && !Variable("GPU_NUM_DEVICES").empty()) {
    options_.mesh = nullptr;
  }
  if (options_.mesh) {
    options_.first_gpu /= std::exchange(options_.device_count, 1);
    options_.measures_speeds = false;
    if (executor.started()) RETURN_IF_ERROR(executor.Stop(session));
  }
  RETURN_IF_ERROR(AwaitPeers(session));
  return executor.Start(session);
}

absl::Status Membership::LeaveLockstep(Session& session, Executor& executor) {
  RETURN_IF_ERROR(executor.Drain(session));
  RETURN_IF_ERROR(lockstep_->protocol().Leave(session));
  if (lockstep_->protocol().ForgetSplitValues()) {
    return mesh()->Abort(absl::StrCat(
        mesh()->NameOf(mesh()->index()),
        " cannot become a rank: it holds a tensor that is split over the "
        "processes; make the process group before the first use of the "
        "device"));
  }
  executor.recorder().cut_policy.PostponeUntil(std::nullopt);
  lockstep_ = nullptr;
  if (options_.device_count == 1) return absl::OkStatus();
  // Its tensors lie on all of its devices, so it keeps them all.
  options_.mesh = nullptr;
  RETURN_IF_ERROR(executor.Stop(session));
  return executor.Start(session);
}

absl::Status Membership::BecomeRank(Session& session, Executor& executor) {
  if (!mesh() || rank_) return absl::OkStatus();
  if (!lockstep_) RETURN_IF_ERROR(PrepareRank(session, executor));
  if (lockstep_) RETURN_IF_ERROR(LeaveLockstep(session, executor));
  mesh()->NoteDevices(DescribeOwnDevices(options_));
  device_names_.clear();
  auto coordinator = std::make_unique<ranks::RankCoordinator>(
      executor, *mesh(), /*is_connected=*/options_.mesh != nullptr);
  rank_ = coordinator.get();
  executor.SetCoordinator(std::move(coordinator));
  runtime::StartThread("tarry ranks", [this] { RunRankWatchdog(); }).detach();
  return absl::OkStatus();
}

absl::Status Membership::Leave(Session& session, Executor& executor,
                               std::string_view cause) {
  if (!mesh()) return absl::OkStatus();
  absl::Status undone;
  if (!cause.empty()) {
    // After an exception, nobody is left to want the launched work.
    mesh()
        ->Abort(absl::StrCat(mesh()->NameOf(mesh()->index()), " ", cause))
        .IgnoreError();
  } else if (executor.started()) {
    if (rank_ && rank_->matcher().has_open()) {
      RETURN_IF_ERROR(executor.recorder().Cut(session, CutReason::kRanks));
    }
    RETURN_IF_ERROR(executor.Drain(session));
    const Recovery& recovery = executor.recovery();
    const std::shared_ptr<Fault> lost =
        rank_ ? rank_->lost_collective() : nullptr;
    if (recovery.is_rolling_back()) {
      undone = executor.Report(session, recovery.RollbackFault());
    } else if (lost && !lost->reported &&
               !recovery.has_reported_mesh_failure()) {
      undone = executor.Report(session, lost);
    }
    // If the others cannot go on without this process, that is their error.
    if (rank_) session.Wait(rank_->matcher().Leave()).IgnoreError();
    if (lockstep_) lockstep_->protocol().Leave(session).IgnoreError();
  }
  RETURN_IF_ERROR(session.Wait(mesh()->Leave()));
  return undone;
}

// See lockstep/protocol.h. An error here is a failure of the mesh, which the
// program's next step raises.
void Membership::RunLockstepWatchdog(Executor& executor) {
  std::pair<int64_t, int64_t> last_progress;
  absl::Time idle_since = absl::Now();
  const auto idle_time = [&] {
    const std::pair<int64_t, int64_t> progress(
        executor.recorder().tape.size(),
        lockstep_ ? lockstep_->protocol().activity() : 0);
    if (std::exchange(last_progress, progress) != progress)
      idle_since = absl::Now();
    return absl::Now() - idle_since;
  };
  const auto must_answer = [&] {
    return lockstep_ && lockstep_->protocol().IsSummoned() &&
           idle_time() >= kAbsence;
  };
  while (true) {
    mesh()->AwaitSummons(kWatchdogTick);
    Session session;
    if (!session.status().ok() || !mesh()->status().ok() || rank_) return;
    session.DoWithoutHost("");
    if (!executor.started()) {
      // A process that has waited long in `AwaitPeers` asks the others to open
      // their devices. A rank does not, since the others must become ranks
      // first.
      if (!all_starting_) idle_since = absl::Now();
      if (idle_time() >= lockstep::Protocol::kSummonTimeout && !starts_as_rank_)
        mesh()->Summon(kStartChannel, 0);
      if (mesh()->IsSummoned(kStartChannel, 0))
        executor.Start(session).IgnoreError();
      continue;
    }
    if (!lockstep_) continue;
    lockstep_->protocol().SummonIfOverdue(idle_time());
    // Launched work may need negotiating, and may itself be the answer.
    if (must_answer() && executor.Drain(session).ok() && must_answer()) {
      lockstep_->protocol().AnswerAbsent(session).IgnoreError();
    }
  }
}

void Membership::RunRankWatchdog() {
  while (true) {
    absl::SleepFor(ranks::CollectiveMatcher::kTick);
    Session session;
    if (!session.status().ok()) return;
    rank_->LaunchOverdueCollectives(session);
  }
}

}  // namespace tarry::frontend
