// Three stages edit the timeline:
//
// 1. Work that nothing needs until after the peak is postponed, which is free.
// 2. A sweep from the last step to the first evicts values wherever too much is
//    live, the cheapest for each byte first. All later steps are within the
//    limit by then, so it knows exactly whether there is room to recompute a
//    value. A chain thus falls into segments that are as long as memory allows.
// 3. Recomputation that later evictions have made needless is dropped.

#include "passes/schedule/search.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <functional>
#include <optional>
#include <queue>
#include <tuple>
#include <utility>

#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/xxhash.h"
#include "passes/schedule/eviction.h"
#include "passes/schedule/timeline.h"
#include "support/lru_cache.h"

namespace tarry::remat {
namespace {

// Recomputation may add at most this multiple of the function's own time.
constexpr int64_t kMostSlowdown = 4;
// The sweep may try this many steps for each op, and this many in any case.
constexpr int64_t kEffortPerOp = 200;
constexpr int64_t kLeastEffort = 1 << 15;
constexpr int64_t kMostLastResortEffort = kAmpleEffort / 10;
// Postponing may uncover another peak. This many are tried.
constexpr int kMostPeaks = 4;
// A limit that cannot be kept rises by at least one part in this many.
constexpr int64_t kLimitSteps = 32;
constexpr int kMostBisections = 6;
// Values that together take one part in this many are not worth evicting.
constexpr int64_t kNegligibleShare = 200;
// All prices are brought up to date before one this much higher is paid.
constexpr double kPriceStep = 1.125;
// Enough for the searches that choose one plan.
constexpr size_t kRememberedSearches = 128;

// The sets of steps before `peak` that only later steps need, each from its
// last step to its first. No set reads what another computes.
std::vector<llvm::SmallVector<StepId>> IdleWork(const Timeline& timeline,
                                                StepId peak) {
  std::vector<StepId> steps = timeline.Steps();
  steps.erase(llvm::find(steps, peak), steps.end());
  llvm::MapVector<StepId, unsigned> idle;
  llvm::IntEqClasses sets;
  for (const StepId step : llvm::reverse(steps)) {
    const Recipe& recipe = timeline.RecipeOf(step);
    llvm::SmallVector<StepId> readers;
    for (const ValueId output : recipe.outputs) {
      for (auto use = timeline.After(output, step);
           use.reads() && !timeline.Precedes(peak, use.step);
           use = timeline.After(output, use.step)) {
        readers.push_back(use.step);
      }
    }
    if (recipe.pinned || recipe.deadline <= timeline.SlotOf(peak) ||
        llvm::any_of(readers, [&](StepId x) { return !idle.contains(x); })) {
      continue;
    }
    const auto number = static_cast<unsigned>(idle.size());
    idle[step] = number;
    sets.grow(number + 1);
    for (const StepId reader : readers) sets.join(number, idle[reader]);
  }
  sets.compress();
  std::vector<llvm::SmallVector<StepId>> work(sets.getNumClasses());
  for (const auto [step, number] : idle) work[sets[number]].push_back(step);
  return work;
}

// Moves `step` to just before its first reader, or its deadline.
void Postpone(const Dataflow& dataflow, Timeline& timeline, StepId step) {
  const Recipe& recipe = timeline.RecipeOf(step);
  StepId site = recipe.deadline < dataflow.op_count ? recipe.deadline : kNone;
  for (const ValueId output : recipe.outputs) {
    const Timeline::Access use = timeline.After(output, step);
    if (use && (site == kNone || timeline.Precedes(use.step, site)))
      site = use.step;
  }
  if (site != kNone) timeline.Insert(timeline.RecipeIdOf(step), site);
  timeline.Erase(step);
}

void PostponeIdleWork(const Dataflow& dataflow, Timeline& timeline,
                      int64_t limit) {
  for (int round = 0; round < kMostPeaks && timeline.Peak() > limit; ++round) {
    const int64_t most = timeline.Peak();
    const StepId peak = timeline.LastAbove(most - 1);
    for (const auto& steps : IdleWork(timeline, peak)) {
      const int64_t before = timeline.BytesAt(peak);
      for (const StepId step : steps) Postpone(dataflow, timeline, step);
      if (timeline.BytesAt(peak) >= before || timeline.Peak() > most)
        timeline.Undo(0);
      timeline.Commit();
    }
    if (timeline.BytesAt(peak) == most) return;
  }
}

class Sweep {
 public:
  // Each eviction follows `tactics`, and perhaps others.
  Sweep(const Dataflow& dataflow, Timeline& timeline, int64_t limit,
        Tactics tactics)
      : dataflow_(dataflow),
        timeline_(timeline),
        tactics_(tactics),
        limit_(limit),
        most_nanoseconds_((1 + kMostSlowdown) * timeline.nanoseconds()),
        effort_left_(kLeastEffort + kEffortPerOp * dataflow.op_count),
        queued_(dataflow.values.size()) {}

