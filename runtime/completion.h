// An event that ends when every device has reported on it.

#ifndef TARRY_RUNTIME_COMPLETION_H_
#define TARRY_RUNTIME_COMPLETION_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "runtime/client.h"
#include "runtime/threads.h"

namespace tarry::runtime {

struct Outcome {
  // Aborted if the cause of a failure lies elsewhere.
  absl::Status status;
  std::optional<int64_t> failed_check;
};

// Of work that is not to blame for its own failure.
absl::Status SkippedError();

// The first that knows the cause of a failure, whatever the timing was.
const Outcome& GravestOf(std::span<const Outcome> outcomes);

// Each device reports in the order of its queue, so completions end in order.
class Completion final : public Event {
 public:
  // Has the last word on the outcome, before any waiter sees it.
  using Epilogue = absl::AnyInvocable<void(Outcome&)>;

  explicit Completion(int device_count, Epilogue epilogue = nullptr)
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
  Doorbell doorbell_;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_COMPLETION_H_
