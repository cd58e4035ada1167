// The one kernel behind every operator that computes something.

#ifndef TARRY_FRONTEND_TORCH_RECORD_RECORD_H_
#define TARRY_FRONTEND_TORCH_RECORD_RECORD_H_

#include <ATen/core/dispatch/Dispatcher.h>

namespace tarry::pytorch {

// Records the call on top of `stack` from a template, or falls back.
void Record(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// Records `Op`, one of the structs in `at::_ops`, and returns its results.
template <typename Op>
torch::jit::Stack RecordOp(torch::jit::Stack stack) {
  static const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow(Op::name,
                                                     Op::overload_name);
  Record(op, &stack);
  return stack;
}

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_RECORD_H_
