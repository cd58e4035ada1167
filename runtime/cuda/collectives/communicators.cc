#include "runtime/cuda/collectives/communicators.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "runtime/device/threads.h"
#include "runtime/distributed/topology.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// A call is usually enqueued within `kSpin`. One that must first connect to its
// peers takes far longer, and is polled every `kPollInterval`.
constexpr absl::Duration kSpin = absl::Milliseconds(1);
constexpr absl::Duration kPollInterval = absl::Microseconds(200);
constexpr absl::Duration kWatchInterval = absl::Milliseconds(100);
// An aborted collective may send garbage, so the other processes get this long
// to learn of the failure before the abort.
constexpr absl::Duration kAbortDelay = absl::Milliseconds(250);

absl::Status AbortedError() {
  return absl::UnavailableError("NCCL was shut down by an earlier error");
}

// The sets of axes that have communicators of their own, all axes first.
std::vector<AxisSet> DistinctAxes(const DeviceMesh& mesh) {
  if (std::ranges::min(mesh.sizes) == 1) return {kAllAxes};
  return {kAllAxes, AxisSet().set(kHostAxis), AxisSet().set(kDeviceAxis)};
}

// The id of a communicator, which the process of its first rank makes. `mesh`
// is null if no other process needs it.
absl::StatusOr<ncclUniqueId> AgreeOnId(const NcclApi& api, Mesh* mesh) {
  ncclUniqueId id = {};
  if (mesh == nullptr || mesh->index() == 0)
    RETURN_IF_ERROR(api.ncclGetUniqueId(&id));
  if (mesh == nullptr) return id;
  // Also a barrier: unlike NCCL, the service notices a process that exits
  // early.
  ASSIGN_OR_RETURN(const auto offers,
                   AllOffers(*mesh, {id.internal, sizeof(id.internal)}));
  offers[0].copy(id.internal, sizeof(id.internal));
  return id;
}

}  // namespace

// NCCL's error codes say little, so this appends its last error message.
absl::Status NcclApi::Error(const char* function, int code) const {
  if (code == ncclInProgress) return absl::OkStatus();
  absl::Status error = Library::Error(function, code);
  const char* cause = ncclGetLastError.raw()(nullptr);
  if (cause == nullptr || *cause == '\0') return error;
  return {error.code(), absl::StrCat(error.message(), ": ", cause)};
}

absl::StatusOr<std::unique_ptr<Communicators>> Communicators::Create(
    const ClientOptions& options, std::shared_ptr<const Driver> driver) {
  ASSIGN_OR_RETURN(auto api, Open<NcclApi>(options.cuda_library_dir));
  auto self = std::make_unique<Communicators>(std::move(api), std::move(driver),
                                              options);
  // On a thread of its own, so that the caller's current context stays.
  absl::Status joined;
  StartThread("tarry nccl", [&] {
    joined = self->Join(options.first_gpu);
    if (!joined.ok()) self->Abort();
  }).join();
  RETURN_IF_ERROR(joined);
  if (self->mesh_) {
    self->watcher_ =
        StartThread("tarry nccl", [self = self.get()] { self->Watch(); });
  }
  return self;
}

Communicators::Communicators(std::shared_ptr<const NcclApi> api,
                             std::shared_ptr<const Driver> driver,
                             const ClientOptions& options)
    : api_(std::move(api)),
      driver_(std::move(driver)),
      mesh_(options.mesh),
      device_mesh_{{mesh_ ? mesh_->count() : 1, options.device_count}},
      communicators_(DistinctAxes(device_mesh_).size() * options.device_count) {
}

Communicators::~Communicators() {
  closing_.Notify();
  if (watcher_.joinable()) watcher_.join();
  if (mesh_ && !mesh_->status().ok()) Abort();
  for (const Communicator& communicator : communicators_) {
    if (communicator.handle == nullptr) continue;
    api_->ncclCommDestroy(communicator.handle).IgnoreError();
  }
  for (const CUdevice device : retained_) {
    driver_->cuDevicePrimaryCtxRelease(device).IgnoreError();
  }
}

Communicators::Communicator& Communicators::Find(int device, AxisSet axes) {
  const int64_t own = device_mesh_.sizes[kDeviceAxis];
  if (std::ssize(communicators_) == own || axes.all())
    return communicators_[device];
  return communicators_[(axes[kHostAxis] ? 1 : 2) * own + device];
}

