// How much of the host's memory this process may take before it is killed.

#ifndef TARRY_RUNTIME_DEVICE_HOST_MEMORY_H_
#define TARRY_RUNTIME_DEVICE_HOST_MEMORY_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "runtime/device/allocator.h"
#include "runtime/device/platform.h"

namespace tarry::runtime {

struct MemoryStatus {
  // The least of the machine's memory and the limits of the process's cgroups.
  // It stays the same from run to run.
  int64_t total_bytes = 0;
  // What the process could take now, less a margin for the rest of the program.
  int64_t available_bytes = 0;
  int64_t own_bytes = 0;  // What it has taken already.
};

// Reads /proc, and the process's memory cgroup with all its ancestors.
class MemoryProbe {
 public:
  // `root` stands for "/".
  explicit MemoryProbe(std::filesystem::path root = "/");

  MemoryStatus Read() const;

 private:
  struct Cgroup {
    std::filesystem::path directory;
    bool is_v2 = false;
  };

  void AddCgroups(const std::string& path, bool is_v2);

  std::filesystem::path root_;
  std::vector<Cgroup> cgroups_;
};

// As `HostMemory`, but it refuses a block for which `probe` finds no room.
// Linux would promise it, and kill the process when it is first written.
std::unique_ptr<MemorySource> AvailableHostMemory(
    MemoryProbe probe = MemoryProbe());

// `AvailableHostMemory`, or plain `HostMemory` if the user has set a limit.
std::unique_ptr<MemorySource> HostMemoryFor(const ClientOptions& options);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_HOST_MEMORY_H_
