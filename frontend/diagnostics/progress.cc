#include "frontend/diagnostics/progress.h"

#include <algorithm>
#include <utility>

namespace tarry::frontend {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr absl::Duration kRefreshInterval = absl::Milliseconds(250);
constexpr Clock::duration kLongestGap = 1s;

// To the user, calls that keep compiling in quick succession are one pause.
class Streak {
 public:
  // How long it has lasted, less the time between its calls.
  Clock::duration Length() const {
    const Clock::duration gap = Clock::now() - end_;
    return gap < std::min(length_, kLongestGap) ? length_ - gap : 0s;
  }

  void Extend(Clock::time_point begin) {
    end_ = Clock::now();
    length_ = end_ - begin;
  }

 private:
  Clock::time_point end_;
  Clock::duration length_{};
};

constinit Streak streak;

}  // namespace

Progress::Progress(Display display)
    : begin_(Clock::now() - streak.Length()),
      watcher_(&Progress::Watch, this, display) {}

Progress::~Progress() {
  ended_.Notify();
  watcher_.join();
}

void Progress::Set(std::string what) {
  const std::scoped_lock lock(mutex_);
  if (what.empty() && !what_.empty()) streak.Extend(begin_);
  what_ = std::move(what);
}

void Progress::Watch(Display display) {
  bool is_shown = false;
  // A brief call is never shown, so that the line does not flicker.
  const absl::Duration delay = std::max(
      display.delay -
          absl::FromChrono(std::chrono::nanoseconds(Clock::now() - begin_)),
      std::min(display.delay, kRefreshInterval));
  for (absl::Duration interval = delay;
       !ended_.WaitForNotificationWithTimeout(interval);
       interval = kRefreshInterval) {
    const std::string what = [&] {
      const std::scoped_lock lock(mutex_);
      return what_;
    }();
    const std::chrono::duration<double> elapsed = Clock::now() - begin_;
    if (is_shown || !what.empty())
      display.show(what.empty() ? nullptr : what.c_str(), elapsed.count());
    is_shown = !what.empty();
  }
  if (is_shown) display.show(nullptr, 0);
}

}  // namespace tarry::frontend
