#include "frontend/execute/launch_plan.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace tarry::frontend {
namespace {

// Each stage costs a graph launch, and an upload of the scalars.
constexpr size_t kMostBreaks = 5;
// Fewer calls are recorded in about the time that a stage takes to launch.
constexpr int32_t kLeastCallsPerStage = 8;
// Where stages are wanted, in sixteenths of the tape, the most useful first. No
// guess is made on less than the first sixteenth.
constexpr int32_t kParts = 16;
constexpr int32_t kWantedParts[] = {1, 15, 8, 4, 2};

}  // namespace

LaunchPlanner::LaunchPlanner(const TapePattern& pattern,
                             const runtime::StepUses& uses)
    : pattern_(pattern), uses_(uses), needs_(uses.first_commit_step) {
  const auto need = [&](int step, int32_t position) {
    if (step < std::ssize(needs_))
      needs_[step] = std::max(needs_[step], position);
  };
  for (size_t i = 0; i < pattern.arguments.size(); ++i)
    need(uses.parameters[i], pattern.arguments[i]);
  for (size_t i = 0; i < pattern.scalars.size(); ++i) {
    if (pattern.scalars[i].varies)
      need(uses.scalars[i], pattern.scalars[i].position);
  }
  std::partial_sum(needs_.begin(), needs_.end(), needs_.begin(),
                   [](int32_t a, int32_t b) { return std::max(a, b); });
}

int LaunchPlanner::StepsAt(int32_t position) const {
  return static_cast<int>(std::ranges::upper_bound(needs_, position) -
                          needs_.begin());
}

int32_t LaunchPlanner::PositionOf(int step) const {
  if (step > std::ssize(needs_)) return pattern_.size();
  int32_t earliest = pattern_.size() / kParts;
  if (!pattern_.reads.empty())
    earliest = std::min(earliest, pattern_.reads[0].position);
  return std::max(needs_[step - 1], earliest);
}

runtime::Stages LaunchPlanner::ChooseStages(
    std::span<const int32_t> read_results) const {
  runtime::Stages stages;
  std::vector<int>& breaks = stages.breaks;
  const auto add = [&](int step) {
    if (std::ranges::count(breaks, step) > 0) return true;
    if (step == 0 || breaks.size() == kMostBreaks) return false;
    breaks.push_back(step);
    return true;
  };
  // A value follows the checks that it depends on. Other checks fail the step.
  for (const TapePattern::Read& read : pattern_.reads) {
    const int step = uses_.results[read.result];
    if (step <= StepsAt(read.position) && add(step))
      stages.previews.push_back({step, read.result});
  }
  // After the step, a read must learn of every check.
  for (const int32_t result : read_results) {
    const int step = std::max(uses_.results[result], uses_.checks);
    if (step < uses_.step_count && add(step))
      stages.previews.push_back({step, result});
  }
  // The device goes on while the program waits for a read, and while it records
  // the rest of the step.
  if (!pattern_.reads.empty()) add(StepsAt(pattern_.reads.back().position));

  for (const int32_t part : kWantedParts) {
    const int step = StepsAt(pattern_.size() * part / kParts);
    if (step == 0) continue;
    const auto is_near = [&](int other) {
      return std::abs(PositionOf(other) - PositionOf(step)) <
             kLeastCallsPerStage;
    };
    // A later break that is launched together with an earlier one adds work.
    const bool is_furthest =
        std::ranges::all_of(breaks, [&](int other) { return other < step; });
    if (part == 1 || is_furthest || std::ranges::none_of(breaks, is_near))
      add(step);
  }
  std::ranges::sort(breaks);
  std::ranges::sort(stages.previews);
  return stages;
}

std::vector<LaunchPoint> LaunchPlanner::PointsOf(
    const runtime::Stages& stages) const {
  std::vector<LaunchPoint> points;
  for (const int step : stages.breaks) {
    const int32_t position = PositionOf(step);
    if (position < pattern_.size()) points.push_back({position, step});
  }
  return points;
}

}  // namespace tarry::frontend
