#include "runtime/cpu/processor.h"

#include <unistd.h>

#include <fstream>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "oneapi/dnnl/dnnl.h"
#include "support/routines.h"

namespace tarry::runtime::cpu {
namespace {

constexpr std::string_view kLevels[] = {"x86-64", "x86-64-v2", "x86-64-v3",
                                        "x86-64-v4"};
constexpr int kAvx512Level = 3;
// The extensions of x86-64-v4 that kernels or libraries benefit from.
constexpr std::string_view kExtensions[] = {"avx512bf16", "avx512fp16"};

// The core count of a named target. At run time the real count caps it.
constexpr int kMostThreads = 256;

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

  int level;
  std::vector<std::string_view> extensions;
};

}  // namespace

std::string HostArchitecture() {
  if (!__builtin_cpu_supports("x86-64-v2")) return "x86-64";
  if (!__builtin_cpu_supports("x86-64-v3")) return "x86-64-v2";
  if (!__builtin_cpu_supports("x86-64-v4")) return "x86-64-v3";
  return absl::StrCat(
      "x86-64-v4", __builtin_cpu_supports("avx512bf16") ? "+avx512bf16" : "",
      __builtin_cpu_supports("avx512fp16") ? "+avx512fp16" : "");
}

std::string IdentifyProcessor() {
  std::string identity = absl::StrCat(
      HostArchitecture(), " ", static_cast<int>(dnnl_get_effective_cpu_isa()));
  for (const int cache :
       {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE}) {
    absl::StrAppend(&identity, " ", sysconf(cache));
  }
  // An empty line ends the part about the first core.
  std::ifstream cores("/proc/cpuinfo");
  for (std::string line; std::getline(cores, line) && !line.empty();) {
    if (line.starts_with("model") || line.starts_with("flags")) {
      identity += line;
    }
  }
  return identity;
}

std::optional<proto::Hardware> ProcessorNamed(std::string_view name) {
  name = absl::StripPrefix(name, "cpu:");
  if (name == "x86-64-v1") name = kLevels[0];
  const auto set = InstructionSet::Named(name);
  if (!set) return std::nullopt;
  proto::Hardware hardware;
  hardware.set_architecture(name);
  hardware.set_core_count(kMostThreads);
  AddOneDnn(hardware, set->level == kAvx512Level, set->Has("avx512fp16"));
  return hardware;
}

std::string ListProcessors() {
  return absl::StrCat(absl::StrJoin(kLevels, ", "), " (also with +",
                      absl::StrJoin(kExtensions, " or +"), ")");
}

bool ArchitectureCovers(const std::string& present, const std::string& needed) {
  const auto own = InstructionSet::Named(present),
             wanted = InstructionSet::Named(needed);
  return own && wanted && own->level >= wanted->level &&
         absl::c_all_of(wanted->extensions,
                        [&](std::string_view name) { return own->Has(name); });
}

void AddOneDnn(proto::Hardware& hardware, bool bf16, bool f16) {
  std::vector<DType> dtypes = {proto::F32};
  if (bf16) dtypes.push_back(proto::BF16);
  if (f16) dtypes.push_back(proto::F16);
  AddLibrary(hardware, kConvolution, "oneDNN's convolution", dtypes);
  if (!bf16) dtypes.push_back(proto::BF16);
  AddLibrary(hardware, kMatmul, "oneDNN's matmul", dtypes);
}

}  // namespace tarry::runtime::cpu
