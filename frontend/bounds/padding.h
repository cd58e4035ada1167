// Makes a graph one that is compiled for bounds on its sizes.

#ifndef TARRY_FRONTEND_BOUNDS_PADDING_H_
#define TARRY_FRONTEND_BOUNDS_PADDING_H_

#include <memory>

#include "frontend/bounds/size_pattern.h"
#include "frontend/record/graph.h"

namespace tarry::frontend {

struct Padding {
  std::shared_ptr<const SizePattern> pattern;
  // One for each symbol. Only `Growth::bounded_symbols` use theirs.
  SymbolValues bounds;
  bool appends = false;  // As in passes/bounds/pad.h.
  // Paddings that differ need different ones, to be cached apart.
  Fingerprint id;
};

// `graph` matches the pattern with `values`. Every such graph that differs only
// in those gets the same key, and `BuildModule` gives it the padded function.
Graph Padded(Graph graph, std::shared_ptr<const Padding> padding,
             const SymbolValues& values);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_BOUNDS_PADDING_H_
