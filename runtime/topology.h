// What the processes of a mesh settle before any of them compiles, and how one
// of them ends it.

#ifndef TARRY_RUNTIME_TOPOLOGY_H_
#define TARRY_RUNTIME_TOPOLOGY_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/executable.pb.h"
#include "runtime/mesh.h"

namespace tarry::runtime {

// What each process has offered. Waits for them all.
absl::StatusOr<std::vector<std::string>> Poll(Mesh& mesh, std::string offer);

// Fails the mesh unless `value` is the same on all processes.
absl::Status RequireSame(Mesh& mesh, std::string_view what, std::string value);

// From one process's devices to all of them, with what the least of them can
// do.
absl::StatusOr<proto::Target> AgreeOnTarget(Mesh& mesh, proto::Target own);

// Fails the mesh for an error of this process, and returns the mesh's failure.
absl::Status Blame(Mesh& mesh, const absl::Status& error);
// The same for an error in sending tensors. That is mostly how the loss of
// another process first shows, so this gives the service time to name it.
absl::Status BlameLink(Mesh& mesh, const absl::Status& error);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_TOPOLOGY_H_
