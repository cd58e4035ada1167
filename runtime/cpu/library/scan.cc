#include "runtime/cpu/library/onednn.h"

namespace tarry::runtime::cpu {

absl::StatusOr<Thunk> PrepareScan(const proto::Step& call, OneDnn&) {
  return absl::UnimplementedError(call.call().routine());
}

}  // namespace tarry::runtime::cpu
