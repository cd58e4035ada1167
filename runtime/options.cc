// Reads ClientOptions from the environment.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/client.h"
#include "runtime/cpu/platform.h"
#include "runtime/cuda/platform.h"
#include "runtime/topology.h"
#include "support/environment.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr int64_t kMaxDevices = 256;

absl::StatusOr<std::optional<int64_t>> DeviceCountVariable(const char* name) {
  const std::string text = Variable(name);
  if (text.empty()) return std::nullopt;
  int64_t count = 0;
  if (absl::SimpleAtoi(text, &count) && 1 <= count && count <= kMaxDevices) {
    return count;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s must be a whole number from 1 to %d, but it is \"%s\"", name,
      kMaxDevices, text));
}

// Such as "8000000", "8e9", "8 gb", "1.5G" and "500MiB". GB counts in
// thousands. GiB counts in 1024s, and so does a bare G, as in Slurm and Docker.
std::optional<int64_t> ParseBytes(std::string_view original) {
  const std::string lower = absl::AsciiStrToLower(original);
  std::string_view text = absl::StripAsciiWhitespace(lower);
  const bool ends_in_b = absl::ConsumeSuffix(&text, "b");
  const bool has_i = absl::ConsumeSuffix(&text, "i");
  constexpr std::string_view kPrefixes = "kmgt";
  double unit = 1;
  if (!text.empty() && kPrefixes.find(text.back()) != std::string_view::npos) {
    unit = std::pow(ends_in_b && !has_i ? 1000 : 1024,
                    kPrefixes.find(text.back()) + 1);
    text.remove_suffix(1);
  } else if (has_i) {
    return std::nullopt;
  }
  if (int64_t whole = 0; unit == 1 && absl::SimpleAtoi(text, &whole)) {
    return whole >= 1 ? std::optional(whole) : std::nullopt;
  }
  double number = 0;
  // A fraction with no unit is likely meant as a share, or as gigabytes.
  if (!absl::SimpleAtod(text, &number) ||
      (unit == 1 && number != std::floor(number))) {
    return std::nullopt;
  }
  const double bytes = std::round(number * unit);
  return 1 <= bytes && bytes < 0x1p63
             ? std::optional(static_cast<int64_t>(bytes))
             : std::nullopt;
}

absl::StatusOr<std::optional<int64_t>> MemoryLimitVariable() {
  const std::string text = Variable("TARRY_MEMORY_LIMIT");
  if (text.empty()) return std::nullopt;
  if (const std::optional<int64_t> bytes = ParseBytes(text)) return bytes;
  return absl::InvalidArgumentError(absl::StrFormat(
      "TARRY_MEMORY_LIMIT must be a positive size, such as 8GB, 500MiB or a "
      "whole number of bytes, but it is \"%s\"",
      text));
}

absl::StatusOr<std::optional<proto::Speeds>> SpeedsVariable() {
  const std::string text = Variable("TARRY_SPEEDS");
  if (text.empty()) return std::nullopt;
  std::vector<double> numbers;
  bool valid = true;
  for (const std::string_view part : absl::StrSplit(text, ',')) {
    double& number = numbers.emplace_back();
    valid &=
        absl::SimpleAtod(part, &number) && std::isnormal(number) && number > 0;
  }
  if (!valid || numbers.size() != 4) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "TARRY_SPEEDS must be four positive numbers with commas between them "
        "(operations a second, memory bytes a second, all-reduced bytes a "
        "second, seconds of latency), but it is \"%s\"",
        text));
  }
  proto::Speeds speeds;
  speeds.set_flops_per_second(numbers[0]);
  speeds.set_memory_bytes_per_second(numbers[1]);
  speeds.set_collective_bytes_per_second(numbers[2]);
  speeds.set_collective_latency_seconds(numbers[3]);
  return speeds;
}

// All but the choice of devices.
absl::StatusOr<ClientOptions> ReadSettings() {
  ClientOptions options;
  options.cuda_library_dir = Variable("TARRY_CUDA_LIBRARY_DIR");
  ASSIGN_OR_RETURN(options.memory_limit, MemoryLimitVariable());
  ASSIGN_OR_RETURN(options.speeds, SpeedsVariable());
  return options;
}

struct Request {
  ClientOptions options;  // With the count of a process on its own.
  bool counted = false;   // Whether a variable gave that count.
  int gpus_found = 0;
};

