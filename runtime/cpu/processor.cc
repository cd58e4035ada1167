#include "runtime/cpu/processor.h"

#include <unistd.h>

#include <fstream>

#include "absl/strings/str_cat.h"
#include "oneapi/dnnl/dnnl.h"

namespace tarry::runtime::cpu {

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

}  // namespace tarry::runtime::cpu
