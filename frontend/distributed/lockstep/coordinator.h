// The coordinator of a mesh whose processes all run the same graphs. protocol.h
// describes how they agree.

#ifndef TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_COORDINATOR_H_
#define TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_COORDINATOR_H_

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/distributed/lockstep/protocol.h"
#include "frontend/execute/coordinator.h"
#include "frontend/execute/executor.h"
#include "mesh/client/member.h"

namespace tarry::frontend::lockstep {

class LockstepCoordinator final : public Coordinator {
 public:
  LockstepCoordinator(Executor& executor, mesh::Member& mesh)
      : executor_(executor),
        recovery_(executor.recovery()),
        devices_(executor.devices()),
        client_(*devices_.client),
        mesh_(mesh),
        protocol_(mesh, client_) {}

  Protocol& protocol() { return protocol_; }

  bool observes_calls() const override { return true; }
  bool WantsSourceLine(const Function& function) override {
    return protocol_.IsNewSequence(function);
  }
  void NoteUpload(Session& session, Value& value, const void* data,
                  std::optional<int64_t> part_dim) override {
    protocol_.NoteUpload(value, data, part_dim, session.SourceLine());
  }

  Memory memory() const override {
    return {.storable_bytes = devices_.cache.StorableBytesOn(client_.target())};
  }
  bool IsShortOfMemory(int64_t) const override { return false; }
  // Arrays are split only where all processes meet, and an upload is no such
  // place.
  bool CanMakeRoomLater(int64_t upload_bytes) const override {
    const SplittableArrays& arrays = devices_.splittable;
    return arrays.FreeableBytes() >=
           std::max<int64_t>(arrays.LackFor(upload_bytes), 1);
  }

  // A cut that only this process may want is first proposed to the others.
  absl::StatusOr<bool> ApproveCut(Session& session, Job& job) override;
  // A value that is read without a cut is evaluated locally, from a copy of its
  // calls.
  absl::StatusOr<HostBytes> Fetch(Session& session, Value& value) override;

  std::shared_ptr<runtime::Event> busy() const override {
    return protocol_.busy();
  }
  Readiness Prepare(Job& job) override;
  absl::Status Negotiate(Session& session, Job& job) override;
  absl::StatusOr<runtime::Execution> Execute(Session& session,
                                             Job& job) override;
  std::optional<Job> FollowUp(Job& job) override;
  void NoteCommitted(const Job& job) override {
    if (!job.local) protocol_.NoteCommitted(job.graph);
  }

  bool DefersFailure(const absl::Status& failure) const override;
  bool ShouldRetry(std::deque<Job>& waiting,
                   const absl::Status& failure) override;

 private:
  PlanSelector SelectorFor(Job& job);
  Readiness PrepareLocal(Job& job);
  // For a job whose common graph is known.
  Readiness PreparePlan(Job& job);
  absl::Status PlanTogether(Session& session, Job& job);
  // For a value that is no longer pending.
  absl::StatusOr<HostBytes> Download(Session& session, const Value& value);
  absl::Status ReportMeshFailure(Session& session, const absl::Status& failure);

  Executor& executor_;
  Recovery& recovery_;
  DeviceContext& devices_;
  runtime::Client& client_;
  mesh::Member& mesh_;
  Protocol protocol_;
};

}  // namespace tarry::frontend::lockstep

#endif  // TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_COORDINATOR_H_
