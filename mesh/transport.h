// The service and calls to it, over gRPC, whose headers stay in transport.cc.

#ifndef TARRY_MESH_TRANSPORT_H_
#define TARRY_MESH_TRANSPORT_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "mesh/cluster.h"
#include "mesh/coordinator.h"
#include "mesh/identity.h"
#include "mesh/link.h"
#include "mesh/mesh.pb.h"

namespace tarry::mesh {

// Serves until it is destroyed.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const Endpoint& listener, const Identity& identity);
  virtual ~Server() = default;
  virtual const Coordinator& coordinator() const = 0;
};

struct Receiver {
  std::function<void(wire::Notice)> on_notice;
  // Comes last. Unauthenticated means that the server has not proved that it
  // knows the token, and has been told nothing.
  std::function<void(absl::Status)> on_end;
};

// Calls `service`, whose host is numeric, as soon as that answers. Destroying
// the link ends the call.
std::unique_ptr<Link<wire::Request>> Attend(const Endpoint& service,
                                            const Identity& identity,
                                            Receiver receiver);

absl::StatusOr<wire::Roster> Inspect(const Endpoint& service,
                                     const Identity& identity,
                                     absl::Duration timeout);

}  // namespace tarry::mesh

#endif  // TARRY_MESH_TRANSPORT_H_
