// How a graph that missed the cache differs from the ones before it.

#ifndef TARRY_FRONTEND_CHANGES_H_
#define TARRY_FRONTEND_CHANGES_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "frontend/function.h"
#include "frontend/graph.h"
#include "frontend/journal.h"
#include "frontend/types.h"

namespace tarry::frontend {

class ChangeFinder {
 public:
  // Compares `graph` with the latest one of the same operations, or else from
  // the same place, and remembers it.
  Cause Explain(const Graph& graph, const CutSite& site);

 private:
  struct Sketch {
    CutSite site;
    uint64_t outline = 0;
    Fingerprint computation;
    std::vector<FunctionPtr> functions;
    int64_t results = 0;
  };

  static Cause OfDetails(const Sketch& before, const Sketch& now);
  static Cause OfOperations(const Sketch& before, const Sketch& now);

  std::deque<Sketch> sketches_;  // The latest first, one for each outline.
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_CHANGES_H_