  void Run() {
    while (effort_left_ > 0) {
      const StepId next = timeline_.LastAbove(limit_);
      if (next == kNone) return;
      MoveTo(next);
      if (EvictCheapest() || EvictAsLastResort()) continue;
      limit_ = std::max(timeline_.BytesAt(now_), limit_ + limit_ / kLimitSteps);
      is_up_to_date_ = false;
    }
  }

 private:
  struct Offer {
    double price;  // In nanoseconds for each byte that is freed.
    // Less for a later use. Such a value is out of the way for longer.
    int urgency;
    ValueId value;
    Tactics tactics;

    auto operator<=>(const Offer&) const = default;
  };

  bool IsCandidate(ValueId value) const {
    const Temporary& temporary = dataflow_.values[value];
    if (temporary.bytes <= least_bytes_ ||
        (temporary.whole == kNone && temporary.slice == kNone)) {
      return false;
    }
    const Timeline::Access next = timeline_.From(value, now_);
    return next.reads() && next.step != now_;
  }

  std::vector<ValueId> Candidates() {
    least_bytes_ = 0;
    std::vector<ValueId> values;
    for (ValueId value = 0; value < std::ssize(dataflow_.values); ++value) {
      if (IsCandidate(value)) values.push_back(value);
    }
    least_bytes_ =
        timeline_.BytesAt(now_) / kNegligibleShare / (std::ssize(values) + 1);
    llvm::erase_if(values, [&](ValueId x) { return !IsCandidate(x); });
    effort_left_ -= std::ssize(dataflow_.values) / 64;
    return values;
  }

  // The cheapest way to evict `value` that keeps the steps after `now_` within
  // `room`.
  std::optional<Offer> Quote(ValueId value, int64_t room, Tactics extra = 0) {
    if (effort_left_ <= 0) return std::nullopt;
    extra |= tactics_;
    const int64_t effort = timeline_.effort();
    const int64_t bytes = timeline_.BytesAt(now_);
    const int64_t excess = timeline_.Peak() - limit_;
    const int64_t nanoseconds = timeline_.nanoseconds();
    const int urgency = -timeline_.SlotOf(timeline_.From(value, now_).step);
    std::optional<Offer> best;
    std::bitset<2 * kPrivateCopies> to_try = 1;
    for (Tactics tactics = 0; tactics < to_try.size(); ++tactics) {
      if (tactics == kPrivateCopies && best) break;
      if (!to_try[tactics]) continue;
      const Eviction eviction =
          Evict(dataflow_, timeline_, value, now_, tactics | extra);
      for (const Tactic tactic : {kWholeOps, kKeepInputs, kPrivateCopies}) {
        if ((eviction.relevant & ~extra & tactic) != 0)
          to_try.set(tactics | tactic);
      }
      const int64_t freed = bytes - timeline_.BytesAt(now_);
      if (eviction.possible && freed > 0 && timeline_.PeakAfter(now_) <= room &&
          timeline_.nanoseconds() <= most_nanoseconds_) {
        const Offer offer = {
            static_cast<double>(timeline_.nanoseconds() - nanoseconds) /
                static_cast<double>(std::min(freed, excess)),
            urgency, value, tactics | extra};
        best = std::min(best.value_or(offer), offer);
      }
      timeline_.Undo(0);
    }
    effort_left_ -= 1 + timeline_.effort() - effort;
    return best;
  }

  void Accept(const Offer& offer) {
    Evict(dataflow_, timeline_, offer.value, now_, offer.tactics);
    timeline_.Commit();
    is_up_to_date_ = false;
    --evictions_to_update_;
  }

  void Enqueue(ValueId value) {
    if (queued_[value] || !IsCandidate(value)) return;
    if (const std::optional<Offer> offer = Quote(value, limit_)) {
      offers_.push(*offer);
      queued_[value] = true;
    }
  }

  // An eviction changes the prices of others, and makes room for some.
  void UpdateOffers() {
    offers_ = {};
    queued_.assign(queued_.size(), false);
    const std::vector<ValueId> values = Candidates();
    for (const ValueId value : values) Enqueue(value);
    evictions_to_update_ = std::ssize(values) / 8 + 1;
    is_up_to_date_ = true;
  }

