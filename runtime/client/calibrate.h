// Measures the rates that the cost model needs.

#ifndef TARRY_RUNTIME_CLIENT_CALIBRATE_H_
#define TARRY_RUNTIME_CLIENT_CALIBRATE_H_

#include "absl/status/statusor.h"
#include "runtime/client/client.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

// Times small executables on all of the client's devices at once. Each figure
// is rounded to a power of two, so that noise seldom changes a decision. The
// processes of a `mesh`, if there is one, all get the same figures.
absl::StatusOr<proto::Speeds> Calibrate(Client& client, Mesh* mesh);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_CALIBRATE_H_
