// How a mesh's processes agree on a target, and how one fails the mesh.

#ifndef TARRY_RUNTIME_DISTRIBUTED_TOPOLOGY_H_
#define TARRY_RUNTIME_DISTRIBUTED_TOPOLOGY_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/distributed/mesh.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

// An all-gather of strings: blocks, and returns every process's `offer`.
absl::StatusOr<std::vector<std::string>> AllOffers(Mesh& mesh,
                                                   std::string offer);

// Fails the mesh unless `value` is the same on all processes.
absl::Status RequireSame(Mesh& mesh, std::string_view what, std::string value);

// Merges all processes' targets into one with only their common capabilities.
absl::StatusOr<proto::Target> AgreeOnTarget(Mesh& mesh, proto::Target own);

// Fails the mesh for an error of this process, and returns the mesh's failure.
absl::Status FailMesh(Mesh& mesh, const absl::Status& error);
// Like `FailMesh`, for a network error. That usually means a lost peer, so this
// first gives the service time to report which process was lost.
absl::Status FailMeshOnLink(Mesh& mesh, const absl::Status& error);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DISTRIBUTED_TOPOLOGY_H_
