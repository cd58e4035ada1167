#include "frontend/bounds/padding.h"

#include <utility>

namespace tarry::frontend {

Graph Padded(Graph graph, std::shared_ptr<const Padding> padding,
             const SymbolValues& values) {
  graph.scalars.insert(graph.scalars.end(), values.begin(), values.end());
  graph.offsets.clear();  // The pattern says which are constants.
  // Padded graphs are counted apart from exact ones.
  graph.op_names_hash = ~graph.op_names_hash;
  graph.computation = padding->id;
  graph.key = KeyOf(graph);
  graph.padding = std::move(padding);
  return graph;
}

}  // namespace tarry::frontend
