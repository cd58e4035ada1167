// The secret that every call to the service must carry.

#ifndef TARRY_MESH_TOKEN_H_
#define TARRY_MESH_TOKEN_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tarry::mesh {

// TARRY_MESH_TOKEN, or else the content of ~/.config/tarry/mesh-token, which is
// created if it is missing and refused if others could read it.
absl::StatusOr<std::string> FindToken();

// Takes a time that does not depend on where they differ.
bool SameToken(std::string_view a, std::string_view b);

}  // namespace tarry::mesh

#endif  // TARRY_MESH_TOKEN_H_
