#include "mesh/discovery/cluster.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "support/environment.h"
#include "support/status.h"

namespace tarry::mesh {
namespace {

constexpr char kJoinedMark[] = "TARRY_MESH_JOINED";
// Below both the ephemeral ports and torchrun's customary 29400 and 29500.
constexpr int kFirstPort = 20000;
constexpr int kPorts = 9000;

absl::StatusOr<int> Number(const char* name, int least, int most) {
  int value = 0;
  if (absl::SimpleAtoi(Variable(name), &value) && least <= value &&
      value <= most) {
    return value;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s must be a whole number from %d to %d, but it is \"%s\"", name, least,
      most, Variable(name)));
}

absl::StatusOr<int> HostmatesIn(const char* name) {
  return Variable(name).empty() ? 1 : Number(name, 1, kMaxProcesses);
}

// In "4(x2),3", the first two nodes have four tasks each.
absl::StatusOr<int> SlurmHostmates() {
  const std::string list = Variable("SLURM_STEP_TASKS_PER_NODE");
  if (list.empty()) return 1;
  ASSIGN_OR_RETURN(int node, Number("SLURM_NODEID", 0, kMaxProcesses));
  for (std::string_view item : absl::StrSplit(list, ',')) {
    const std::vector<std::string_view> parts =
        absl::StrSplit(item, absl::ByAnyChar("(x)"), absl::SkipEmpty());
    int tasks = 0, nodes = 1;
    if (parts.empty() || !absl::SimpleAtoi(parts[0], &tasks) || tasks < 1 ||
        (parts.size() > 1 && !absl::SimpleAtoi(parts[1], &nodes))) {
      break;
    }
    if ((node -= std::max(nodes, 0)) < 0) return tasks;
  }
  return InvalidArgument("SLURM_STEP_TASKS_PER_NODE=", list,
                         " says nothing of this node");
}

// The first node of the Slurm job that a launcher runs in, if it runs in one.
absl::StatusOr<std::string> BatchHost() {
  const std::string nodes = Variable("SLURM_JOB_NODELIST");
  return nodes.empty() ? "" : FirstSlurmNode(nodes);
}

absl::StatusOr<std::string> OpenMpiHost() {
  // As "1234.0;tcp://10.0.0.1,10.1.0.1:5678", which is where mpirun runs.
  const std::string uri = Variable("OMPI_MCA_orte_hnp_uri");
  constexpr std::string_view kScheme = "tcp://";
  ASSIGN_OR_RETURN(std::string host, BatchHost());
  if (!host.empty()) return host;
  const size_t scheme = uri.find(kScheme);
  if (scheme == std::string_view::npos) return "";
  const std::string rest = uri.substr(scheme + kScheme.size());
  return rest.substr(0, rest.find_first_of(",:"));
}

struct Launcher {
  // Names of variables. The launcher started this process if all three are set;
  // `sign` tells apart launchers that share the other two.
  const char* count;
  const char* index;
  const char* sign;
  // Variables whose values together identify the job.
  std::vector<const char*> job;
  absl::StatusOr<int> (*hostmates)();
  // The host of process 0. Empty if unknown.
  absl::StatusOr<std::string> (*host)();
};

// torchrun and mpirun may themselves run under Slurm, so they are tried first.
// A Slurm batch script runs outside any step, and so does not count as
// launched.
std::optional<Launcher> FindLauncher() {
  const Launcher launchers[] = {
      {"WORLD_SIZE",
       "RANK",
       "MASTER_ADDR",
       {"MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"},
       [] { return HostmatesIn("LOCAL_WORLD_SIZE"); },
       []() -> absl::StatusOr<std::string> { return Variable("MASTER_ADDR"); }},
      {"OMPI_COMM_WORLD_SIZE",
       "OMPI_COMM_WORLD_RANK",
       "OMPI_COMM_WORLD_RANK",
       {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"},
       [] { return HostmatesIn("OMPI_COMM_WORLD_LOCAL_SIZE"); },
       OpenMpiHost},
      // Hydra, the mpiexec of MPICH and Intel MPI. Under Slurm it starts its
      // proxies as a step, whose variables the processes inherit.
      {"PMI_SIZE",
       "PMI_RANK",
       "MPI_LOCALNRANKS",
       {"SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID"},
       [] { return HostmatesIn("MPI_LOCALNRANKS"); },
       BatchHost},
      {"SLURM_STEP_NUM_TASKS",
       "SLURM_PROCID",
       "SLURM_STEP_NODELIST",
       {"SLURM_JOB_ID", "SLURM_STEP_ID"},
       SlurmHostmates,
       [] { return FirstSlurmNode(Variable("SLURM_STEP_NODELIST")); }},
      // Other launchers that speak PMI, such as Flux.
      {"PMI_SIZE",
       "PMI_RANK",
       "PMI_RANK",
       {"PMI_JOBID", "PMI_KVSNAME"},
       []() -> absl::StatusOr<int> { return 1; },
       BatchHost},
  };
  for (const Launcher& launcher : launchers) {
    if (!Variable(launcher.count).empty() &&
        !Variable(launcher.index).empty() && !Variable(launcher.sign).empty()) {
      return launcher;
    }
  }
  return std::nullopt;
}

// The steps of one job, and jobs with neighbouring numbers, get different
// ports.
int PortOf(std::string_view job) {
  uint32_t hash = 0;
  for (const unsigned char c : job) hash = hash * 131 + c;
  return kFirstPort + static_cast<int>(hash % kPorts);
}

absl::StatusOr<Endpoint> FindService(const std::optional<Launcher>& launcher,
                                     const Cluster& cluster) {
  if (const std::string text = Variable("TARRY_MESH"); !text.empty()) {
    return Endpoint::Parse(text);
  }
  Endpoint service = {.port = PortOf(cluster.job)};
  if (launcher && cluster.hostmates == cluster.count) {
    service.host = "127.0.0.1";
  } else if (launcher) {
    ASSIGN_OR_RETURN(service.host, launcher->host());
  }
  if (!service.host.empty()) return service;
  return InvalidArgument(
      "this is one of ", cluster.count,
      " processes, but nothing says where they meet: set TARRY_MESH to "
      "host:port, with the host of process 0");
}

absl::StatusOr<absl::Duration> FindTimeout() {
  const std::string text = Variable("TARRY_MESH_TIMEOUT");
  if (text.empty()) return Cluster().timeout;
  if (double seconds = 0;
      absl::SimpleAtod(text, &seconds) && seconds > 0 && seconds < 1e9) {
    return absl::Seconds(seconds);
  }
  return InvalidArgument(
      "TARRY_MESH_TIMEOUT must be a positive number of seconds, but it is \"",
      text, "\"");
}

// The mark names the job, so a descendant can still join a different one.
std::string MarkOf(const Cluster& cluster) {
  return absl::StrCat(cluster.service.ToString(), "/", cluster.index);
}

}  // namespace

absl::StatusOr<Endpoint> Endpoint::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  if (int port = 0; colon != std::string_view::npos && !host.empty() &&
                    absl::SimpleAtoi(text.substr(colon + 1), &port) &&
                    0 < port && port < 65536) {
    return Endpoint{std::string(host), port};
  }
  return InvalidArgument(
      "the mesh's address (TARRY_MESH) must be host:port, but it is \"", text,
      "\"");
}

