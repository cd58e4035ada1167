// Reads ClientOptions from the environment.

#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "runtime/client.h"
#include "runtime/cuda/platform.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr int64_t kMaxDevices = 256;

// An empty variable counts as unset.
std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::StatusOr<std::optional<int64_t>> PositiveVariable(
    const char* name, int64_t most, std::string_view meaning) {
  const std::string_view text = Variable(name);
  if (text.empty()) return std::nullopt;
  int64_t value = 0;
  if (absl::SimpleAtoi(text, &value) && 1 <= value && value <= most) {
    return value;
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s must be %s, but it is \"%s\"", name, meaning, text));
}

absl::StatusOr<std::optional<int64_t>> DeviceCountVariable(const char* name) {
  return PositiveVariable(
      name, kMaxDevices,
      absl::StrFormat("a whole number from 1 to %d", kMaxDevices));
}

}  // namespace

absl::StatusOr<ClientOptions> ClientOptions::FromEnvironment() {
  ClientOptions options;
  options.cuda_library_dir = Variable("TARRY_CUDA_LIBRARY_DIR");
  ASSIGN_OR_RETURN(options.memory_limit,
                   PositiveVariable("TARRY_MEMORY_LIMIT",
                                    std::numeric_limits<int64_t>::max(),
                                    "a positive whole number of bytes"));
  ASSIGN_OR_RETURN(const auto gpus, DeviceCountVariable("GPU_NUM_DEVICES"));
  ASSIGN_OR_RETURN(const auto cpus, DeviceCountVariable("CPU_NUM_DEVICES"));
  if (gpus && cpus) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "both GPU_NUM_DEVICES=%d and CPU_NUM_DEVICES=%d are set: set only one",
        *gpus, *cpus));
  }
  if (cpus) {
    options.device_count = static_cast<int>(*cpus);
    return options;
  }

  const absl::StatusOr<int> found =
      cuda::CountDevices(options.cuda_library_dir);
  if (gpus && !found.ok()) {
    return absl::UnavailableError(
        absl::StrFormat("GPU_NUM_DEVICES=%d, but no GPU was found: %s", *gpus,
                        found.status().message()));
  }
  if (gpus && *gpus > *found) {
    return absl::UnavailableError(
        absl::StrFormat("GPU_NUM_DEVICES=%d, but only %d %s found", *gpus,
                        *found, *found == 1 ? "GPU was" : "GPUs were"));
  }
  if (found.ok()) options.kind = proto::Target::CUDA;
  options.device_count = static_cast<int>(gpus.value_or(1));
  return options;
}

}  // namespace tarry::runtime
