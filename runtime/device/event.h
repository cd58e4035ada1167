// The result of an asynchronous operation.

#ifndef TARRY_RUNTIME_DEVICE_EVENT_H_
#define TARRY_RUNTIME_DEVICE_EVENT_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace tarry::runtime {

class Event {
 public:
  virtual ~Event() = default;
  // Whether it has ended, waiting for at most `timeout`.
  virtual bool Wait(absl::Duration timeout) = 0;
  // Once ended. For queued work: OutOfRange for a failed check,
  // ResourceExhausted for lack of memory, and Aborted for an execution skipped
  // after an earlier one failed.
  virtual absl::Status status() const = 0;
  // Once ended: the origin of the check that failed, if one did.
  virtual std::optional<int64_t> failed_check() const { return std::nullopt; }

  absl::Status Await() {
    Wait(absl::InfiniteDuration());
    return status();
  }
};

// An event that ends when it is told to.
template <typename Base = Event>
class Latch : public Base {
 public:
  void End(absl::Status status = {}) {
    status_ = std::move(status);
    ended_.Notify();
  }

  bool Wait(absl::Duration timeout) override {
    return ended_.HasBeenNotified() ||
           (timeout > absl::ZeroDuration() &&
            ended_.WaitForNotificationWithTimeout(timeout));
  }
  absl::Status status() const override { return status_; }

 private:
  absl::Notification ended_;
  absl::Status status_;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_EVENT_H_
