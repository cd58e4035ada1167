#include "runtime/cuda/library/libraries.h"

namespace tarry::runtime::cuda {

absl::StatusOr<Thunk> PrepareAttention(const proto::Step& call, Libraries&) {
  return absl::UnimplementedError(call.call().routine());
}

}  // namespace tarry::runtime::cuda
