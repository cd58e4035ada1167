// The training steps that a failure could still undo.

#ifndef TARRY_FRONTEND_STEP_LOG_H_
#define TARRY_FRONTEND_STEP_LOG_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "frontend/tape.h"

namespace tarry::frontend {

class StepLog {
 public:
  // The calls that end a step, such as those of an optimizer.
  struct Update {
    int64_t begin = 0, end = 0;  // Positions, both included.
    ThreadId thread = 0;

    bool Covers(Point point) const {
      return point.thread == thread && begin <= point.position &&
             point.position <= end;
    }
  };

  void Add(Update update) { updates_.push_back(update); }
  void Forget(absl::FunctionRef<bool(const Update&)> is_committed) {
    std::erase_if(updates_, is_committed);
  }
  // Removes the updates of `start`'s thread that end at or after it, and
  // appends where each began to `undone`.
  void UndoFrom(Point start, std::vector<int64_t>& undone);

  const std::vector<Update>& updates() const { return updates_; }
  // Null if `point` is in none.
  const Update* UpdateAt(Point point) const;

 private:
  std::vector<Update> updates_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_STEP_LOG_H_
