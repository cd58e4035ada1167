// The secret that a job's processes share.

#ifndef TARRY_MESH_DISCOVERY_TOKEN_H_
#define TARRY_MESH_DISCOVERY_TOKEN_H_

#include <string>

#include "absl/status/statusor.h"

namespace tarry::mesh {

// TARRY_MESH_TOKEN, or else the content of ~/.config/tarry/mesh-token, which is
// created if it is missing and refused if others could read it.
absl::StatusOr<std::string> FindToken();

}  // namespace tarry::mesh

#endif  // TARRY_MESH_DISCOVERY_TOKEN_H_
