// The routines of the family "linalg", on the host's memory and threads.

#ifndef TARRY_RUNTIME_LINALG_HOST_H_
#define TARRY_RUNTIME_LINALG_HOST_H_

#include "absl/status/statusor.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"
#include "runtime/linalg/call.h"

namespace tarry::runtime::linalg {

// `pool` must outlive the thunk.
absl::StatusOr<Thunk> PrepareOnHost(const proto::Step& step, ThreadPool& pool);
absl::StatusOr<Thunk> PrepareOnHost(const Call& call, ThreadPool& pool);

}  // namespace tarry::runtime::linalg

#endif  // TARRY_RUNTIME_LINALG_HOST_H_
