#include "codegen/backends/cpu/processor.h"

#include <mutex>
#include <vector>

#include "absl/strings/str_join.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Support/xxhash.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/X86TargetParser.h"

namespace tarry {
namespace {

Processor Describe(const std::string& architecture) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  std::string name = llvm::sys::getHostCPUName().str();
  llvm::StringMap<bool> present;
  if (architecture.starts_with("x86-64")) {
    llvm::SmallVector<llvm::StringRef> parts;
    llvm::StringRef(architecture).split(parts, '+');
    name = parts.front();
    llvm::X86::getFeaturesForCPU(name, parts);
    for (llvm::StringRef part : llvm::drop_begin(parts)) present[part] = true;
  } else {
    present = llvm::sys::getHostCPUFeatures();
    // Its instructions have no AVX encoding, and are very slow among AVX code.
    present["sse4a"] = false;
  }
  std::vector<std::string> list;
  for (const auto& [feature, enabled] : present) {
    list.push_back((enabled ? "+" : "-") + feature.str());
  }
  llvm::sort(list);
  const std::string features = absl::StrJoin(list, ",");
  return {.name = name,
          .features = features,
          .id = llvm::xxh3_64bits(features),
          .lanes = present.lookup("avx512f") ? 16
                   : present.lookup("avx")   ? 8
                                             : 4};
}

}  // namespace

const Processor& Processor::Named(const std::string& architecture) {
  static std::mutex mutex;
  static auto& known = *new llvm::StringMap<Processor>;
  const std::scoped_lock lock(mutex);
  const auto [entry, added] = known.try_emplace(architecture);
  if (added) entry->second = Describe(architecture);
  return entry->second;
}

}  // namespace tarry
