// Graphs that are compiled without MLIR.

#ifndef TARRY_FRONTEND_COMPILE_DIRECT_H_
#define TARRY_FRONTEND_COMPILE_DIRECT_H_

#include "codegen/direct/builder.h"
#include "frontend/record/graph.h"

namespace tarry::frontend {

// Returns false if `builder` cannot take one of the graph's primitives. The
// origin of a check is the index of its node in `graph`.
bool BuildDirectly(const Graph& graph, direct::Builder& builder);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_DIRECT_H_
