// An event that ends when every device has reported on it.

#ifndef TARRY_RUNTIME_EXECUTE_COMPLETION_H_
#define TARRY_RUNTIME_EXECUTE_COMPLETION_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "runtime/device/event.h"
#include "runtime/device/threads.h"

namespace tarry::runtime {

struct Outcome {
  // Aborted if the cause of a failure lies elsewhere.
  absl::Status status;
  std::optional<int64_t> failed_check;
};

// The status of work that was skipped because other work failed.
absl::Status SkippedError();

// The first outcome with a real error, else the first skipped, else the first.
const Outcome& WorstOf(std::span<const Outcome> outcomes);

// Each device reports in the order of its queue, so completions end in order.
class Completion final : public Event {
 public:
  // May change the outcome, before any waiter sees it.
  using Epilogue = absl::AnyInvocable<void(Outcome&)>;

  Completion(int device_count, Epilogue epilogue)
      : reports_(device_count),
        missing_(device_count),
        epilogue_(std::move(epilogue)) {}

  void Report(int device, Outcome outcome);

  bool Wait(absl::Duration timeout) override;
  absl::Status status() const override { return outcome_.status; }
  std::optional<int64_t> failed_check() const override {
    return outcome_.failed_check;
  }

 private:
  absl::InlinedVector<Outcome, 1> reports_;
  std::atomic<int> missing_;
  Epilogue epilogue_;
  Outcome outcome_;
  std::atomic<bool> ended_ = false;
  EventCount changed_;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_COMPLETION_H_