std::string Endpoint::ToString() const {
  return host.find(':') == std::string::npos
             ? absl::StrCat(host, ":", port)
             : absl::StrCat("[", host, "]:", port);
}

absl::StatusOr<std::string> FirstSlurmNode(std::string_view list) {
  std::string node;
  std::string_view rest = list;
  while (true) {
    const size_t stop = rest.find_first_of(",[]");
    node += rest.substr(0, stop);
    if (stop == std::string_view::npos || rest[stop] == ',') {
      if (!node.empty()) return node;
      break;
    }
    const size_t close = rest.find(']', stop);
    const size_t digits = rest.find_first_not_of("0123456789", stop + 1);
    if (close == stop || close == std::string_view::npos ||
        digits == stop + 1) {
      break;
    }
    node += rest.substr(stop + 1, digits - stop - 1);
    rest.remove_prefix(close + 1);
  }
  return InvalidArgument("cannot read Slurm's node list \"", list, "\"");
}

absl::StatusOr<std::optional<Cluster>> FindCluster() {
  const char* count = "TARRY_NUM_PROCESSES";
  const char* index = "TARRY_PROCESS_INDEX";
  std::optional<Launcher> launcher;
  if (Variable(count).empty() || Variable(index).empty()) {
    launcher = FindLauncher();
  }
  if (launcher && Variable(count).empty()) count = launcher->count;
  if (launcher && Variable(index).empty()) index = launcher->index;
  if (Variable(count).empty() && Variable(index).empty() &&
      Variable("TARRY_MESH").empty()) {
    return std::nullopt;
  }

  Cluster cluster;
  ASSIGN_OR_RETURN(cluster.count, Number(count, 1, kMaxProcesses));
  if (cluster.count == 1) return std::nullopt;
  ASSIGN_OR_RETURN(cluster.index, Number(index, 0, cluster.count - 1));
  if (launcher) {
    ASSIGN_OR_RETURN(cluster.hostmates, launcher->hostmates());
    for (const char* name : launcher->job) {
      absl::StrAppend(&cluster.job, Variable(name), "/");
    }
  }
  ASSIGN_OR_RETURN(cluster.service, FindService(launcher, cluster));
  ASSIGN_OR_RETURN(cluster.timeout, FindTimeout());
  if (Variable(kJoinedMark) == MarkOf(cluster)) return std::nullopt;
  return cluster;
}

void MarkJoined(const Cluster& cluster) {
  setenv(kJoinedMark, MarkOf(cluster).c_str(), /*overwrite=*/1);
}

}  // namespace tarry::mesh
