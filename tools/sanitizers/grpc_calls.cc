// Shows ThreadSanitizer the order that gRPC promises within a call.

#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "grpc/grpc.h"
#include "tools/sanitizers/original.h"

using ::tarry::Original;

// NOLINTBEGIN(readability-identifier-naming)
struct grpc_cq_completion;

// Operations start before they end.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops,
                                      size_t count, void* tag, void* reserved) {
  static auto* const original = Original<decltype(grpc_call_start_batch)>();
  __tsan_release(tag);
  return original(call, ops, count, tag, reserved);
}

void grpc_cq_end_op(grpc_completion_queue* queue, void* tag, absl::Status error,
                    void (*done)(void*, grpc_cq_completion*), void* argument,
                    grpc_cq_completion* storage, bool internal) {
  static auto* const original = Original<decltype(grpc_cq_end_op)>();
  __tsan_acquire(tag);
  original(queue, tag, std::move(error), done, argument, storage, internal);
}
// NOLINTEND(readability-identifier-naming)
