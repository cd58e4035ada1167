// The one kernel behind every operator that computes something.

#ifndef TARRY_FRONTEND_TORCH_RECORD_H_
#define TARRY_FRONTEND_TORCH_RECORD_H_

#include <ATen/core/dispatch/Dispatcher.h>

namespace tarry::pytorch {

// Records the call on top of `stack` from a template, or falls back.
void Record(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// For one of the structs in `at::_ops`.
template <typename Op>
c10::OperatorHandle HandleOf() {
  return c10::Dispatcher::singleton().findSchemaOrThrow(Op::name,
                                                        Op::overload_name);
}

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_H_
