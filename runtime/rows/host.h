// Sorts and scans, on the host's memory and threads.

#ifndef TARRY_RUNTIME_ROWS_HOST_H_
#define TARRY_RUNTIME_ROWS_HOST_H_

#include "absl/status/statusor.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime {

// `pool` must outlive the thunk.
absl::StatusOr<Thunk> PrepareSortOnHost(const proto::Step& call,
                                        ThreadPool& pool);
absl::StatusOr<Thunk> PrepareScanOnHost(const proto::Step& call,
                                        ThreadPool& pool);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_ROWS_HOST_H_
