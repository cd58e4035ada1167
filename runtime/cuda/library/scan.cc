#include "runtime/cuda/library/libraries.h"

namespace tarry::runtime::cuda {

absl::StatusOr<Thunk> PrepareScan(const proto::Step& call, Libraries&) {
  return absl::UnimplementedError(call.call().routine());
}

}  // namespace tarry::runtime::cuda
