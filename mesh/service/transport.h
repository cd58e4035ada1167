// The service and calls to it, over gRPC, whose headers stay in transport.cc.

#ifndef TARRY_MESH_SERVICE_TRANSPORT_H_
#define TARRY_MESH_SERVICE_TRANSPORT_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "mesh/discovery/cluster.h"
#include "mesh/discovery/identity.h"
#include "mesh/service/link.h"
#include "mesh/service/mesh.pb.h"
#include "mesh/service/service.h"

namespace tarry::mesh {

// Serves until it is destroyed.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const Endpoint& listener, const Identity& identity);
  virtual ~Server() = default;
  virtual const Service& service() const = 0;
};

struct Receiver {
  std::function<void(wire::Notice)> on_notice;
  // Called last. Unauthenticated means that the server did not prove that it
  // knows the token, and was sent nothing.
  std::function<void(absl::Status)> on_end;
};

// Starts a call to `service`, whose host must be numeric, and redials until it
// answers. Destroying the link ends the call.
std::unique_ptr<Link<wire::Request>> Attend(const Endpoint& service,
                                            const Identity& identity,
                                            Receiver receiver);

absl::StatusOr<wire::Roster> Inspect(const Endpoint& service,
                                     const Identity& identity,
                                     absl::Duration timeout);

}  // namespace tarry::mesh

#endif  // TARRY_MESH_SERVICE_TRANSPORT_H_
