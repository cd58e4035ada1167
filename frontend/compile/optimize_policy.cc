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

// Sizes are taken to come in a round once this many in a row have come back
// after the same interval as the one before.
constexpr int64_t kStreakOfRound = 2;
constexpr int64_t kMostGraphsInTurn = 4;

// A loop is warming up until its graphs have repeated this often in all. In a
// round of sizes, the kernels of the first few then serve the others too.
constexpr int64_t kWarmUpRepeats = 4;
constexpr int64_t kMostSizesInWarmUp = 16;
// Optimising this many takes about a tenth of a second.
constexpr int64_t kFewOps = 64;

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
  if (moved == 0 || history.optimized_because.empty()) return false;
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
  Family& family = families_[graph.op_names_hash];
  CountRun(history, family, graph, context);
  Change change;
  if (DropMovedOffsets(history, graph)) {
    change = {true, "a slice that had stayed in place moved"};
    history.in_background =
        history.has_run_unfused && !Waits(history, graph, context);
  }
  if (context.must_match_peers) {
    history.OptimizeAtOnce("some process of the mesh has optimised it");
    change.invalidates |= !history.constant_offsets.empty();
    history.constant_offsets.clear();
  }
  if (BackOff(history, context)) {
    change.cause = "optimised it ran out of memory";
  } else if (!history.optimized()) {
    const std::string_view urgent =
        ReasonToOptimizeAtOnce(history, graph, context);
    if (!urgent.empty()) {
      history.OptimizeAtOnce(urgent);
    } else if (!history.in_background) {
      history.optimized_because = ReasonToOptimize(history, family, graph);
      history.in_background =
          !history.optimized_because.empty() && !Waits(history, graph, context);
    }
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

int64_t OptimizePolicy::SizesSeen(const Graph& graph) {
  const Family* const family = families_.Find(graph.op_names_hash);
  return family != nullptr ? family->members : 0;
}

void OptimizePolicy::CountRun(History& history, Family& family,
                              const Graph& graph, const RunContext& context) {
  const double lost = SecondsLostUnfused(graph.cost);
  ++runs_;
  seconds_lost_ += lost;
  CountRunOfFamily(history, family, context.step);
  if (history.runs++ > 0) {
    const int64_t gap = runs_ - history.last_run;
    const int64_t steps = context.step - history.last_step;
    const bool repeats =
        steps == 1 || (gap == history.last_gap && gap <= kLongestCycle);
    // Each turn of the loop has run one of the family's sizes.
    const bool is_in_round =
        family.streak >= kStreakOfRound && family.round <= kLongestCycle &&
        (steps > 0 ? steps == family.round
                   : gap <= kMostGraphsInTurn * family.round);
    // A long cycle too may have a turn of the loop for each size.
    const int64_t turns = is_in_round ? family.round
                          : gap > kLongestShortCycle
                              ? std::clamp<int64_t>(family.members, 1, gap)
                              : 1;
    const double lost_in_turn =
        (seconds_lost_ - history.lost_by_last_run) / static_cast<double>(turns);
    const bool is_fragment = context.site.reason == CutReason::kRead &&
                             lost < kLeastShareOfLoop * lost_in_turn;
    const bool counts = !is_fragment && !context.is_stopgap;
    history.streak = repeats && counts ? history.streak + 1 : 0;
    history.is_in_round = is_in_round && counts;
    history.last_gap = gap;
  }
  history.last_run = runs_;
  history.last_step = context.step;
  history.lost_by_last_run = seconds_lost_;
}

void OptimizePolicy::CountRunOfFamily(History& history, Family& family,
                                      int64_t step) const {
  if (family.runs++ == 0) {
    family.first_run = runs_;
    family.first_step = step;
  }
  if (history.runs == 0) ++family.members;
  const int64_t round =
      history.runs > 0 ? family.runs - history.last_run_of_family : 0;
  if (round <= 1) {
    family.streak = 0;
  } else if (round == family.members && round == family.runs - 1) {
    // Each size has come once, and the first is back.
    family.streak = kStreakOfRound;
  } else {
    family.streak = round == family.round ? family.streak + 1 : 0;
  }
  family.round = round;
  history.last_run_of_family = family.runs;
}

std::string_view OptimizePolicy::ReasonToOptimizeAtOnce(
    const History& history, const Graph& graph,
    const RunContext& context) const {
  if (setting_ == proto::Options::NEVER) return "";
  if (setting_ == proto::Options::ALWAYS) return "TARRY_OPTIMIZE says so";
  // Fusion changes the order of sums, so every run must be like the first.
  if (graph.deterministic) return "its results must be deterministic";
  if (context.short_of_memory) return "unfused it ran out of memory";
  if (history.runs <= history.unfused_until || context.has_stand_in) return "";
  const Cost& cost = graph.cost;
  if (cost.largest_bytes >= kLargeValueBytes || cost.bytes >= kManyBytes) {
    return "unfused it would touch very many bytes";
  }
  return context.optimize_because;
}

std::string_view OptimizePolicy::ReasonToOptimize(const History& history,
                                                  const Family& family,
                                                  const Graph& graph) const {
  if (setting_ == proto::Options::NEVER ||
      history.runs <= history.unfused_until) {
    return "";
  }
  int64_t streak = family.members > kSmallFamily ? kStreakDespiteChance : 1;
  if (history.last_gap > kLongestShortCycle)
    streak = std::min(streak, kStreakOfLongCycle);
  if (history.streak >= streak || history.is_in_round) return "it repeats";
  if (static_cast<double>(history.runs - 1) * SecondsLostUnfused(graph.cost) >
      SecondsToOptimize(graph.cost)) {
    return "it has run often enough for that to pay";
  }
  return "";
}

bool OptimizePolicy::Waits(const History& history, const Graph& graph,
                           const RunContext& context) {
  if (context.is_in_mesh || background_ == proto::Options::NEVER ||
      setting_ == proto::Options::ALWAYS) {
    return true;
  }
  if (context.has_stand_in || background_ == proto::Options::ALWAYS)
    return false;
  const Family& family = families_[graph.op_names_hash];
  // A small graph that starts a loop of its own is soon compiled.
  if (graph.cost.ops <= kFewOps && family.round == 1 &&
      history.runs <= kWarmUpRepeats + 1) {
    return true;
  }
  // Ops that run only now and then belong to a loop that is under way.
  const int64_t steps = context.step - family.first_step;
  const bool runs_each_turn =
      steps > 0 ? steps <= family.runs
                : runs_ - family.first_run <= kLongestCycle * family.runs;
  return runs_each_turn && family.members <= kMostSizesInWarmUp &&
         family.runs - family.members <= kWarmUpRepeats;
}

}  // namespace tarry::frontend
