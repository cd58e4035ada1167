// Which axes of a graph to split.

#ifndef TARRY_PASSES_SHARDING_SELECTION_H_
#define TARRY_PASSES_SHARDING_SELECTION_H_

#include <cstdint>
#include <vector>

#include "passes/sharding/axes.h"

namespace tarry::sharding {

// What to split besides the axes with hints.
struct AxisCriteria {
  bool arrivals = false;  // The axes along which arguments arrive split.
  bool heavy = false;     // Those through the heaviest ops that are left.
  bool any = false;       // With `heavy`: however little work they have.
  // With `heavy`: only those that are often an op's outermost index, as a batch
  // is and a layer's width is not.
  bool batches = false;
  // Before `heavy`: the axes within single layers, such as a hidden width or
  // the heads of attention. That is tensor parallelism.
  bool layers = false;
  // After `heavy`: the best axis even if others have claimed its ops, so that
  // what lies between split layers is split too.
  bool between_layers = false;
};

// Indices into `graph.axes`, the most important first.
std::vector<int64_t> SelectAxes(const AxisGraph& graph, AxisCriteria criteria);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_SELECTION_H_
