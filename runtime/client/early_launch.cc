#include "runtime/client/early_launch.h"

#include <algorithm>

namespace tarry::runtime {

bool ExecutionInputs::AgreesWith(const ExecutionInputs& later, int step) const {
  if (loaded != later.loaded || stages != later.stages ||
      arguments.size() > later.arguments.size() ||
      scalars.size() != later.scalars.size() ||
      !std::equal(arguments.begin(), arguments.end(),
                  later.arguments.begin())) {
    return false;
  }
  const StepUses& uses = UsesOf(*loaded);
  for (size_t i = 0; i < scalars.size(); ++i) {
    if (uses.scalars[i] < step && scalars[i] != later.scalars[i]) return false;
  }
  return true;
}

absl::Status ExecutionInputs::CheckPauseAt(int step) const {
  const StepUses& uses = UsesOf(*loaded);
  const bool is_break =
      stages != nullptr && std::ranges::binary_search(stages->breaks, step);
  if (is_break && step <= uses.first_commit_step &&
      arguments.size() <= uses.parameters.size() &&
      std::ranges::all_of(std::span(uses.parameters).subspan(arguments.size()),
                          [&](int first_use) { return first_use >= step; })) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "a head start must end at a break, before the commit and before any "
      "argument that it lacks");
}

}  // namespace tarry::runtime