  void MoveTo(StepId step) {
    const StepId from = std::exchange(now_, step);
    if (from == step) return;
    is_up_to_date_ = false;
    if (from == kNone || timeline_.Precedes(from, step)) return UpdateOffers();
    // What the steps in between read has become a candidate.
    llvm::SmallVector<ValueId> values;
    for (int slot = timeline_.SlotOf(step); slot <= timeline_.SlotOf(from);
         ++slot) {
      for (const StepId passed : timeline_.StepsIn(slot)) {
        if (timeline_.Precedes(step, passed) &&
            !timeline_.Precedes(from, passed)) {
          llvm::append_range(values, timeline_.RecipeOf(passed).inputs);
        }
      }
    }
    for (const ValueId value : values) Enqueue(value);
  }

  bool EvictCheapest() {
    if (evictions_to_update_ <= 0) UpdateOffers();
    for (;;) {
      if (!is_up_to_date_ &&
          (offers_.empty() ||
           offers_.top().price > highest_price_ * kPriceStep)) {
        UpdateOffers();
      }
      if (offers_.empty()) return false;
      const Offer old = offers_.top();
      offers_.pop();
      queued_[old.value] = false;
      if (!IsCandidate(old.value)) continue;
      const std::optional<Offer> offer = Quote(old.value, limit_);
      if (!offer) continue;
      if (offer->price <= old.price) {
        highest_price_ = std::max(highest_price_, offer->price);
        Accept(*offer);
        return true;
      }
      offers_.push(*offer);
      queued_[old.value] = true;
    }
  }

  // Recomputes a long chain, or else leaves a smaller excess at some later
  // step, to which the sweep then returns. These take at most half the effort.
  bool EvictAsLastResort() {
    const std::vector<ValueId> values = Candidates();
    for (const int64_t room : {limit_, timeline_.BytesAt(now_) - 1}) {
      std::optional<Offer> best;
      for (const ValueId value : values) {
        if (last_resort_left_ <= 0) break;
        const int64_t effort = effort_left_;
        if (const std::optional<Offer> offer = Quote(value, room, kLongChains))
          best = std::min(best.value_or(*offer), *offer);
        last_resort_left_ -= effort - effort_left_;
      }
      if (!best) continue;
      Accept(*best);
      return true;
    }
    return false;
  }

