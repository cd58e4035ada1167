// Finds the rounds of a loop that accumulates gradients.

#ifndef TARRY_FRONTEND_TORCH_RECORD_ACCUMULATION_H_
#define TARRY_FRONTEND_TORCH_RECORD_ACCUMULATION_H_

#include <ATen/core/function_schema.h>

namespace tarry::pytorch {

// Call this before each op. The first op after a backward pass that added to
// existing gradients marks the end of a micro-batch.
void WatchAccumulation(const c10::FunctionSchema& schema);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_ACCUMULATION_H_
