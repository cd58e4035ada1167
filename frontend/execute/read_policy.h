// Decides which reads in the middle of a training step leave its tape uncut.
//
//     loss = model(x); print(loss.item()); loss.backward(); optimizer.step()
//
// The first such step is cut in two graphs. When the same calls lead to a read
// again, the value is computed on the side, and the step becomes one graph with
// that value among its results. From then on, the first stages of that graph
// are launched early, and they compute the value.

#ifndef TARRY_FRONTEND_EXECUTE_READ_POLICY_H_
#define TARRY_FRONTEND_EXECUTE_READ_POLICY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "frontend/diagnostics/journal.h"
#include "frontend/record/tape.h"
#include "support/lru_cache.h"

namespace tarry::frontend {

class ReadPolicy {
 public:
  // Whether to read the pending `value` without a cut.
  bool SparesCut(const Tape& tape, const Value& value);
  // Says that a read that was spared its cut had to be computed on the side.
  void NoteSideRead() { read_on_side_ = true; }
  // Sees each tape before it is cut.
  void NoteCut(const Tape& tape, CutReason reason);
  // Says that the latest tape went on from its early stages.
  void NoteRightGuess();

 private:
  // A read that has cut a step. It is known by its tape's hash.
  struct ReadPoint {
    // The steps in a row that have spared the cut and gained nothing by it.
    int64_t misses = 0;
    int64_t retry_at_step = 0;
  };
  struct ReadCut {
    uint64_t hash = 0;
    double bytes = 0;  // As in `Cost`.
  };

  void NoteStep(const Tape& tape);

  LruCache<uint64_t, ReadPoint> points_{256};
  // The latest cuts, as far back as all could have been spared.
  std::vector<ReadCut> cuts_;
  int64_t sparable_tape_ = -1;  // The id of one that is being cut for a read.
  int64_t steps_ = 0;
  // Whether the last step had a read in its middle, and this one none so far.
  bool expects_read_ = false;
  std::optional<uint64_t> spared_;  // The point of the latest step, if any.
  bool read_on_side_ = false;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_READ_POLICY_H_
