// This process's place in a mesh, from joining to leaving. It chooses the
// coordinator:
//
//     alone --Join--> lockstep --BecomeRank--> ranks
//
// A process that has a share of its host's devices (TARRY_SHARE) joins only to
// become a rank, and may have used those devices before.

#ifndef TARRY_FRONTEND_DISTRIBUTED_MEMBERSHIP_H_
#define TARRY_FRONTEND_DISTRIBUTED_MEMBERSHIP_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/api/api.h"
#include "frontend/distributed/lockstep/coordinator.h"
#include "frontend/distributed/ranks/coordinator.h"
#include "frontend/execute/device_context.h"
#include "frontend/execute/executor.h"
#include "mesh/client/member.h"

namespace tarry::frontend {

class Membership final : public DeviceProvider {
 public:
  // As in the C API. `Join` does nothing if the environment names no cluster.
  // Otherwise it opens the mesh's library, waits for all processes, and divides
  // the devices among them.
  absl::Status Join(Session& session, Executor& executor,
                    std::string_view version);
  absl::Status BecomeRank(Session& session, Executor& executor);
  absl::Status Leave(Session& session, Executor& executor,
                     std::string_view cause);
  tarry_place place() const;
  void SetNetwork(const tarry_network& network);
  void SetAllToAll(tarry_all_to_all all_to_all);
  absl::StatusOr<std::span<const std::string>> DeviceNames(Session& session,
                                                           Executor& executor);

  // Null outside a mesh.
  mesh::Member* mesh() const { return member_.get(); }
  // Null outside per-rank mode.
  ranks::RankCoordinator* rank() const { return rank_; }

  // Returns once all processes are about to open their devices.
  absl::Status AwaitPeers(Session& session) override;
  absl::StatusOr<std::unique_ptr<runtime::Client>> OpenClient(
      Session& session) override;
  std::unique_ptr<Coordinator> MakeCoordinator(Executor& executor) override;

 private:
  // Chooses the devices of a rank that has opened none as part of the mesh.
  absl::Status PrepareRank(Session& session, Executor& executor);
  absl::Status LeaveLockstep(Session& session, Executor& executor);

  // The bodies of two threads, which act for a program that is outside tarry.
  void RunLockstepWatchdog(Executor& executor);
  void RunRankWatchdog();

  std::shared_ptr<mesh::Member> member_;
  // Its `mesh` is null unless the devices are connected to other processes'.
  runtime::ClientOptions options_;
  std::optional<tarry_network> network_;
  std::string service_, address_;
  std::vector<std::string> device_names_;
  bool starts_as_rank_ = false;
  std::shared_ptr<runtime::Reply> all_starting_;
  // The executor's coordinator, if it is of one of these types.
  lockstep::LockstepCoordinator* lockstep_ = nullptr;
  ranks::RankCoordinator* rank_ = nullptr;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DISTRIBUTED_MEMBERSHIP_H_
