#include "runtime/cpu/collectives/remote.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/debugging/leak_check.h"
#include "absl/time/time.h"
#include "runtime/distributed/topology.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(50);

}  // namespace

Transfer::Transfer(Mesh& mesh, absl::StatusOr<Buffer> staging,
                   int64_t slot_bytes)
    : mesh_(mesh), slot_bytes_(slot_bytes) {
  status_ = staging.ok() ? mesh.status() : FailMesh(mesh, staging.status());
  if (status_.ok()) staging_ = *std::move(staging);
}

Transfer::~Transfer() {
  // The network may still use the memory of an unfinished transfer, so leak it.
  if (event_) absl::IgnoreLeak(new (std::nothrow) std::pair(event_, staging_));
}

void Transfer::Start(absl::FunctionRef<std::shared_ptr<Event>()> start) {
  absl::call_once(started_, [&] {
    if (staging_) event_ = start();
  });
}

absl::Status Transfer::Await() {
  absl::call_once(awaited_, [&] {
    if (event_) status_ = Follow();
  });
  return status_;
}

absl::Status Transfer::Follow() {
  if (!event_->Wait(kPollInterval)) {
    mesh_.NoteStalled(true);
    const absl::Cleanup moved = [&] { mesh_.NoteStalled(false); };
    while (!event_->Wait(kPollInterval)) RETURN_IF_ERROR(mesh_.status());
  }
  if (!event_->status().ok()) return FailMeshOnLink(mesh_, event_->status());
  event_.reset();
  return absl::OkStatus();
}

}  // namespace tarry::runtime::cpu
