#include "runtime/cuda/collectives/communicators.h"

#include <string_view>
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
constexpr std::string_view kIdKey = "nccl id";

absl::Status AbortedError() {
  return absl::UnavailableError("NCCL was shut down by an earlier error");
}

absl::StatusOr<ncclUniqueId> AgreeOnId(const NcclApi& api, Mesh* mesh) {
  // Barrier first: unlike NCCL, the service notices a process that exits early.
  if (mesh != nullptr) RETURN_IF_ERROR(AllOffers(*mesh, "").status());
  ncclUniqueId id = {};
  const bool leads = mesh == nullptr || mesh->index() == 0;
  if (leads) RETURN_IF_ERROR(api.ncclGetUniqueId(&id));
  if (mesh == nullptr) return id;
  if (leads) mesh->Put(kIdKey, {id.internal, sizeof(id.internal)});
  const std::shared_ptr<Reply> reply = mesh->Get(kIdKey);
  RETURN_IF_ERROR(reply->Await());
  reply->answer().copy(id.internal, sizeof(id.internal));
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
      communicators_(options.device_count) {}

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

absl::Status Communicators::Join(int first_gpu) {
  ASSIGN_OR_RETURN(const ncclUniqueId id, AgreeOnId(*api_, mesh_.get()));
  const int own = static_cast<int>(communicators_.size());
  const int ranks = mesh_ ? own * mesh_->count() : own;
  const int first_rank = mesh_ ? own * mesh_->index() : 0;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const auto start_all = [&] {
    for (int i = 0; i < own; ++i) {
      CUdevice device = 0;
      CUcontext context = nullptr;
      RETURN_IF_ERROR(driver_->cuDeviceGet(&device, first_gpu + i));
      RETURN_IF_ERROR(driver_->cuDevicePrimaryCtxRetain(&context, device));
      retained_.push_back(device);
      RETURN_IF_ERROR(driver_->cuCtxSetCurrent(context));
      RETURN_IF_ERROR(api_->ncclCommInitRankConfig(
          &communicators_[i].handle, ranks, id, first_rank + i, &config));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Group(start_all));
  for (Communicator& communicator : communicators_) {
    RETURN_IF_ERROR(AwaitReady(communicator));
  }
  return absl::OkStatus();
}

absl::Status Communicators::Issue(int device, Calls calls) {
  Communicator& communicator = communicators_[device];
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
