// A process's membership of a mesh.

#ifndef TARRY_MESH_MEMBER_H_
#define TARRY_MESH_MEMBER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "mesh/cluster.h"
#include "runtime/mesh.h"

namespace tarry::mesh {

// Starts to join. Process 0 also starts the service, if its address is on this
// host and free. Processes of another `version` cannot be in one mesh.
absl::StatusOr<std::shared_ptr<runtime::Mesh>> Join(const Cluster& cluster,
                                                    const std::string& token,
                                                    const std::string& version);

// How the mesh's library, which brings gRPC with it, is entered once opened.
using JoinFunction = absl::StatusOr<std::shared_ptr<runtime::Mesh>> (*)(
    const Cluster& cluster, const std::string& version);
inline constexpr char kLibrary[] = "libtarry_mesh.so";
inline constexpr char kJoinSymbol[] = "tarry_mesh_join_function";

}  // namespace tarry::mesh

#endif  // TARRY_MESH_MEMBER_H_
