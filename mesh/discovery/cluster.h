// Finds out from the environment which job this process belongs to.

#ifndef TARRY_MESH_DISCOVERY_CLUSTER_H_
#define TARRY_MESH_DISCOVERY_CLUSTER_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace tarry::mesh {

inline constexpr int kMaxProcesses = 1 << 16;

struct Endpoint {
  std::string host;
  int port = 0;

  // From "host:port" or "[v6 address]:port".
  static absl::StatusOr<Endpoint> Parse(std::string_view text);
  std::string ToString() const;
};

struct Cluster {
  Endpoint service;
  int index = 0;
  int count = 1;
  // The number of processes on this host, according to the launcher.
  int hostmates = 1;
  std::string job;
  absl::Duration timeout = absl::Seconds(30);
};

// Reads the TARRY_* variables, and takes what they leave open from torchrun,
// an MPI launcher or Slurm. Empty for a process on its own, and for a
// descendant of one that has called `MarkJoined`.
absl::StatusOr<std::optional<Cluster>> FindCluster();
void MarkJoined(const Cluster& cluster);

// "gpu[07-09,12],big" starts with "gpu07".
absl::StatusOr<std::string> FirstSlurmNode(std::string_view list);

}  // namespace tarry::mesh

#endif  // TARRY_MESH_DISCOVERY_CLUSTER_H_
