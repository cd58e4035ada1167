#include "frontend/diagnostics/progress.h"

#include <utility>

namespace tarry::frontend {
namespace {

constexpr absl::Duration kRefreshInterval = absl::Milliseconds(250);

}  // namespace

Progress::Progress(Display display)
    : watcher_(&Progress::Watch, this, display) {}

Progress::~Progress() {
  ended_.Notify();
  watcher_.join();
}

void Progress::Set(std::string what) {
  const std::scoped_lock lock(mutex_);
  what_ = std::move(what);
}

void Progress::Watch(Display display) {
  bool is_shown = false;
  for (absl::Duration interval = display.delay;
       !ended_.WaitForNotificationWithTimeout(interval);
       interval = kRefreshInterval) {
    const std::string what = [&] {
      const std::scoped_lock lock(mutex_);
      return what_;
    }();
    const std::chrono::duration<double> elapsed =
        std::chrono::steady_clock::now() - begin_;
    if (is_shown || !what.empty())
      display.show(what.empty() ? nullptr : what.c_str(), elapsed.count());
    is_shown = !what.empty();
  }
  if (is_shown) display.show(nullptr, 0);
}

}  // namespace tarry::frontend
