// Shows abseil's locks to ThreadSanitizer, including those that gRPC takes.

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "tools/sanitizers/original.h"

namespace absl {

using ::tarry::Original;

void Mutex::lock() {
  static auto* const original = Original<void(Mutex*)>();
  original(this);
  __tsan_acquire(this);
}

bool Mutex::try_lock() {
  static auto* const original = Original<bool(Mutex*)>();
  const bool locked = original(this);
  if (locked) __tsan_acquire(this);
  return locked;
}

void Mutex::unlock() {
  static auto* const original = Original<void(Mutex*)>();
  __tsan_release(this);
  original(this);
}

void Mutex::lock_shared() {
  static auto* const original = Original<void(Mutex*)>();
  original(this);
  __tsan_acquire(this);
}

void Mutex::unlock_shared() {
  static auto* const original = Original<void(Mutex*)>();
  __tsan_release(this);
  original(this);
}

using synchronization_internal::KernelTimeout;

bool CondVar::WaitCommon(Mutex* mutex, KernelTimeout timeout) {
  static auto* const original =
      Original<bool(CondVar*, Mutex*, KernelTimeout)>();
  __tsan_release(mutex);
  const bool timed_out = original(this, mutex, timeout);
  __tsan_acquire(mutex);
  return timed_out;
}

void Notification::Notify() {
  static auto* const original = Original<void(Notification*)>();
  __tsan_release(&notified_yet_);
  original(this);
}

void Notification::WaitForNotification() const {
  static auto* const original = Original<void(const Notification*)>();
  original(this);
  __tsan_acquire(&notified_yet_);
}

bool Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  static auto* const original = Original<bool(const Notification*, Duration)>();
  const bool notified = original(this, timeout);
  if (notified) __tsan_acquire(&notified_yet_);
  return notified;
}

}  // namespace absl
