#include "frontend/compile/optimize_policy.h"

#include <algorithm>

namespace tarry::frontend {
namespace {

// The most graphs in a loop that is recognised without the marks of steps. A
// long one, such as a round of batches of many lengths, is less likely to
// appear by chance, so a shorter streak is proof of it.
constexpr int64_t kLongestShortCycle = 8, kLongestCycle = 32;
constexpr int64_t kStreakOfLongCycle = 2;
// A graph that ends in a read, and has less than this share of its loop's work,
// is only a fragment of that loop. Its repeats do not count.
constexpr double kLeastShareOfLoop = 1.0 / 8;
// If more graphs than this have the same ops, their sizes keep changing and may
// repeat by chance. Such a graph needs a longer streak to be optimised.
constexpr int64_t kSmallFamily = 4;
constexpr int64_t kStreakDespiteChance = 3;

constexpr double kManyBytes = 16e9;

// Rough rates: they only have to tell a hundred runs from ten thousand.
double SecondsLostUnfused(const Cost& cost) {
  return 1e-6 * static_cast<double>(cost.ops) + cost.bytes / 20e9;
}

double SecondsToOptimize(const Cost& cost) {
  return 0.05 + 1e-3 * static_cast<double>(cost.ops);
}

// Returns whether optimised code had a moved offset as a constant.
bool DropMovedOffsets(OptimizePolicy::History& history, const Graph& graph) {
  const size_t moved =
      std::erase_if(history.constant_offsets, [&](Graph::Offset offset) {
        return graph.scalars[offset.scalar] != offset.value;
      });
  if (moved == 0 || !history.optimized()) return false;
  // An offset has moved after staying in place for two runs, so the others may
  // too. Dropping them all limits the cost to one more compilation.
  if (history.runs > 2) history.constant_offsets.clear();
  return true;
}

// Returns whether a graph that ran out of memory is to run unfused again.
bool BackOff(OptimizePolicy::History& history, const RunContext& context) {
  if (!context.short_of_memory || context.must_match_peers ||
      !history.optimized() || !history.has_run_unfused) {
    return false;
  }
  history.optimized_because = "";
  // The lack of memory may pass, so there are more tries, ever more rarely.
  history.unfused_until = 2 * history.runs;
  return true;
}

}  // namespace

OptimizePolicy::Change OptimizePolicy::NoteRun(History& history,
                                               const Graph& graph,
                                               const RunContext& context,
                                               bool guess_offsets) {
  if (history.runs == 0) ++families_[graph.op_names_hash].members;
  CountRun(history, graph, context);
  Change change;
  if (DropMovedOffsets(history, graph))
    change = {true, "a slice that had stayed in place moved"};
  if (context.must_match_peers) {
    history.optimized_because = "some process of the mesh has optimised it";
    change.invalidates |= !history.constant_offsets.empty();
    history.constant_offsets.clear();
  }
  if (BackOff(history, context)) {
    change.cause = "optimised it ran out of memory";
  } else if (!history.optimized()) {
    history.optimized_because = ReasonToOptimize(history, graph, context);
    // A graph that is optimised on its first run has shown no constant offsets.
    if (history.runs == 1 && !graph.deterministic &&
        (!history.optimized() ||
         (guess_offsets && setting_ == proto::Options::AUTO))) {
      history.constant_offsets = graph.offsets;
    }
  }
  history.has_run_unfused |= !history.optimized();
  return change;
}

bool OptimizePolicy::IsResized(const Graph& graph) {
  std::optional<Fingerprint>& first =
      families_[graph.op_names_hash].first_optimized;
  if (!first) first = graph.computation;
  return *first != graph.computation;
}

void OptimizePolicy::CountRun(History& history, const Graph& graph,
                              const RunContext& context) {
  const double lost = SecondsLostUnfused(graph.cost);
  ++runs_;
  seconds_lost_ += lost;
  if (history.runs++ > 0) {
    const int64_t gap = runs_ - history.last_run;
    const bool repeats = context.step == history.last_step + 1 ||
                         (gap == history.last_gap && gap <= kLongestCycle);
    // A long cycle may have a turn of the loop for each size.
    const int64_t turns =
        gap > kLongestShortCycle
            ? std::clamp<int64_t>(families_[graph.op_names_hash].members, 1,
                                  gap)
            : 1;
    const double lost_in_turn =
        (seconds_lost_ - history.lost_by_last_run) / static_cast<double>(turns);
    const bool is_fragment = context.site.reason == CutReason::kRead &&
                             lost < kLeastShareOfLoop * lost_in_turn;
    history.streak =
        repeats && !is_fragment && !context.is_stopgap ? history.streak + 1 : 0;
    history.last_gap = gap;
  }
  history.last_run = runs_;
  history.last_step = context.step;
  history.lost_by_last_run = seconds_lost_;
}

std::string_view OptimizePolicy::ReasonToOptimize(const History& history,
                                                  const Graph& graph,
                                                  const RunContext& context) {
  if (setting_ == proto::Options::NEVER) return "";
  if (setting_ == proto::Options::ALWAYS) return "TARRY_OPTIMIZE says so";
  // Fusion changes the order of sums, so every run must be like the first.
  if (graph.deterministic) return "its results must be deterministic";
  if (context.short_of_memory) return "unfused it ran out of memory";
  if (history.runs <= history.unfused_until) return "";
  const Cost& cost = graph.cost;
  if (cost.largest_bytes >= kLargeValueBytes || cost.bytes >= kManyBytes) {
    return "unfused it would touch very many bytes";
  }
  const bool sizes_change =
      families_[graph.op_names_hash].members > kSmallFamily;
  int64_t streak = sizes_change ? kStreakDespiteChance : 1;
  if (history.last_gap > kLongestShortCycle)
    streak = std::min(streak, kStreakOfLongCycle);
  if (history.streak >= streak) return "it repeats";
  if (static_cast<double>(history.runs - 1) * SecondsLostUnfused(cost) >
      SecondsToOptimize(cost)) {
    return "it has run often enough for that to pay";
  }
  return "";
}

}  // namespace tarry::frontend
