// Guesses which arguments and scalars of a graph will stay the same, so that
// the compiler can hoist the work on them: see passes/analysis/invariants.h.
//
// The runtime notices every change, so a wrong guess only costs time. A guess
// that keeps proving wrong is withdrawn.

#ifndef TARRY_FRONTEND_COMPILE_INVARIANT_POLICY_H_
#define TARRY_FRONTEND_COMPILE_INVARIANT_POLICY_H_

#include <cstdint>
#include <vector>

#include "frontend/compile/plan.h"
#include "frontend/record/graph.h"

namespace tarry::frontend {

// For the runs of one graph. It reads no clock.
class InvariantPolicy {
 public:
  // Returns whether the graph's optimised plans should be compiled again. They
  // stay correct in any case. Nothing is invariant unless `may_guess`.
  bool NoteRun(const Graph& graph, bool may_guess);
  // For a plan that is to be optimised: whether each argument, and then each
  // scalar, is invariant.
  std::vector<bool> Guess();
  // `plan` was compiled with such a guess.
  void NoteCompiled(const Plan& plan);

 private:
  // An argument or a scalar.
  struct Input {
    // Returns whether the input has changed too often to stay hoisted.
    bool Note(bool is_same);
    // One write does not withdraw a guess that has paid so far.
    bool is_invariant() const {
      return may_stay && (is_hoisted || streak >= least_streak);
    }

    // The scalar's bits, or the address of the argument's value.
    uint64_t identity = 0;
    int64_t graphs_read_by = 0;  // As in `Value`, after the latest run.
    int64_t streak = 0;          // The runs in a row that found it unchanged.
    int64_t least_streak = 1;
    // The runs that must pass before its latest derivations have paid.
    int64_t debt = 0;
    bool may_stay = true;  // False if the graph itself overwrites it, say.
    bool is_marked = false;
    bool is_hoisted = false;  // Whether some plan derives a tensor from it.
  };

  void Begin(const Graph& graph);
  bool HasMissedWeights(const Graph& graph) const;

  std::vector<Input> inputs_;  // The arguments, and then the scalars.
  size_t argument_count_ = 0;
  bool may_guess_ = false;
  // Whether it has been optimised, and the result calls libraries for products.
  bool has_products_ = false;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_INVARIANT_POLICY_H_
