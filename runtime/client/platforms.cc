#include "runtime/client/platforms.h"

#include "absl/strings/str_cat.h"
#include "runtime/cpu/platform.h"
#include "runtime/cuda/platform.h"
#include "runtime/distributed/mesh.h"

namespace tarry::runtime {

std::span<const proto::Hardware::Kind> KindsByPreference() {
  static constexpr proto::Hardware::Kind kKinds[] = {proto::Hardware::CUDA,
                                                     proto::Hardware::CPU};
  return kKinds;
}

const Platform& PlatformOf(proto::Hardware::Kind kind) {
  return kind == proto::Hardware::CUDA ? cuda::GetPlatform()
                                       : cpu::GetPlatform();
}

std::vector<std::string> DeviceNames(const ClientOptions& options) {
  std::vector<std::string> names(options.device_count *
                                 (options.mesh ? options.mesh->count() : 1));
  const size_t first = options.mesh ? 0 : options.first_gpu;
  for (size_t i = 0; i < names.size(); ++i)
    names[i] = absl::StrCat(PlatformOf(options.kind).name(), ":", first + i);
  return names;
}

}  // namespace tarry::runtime
