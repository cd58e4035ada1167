#include "runtime/cuda/platform.h"

namespace tarry::runtime::cuda {

absl::StatusOr<int> CountDevices(const std::string&) {
  return absl::UnimplementedError("this build has no CUDA support");
}

absl::StatusOr<Platform> OpenPlatform(int, const std::string& library_dir) {
  return CountDevices(library_dir).status();
}

}  // namespace tarry::runtime::cuda
