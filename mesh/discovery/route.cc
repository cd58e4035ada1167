#include "mesh/discovery/route.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "support/status.h"

namespace tarry::mesh {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

// Prefers IPv4, so that hosts with different stacks choose alike.
absl::StatusOr<Addresses> Resolve(const Endpoint& endpoint) {
  int error = 0;
  for (const int family : {AF_INET, AF_INET6}) {
    const addrinfo hints = {.ai_family = family, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    error = getaddrinfo(endpoint.host.c_str(),
                        absl::StrCat(endpoint.port).c_str(), &hints, &found);
    if (error == 0) return Addresses(found, freeaddrinfo);
  }
  return absl::UnavailableError(absl::StrCat("cannot find the mesh's host \"",
                                             endpoint.host,
                                             "\": ", gai_strerror(error)));
}

std::string Numeric(const sockaddr* address, socklen_t size) {
  char text[NI_MAXHOST] = {};
  getnameinfo(address, size, text, sizeof(text), nullptr, 0, NI_NUMERICHOST);
  return text;
}

}  // namespace

absl::StatusOr<Route> FindRoute(const Endpoint& service) {
  ASSIGN_OR_RETURN(const Addresses found, Resolve(service));
  Route route = {
      .service = {Numeric(found->ai_addr, found->ai_addrlen), service.port}};

  // Connecting a datagram socket only looks the route up.
  const int probe = socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const absl::Cleanup closer = [probe] { close(probe); };
  sockaddr_storage storage = {};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  if (connect(probe, found->ai_addr, found->ai_addrlen) != 0 ||
      getsockname(probe, own, &size) != 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot reach the mesh's host \"", service.host,
                     "\": ", std::strerror(errno)));
  }
  route.own_address = Numeric(own, size);

  if (IsFree({route.service.host, 0})) route.listener = route.service;
  // Many systems give a host's own name a loopback address, which is not where
  // the other hosts will look for it.
  if (IsLoopback(route.service.host) && !IsLoopback(service.host)) {
    route.listener = {"0.0.0.0", service.port};
  }
  return route;
}

bool IsLoopback(std::string_view address) {
  return address.starts_with("127.") || address == "::1" ||
         address == "localhost";
}

bool IsFree(const Endpoint& listener) {
  const absl::StatusOr<Addresses> found = Resolve(listener);
  if (!found.ok()) return false;
  const addrinfo& address = **found;
  const int probe = socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const absl::Cleanup closer = [probe] { close(probe); };
  const int yes = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  return bind(probe, address.ai_addr, address.ai_addrlen) == 0;
}

}  // namespace tarry::mesh
