#include "passes/schedule/timeline.h"

#include <bit>

#include "llvm/ADT/STLExtras.h"

namespace tarry::remat {

// To pass over this many steps takes as long as to insert one.
constexpr int64_t kScansPerEdit = 32;

Timeline::Timeline(const Dataflow& dataflow)
    : dataflow_(dataflow),
      slots_(dataflow.op_count),
      accesses_(dataflow.values.size()),
      leaves_(static_cast<int>(std::bit_ceil<unsigned>(dataflow.op_count))),
      tree_(size_t{2} * leaves_),
      is_stale_(dataflow.op_count) {
  for (int op = 0; op < dataflow.op_count; ++op) {
    steps_.push_back({.recipe = op, .slot = op});
    Link(op, 0);
  }
}

StepId Timeline::Insert(RecipeId recipe, StepId before) {
  const auto step = static_cast<StepId>(steps_.size());
  steps_.push_back({.recipe = recipe, .slot = SlotOf(before)});
  Link(step, PlaceInSlot(before));
  journal_.push_back({step, kNone});
  return step;
}

void Timeline::Erase(StepId step) { journal_.push_back({step, Unlink(step)}); }

void Timeline::EraseWithItsFeeders(StepId step, StepId spared) {
  for (llvm::SmallVector<StepId> suspects = {step}; !suspects.empty();) {
    const StepId next = suspects.pop_back_val();
    if (next != step && (next == spared || !IsDead(next))) continue;
    for (const ValueId input : RecipeOf(next).inputs) {
      if (const Access last = Before(input, next); last.defines)
        suspects.push_back(last.step);
    }
    Erase(next);
  }
}

void Timeline::EraseIfDead(StepId step, StepId spared) {
  if (step != spared && IsDead(step)) EraseWithItsFeeders(step, spared);
}

bool Timeline::IsDead(StepId step) const {
  return Contains(step) && !RecipeOf(step).pinned &&
         llvm::none_of(RecipeOf(step).outputs, [&](ValueId output) {
           return After(output, step).reads();
         });
}

void Timeline::Undo(size_t mark) {
  for (; journal_.size() > mark; journal_.pop_back()) {
    const auto [step, erased_at] = journal_.back();
    if (erased_at != kNone) {
      Link(step, erased_at);
    } else {
      Unlink(step);
      steps_.pop_back();
    }
  }
}

std::vector<StepId> Timeline::Steps() const {
  std::vector<StepId> steps;
  for (const auto& slot : slots_) llvm::append_range(steps, slot);
  return steps;
}

Timeline::Access Timeline::Before(ValueId value, StepId step) const {
  const size_t count = CountBefore(value, step);
  return count > 0 ? accesses_[value][count - 1] : Access();
}

Timeline::Access Timeline::From(ValueId value, StepId step) const {
  const size_t count = CountBefore(value, step);
  return count < accesses_[value].size() ? accesses_[value][count] : Access();
}

Timeline::Access Timeline::After(ValueId value, StepId step) const {
  const auto& accesses = accesses_[value];
  size_t next = CountBefore(value, step);
  if (next < accesses.size() && accesses[next].step == step) ++next;
  return next < accesses.size() ? accesses[next] : Access();
}

int64_t Timeline::BytesAt(StepId step) {
  Refresh();
  const int slot = SlotOf(step);
  return SpanOfSlots(0, slot).growth +
         SpanOfSteps(StepsIn(slot).take_front(PlaceInSlot(step))).growth +
         steps_[step].span.peak;
}

int64_t Timeline::Peak() {
  Refresh();
  return std::max<int64_t>(tree_[1].peak, 0);
}

int64_t Timeline::PeakAfter(StepId step) {
  Refresh();
  const int slot = SlotOf(step);
  const Span rest = SpanOfSteps(StepsIn(slot).drop_front(PlaceInSlot(step) + 1))
                        .Then(SpanOfSlots(slot + 1, leaves_));
  // Nothing is live at the end, so the rest frees all that it starts with.
  return std::max<int64_t>(rest.peak - rest.growth, 0);
}

StepId Timeline::LastAbove(int64_t bytes) {
  if (Peak() <= bytes) return kNone;
  int node = 1;
  int64_t live = 0;
  while (node < leaves_) {
    node *= 2;
    if (live + tree_[node].growth + tree_[node + 1].peak > bytes)
      live += tree_[node++].growth;
  }
  StepId last = kNone;
  for (const StepId step : slots_[node - leaves_]) {
    if (live + steps_[step].span.peak > bytes) last = step;
    live += steps_[step].span.growth;
  }
  return last;
}

int Timeline::PlaceInSlot(StepId step) const {
  const auto& slot = slots_[SlotOf(step)];
  return static_cast<int>(
      llvm::partition_point(
          slot, [&](StepId other) { return Precedes(other, step); }) -
      slot.begin());
}

size_t Timeline::CountBefore(ValueId value, StepId step) const {
  const auto& accesses = accesses_[value];
  return llvm::partition_point(accesses,
                               [&](const Access& access) {
                                 return Precedes(access.step, step);
                               }) -
         accesses.begin();
}

void Timeline::Link(StepId step, int place) {
  auto& slot = slots_[SlotOf(step)];
  slot.insert(slot.begin() + place, step);
  int rank = place > 0 ? steps_[slot[place - 1]].rank + 1 : 0;
  steps_[step].rank = rank;
  for (const StepId next : llvm::drop_begin(slot, place + 1)) {
    if (steps_[next].rank > rank) break;
    steps_[next].rank = ++rank;
  }
  steps_[step].present = true;
  ++effort_;
  Invalidate(step);

  const auto add = [&](ValueId value, bool defines) {
    auto& accesses = accesses_[value];
    const size_t count = CountBefore(value, step);
    if (count > 0) Invalidate(accesses[count - 1].step);
    accesses.insert(accesses.begin() + count, {step, defines});
  };
  const Recipe& recipe = RecipeOf(step);
  for (const ValueId input : recipe.inputs) add(input, false);
  for (const ValueId output : recipe.outputs) add(output, true);
  nanoseconds_ += recipe.nanoseconds;
}

int Timeline::Unlink(StepId step) {
  const Recipe& recipe = RecipeOf(step);
  for (const ValueId value :
       llvm::concat<const ValueId>(recipe.inputs, recipe.outputs)) {
    auto& accesses = accesses_[value];
    const size_t count = CountBefore(value, step);
    if (count > 0) Invalidate(accesses[count - 1].step);
    accesses.erase(accesses.begin() + count);
  }
  nanoseconds_ -= recipe.nanoseconds;

  const int place = PlaceInSlot(step);
  auto& slot = slots_[SlotOf(step)];
  slot.erase(slot.begin() + place);
  steps_[step].present = false;
  Invalidate(step);
  return place;
}

void Timeline::Invalidate(StepId step) {
  steps_[step].stale = true;
  const int slot = SlotOf(step);
  if (is_stale_[slot]) return;
  is_stale_[slot] = true;
  stale_slots_.push_back(slot);
}

Timeline::Span Timeline::Measure(StepId step) const {
  const Recipe& recipe = RecipeOf(step);
  const auto bytes = [&](ValueId value) {
    return dataflow_.values[value].bytes;
  };
  Span span = {.peak = recipe.scratch_bytes};
  for (const ValueId output : recipe.outputs) {
    span.peak += bytes(output);
    if (After(output, step).reads()) span.growth += bytes(output);
  }
  llvm::SmallVector<ValueId, 8> dying, placed;
  for (const ValueId input : recipe.inputs) {
    if (After(input, step).reads()) continue;
    span.growth -= bytes(input);
    dying.push_back(input);
  }
  for (const auto [input, output] : recipe.in_place) {
    auto* const unclaimed = llvm::find(dying, input);
    if (unclaimed == dying.end() || llvm::is_contained(placed, output))
      continue;
    dying.erase(unclaimed);
    placed.push_back(output);
    span.peak -= bytes(output);
  }
  return span;
}

void Timeline::Refresh() {
  for (const int slot : stale_slots_) {
    is_stale_[slot] = false;
    effort_ += std::ssize(slots_[slot]) / kScansPerEdit;
    for (const StepId step : slots_[slot]) {
      if (std::exchange(steps_[step].stale, false))
        steps_[step].span = Measure(step);
    }
    tree_[leaves_ + slot] = SpanOfSteps(slots_[slot]);
    for (int node = (leaves_ + slot) / 2; node > 0; node /= 2)
      tree_[node] = tree_[2 * node].Then(tree_[2 * node + 1]);
  }
  stale_slots_.clear();
}

Timeline::Span Timeline::SpanOfSlots(int begin, int end) const {
  Span front, back;
  for (begin += leaves_, end += leaves_; begin < end; begin /= 2, end /= 2) {
    if (begin % 2 == 1) front = front.Then(tree_[begin++]);
    if (end % 2 == 1) back = tree_[--end].Then(back);
  }
  return front.Then(back);
}

Timeline::Span Timeline::SpanOfSteps(llvm::ArrayRef<StepId> steps) const {
  Span span;
  for (const StepId step : steps) span = span.Then(steps_[step].span);
  return span;
}

}  // namespace tarry::remat
