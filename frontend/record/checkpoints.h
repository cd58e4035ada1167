// Rematerialisation across a cut.
//
// A cut in the middle of a training step finds the saved activations alive. As
// results of its graph they would all take memory at once. So the graph stores
// only some values, the checkpoints, and the other activations are deferred:
// they stay pending, and the tape that reads one records its calls again, as
// far back as the checkpoints.
//
//     a = f(x); b = g(a); c = h(b); d = k(c); loss = l(d)
//     loss.item()        stores b and loss; defers a, c and d
//     loss.backward()    computes c and d from b, and later a from x
//
// A deferred value keeps its checkpoints alive for as long as it lives itself.

#ifndef TARRY_FRONTEND_RECORD_CHECKPOINTS_H_
#define TARRY_FRONTEND_RECORD_CHECKPOINTS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "frontend/record/tape.h"

namespace tarry::frontend {

struct CheckpointBudget {
  // What may be stored to save time. More is stored if that lowers the peak.
  int64_t bytes = 0;
  // What may be stored so that the forward pass does not keep recomputing it.
  int64_t reuse_bytes = 0;
  // How many tapes like this one the rest of the forward pass amounts to.
  double tapes = 1;
};

// For a tape that is about to be cut.
class CheckpointPlanner {
 public:
  explicit CheckpointPlanner(const Tape& tape);

  // Of the live values that need not be stored.
  int64_t DeferrableBytes() const;

  struct Outcome {
    std::vector<ValuePtr>
        deferred;                // Those that are alive, and were not before.
    int64_t deferred_bytes = 0;  // Of all that are alive.
    int64_t checkpoint_bytes = 0;
  };
  // Chooses the checkpoints and defers the other activations, unless that would
  // save nothing.
  Outcome Defer(const CheckpointBudget& budget) &&;

 private:
  // A pending output of one of `calls_`.
  struct Item {
    ValuePtr value;
    int64_t bytes = 0;
    int32_t call = 0;
    bool is_live = false;
    bool is_read = false;    // By one of `calls_`.
    bool is_reused = false;  // It was deferred, and the forward pass reads it.
    // Whether another graph might give it other bits.
    bool is_rounded = false;
    // Whether it is compared with a stored value, and so must keep its bits.
    bool is_compared = false;
    bool is_stored = false;  // It is never recomputed.
    bool is_needed = false;  // It is alive, or a recomputed call reads it.
  };
  // A call that a live value depends on.
  struct Call {
    const TapeNode* node = nullptr;
    absl::InlinedVector<int32_t, 4> inputs;  // Those among `items_`.
    int32_t first_output = 0, output_count = 0;
    bool is_recomputed = false;
  };

  std::span<Item> OutputsOf(const Call& call) {
    return std::span(items_).subspan(call.first_output, call.output_count);
  }

  void FindCalls();
  // These three mark the items that must be stored.
  void StoreFinalResults();
  void StoreState();
  void StoreResultsOfOldWeights();

  void StoreReused(int64_t bytes);
  void StoreBetweenSegments(double tapes);
  void StoreDearest(int64_t bytes);
  // Derives what is needed and recomputed from what is stored.
  void Propagate();
  int64_t StoredBytes() const;
  // Of the arguments that would live on only for the recomputed calls.
  int64_t RetainedBytes() const;
  std::shared_ptr<DeferredCall> Detach(const TapeNode& node) const;

  const Tape& tape_;
  std::vector<Item> items_;
  std::vector<Call> calls_;
};

// Lets the graph of `tape` compute the deferred values that are on it and
// alive.
void StoreRecalledValues(const Tape& tape);

// Whether a write of `tape` replaces a value that deferred values depend on, as
// an optimizer's does.
bool OverwritesCheckpoints(const Tape& tape);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_CHECKPOINTS_H_
