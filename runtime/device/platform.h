// The interface to a kind of device, which hides CPUs and GPUs from the rest.

#ifndef TARRY_RUNTIME_DEVICE_PLATFORM_H_
#define TARRY_RUNTIME_DEVICE_PLATFORM_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/device/device.h"

namespace tarry::runtime {

class Mesh;
class Network;

struct ClientOptions {
  proto::Hardware::Kind kind = proto::Hardware::CPU;
  int device_count = 1;  // Of this process.
  std::optional<int64_t> memory_limit;
  std::string cuda_library_dir;
  std::optional<proto::Speeds> speeds;  // Measured, unless given.
  std::shared_ptr<Mesh> mesh;
  std::shared_ptr<Network> network;  // For the CPU devices of a mesh.
  int first_gpu = 0;
  int core_sharers = 1;         // The processes that divide this one's cores.
  bool measures_speeds = true;  // Only a compiler needs them.
};

// What decides a process's share of the hardware.
struct DeviceRequest {
  std::optional<int> count;  // From GPU_NUM_DEVICES or its like.
  bool in_mesh = false;
  // The processes on this host, as the launcher counts them.
  int hostmates = 1;
  // The number of processes that see the same hardware, and this one's index.
  int sharers = 1;
  int sharer_index = 0;

  // Whether `count` is the total for all processes on this host.
  bool counts_for_host() const {
    return count && hostmates > 1 && *count % hostmates == 0;
  }
};

struct OpenDevices {
  proto::Hardware hardware;
  bool mixed = false;  // As in `proto::Topology`.
  std::vector<std::unique_ptr<Device>> devices;
};

class Platform {
 public:
  virtual ~Platform() = default;

  // `name` is such as "cuda" in "cuda:0"; `noun` is "GPU" in GPU_NUM_DEVICES.
  virtual std::string_view name() const = 0;
  virtual std::string_view noun() const = 0;

  // A text that is the same for processes that see the very same hardware, or
  // an error that says why this machine has none. Starts no device.
  virtual absl::StatusOr<std::string> Identify(
      const ClientOptions& options) const = 0;
  // Sets which devices this process takes.
  virtual absl::Status Claim(const DeviceRequest& request,
                             ClientOptions& options) const = 0;
  // `names` has one for each of this process's devices.
  virtual absl::StatusOr<OpenDevices> Open(
      const ClientOptions& options,
      std::span<const std::string> names) const = 0;

  // The rest is for compiling ahead of time.

  // The hardware with a name such as "cuda:sm_90", and a list of such names.
  virtual std::optional<proto::Hardware> HardwareNamed(
      std::string_view name) const = 0;
  virtual std::string ListHardware() const = 0;
  virtual std::string NameOf(const proto::Hardware& hardware) const = 0;
  // Describes open devices' hardware in terms that are valid on other machines.
  virtual proto::Hardware Portable(proto::Hardware hardware) const {
    return hardware;
  }
  // Whether code for the architecture `needed` runs on `present`.
  virtual bool Covers(const std::string& present,
                      const std::string& needed) const = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_PLATFORM_H_
