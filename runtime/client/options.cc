#include "runtime/client/options.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <set>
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
#include "runtime/client/platforms.h"
#include "runtime/distributed/topology.h"
#include "support/environment.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr int64_t kMaxDevices = 256;

absl::StatusOr<std::optional<int>> DeviceCountVariable(
    const std::string& name) {
  const std::string text = Variable(name.c_str());
  if (text.empty()) return std::nullopt;
  int count = 0;
  if (absl::SimpleAtoi(text, &count) && 1 <= count && count <= kMaxDevices) {
    return count;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s must be a whole number from 1 to %d, but it is \"%s\"", name,
      kMaxDevices, text));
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
  if (!valid || (numbers.size() != 4 && numbers.size() != 6)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "TARRY_SPEEDS must be four positive numbers with commas between them "
        "(operations a second, memory bytes a second, all-reduced bytes a "
        "second, seconds of latency), or those and the last two again for the "
        "network between hosts, but it is \"%s\"",
        text));
  }
  proto::Speeds speeds;
  speeds.set_flops_per_second(numbers[0]);
  speeds.set_memory_bytes_per_second(numbers[1]);
  speeds.set_collective_bytes_per_second(numbers[2]);
  speeds.set_collective_latency_seconds(numbers[3]);
  if (numbers.size() == 6) {
    speeds.set_network_bytes_per_second(numbers[4]);
    speeds.set_network_latency_seconds(numbers[5]);
  }
  return speeds;
}

struct Share {
  int index = 0;
  int count = 0;
};

absl::StatusOr<Share> ShareVariable() {
  const std::string text = Variable("TARRY_SHARE");
  const std::vector<std::string_view> parts = absl::StrSplit(text, '/');
  if (Share share; parts.size() == 2 &&
                   absl::SimpleAtoi(parts[0], &share.index) &&
                   absl::SimpleAtoi(parts[1], &share.count) &&
                   0 <= share.index && share.index < share.count) {
    return share;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "TARRY_SHARE must be an index from 0 and a count, such as 1/4, but it is "
      "\"%s\"",
      text));
}

// Reads every option except the choice of devices.
absl::StatusOr<ClientOptions> ReadSettings() {
  ClientOptions options;
  options.cuda_library_dir = Variable("TARRY_CUDA_LIBRARY_DIR");
  ASSIGN_OR_RETURN(options.memory_limit, MemoryLimitVariable());
  ASSIGN_OR_RETURN(options.speeds, SpeedsVariable());
  return options;
}

// Sets the kind of device, and gives the count that its variable asks for.
absl::StatusOr<std::optional<int>> ChooseKind(ClientOptions& options) {
  std::optional<int> count;
  std::string setting;
  for (const proto::Hardware::Kind kind : KindsByPreference()) {
    const std::string name =
        absl::StrCat(PlatformOf(kind).noun(), "_NUM_DEVICES");
    ASSIGN_OR_RETURN(const std::optional<int> given, DeviceCountVariable(name));
    if (!given) continue;
    if (count) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "both %s and %s=%d are set: set only one", setting, name, *given));
    }
    setting = absl::StrCat(name, "=", *given);
    count = given;
    options.kind = kind;
  }
  if (!count) {
    options.kind = *std::ranges::find_if(KindsByPreference(), [&](auto kind) {
      return PlatformOf(kind).Identify(options).ok();
    });
    return count;
  }
  const Platform& platform = PlatformOf(options.kind);
  const absl::Status found = platform.Identify(options).status();
  if (found.ok()) return count;
  return absl::UnavailableError(absl::StrFormat("%s, but no %s was found: %s",
                                                setting, platform.noun(),
                                                found.message()));
}

// Takes this process's part of `count` GPUs, or without a count one GPU. If
// there are too few, neighbours have the same one. On the CPU, it takes one
// device with its part of the cores.
absl::Status ClaimShare(const Share& share, std::optional<int> count,
                        ClientOptions& options) {
  const Platform& platform = PlatformOf(options.kind);
  if (options.kind == proto::Hardware::CPU) {
    return platform.Claim({.sharers = share.count}, options);
  }
  RETURN_IF_ERROR(platform.Claim({.in_mesh = true}, options));
  const int visible = options.device_count;
  // CUDA_VISIBLE_DEVICES may already hide the others' GPUs.
  if (count == int64_t{visible} * share.count) return absl::OkStatus();
  RETURN_IF_ERROR(platform.Claim(
      {count.value_or(std::min(visible, share.count))}, options));
  const int64_t total = options.device_count;
  const auto start_of = [&](int index) {
    return static_cast<int>(index * total / share.count);
  };
  options.first_gpu = start_of(share.index);
  options.device_count =
      std::max(1, start_of(share.index + 1) - options.first_gpu);
  return absl::OkStatus();
}