  const Dataflow& dataflow_;
  Timeline& timeline_;
  const Tactics tactics_;
  int64_t limit_;
  const int64_t most_nanoseconds_;
  int64_t effort_left_;
  int64_t last_resort_left_ = std::min(effort_left_ / 2, kMostLastResortEffort);
  StepId now_ = kNone;  // The last step that is over the limit.
  int64_t least_bytes_ = 0;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers_;
  std::vector<bool> queued_;  // By value.
  bool is_up_to_date_ = false;
  int64_t evictions_to_update_ = 0;
  double highest_price_ = 0;
};

// Erases the repeated steps that `limit` has room to do without, the dearest
// first.
void Prune(const Dataflow& dataflow, Timeline& timeline, int64_t limit) {
  std::vector<StepId> steps = timeline.Steps();
  for (const StepId step : steps) timeline.EraseIfDead(step);
  timeline.Commit();
  const auto price = [&](StepId step) {
    const Recipe& recipe = timeline.RecipeOf(step);
    int64_t bytes = 1;
    for (const ValueId x : recipe.outputs) bytes += dataflow.values[x].bytes;
    return static_cast<double>(recipe.nanoseconds) / static_cast<double>(bytes);
  };
  llvm::erase_if(steps, [&](StepId step) { return step < dataflow.op_count; });
  llvm::stable_sort(steps,
                    [&](StepId a, StepId b) { return price(a) > price(b); });
  for (const StepId step : steps) {
    const Recipe& recipe = timeline.RecipeOf(step);
    const auto is_first = [&](ValueId output) {
      return !timeline.Before(output, step);
    };
    if (!timeline.Contains(step) || llvm::any_of(recipe.outputs, is_first))
      continue;
    timeline.EraseWithItsFeeders(step);
    if (timeline.Peak() > limit) timeline.Undo(0);
    timeline.Commit();
  }
}

// No sequence holds less than one op's inputs, or its outputs.
int64_t LowerBound(const Dataflow& dataflow) {
  const auto total = [&](llvm::ArrayRef<ValueId> values) {
    int64_t bytes = 0;
    for (const ValueId value : values) bytes += dataflow.values[value].bytes;
    return bytes;
  };
  int64_t bound = 0;
  for (int op = 0; op < dataflow.op_count; ++op) {
    const Recipe& recipe = dataflow.recipes[op];
    const int64_t in = total(recipe.inputs), out = total(recipe.outputs);
    bound =
        std::max(bound, recipe.in_place.empty() ? in + out : std::max(in, out));
  }
  return bound;
}

Sequence SequenceOf(Timeline& timeline, int64_t original_nanoseconds) {
  Sequence sequence = {
      .peak_bytes = timeline.Peak(),
      .added_nanoseconds = timeline.nanoseconds() - original_nanoseconds,
      .effort = timeline.effort()};
  for (const StepId step : timeline.Steps())
    sequence.recipes.push_back(timeline.RecipeIdOf(step));
  return sequence;
}

Sequence SearchOnce(const Dataflow& dataflow, int64_t limit, Tactics tactics) {
  Timeline timeline(dataflow);
  const int64_t nanoseconds = timeline.nanoseconds();
  PostponeIdleWork(dataflow, timeline, limit);
  Sweep(dataflow, timeline, limit, tactics).Run();
  Prune(dataflow, timeline, std::max(limit, timeline.Peak()));
  return SequenceOf(timeline, nanoseconds);
}

Sequence SearchAfresh(const Dataflow& dataflow, int64_t limit_bytes) {
  int64_t too_low = std::max({limit_bytes, LowerBound(dataflow), int64_t{1}});
  // A sweep that is sure to fail would be the slowest of all.
  const bool is_hopeless = limit_bytes < too_low;
  Sequence best = is_hopeless ? OriginalSequence(dataflow)
                              : SearchOnce(dataflow, too_low, /*tactics=*/0);
  Tactics best_tactics = 0;
  int64_t effort = best.effort;
  const auto reaches = [&](int64_t limit, Tactics tactics) {
    Sequence next = SearchOnce(dataflow, limit, tactics);
    effort += next.effort;
    const bool is_within = next.peak_bytes <= limit;
    if (next.peak_bytes < best.peak_bytes) {
      best = std::move(next);
      best_tactics = tactics;
    }
    return is_within;
  };
  // Slices are cheaper, but whole ops leave less at the ends of segments.
  if (!is_hopeless && best.peak_bytes > too_low && effort < kAmpleEffort &&
      llvm::any_of(
          dataflow.values,
          [](const Temporary& x) { return x.slice != kNone; })) {
    reaches(too_low, kWholeOps);
  }
  // A sweep that aims too low spends its means on the last steps, so bisect.
  for (int round = 0;
       round < kMostBisections && (round == 0 || effort < kAmpleEffort) &&
       best.peak_bytes > too_low + too_low / kLimitSteps;
       ++round) {
    const auto limit = static_cast<int64_t>(std::sqrt(
        static_cast<double>(too_low) * static_cast<double>(best.peak_bytes)));
    if (!reaches(limit, best_tactics)) too_low = limit;
  }
  best.effort = effort;
  return best;
}

using Fingerprint = std::pair<uint64_t, uint64_t>;

Fingerprint FingerprintOf(const Dataflow& dataflow, int64_t limit) {
  std::vector<int64_t> words = {limit, dataflow.op_count,
                                std::ssize(dataflow.values)};
  for (const auto& [bytes, whole, slice] : dataflow.values)
    words.insert(words.end(), {bytes, whole, slice});
  for (const auto& [inputs, outputs, in_place, scratch_bytes, nanoseconds,
                    deadline, pinned] : dataflow.recipes) {
    words.insert(words.end(),
                 {std::ssize(inputs), std::ssize(outputs), std::ssize(in_place),
                  scratch_bytes, nanoseconds, deadline, pinned ? 1 : 0});
    llvm::append_range(words, inputs);
    llvm::append_range(words, outputs);
    for (const auto& [input, output] : in_place)
      words.insert(words.end(), {input, output});
  }
  const llvm::XXH128_hash_t hash = llvm::xxh3_128bits(
      llvm::ArrayRef(reinterpret_cast<const uint8_t*>(words.data()),
                     words.size() * sizeof(int64_t)));
  return {hash.low64, hash.high64};
}

}  // namespace

Sequence OriginalSequence(const Dataflow& dataflow) {
  Timeline timeline(dataflow);
  return SequenceOf(timeline, timeline.nanoseconds());
}

// The trial of a plan and each of its devices mostly ask for the same search.
Sequence Search(const Dataflow& dataflow, int64_t limit_bytes) {
  thread_local LruCache<Fingerprint, std::optional<Sequence>> found(
      kRememberedSearches);
  std::optional<Sequence>& sequence =
      found[FingerprintOf(dataflow, limit_bytes)];
  if (!sequence) sequence = SearchAfresh(dataflow, limit_bytes);
  return *sequence;
}

}  // namespace tarry::remat
