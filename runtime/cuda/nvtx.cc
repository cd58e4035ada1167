#include "runtime/cuda/nvtx.h"

#include <nvtx3/nvToolsExt.h>

#include "support/environment.h"

namespace tarry::runtime::cuda {

// NVTX is all in its headers, and opens the library that this variable names.
const bool NvtxRange::kWatched = !Variable("NVTX_INJECTION64_PATH").empty();

void NvtxRange::Push(const char* name) { nvtxRangePushA(name); }

void NvtxRange::Pop() { nvtxRangePop(); }

}  // namespace tarry::runtime::cuda
