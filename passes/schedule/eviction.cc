#include "passes/schedule/eviction.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace tarry::remat {
namespace {

// Bounds the time that one eviction takes, and the depth of its recursion.
constexpr int64_t kMostSteps = 1024;
// Without `kLongChains`: the most steps that are added, and that are moved up.
constexpr int64_t kMostAdded = 20;
constexpr int64_t kMostMoved = 64;
// An input this many times smaller than the value is kept, not recomputed.
constexpr int64_t kSmallInput = 16;

class Evictor {
 public:
  Evictor(const Dataflow& dataflow, Timeline& timeline, ValueId value,
          StepId now, Tactics tactics)
      : dataflow_(dataflow),
        timeline_(timeline),
        value_(value),
        now_(now),
        tactics_(tactics),
        site_(timeline.From(value, now).step) {}

  Eviction Run() && {
    const size_t mark = timeline_.Mark();
    for (;;) {
      eviction_.possible = Recompute(value_);
      // If an argument is gone by the time of the use, recompute earlier.
      if (missed_deadline_ == kNone) break;
      Undo(mark, 0);
      site_ = std::exchange(missed_deadline_, kNone);
      added_steps_ = moved_steps_ = 0;
    }
    if (eviction_.possible) EraseWhatIsReplaced();
    return eviction_;
  }

 private:
  bool Follows(Tactic tactic) {
    eviction_.relevant |= tactic;
    return (tactics_ & tactic) != 0;
  }

  void Undo(size_t mark, size_t inserted) {
    timeline_.Undo(mark);
    inserted_.truncate(inserted);
  }

  bool IsNew(Timeline::Access access) const {
    return access && !inserted_.empty() && access.step >= inserted_.front();
  }

  // The step that defines `value` next after the site, if it may be moved.
  StepId LaterCopy(ValueId value) const {
    const Timeline::Access next = timeline_.From(value, site_);
    return next.defines && !timeline_.RecipeOf(next.step).pinned ? next.step
                                                                 : kNone;
  }

  RecipeId ChooseRecipe(ValueId value) {
    const Temporary& temporary = dataflow_.values[value];
    if (temporary.slice == kNone) return temporary.whole;
    if (temporary.whole == kNone) return temporary.slice;
    if (const StepId later = LaterCopy(value);
        later != kNone && !Follows(kPrivateCopies)) {
      return timeline_.RecipeIdOf(later);
    }
    return Follows(kWholeOps) ? temporary.whole : temporary.slice;
  }

  // Defines `value` before the site. Changes nothing if it fails.
  bool Recompute(ValueId value) {
    const RecipeId id = ChooseRecipe(value);
    if (id == kNone || steps_ >= kMostSteps) return false;
    const bool moves =
        LaterCopy(value) != kNone && (tactics_ & kPrivateCopies) == 0;
    const bool is_long =
        moves ? ++moved_steps_ > kMostMoved : ++added_steps_ > kMostAdded;
    if (is_long && !Follows(kLongChains)) return false;
    ++steps_;
    const Recipe& recipe = dataflow_.recipes[id];
    if (recipe.deadline < timeline_.SlotOf(site_)) {
      if (timeline_.Precedes(now_, recipe.deadline))
        missed_deadline_ = std::max(missed_deadline_, recipe.deadline);
      return false;
    }
    const size_t mark = timeline_.Mark(), inserted = inserted_.size();
    for (const ValueId input : recipe.inputs) {
      if (Provide(input)) continue;
      Undo(mark, inserted);
      return false;
    }
    // Recomputing a sibling may have given the value too.
    if (!IsNew(timeline_.Before(value, site_)))
      inserted_.push_back(timeline_.Insert(id, site_));
    return true;
  }

  // Sees to it that a step just before the site can read `input`.
  bool Provide(ValueId input) {
    const Timeline::Access last = timeline_.Before(input, site_);
    if (!last) return Recompute(input);
    if (IsNew(last) || timeline_.From(input, site_).reads()) return true;
    // The last copy of a dead input can always be kept for longer instead.
    if (!ShouldKeep(input, last.step)) Recompute(input);
    return true;
  }

  bool ShouldKeep(ValueId input, StepId last_access) {
    const int64_t bytes = dataflow_.values[input].bytes;
    const int64_t freed = dataflow_.values[value_].bytes;
    if (bytes <= freed / kSmallInput) return true;
    if (!timeline_.Precedes(last_access, now_)) return !Follows(kPrivateCopies);
    return bytes < freed && Follows(kKeepInputs);
  }

  // Erases the later copies that the new steps make redundant, which in effect
  // moves them up, and the earlier ones that nothing reads any more.
  void EraseWhatIsReplaced() {
    llvm::SmallVector<StepId> earlier, redundant;
    for (const StepId step : inserted_) {
      const auto& outputs = timeline_.RecipeOf(step).outputs;
      for (const ValueId output : outputs) {
        if (const auto last = timeline_.Before(output, step); last.defines)
          earlier.push_back(last.step);
        const StepId later = LaterCopy(output);
        if (later == kNone) continue;
        const bool covered = llvm::all_of(
            timeline_.RecipeOf(later).outputs,
            [&](ValueId other) { return llvm::is_contained(outputs, other); });
        if (covered && !Follows(kPrivateCopies)) redundant.push_back(later);
      }
    }
    for (const StepId step : redundant) {
      if (timeline_.Contains(step)) timeline_.EraseWithItsFeeders(step, now_);
    }
    for (const StepId step : llvm::concat<StepId>(earlier, inserted_))
      timeline_.EraseIfDead(step, now_);
  }

  const Dataflow& dataflow_;
  Timeline& timeline_;
  const ValueId value_;
  const StepId now_;
  const Tactics tactics_;
  StepId site_;  // The new steps go just before this one.
  // The last op after `now_` that overwrites an argument that was wanted.
  StepId missed_deadline_ = kNone;
  llvm::SmallVector<StepId> inserted_;
  int64_t steps_ = 0, added_steps_ = 0, moved_steps_ = 0;
  Eviction eviction_;
};

}  // namespace

Eviction Evict(const Dataflow& dataflow, Timeline& timeline, ValueId value,
               StepId now, Tactics tactics) {
  return Evictor(dataflow, timeline, value, now, tactics).Run();
}

}  // namespace tarry::remat
