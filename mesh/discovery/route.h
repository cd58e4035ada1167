// Resolves the service's host name, and finds this host's route to it.

#ifndef TARRY_MESH_DISCOVERY_ROUTE_H_
#define TARRY_MESH_DISCOVERY_ROUTE_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "mesh/discovery/cluster.h"

namespace tarry::mesh {

struct Route {
  Endpoint service;  // With a numeric host.
  // This host's address on the route to the service.
  std::string own_address;
  // Where the service should listen. Empty if it is on another host.
  std::optional<Endpoint> listener;
};

// Sends no packet.
absl::StatusOr<Route> FindRoute(const Endpoint& service);

bool IsLoopback(std::string_view address);

// Whether nothing listens there yet.
bool IsFree(const Endpoint& listener);

}  // namespace tarry::mesh

#endif  // TARRY_MESH_DISCOVERY_ROUTE_H_
