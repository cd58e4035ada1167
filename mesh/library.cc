// What libtarry_mesh.so exports: a way in for libtarry.so, and the work of
// `tarry mesh`, `tarry status` and `tarry doctor`, which need nothing else of
// tarry.

#include <cstdio>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "mesh/cluster.h"
#include "mesh/member.h"
#include "mesh/route.h"
#include "mesh/token.h"
#include "mesh/transport.h"
#include "support/status.h"

namespace tarry::mesh {
namespace {

constexpr absl::Duration kInspectionTimeout = absl::Seconds(5);

absl::StatusOr<std::shared_ptr<runtime::Mesh>> JoinWithToken(
    const Cluster& cluster, const std::string& version) {
  ASSIGN_OR_RETURN(const std::string token, FindToken());
  return Join(cluster, token, version);
}

absl::StatusOr<Route> RouteTo(const char* address) {
  ASSIGN_OR_RETURN(const Endpoint service, Endpoint::Parse(address));
  return FindRoute(service);
}

absl::Status OutcomeOf(const wire::Roster& roster) {
  if (roster.failure().empty()) return absl::OkStatus();
  return absl::UnavailableError("the job has failed: " + roster.failure());
}

absl::Status Serve(const char* address) {
  ASSIGN_OR_RETURN(const Route route, RouteTo(address));
  if (!route.listener) {
    return absl::InvalidArgumentError(
        absl::StrCat(address, " is not an address of this host"));
  }
  ASSIGN_OR_RETURN(const std::string token, FindToken());
  ASSIGN_OR_RETURN(const auto server, Server::Start(*route.listener, token));
  absl::PrintF("serving the mesh at %s\n", address);
  std::fflush(stdout);
  while (!server->coordinator().finished()) {
    absl::SleepFor(absl::Milliseconds(100));
  }
  return OutcomeOf(server->coordinator().roster());
}

std::string StateOf(const wire::Member& member) {
  constexpr double kNoticeableSeconds = 2;
  switch (member.state()) {
    case wire::Member::PRESENT:
      if (member.silent_seconds() > kNoticeableSeconds) {
        return absl::StrFormat("silent %.0f s", member.silent_seconds());
      }
      return member.progress().stall() != 0 ? "waiting" : "running";
    case wire::Member::LEFT:
      return "left";
    case wire::Member::LOST:
      return "lost";
    default:
      return "absent";
  }
}

absl::Status PrintStatus(const char* address) {
  ASSIGN_OR_RETURN(const Route route, RouteTo(address));
  ASSIGN_OR_RETURN(const std::string token, FindToken());
  const auto roster = Inspect(route.service, token, kInspectionTimeout);
  if (!roster.ok()) {
    return absl::UnavailableError(
        absl::IsUnauthenticated(roster.status())
            ? absl::StrCat("refused by the mesh service at ", address,
                           ": the token (TARRY_MESH_TOKEN) is wrong")
            : absl::StrCat("no mesh service answers at ", address));
  }
  constexpr char kRow[] = "%-7s  %-16s  %-7s  %-11s  %-7s  %-14s  %s\n";
  absl::PrintF(kRow, "process", "host", "pid", "state", "steps", "devices",
               "last seen at");
  for (int index = 0; index < roster->members_size(); ++index) {
    const wire::Member& member = roster->members(index);
    const wire::Progress& progress = member.progress();
    absl::PrintF(kRow, absl::StrCat(index), member.hello().host(),
                 absl::StrCat(member.hello().pid()), StateOf(member),
                 absl::StrCat(progress.steps()), progress.devices(),
                 progress.source_line());
  }
  return OutcomeOf(*roster);
}

// Goes as far towards joining as it can without sending anything to the others.
absl::StatusOr<std::string> DescribeCluster() {
  ASSIGN_OR_RETURN(const auto cluster, FindCluster());
  if (!cluster) return "none: this process is on its own";
  ASSIGN_OR_RETURN(const Route route, FindRoute(cluster->service));
  RETURN_IF_ERROR(FindToken().status());
  return absl::StrFormat(
      "process %d of %d, at %s, which meets the others at %s", cluster->index,
      cluster->count, route.own_address, cluster->service.ToString());
}

int ExitCode(const absl::Status& status) {
  std::fflush(stdout);
  if (!status.ok()) absl::FPrintF(stderr, "tarry: %s\n", status.message());
  return status.ok() ? 0 : 1;
}

}  // namespace

extern "C" {

JoinFunction tarry_mesh_join_function = JoinWithToken;

// Serves one job at "host:port", and returns when that has ended.
int tarry_mesh_serve(const char* address) { return ExitCode(Serve(address)); }

int tarry_mesh_print_status(const char* address) {
  return ExitCode(PrintStatus(address));
}

// Writes the description or else the error, and returns whether it failed.
int tarry_mesh_describe_cluster(char* text, size_t capacity) {
  const absl::StatusOr<std::string> found = DescribeCluster();
  absl::SNPrintF(text, capacity, "%s",
                 found.ok() ? *found : found.status().message());
  return found.ok() ? 0 : 1;
}

}  // extern "C"
}  // namespace tarry::mesh
