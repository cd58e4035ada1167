// Tells the user what keeps one call of the API waiting, if that takes long.

#ifndef TARRY_FRONTEND_DIAGNOSTICS_PROGRESS_H_
#define TARRY_FRONTEND_DIAGNOSTICS_PROGRESS_H_

#include <chrono>
#include <mutex>
#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace tarry::frontend {

class Progress {
 public:
  // As in `tarry_set_progress`.
  struct Display {
    void (*show)(const char* what, double seconds) = nullptr;
    absl::Duration delay;
  };

  // This and `Set` need the frontend's lock.
  explicit Progress(Display display);
  // Waits until the display is cleared. That may take any of the host's locks,
  // so the caller must hold none.
  ~Progress();

  // With an empty `what`, nothing is shown.
  void Set(std::string what);

 private:
  void Watch(Display display);

  const std::chrono::steady_clock::time_point begin_;
  std::mutex mutex_;
  std::string what_;
  absl::Notification ended_;
  std::thread watcher_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_PROGRESS_H_