absl::StatusOr<Request> ReadRequest() {
  Request request;
  ClientOptions& options = request.options;
  ASSIGN_OR_RETURN(options, ReadSettings());
  ASSIGN_OR_RETURN(const auto gpus, DeviceCountVariable("GPU_NUM_DEVICES"));
  ASSIGN_OR_RETURN(const auto cpus, DeviceCountVariable("CPU_NUM_DEVICES"));
  if (gpus && cpus) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "both GPU_NUM_DEVICES=%d and CPU_NUM_DEVICES=%d are set: set only one",
        *gpus, *cpus));
  }
  request.counted = gpus || cpus;
  options.device_count = static_cast<int>(gpus.value_or(cpus.value_or(1)));
  if (cpus) return request;

  const absl::StatusOr<int> found =
      cuda::CountDevices(options.cuda_library_dir);
  if (gpus && !found.ok()) {
    return absl::UnavailableError(
        absl::StrFormat("GPU_NUM_DEVICES=%d, but no GPU was found: %s", *gpus,
                        found.status().message()));
  }
  if (found.ok()) options.kind = proto::Target::CUDA;
  request.gpus_found = found.value_or(0);
  return request;
}

absl::Status TooFewGpus(const Request& request) {
  return absl::UnavailableError(absl::StrFormat(
      "GPU_NUM_DEVICES=%d, but only %d %s found", request.options.device_count,
      request.gpus_found, request.gpus_found == 1 ? "GPU was" : "GPUs were"));
}

// Processes that see the very same cores or GPUs take turns in them.
absl::StatusOr<ClientOptions> TakeShare(Mesh& mesh, int hostmates) {
  ASSIGN_OR_RETURN(const Request request, ReadRequest());
  ClientOptions options = request.options;
  const bool gpu = options.kind == proto::Target::CUDA;
  ASSIGN_OR_RETURN(const std::string own,
                   gpu ? cuda::IdentifyDevices(options.cuda_library_dir)
                       : cpu::IdentifyCores());
  ASSIGN_OR_RETURN(const auto all, Poll(mesh, own));
  const int sharers = static_cast<int>(std::ranges::count(all, own));
  const int turn = static_cast<int>(
      std::count(all.begin(), all.begin() + mesh.index(), own));

  int& count = options.device_count;
  if (gpu && !request.counted) count = request.gpus_found;
  if (request.counted && hostmates > 1 && count % hostmates == 0) {
    count /= hostmates;
  } else if (gpu && count % sharers == 0) {
    count /= sharers;
  } else if (gpu) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d processes on its host cannot share %d GPUs "
                        "(GPU_NUM_DEVICES) equally",
                        sharers, count));
  }
  if (gpu && count * sharers > request.gpus_found) return TooFewGpus(request);
  options.first_gpu = gpu ? turn * count : 0;
  options.core_sharers = gpu ? 1 : sharers;
  RETURN_IF_ERROR(
      RequireSame(mesh, "devices", absl::StrCat(count, gpu ? " GPU" : " CPU")));
  RETURN_IF_ERROR(RequireSame(
      mesh, "TARRY_MEMORY_LIMIT",
      options.memory_limit ? absl::StrCat(*options.memory_limit) : "none"));
  RETURN_IF_ERROR(
      RequireSame(mesh, "TARRY_SPEEDS",
                  options.speeds ? Variable("TARRY_SPEEDS") : "none"));
  return options;
}

}  // namespace

absl::StatusOr<ClientOptions> ClientOptions::FromEnvironment() {
  ASSIGN_OR_RETURN(const Request request, ReadRequest());
  if (request.options.kind == proto::Target::CUDA &&
      request.options.device_count > request.gpus_found) {
    return TooFewGpus(request);
  }
  return request.options;
}

absl::StatusOr<ClientOptions> ClientOptions::FromEnvironment(
    std::shared_ptr<Mesh> mesh, int hostmates) {
  absl::StatusOr<ClientOptions> options = TakeShare(*mesh, hostmates);
  if (!options.ok()) return Blame(*mesh, options.status());
  options->mesh = std::move(mesh);
  return options;
}

absl::StatusOr<ClientOptions> ClientOptions::ToRun(
    const proto::Target& target) {
  if (target.device_count() < 1 || target.device_count() > kMaxDevices) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the number of devices must be from 1 to %d, not %d",
                        kMaxDevices, target.device_count()));
  }
  ASSIGN_OR_RETURN(ClientOptions options, ReadSettings());
  options.kind = target.kind();
  options.device_count = target.device_count();
  options.measures_speeds = false;
  return options;
}

std::vector<std::string> ClientOptions::DeviceNames() const {
  std::vector<std::string> names(device_count * (mesh ? mesh->count() : 1));
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = absl::StrCat(kind == proto::Target::CUDA ? "cuda:" : "cpu:", i);
  }
  return names;
}

}  // namespace tarry::runtime
