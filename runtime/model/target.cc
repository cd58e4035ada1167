#include "runtime/model/target.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/client.h"
#include "runtime/cpu/processor.h"
#include "runtime/cuda/platform.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr std::string_view kLevels[] = {"x86-64", "x86-64-v2", "x86-64-v3",
                                        "x86-64-v4"};
constexpr int kAvx512Level = 3;
// Those of the last level that kernels or libraries gain from.
constexpr std::string_view kExtensions[] = {"avx512bf16", "avx512fp16"};

// A kernel's threads are limited again by those that the machine turns out to
// have.
constexpr int kMostThreads = 256;
// Decides which large values are stored, unless TARRY_MEMORY_LIMIT does.
constexpr int64_t kAssumedMemoryBytes = int64_t{16} << 30;

// With the multiprocessors of a common GPU, by which reductions are cut up.
constexpr struct Gpu {
  std::string_view architecture;
  int capability;
  int cores;
} kGpus[] = {
    {"sm_70", 70, 80},   {"sm_75", 75, 40},    {"sm_80", 80, 108},
    {"sm_86", 86, 84},   {"sm_87", 87, 16},    {"sm_89", 89, 128},
    {"sm_90", 90, 132},  {"sm_100", 100, 148}, {"sm_103", 103, 148},
    {"sm_110", 110, 20}, {"sm_120", 120, 170}, {"sm_121", 121, 48},
};

struct InstructionSet {
  static std::optional<InstructionSet> Named(std::string_view name) {
    std::vector<std::string_view> parts = absl::StrSplit(name, '+');
    const auto* level = absl::c_find(kLevels, parts.front());
    if (level == std::end(kLevels)) return std::nullopt;
    InstructionSet set{static_cast<int>(level - kLevels),
                       {parts.begin() + 1, parts.end()}};
    for (const std::string_view extension : set.extensions) {
      if (set.level != kAvx512Level ||
          !absl::c_contains(kExtensions, extension)) {
        return std::nullopt;
      }
    }
    return set;
  }

  bool Has(std::string_view extension) const {
    return absl::c_contains(extensions, extension);
  }
  bool Covers(const InstructionSet& other) const {
    return level >= other.level &&
           absl::c_all_of(other.extensions,
                          [&](std::string_view name) { return Has(name); });
  }

  int level;
  std::vector<std::string_view> extensions;
};

proto::Target CpuTarget(std::string_view name, const InstructionSet& set) {
  proto::Target target;
  target.set_architecture(name);
  target.set_core_count(kMostThreads);
  // The types for which such a CPU has oneDNN's fast kernels.
  target.add_matmul_dtypes(proto::F32);
  if (set.level == kAvx512Level) target.add_matmul_dtypes(proto::BF16);
  if (set.Has("avx512fp16")) target.add_matmul_dtypes(proto::F16);
  *target.mutable_convolution_dtypes() = target.matmul_dtypes();
  return target;
}

absl::StatusOr<proto::Target> LocalGpuTarget() {
  proto::Target one;
  one.set_kind(proto::Target::CUDA);
  one.set_device_count(1);
  ASSIGN_OR_RETURN(const ClientOptions options, ClientOptions::ToRun(one));
  const auto client = Client::Create(options);
  if (client.ok()) return (*client)->target();
  return absl::UnavailableError(absl::StrCat(
      "the target 'cuda' needs a GPU here, unlike one such as 'cuda:sm_90': ",
      client.status().message()));
}

absl::StatusOr<proto::Target> OneDeviceNamed(const std::string_view name) {
  if (name == "host") {
    ASSIGN_OR_RETURN(const auto options, ClientOptions::FromEnvironment());
    return OneDeviceNamed(options.kind == proto::Target::CUDA ? "cuda" : "cpu");
  }
  if (name == "cpu") return OneDeviceNamed(cpu::HostArchitecture());
  if (name == "cuda") return LocalGpuTarget();
  std::string_view cpu = absl::StripPrefix(name, "cpu:");
  if (cpu == "x86-64-v1") cpu = kLevels[0];
  if (const auto set = InstructionSet::Named(cpu)) return CpuTarget(cpu, *set);
  const Gpu* gpu = std::ranges::find(kGpus, absl::StripPrefix(name, "cuda:"),
                                     &Gpu::architecture);
  if (gpu != std::end(kGpus)) {
    return cuda::TargetFor(gpu->capability, gpu->cores, /*has_matmuls=*/true,
                           /*has_convolutions=*/true);
  }
  const auto add_name = [](std::string* text, const Gpu& known) {
    absl::StrAppend(text, "cuda:", known.architecture);
  };
  return absl::InvalidArgumentError(absl::StrCat(
      "there is no target '", name, "'; there are host, cpu, cuda, ",
      absl::StrJoin(kLevels, ", "), " (also with +",
      absl::StrJoin(kExtensions, " or +"), "), ",
      absl::StrJoin(kGpus, ", ", add_name)));
}

bool Covers(const proto::Target& present, const proto::Target& needed) {
  const std::string &has = present.architecture(),
                    &needs = needed.architecture();
  if (needed.kind() == proto::Target::CUDA) {
    // The driver compiles PTX for any later architecture.
    return std::pair(has.size(), has) >= std::pair(needs.size(), needs);
  }
  const auto own = InstructionSet::Named(has);
  const auto wanted = InstructionSet::Named(needs);
  return own && wanted && own->Covers(*wanted);
}

absl::Status CheckLibrary(const auto& dtypes, proto::DType dtype,
                          std::string_view library) {
  if (absl::c_contains(dtypes, dtype)) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("it needs ", library, " for ",
                   absl::AsciiStrToLower(proto::DType_Name(dtype)),
                   ", which this machine lacks"));
}

}  // namespace

absl::StatusOr<proto::Target> TargetNamed(std::string_view name,
                                          int device_count) {
  ASSIGN_OR_RETURN(proto::Target target, OneDeviceNamed(name));
  target.set_device_count(device_count);
  ASSIGN_OR_RETURN(const ClientOptions options, ClientOptions::ToRun(target));
  target.set_memory_bytes(options.memory_limit.value_or(kAssumedMemoryBytes));
  return target;
}

std::string NameOf(const proto::Target& target) {
  return absl::StrCat(target.kind() == proto::Target::CUDA ? "cuda:" : "",
                      target.architecture());
}

absl::Status CheckCanRun(const proto::Executable& executable,
                         const proto::Target& present) {
  if (!Covers(present, executable.target())) {
    return absl::UnavailableError(
        absl::StrCat("it was compiled for the target ",
                     NameOf(executable.target()), ", but this machine is ",
                     NameOf(present), "; compile it again for that"));
  }
  const bool gpu = present.kind() == proto::Target::CUDA;
  for (const proto::Program& program : executable.programs()) {
    for (const proto::Step& step : program.steps()) {
      if (step.has_matmul()) {
        RETURN_IF_ERROR(CheckLibrary(present.matmul_dtypes(),
                                     step.matmul().dtype(),
                                     gpu ? "cuBLASLt" : "oneDNN's matmul"));
      } else if (step.has_convolution()) {
        RETURN_IF_ERROR(CheckLibrary(present.convolution_dtypes(),
                                     step.convolution().dtype(),
                                     gpu ? "cuDNN" : "oneDNN's convolution"));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace tarry::runtime
