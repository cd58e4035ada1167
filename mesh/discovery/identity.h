// The TLS key and certificate by which a job's processes recognise each other.
//
// Both follow from the token alone, so whoever knows the token can make them,
// and nothing has to be distributed. Each end of a connection presents the
// certificate and trusts no other. The token itself is never sent.

#ifndef TARRY_MESH_DISCOVERY_IDENTITY_H_
#define TARRY_MESH_DISCOVERY_IDENTITY_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tarry::mesh {

struct Identity {
  // Deliberately slow, at 32 MiB and about a tenth of a second: the service
  // shows its certificate to any caller, who could test guesses against it.
  static absl::StatusOr<Identity> FromToken(std::string_view token);

  // In PEM.
  std::string private_key;
  std::string certificate;
};

}  // namespace tarry::mesh

#endif  // TARRY_MESH_DISCOVERY_IDENTITY_H_