// Processes that see the very same cores or GPUs divide them.
absl::StatusOr<ClientOptions> TakeShare(Mesh& mesh, int hostmates) {
  ASSIGN_OR_RETURN(ClientOptions options, ReadSettings());
  DeviceRequest request = {.in_mesh = true, .hostmates = hostmates};
  ASSIGN_OR_RETURN(request.count, ChooseKind(options));
  const Platform& platform = PlatformOf(options.kind);
  ASSIGN_OR_RETURN(const std::string own, platform.Identify(options));
  ASSIGN_OR_RETURN(const auto all, AllOffers(mesh, own));
  request.sharers = static_cast<int>(std::ranges::count(all, own));
  request.sharer_index = static_cast<int>(
      std::count(all.begin(), all.begin() + mesh.index(), own));
  RETURN_IF_ERROR(platform.Claim(request, options));

  RETURN_IF_ERROR(
      RequireSame(mesh, "devices",
                  absl::StrCat(options.device_count, " ", platform.noun())));
  RETURN_IF_ERROR(RequireSame(
      mesh, "TARRY_MEMORY_LIMIT",
      options.memory_limit ? absl::StrCat(*options.memory_limit) : "none"));
  RETURN_IF_ERROR(
      RequireSame(mesh, "TARRY_SPEEDS",
                  options.speeds ? Variable("TARRY_SPEEDS") : "none"));
  return options;
}

}  // namespace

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

absl::StatusOr<ClientOptions> OptionsFromEnvironment() {
  ASSIGN_OR_RETURN(ClientOptions options, ReadSettings());
  ASSIGN_OR_RETURN(const std::optional<int> count, ChooseKind(options));
  if (HasShare()) {
    ASSIGN_OR_RETURN(const Share share, ShareVariable());
    RETURN_IF_ERROR(ClaimShare(share, count, options));
  } else {
    RETURN_IF_ERROR(PlatformOf(options.kind).Claim({count}, options));
  }
  return options;
}

bool HasShare() { return !Variable("TARRY_SHARE").empty(); }

absl::StatusOr<ClientOptions> ConnectIfPossible(ClientOptions options,
                                                std::shared_ptr<Mesh> mesh) {
  const Platform& platform = PlatformOf(options.kind);
  RETURN_IF_ERROR(
      RequireSame(*mesh, "kind of device", std::string(platform.noun())));
  ASSIGN_OR_RETURN(const std::string hardware, platform.Identify(options));
  // No two processes have the same CPU device.
  const int ordinal =
      options.kind == proto::Hardware::CPU ? mesh->index() : options.first_gpu;
  const std::string own =
      options.device_count == 1 ? absl::StrCat(ordinal, " of ", hardware) : "";
  ASSIGN_OR_RETURN(const auto all, AllOffers(*mesh, own));
  const std::set<std::string> distinct(all.begin(), all.end());
  if (distinct.size() == all.size() && !distinct.contains("")) {
    options.mesh = std::move(mesh);
  }
  return options;
}

absl::StatusOr<ClientOptions> OptionsFromEnvironment(std::shared_ptr<Mesh> mesh,
                                                     int hostmates) {
  absl::StatusOr<ClientOptions> options = TakeShare(*mesh, hostmates);
  if (!options.ok()) return FailMesh(*mesh, options.status());
  options->mesh = std::move(mesh);
  return options;
}

absl::StatusOr<ClientOptions> OptionsFor(proto::Hardware::Kind kind,
                                         int device_count) {
  if (device_count < 1 || device_count > kMaxDevices) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the number of devices must be from 1 to %d, not %d",
                        kMaxDevices, device_count));
  }
  ASSIGN_OR_RETURN(ClientOptions options, ReadSettings());
  options.kind = kind;
  options.device_count = device_count;
  options.measures_speeds = false;
  return options;
}

}  // namespace tarry::runtime
