// A process's membership of a mesh.

#ifndef TARRY_MESH_CLIENT_MEMBER_H_
#define TARRY_MESH_CLIENT_MEMBER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "mesh/discovery/cluster.h"
#include "mesh/service/link.h"
#include "runtime/distributed/mesh.h"

namespace tarry::mesh {

struct Identity;

// A mesh that can also handle processes whose programs diverge.
class Member : public runtime::Mesh {
 public:
  // If this process is waiting for a round on `channel`, asks the others for
  // their offers. `position` counts the points that all programs pass, such as
  // steps. A process at an earlier position is only behind, and is not asked.
  virtual void Summon(std::string_view channel, int64_t position) = 0;
  // Whether another process has asked for an offer that this one has not made.
  virtual bool IsSummoned(std::string_view channel, int64_t position) const = 0;
  // Returns after `timeout`, or once a summons has come since the last return.
  virtual void AwaitSummons(absl::Duration timeout) = 0;

  // Reports that this process has reached `key`, and returns whether all have.
  // `close` stops waiting for the rest. Once one process has been told that all
  // have arrived, or that the roll call is closed, all get that answer.
  virtual absl::StatusOr<Attendance> CallRoll(std::string_view key,
                                              bool close) = 0;
};

// Starts to join. Process 0 also starts the service, if its address is on this
// host and free. Processes of another `version` cannot be in one mesh.
absl::StatusOr<std::shared_ptr<Member>> Join(const Cluster& cluster,
                                             const Identity& identity,
                                             const std::string& version);

// The entry point of `kLibrary`, which holds gRPC and is opened at run time.
using JoinFunction = absl::StatusOr<std::shared_ptr<Member>> (*)(
    const Cluster& cluster, const std::string& version);
inline constexpr char kLibrary[] = "libtarry_mesh.so";
inline constexpr char kJoinSymbol[] = "tarry_mesh_join_function";

}  // namespace tarry::mesh

#endif  // TARRY_MESH_CLIENT_MEMBER_H_
