// Poses as a profiler, if NVTX_INJECTION64_PATH names the simulated driver.

#define NVTX_NO_IMPL
#include "nvtx3/nvToolsExt.h"
#include "tests/simgpu/journal.h"
#include "tests/simgpu/memory.h"

namespace tarry::simgpu {
namespace {

int Push(const char* name) {
  Note(kHost, "range", {{"name", name}});
  return 0;
}

int Pop() {
  Note(kHost, "end of range");
  return 0;
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t find_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(
      find_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable functions = nullptr;
  unsigned size = 0;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions,
                                         &size)) {
    return 0;
  }
  *functions[NVTX_CBID_CORE_RangePushA] =
      reinterpret_cast<NvtxFunctionPointer>(Push);
  *functions[NVTX_CBID_CORE_RangePop] =
      reinterpret_cast<NvtxFunctionPointer>(Pop);
  return 1;
}

}  // namespace tarry::simgpu
