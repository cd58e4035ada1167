// The exports of libtarry_mesh.so: the join function for libtarry.so, roll
// calls for the Python package, and the commands `tarry mesh`, `tarry status`
// and `tarry doctor`, which need no other part of tarry.

#include <cstdio>
#include <memory>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "mesh/client/member.h"
#include "mesh/discovery/cluster.h"
#include "mesh/discovery/identity.h"
#include "mesh/discovery/route.h"
#include "mesh/discovery/token.h"
#include "mesh/service/transport.h"
#include "support/status.h"

namespace tarry::mesh {
namespace {

constexpr absl::Duration kInspectionTimeout = absl::Seconds(5);

absl::StatusOr<Identity> FindIdentity() {
  ASSIGN_OR_RETURN(const std::string token, FindToken());
  return Identity::FromToken(token);
}

std::weak_ptr<Member>& OwnMembership() {
  static absl::NoDestructor<std::weak_ptr<Member>> member;
  return *member;
}

absl::StatusOr<std::shared_ptr<Member>> JoinWithToken(
    const Cluster& cluster, const std::string& version) {
  ASSIGN_OR_RETURN(const Identity identity, FindIdentity());
  ASSIGN_OR_RETURN(auto member, Join(cluster, identity, version));
  OwnMembership() = member;
  return member;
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
    return InvalidArgument(address, " is not an address of this host");
  }
  ASSIGN_OR_RETURN(const Identity identity, FindIdentity());
  ASSIGN_OR_RETURN(const auto server, Server::Start(*route.listener, identity));
  absl::PrintF("serving the mesh at %s\n", address);
  std::fflush(stdout);
  while (!server->service().finished()) {
    absl::SleepFor(absl::Milliseconds(100));
  }
  return OutcomeOf(server->service().roster());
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
  ASSIGN_OR_RETURN(const Identity identity, FindIdentity());
  const auto roster = Inspect(route.service, identity, kInspectionTimeout);
  if (!roster.ok()) {
    return absl::UnavailableError(
        absl::IsUnauthenticated(roster.status())
            ? absl::StrCat("refused the server at ", address, ": ",
                           roster.status().message())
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

// Checks all that joining needs, without contacting the other processes.
absl::StatusOr<std::string> DescribeCluster() {
  ASSIGN_OR_RETURN(const auto cluster, FindCluster());
  if (!cluster) return "none: this process is on its own";
  ASSIGN_OR_RETURN(const Route route, FindRoute(cluster->service));
  RETURN_IF_ERROR(FindIdentity().status());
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

// Returns an `Attendance`, or -1 if the process has no working mesh.
int tarry_mesh_call_roll(const char* key, int close) {
  const std::shared_ptr<Member> member = OwnMembership().lock();
  if (!member) return -1;
  const absl::StatusOr<Attendance> answer = member->CallRoll(key, close != 0);
  return answer.ok() ? static_cast<int>(*answer) : -1;
}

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
