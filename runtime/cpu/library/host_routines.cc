// The routines whose code a GPU shares, as its way back through the host.

#include "runtime/cpu/library/onednn.h"
#include "runtime/linalg/host.h"
#include "runtime/rows/host.h"

namespace tarry::runtime::cpu {

absl::StatusOr<Thunk> PrepareSort(const proto::Step& call, OneDnn& library) {
  return PrepareSortOnHost(call, library.pool());
}

absl::StatusOr<Thunk> PrepareScan(const proto::Step& call, OneDnn& library) {
  return PrepareScanOnHost(call, library.pool());
}

absl::StatusOr<Thunk> PrepareLinalg(const proto::Step& call, OneDnn& library) {
  return linalg::PrepareOnHost(call, library.pool());
}

}  // namespace tarry::runtime::cpu
