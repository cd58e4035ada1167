// Reads ClientOptions from the environment.

#ifndef TARRY_RUNTIME_CLIENT_OPTIONS_H_
#define TARRY_RUNTIME_CLIENT_OPTIONS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/device/platform.h"

namespace tarry::runtime {

// Reads GPU_NUM_DEVICES, CPU_NUM_DEVICES, TARRY_SHARE, TARRY_MEMORY_LIMIT,
// TARRY_SPEEDS and TARRY_CUDA_LIBRARY_DIR. An error names the variable at
// fault.
absl::StatusOr<ClientOptions> OptionsFromEnvironment();

// Such as "8000000", "8e9", "8 gb", "1.5G" and "500MiB". GB counts in
// thousands. GiB counts in 1024s, and so does a bare G, as in Slurm and Docker.
std::optional<int64_t> ParseBytes(std::string_view original);

// Whether TARRY_SHARE is set. "1/4" makes this process the second of four that
// divide a host's devices without consulting each other.
bool HasShare();

// Sets `options.mesh` if each process has one device, which no other process
// has. Waits for all processes.
absl::StatusOr<ClientOptions> ConnectIfPossible(ClientOptions options,
                                                std::shared_ptr<Mesh> mesh);

// The options for a process of a mesh, which takes its share of any hardware
// that it has in common with others. Waits for all processes. `hostmates` is
// the number of processes on this host, according to the launcher.
absl::StatusOr<ClientOptions> OptionsFromEnvironment(std::shared_ptr<Mesh> mesh,
                                                     int hostmates);

// The options for `device_count` devices of `kind`. Ignores *_NUM_DEVICES.
absl::StatusOr<ClientOptions> OptionsFor(proto::Hardware::Kind kind,
                                         int device_count);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_OPTIONS_H_
