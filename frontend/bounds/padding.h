// Makes a graph one that is compiled for bounds on its sizes.

#ifndef TARRY_FRONTEND_BOUNDS_PADDING_H_
#define TARRY_FRONTEND_BOUNDS_PADDING_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "frontend/record/graph.h"

namespace tarry::frontend {

class SizePattern;

// One for each symbol: an integer, or the bits of a float.
using SymbolValues = std::vector<int64_t>;

struct Padding {
  std::shared_ptr<const SizePattern> pattern;
  // One for each symbol. Only `Growth::bounded_symbols` use theirs.
  SymbolValues bounds;
  bool appends = false;                   // As in passes/bounds/pad.h.
  std::vector<int32_t> padded_arguments;  // Those with a size that varies.
  // Paddings that differ need different ones, to be cached apart.
  Fingerprint id;
};

// `graph` matches the pattern with `values`. Every such graph that differs only
// in those gets the same key, and `BuildModule` gives it the padded function.
Graph Padded(Graph graph, std::shared_ptr<const Padding> padding,
             const SymbolValues& values);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_BOUNDS_PADDING_H_