absl::Status Communicators::Join(int first_gpu) {
  std::vector<CUcontext> contexts(device_mesh_.sizes[kDeviceAxis]);
  for (int i = 0; i < std::ssize(contexts); ++i) {
    CUdevice device = 0;
    RETURN_IF_ERROR(driver_->cuDeviceGet(&device, first_gpu + i));
    RETURN_IF_ERROR(driver_->cuDevicePrimaryCtxRetain(&contexts[i], device));
    retained_.push_back(device);
  }
  for (const AxisSet axes : DistinctAxes(device_mesh_))
    RETURN_IF_ERROR(JoinAlong(axes, contexts));
  return absl::OkStatus();
}

absl::Status Communicators::JoinAlong(AxisSet axes,
                                      std::span<const CUcontext> contexts) {
  const int own = static_cast<int>(contexts.size());
  // This process's GPUs are all in one group, or each in another.
  std::vector<ncclUniqueId> ids(axes[kDeviceAxis] ? 1 : own);
  for (ncclUniqueId& id : ids) {
    ASSIGN_OR_RETURN(id,
                     AgreeOnId(*api_, axes[kHostAxis] ? mesh_.get() : nullptr));
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const auto start_all = [&] {
    for (int i = 0; i < own; ++i) {
      const int64_t device = (mesh_ ? own * mesh_->index() : 0) + i;
      const std::vector<int64_t> group = device_mesh_.Group(device, axes);
      RETURN_IF_ERROR(driver_->cuCtxSetCurrent(contexts[i]));
      RETURN_IF_ERROR(api_->ncclCommInitRankConfig(
          &Find(i, axes).handle, static_cast<int>(group.size()),
          ids[i % ids.size()],
          static_cast<int>(std::ranges::find(group, device) - group.begin()),
          &config));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Group(start_all));
  for (int i = 0; i < own; ++i) RETURN_IF_ERROR(AwaitReady(Find(i, axes)));
  return absl::OkStatus();
}

absl::Status Communicators::Issue(int device, AxisSet axes, Calls calls) {
  Communicator& communicator = Find(device, axes);
  absl::Status status;
  {
    absl::MutexLock lock(communicator.mutex);
    if (communicator.handle == nullptr) return AbortedError();
    status = Group([&] { return calls(*api_, communicator.handle); });
  }
  if (status.ok()) status = AwaitReady(communicator);
  if (status.ok()) return status;
  // In a mesh the watcher aborts, once the others have heard of the failure.
  if (mesh_) return FailMeshOnLink(*mesh_, status);
  Abort();
  return status;
}

absl::Status Communicators::Group(
    absl::FunctionRef<absl::Status()> calls) const {
  RETURN_IF_ERROR(api_->ncclGroupStart());
  absl::Status status = calls();
  status.Update(api_->ncclGroupEnd());
  return status;
}

absl::StatusOr<bool> Communicators::IsReady(Communicator& communicator) const {
  absl::MutexLock lock(communicator.mutex);
  if (communicator.handle == nullptr) return AbortedError();
  ncclResult_t state = ncclSuccess;
  RETURN_IF_ERROR(api_->ncclCommGetAsyncError(communicator.handle, &state));
  if (state == ncclSuccess) return true;
  RETURN_IF_ERROR(api_->Error("NCCL", state));
  return false;
}

absl::Status Communicators::AwaitReady(Communicator& communicator) const {
  absl::StatusOr<bool> ready;
  const auto has_ended = [&] {
    ready = IsReady(communicator);
    return ready.value_or(true);
  };
  if (Spin(has_ended, kSpin)) return ready.status();
  while (!has_ended()) {
    // The watcher aborts on a mesh failure, but starts only after `Join`.
    if (mesh_ && !watcher_.joinable()) RETURN_IF_ERROR(mesh_->status());
    absl::SleepFor(kPollInterval);
  }
  return ready.status();
}

void Communicators::Abort() {
  for (Communicator& communicator : communicators_) {
    absl::MutexLock lock(communicator.mutex);
    if (communicator.handle == nullptr) continue;
    api_->ncclCommAbort(std::exchange(communicator.handle, nullptr))
        .IgnoreError();
  }
}

// A collective waits for a lost process until it is aborted.
void Communicators::Watch() {
  while (mesh_->status().ok()) {
    if (closing_.WaitForNotificationWithTimeout(kWatchInterval)) return;
    for (Communicator& communicator : communicators_) {
      const absl::Status status = IsReady(communicator).status();
      if (!status.ok()) FailMeshOnLink(*mesh_, status).IgnoreError();
    }
  }
  absl::SleepFor(kAbortDelay);
  Abort();
}

}  // namespace tarry::runtime::cuda
