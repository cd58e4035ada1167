// Decides where a repeated execution is divided, and at which point of the
// recording each of its stages can be launched.
//
//   calls   |-- forward --|------ backward ------|--- optimizer ---| cut
//            ^  ^     ^    ^                                         ^
//   stages   1  2     3    4, and the loss is downloaded             the rest
//
// The first stage is short, so that the device starts soon. Each later one may
// be longer, since the device has the earlier ones to work on.

#ifndef TARRY_FRONTEND_EXECUTE_LAUNCH_PLAN_H_
#define TARRY_FRONTEND_EXECUTE_LAUNCH_PLAN_H_

#include <cstdint>
#include <span>
#include <vector>

#include "frontend/execute/tape_pattern.h"
#include "runtime/execute/stages.h"

namespace tarry::frontend {

// With this many calls on the tape, the steps before `step` can run.
struct LaunchPoint {
  int32_t position = 0;
  int step = 0;
};

// A scalar that has never varied is taken to be known from the start.
class LaunchPlanner {
 public:
  LaunchPlanner(const TapePattern& pattern, const runtime::StepUses& uses);

  // `read_results` are those that the program reads after the cut.
  runtime::Stages ChooseStages(std::span<const int32_t> read_results) const;
  // For the breaks that can be reached before the cut, in order.
  std::vector<LaunchPoint> PointsOf(const runtime::Stages& stages) const;

 private:
  // The number of steps that can run at `position`.
  int StepsAt(int32_t position) const;
  int32_t PositionOf(int step) const;

  const TapePattern& pattern_;
  const runtime::StepUses& uses_;
  // For each step before the commit, the position that it and all earlier steps
  // need.
  std::vector<int32_t> needs_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_LAUNCH_PLAN_H_
