// The clock by which silence is measured.

#ifndef TARRY_MESH_SERVICE_TICKER_H_
#define TARRY_MESH_SERVICE_TICKER_H_

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace tarry::mesh {

// Calls `tick` on a thread of its own, with the time since the last call. Time
// in which this process did not run is left out, so that a job which was
// suspended as a whole does not time out when it resumes.
class Ticker {
 public:
  Ticker(absl::Duration period, std::function<void(absl::Duration)> tick)
      : thread_([this, period, tick = std::move(tick)] {
          using Clock = std::chrono::steady_clock;
          Clock::time_point last = Clock::now();
          while (!stop_.WaitForNotificationWithTimeout(period)) {
            const Clock::time_point before = std::exchange(last, Clock::now());
            tick(std::min(absl::FromChrono(last - before), 3 * period));
          }
        }) {}

  ~Ticker() {
    stop_.Notify();
    thread_.join();
  }

 private:
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace tarry::mesh

#endif  // TARRY_MESH_SERVICE_TICKER_H_
