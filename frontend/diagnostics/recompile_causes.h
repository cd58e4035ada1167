// How a graph that missed the cache differs from the ones before it.

#ifndef TARRY_FRONTEND_DIAGNOSTICS_RECOMPILE_CAUSES_H_
#define TARRY_FRONTEND_DIAGNOSTICS_RECOMPILE_CAUSES_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "frontend/diagnostics/journal.h"
#include "frontend/record/function.h"
#include "frontend/record/graph.h"
#include "frontend/record/types.h"

namespace tarry::frontend {

class RecompileCauses {
 public:
  // Compares `graph` with the latest one of the same operations, or else from
  // the same cut site, and remembers it.
  Cause Explain(const Graph& graph, const CutSite& site);

 private:
  struct GraphSummary {
    CutSite site;
    uint64_t op_names_hash = 0;
    Fingerprint computation;
    std::vector<FunctionPtr> functions;
    int64_t results = 0;
  };

  static Cause OfDetails(const GraphSummary& before, const GraphSummary& now);
  static Cause OfOperations(const GraphSummary& before,
                            const GraphSummary& now);

  // The latest first, one for each `op_names_hash`.
  std::deque<GraphSummary> summaries_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_RECOMPILE_CAUSES_H_
