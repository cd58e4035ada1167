// From a host's name to IP addresses.

#ifndef TARRY_MESH_ROUTE_H_
#define TARRY_MESH_ROUTE_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "mesh/cluster.h"

namespace tarry::mesh {

struct Route {
  Endpoint service;  // With a numeric host.
  // This host's address on the way there.
  std::string own_address;
  // Where to listen so as to be that service. Empty if it is on another host.
  std::optional<Endpoint> listener;
};

// Sends no packet.
absl::StatusOr<Route> FindRoute(const Endpoint& service);

bool IsLoopback(std::string_view address);

// Whether nothing listens there yet.
bool IsFree(const Endpoint& listener);

}  // namespace tarry::mesh

#endif  // TARRY_MESH_ROUTE_H_
