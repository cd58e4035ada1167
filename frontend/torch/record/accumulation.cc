#include "frontend/torch/record/accumulation.h"

#include <torch/csrc/autograd/function.h>

#include <utility>

#include "frontend/api/api.h"
#include "frontend/torch/interpreter/python.h"

namespace tarry::pytorch {

void WatchAccumulation(const c10::FunctionSchema& schema) {
  thread_local bool accumulated = false;
  if (const auto node = torch::autograd::get_current_node()) {
    // Only the node that accumulates a leaf's gradient has no outgoing edge.
    accumulated |= node->num_outputs() == 0 && schema.name() == "aten::add_";
  } else if (std::exchange(accumulated, false)) {
    Check(tarry_mark_round());
  }
}

}  // namespace tarry::pytorch
