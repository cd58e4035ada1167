#include "runtime/cpu/library/onednn.h"
#include "runtime/linalg/host.h"
#include "support/status.h"

namespace tarry::runtime::cpu {

absl::StatusOr<Thunk> PrepareLinalg(const proto::Step& step, OneDnn& onednn) {
  ASSIGN_OR_RETURN(const linalg::Call call, linalg::Call::Parse(step));
  return linalg::PrepareOnHost(call, onednn.pool());
}

}  // namespace tarry::runtime::cpu
