#include "runtime/execute/completion.h"

#include <algorithm>
#include <utility>

namespace tarry::runtime {
namespace {

int Severity(const Outcome& outcome) {
  if (outcome.status.ok()) return 0;
  return absl::IsAborted(outcome.status) ? 1 : 2;
}

}  // namespace

absl::Status SkippedError() {
  return absl::AbortedError("skipped, since an earlier execution failed");
}

const Outcome& WorstOf(std::span<const Outcome> outcomes) {
  return *std::ranges::max_element(outcomes, {}, Severity);
}

void Completion::Report(int device, Outcome outcome) {
  reports_[device] = std::move(outcome);
  if (--missing_ > 0) return;
  outcome_ = WorstOf(reports_);
  std::exchange(epilogue_, nullptr)(outcome_);
  ended_ = true;
  changed_.Notify();
}

bool Completion::Wait(absl::Duration timeout) {
  return changed_.Await([this] { return ended_.load(); }, kBriefSpin, timeout);
}

}  // namespace tarry::runtime
