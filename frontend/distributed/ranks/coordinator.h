// The coordinator of per-rank mode. A rank runs its own graphs, as a process
// that is alone does, and only its collectives must match those of the others.
// A collective runs at most once: if it fails, the order is lost, and the mesh
// is aborted.
//
// Collectives can be recorded only if the ranks' devices are connected, which
// takes exactly one device of its own for each rank.

#ifndef TARRY_FRONTEND_DISTRIBUTED_RANKS_COORDINATOR_H_
#define TARRY_FRONTEND_DISTRIBUTED_RANKS_COORDINATOR_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/api/api.h"
#include "frontend/distributed/ranks/collective_matcher.h"
#include "frontend/execute/alone.h"
#include "runtime/distributed/mesh.h"

namespace tarry::frontend::ranks {

class RankCoordinator final : public AloneCoordinator {
 public:
  RankCoordinator(Executor& executor, runtime::Mesh& mesh, bool is_connected)
      : AloneCoordinator(executor, is_connected ? executor.devices().local_cache
                                                : executor.devices().cache),
        mesh_(mesh),
        is_connected_(is_connected),
        matcher_(mesh) {}

  // As in the C API.
  absl::Status RecordCollective(Session& session, std::string name,
                                tarry_collective kind, const tarry_view& input,
                                const tarry_view& output);
  absl::Status LaunchCollectives(Session& session);

  // For a thread to call at each `CollectiveMatcher::kTick`. Nothing else
  // launches a collective while the program waits outside tarry, or launches it
  // again after an earlier execution has failed.
  void LaunchOverdueCollectives(Session& session);

  CollectiveMatcher& matcher() { return matcher_; }
  // The fault of the latest collective that could not run, or null.
  const std::shared_ptr<Fault>& lost_collective() const {
    return lost_collective_;
  }

  absl::Status CheckUploadOfPart() const override {
    return absl::FailedPreconditionError("a rank's tensors have no parts");
  }
  absl::StatusOr<bool> ApproveCut(Session& session, Job& job) override;
  // Fails the collectives of `job` unless all of them can run.
  Readiness Prepare(Job& job) override;
  absl::StatusOr<runtime::Execution> Execute(Session& session,
                                             Job& job) override;
  bool FailCollectives(Job& job, const absl::Status& failure) override;

 private:
  bool may_pad() const override { return false; }
  runtime::Mesh& mesh_;
  const bool is_connected_;
  CollectiveMatcher matcher_;
  std::shared_ptr<Fault> lost_collective_;
};

}  // namespace tarry::frontend::ranks

#endif  // TARRY_FRONTEND_DISTRIBUTED_RANKS_COORDINATOR_H_
