// A sequence of steps that can be edited, and the bytes that are live at each.
//
// A step runs a recipe, and reads the latest definition of each input. So to
// insert a second definition of a value ends the life of the first at its last
// use before that point:
//
//   steps   a = f x   b = g a   c = h b   a = f x   d = k a, c
//   live    a         a b       b c       a c       a c d
//
// An edit takes logarithmic time, and can be undone.

#ifndef TARRY_PASSES_SCHEDULE_TIMELINE_H_
#define TARRY_PASSES_SCHEDULE_TIMELINE_H_

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "llvm/ADT/ArrayRef.h"
#include "passes/schedule/dataflow.h"

namespace tarry::remat {

using StepId = int;

class Timeline {
 public:
  // A read or a definition of a value. False if there is none.
  struct Access {
    StepId step = kNone;
    bool defines = false;

    explicit operator bool() const { return step != kNone; }
    bool reads() const { return step != kNone && !defines; }
  };

  // Starts with a step for each op, which has that op's number.
  explicit Timeline(const Dataflow& dataflow);

  // Each new step has a higher number than all others.
  StepId Insert(RecipeId recipe, StepId before);
  void Erase(StepId step);
  // Erases `step`, and then the steps that only it needed, except for pinned
  // ones and `spared`.
  void EraseWithItsFeeders(StepId step, StepId spared = kNone);
  // The same, if nothing reads the outputs of `step`.
  void EraseIfDead(StepId step, StepId spared = kNone);

  // `Undo` reverts the edits since a `Mark`, and `Commit` makes all final.
  size_t Mark() const { return journal_.size(); }
  void Undo(size_t mark);
  void Commit() { journal_.clear(); }

  bool Contains(StepId step) const { return steps_[step].present; }
  RecipeId RecipeIdOf(StepId step) const { return steps_[step].recipe; }
  const Recipe& RecipeOf(StepId step) const {
    return dataflow_.recipes[steps_[step].recipe];
  }
  // Slot `i` holds the steps that were inserted before op `i`, and then that
  // op.
  int SlotOf(StepId step) const { return steps_[step].slot; }
  llvm::ArrayRef<StepId> StepsIn(int slot) const { return slots_[slot]; }
  std::vector<StepId> Steps() const;
  bool Precedes(StepId a, StepId b) const { return OrderOf(a) < OrderOf(b); }

  // The last access before `step`, the first from it on, and the first after.
  Access Before(ValueId value, StepId step) const;
  Access From(ValueId value, StepId step) const;
  Access After(ValueId value, StepId step) const;

  int64_t nanoseconds() const { return nanoseconds_; }
  // The work of all edits so far, undone or not, in insertions.
  int64_t effort() const { return effort_; }
  int64_t BytesAt(StepId step);
  int64_t Peak();
  int64_t PeakAfter(StepId step);
  // The last step at which more than `bytes` are live, or kNone.
  StepId LastAbove(int64_t bytes);

 private:
  // The memory of consecutive steps, relative to what is live before them.
  struct Span {
    int64_t growth = 0;
    int64_t peak = INT64_MIN / 2;

    Span Then(const Span& next) const {
      return {growth + next.growth, std::max(peak, growth + next.peak)};
    }
  };

  struct Step {
    RecipeId recipe;
    int slot;
    int rank = 0;  // Rises along a slot.
    Span span;
    bool present = false;
    bool stale = true;  // Whether `span` is out of date.
  };

  struct Edit {
    StepId step;
    // Where in its slot an erased step was; kNone for an insertion.
    int erased_at;
  };

  std::pair<int, int> OrderOf(StepId step) const {
    return {steps_[step].slot, steps_[step].rank};
  }
  bool IsDead(StepId step) const;
  int PlaceInSlot(StepId step) const;
  // The number of accesses to `value` before `step`.
  size_t CountBefore(ValueId value, StepId step) const;

  void Link(StepId step, int place);
  int Unlink(StepId step);
  void Invalidate(StepId step);
  Span Measure(StepId step) const;
  void Refresh();
  Span SpanOfSlots(int begin, int end) const;
  Span SpanOfSteps(llvm::ArrayRef<StepId> steps) const;

  const Dataflow& dataflow_;
  std::vector<Step> steps_;
  std::vector<llvm::SmallVector<StepId, 2>> slots_;
  std::vector<llvm::SmallVector<Access, 4>> accesses_;  // By value, in order.
  // A segment tree over the slots. Node 1 is the root.
  int leaves_;
  std::vector<Span> tree_;
  std::vector<int> stale_slots_;
  std::vector<bool> is_stale_;  // By slot.
  std::vector<Edit> journal_;
  int64_t nanoseconds_ = 0;
  int64_t effort_ = 0;
};

}  // namespace tarry::remat

#endif  // TARRY_PASSES_SCHEDULE_TIMELINE_H_
