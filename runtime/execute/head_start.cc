#include "runtime/execute/head_start.h"

#include <utility>

namespace tarry::runtime {

void HeadStart::Pause(const Invocation& stage, Progress progress) {
  paused_ = {.loaded = stage.loaded,
             .results = stage.results,
             .generation = stage.generation,
             .progress = std::move(progress),
             .may_have_failed = stage.loaded->has_checks};
}

Progress HeadStart::Resume() {
  if (!paused_) return {};
  return std::move(std::exchange(paused_, std::nullopt)->progress);
}

void HeadStart::StepAside() {
  if (TakeBackFault()) Abandon();
}

void HeadStart::Abandon() {
  if (!paused_) return;
  TakeBackFault();
  for (const auto& result : paused_->results) result->buffer = nullptr;
  // The executable owns the code that the device may still be running.
  device_.Finish(/*read_fault=*/false,
                 [loaded = std::move(paused_->loaded)](const absl::Status&,
                                                       const FaultRecord&) {});
  paused_.reset();
}

bool HeadStart::TakeBackFault() {
  if (!paused_ || !std::exchange(paused_->may_have_failed, false)) return false;
  const absl::StatusOr<FaultRecord> fault =
      Synchronize(device_, /*read_fault=*/true);
  if (fault.ok() && fault->failed == 0) return false;
  // All earlier executions have reported by now. An error here is the device's
  // own, which the next execution meets too.
  if (*faulted_generation_ != paused_->generation)
    device_.ClearFault().IgnoreError();
  return true;
}

}  // namespace tarry::runtime
