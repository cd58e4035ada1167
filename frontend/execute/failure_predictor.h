// Predicts which training steps may fail, so that only those are waited for.
//
// A step runs in the background, and its failure is normally found a step or
// two later. A loop that catches the error and goes on would lose those good
// steps too. So the end of a step waits for the step if
//
// - one of its checks fails on the extreme values of a small upload, which are
//   followed through views and simple arithmetic on the host;
// - it is larger than any that has run, so that it may not fit in memory; or
// - the program has gone on after a failure that cost it a later step.
//
// A wrong prediction changes no value. It costs a wait, or delays an error.

#ifndef TARRY_FRONTEND_EXECUTE_FAILURE_PREDICTOR_H_
#define TARRY_FRONTEND_EXECUTE_FAILURE_PREDICTOR_H_

#include <memory>

#include "frontend/record/tape.h"
#include "frontend/record/types.h"

namespace tarry::frontend {

// Null for a tensor that is too large to look through, or of another dtype than
// indices and probabilities have.
std::unique_ptr<Extremes> ExtremesOf(const Type& type, const void* data);

class FailurePredictor {
 public:
  // Sees each tape before it is cut.
  void Examine(const Tape& tape);

  // Whether a tape that was examined since the last `NoteOutcome` may fail.
  bool step_may_fail() const {
    return was_late_ || check_may_fail_ || bytes_ > most_bytes_;
  }
  // Ends a step, or whatever led up to an error.
  void NoteOutcome(bool failed);
  void NoteLateFailure() { was_late_ = true; }

 private:
  bool was_late_ = false;
  bool check_may_fail_ = false;
  // As in `Cost`: of this step's largest tape, and of any step that succeeded.
  double bytes_ = 0, most_bytes_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_FAILURE_PREDICTOR_H_
