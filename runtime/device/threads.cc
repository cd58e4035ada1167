#include "runtime/device/threads.h"

#include <immintrin.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <utility>

#include "absl/time/clock.h"

namespace tarry::runtime {

std::thread StartThread(const std::string& name,
                        absl::AnyInvocable<void()> body) {
  // The new thread inherits this mask, so it never runs with signals enabled.
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  std::thread thread(std::move(body));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_setname_np(thread.native_handle(), name.c_str());
  return thread;
}

bool Spin(absl::FunctionRef<bool()> ready, absl::Duration duration) {
  constexpr int kPollsBetweenYields = 32;
  using Clock = std::chrono::steady_clock;
  if (ready()) return true;
  const auto deadline = Clock::now() + absl::ToChronoNanoseconds(duration);
  while (Clock::now() < deadline) {
    for (int i = 0; i < kPollsBetweenYields; ++i) {
      if (ready()) return true;
      _mm_pause();
    }
    std::this_thread::yield();
  }
  return ready();
}

bool EventCount::Await(absl::FunctionRef<bool()> ready, absl::Duration spin,
                       absl::Duration timeout) {
  if (Spin(ready, std::min(spin, timeout))) return true;
  if (timeout <= spin) return false;
  const absl::Time deadline = absl::Now() + timeout;
  absl::MutexLock lock(mutex_);
  ++sleepers_;
  bool held = ready();
  for (bool late = false; !held && !late; held = ready()) {
    late = notified_.WaitWithDeadline(&mutex_, deadline);
  }
  --sleepers_;
  return held;
}

void EventCount::Notify() {
  if (sleepers_ == 0) return;
  absl::MutexLock lock(mutex_);
  notified_.SignalAll();
}

bool Rendezvous::Agree(bool yes) {
  if (count_ == 1) return yes;
  const uint64_t round = round_;
  if (!yes) vetoed_ = true;
  if (++arrived_ == count_) {
    agreed_ = !vetoed_.exchange(false);
    arrived_ = 0;
    ++round_;
    changed_.Notify();
  } else {
    // Spins for 1 ms: equal work on two cores often ends that far apart.
    changed_.Await([&] { return round_ != round; }, absl::Milliseconds(1));
  }
  // The next round cannot end, and overwrite this, until we have joined it.
  return agreed_;
}

WorkQueue::~WorkQueue() {
  if (!thread_.joinable()) return;
  Push(nullptr);
  thread_.join();
}

void WorkQueue::Push(Job job) {
  {
    absl::MutexLock lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  ++unfinished_;
  ++size_;
  changed_.Notify();
  if (thread_.joinable()) return;
  thread_ = StartThread(name_, [this] {
    for (; Job next = Pop(); --unfinished_) std::exchange(next, nullptr)();
  });
}

void WorkQueue::RunOrPush(Job job) {
  if (unfinished_ > 0) return Push(std::move(job));
  job();
}

WorkQueue::Job WorkQueue::Pop() {
  changed_.Await([this] { return size_ > 0; }, 2 * kBriefSpin);
  --size_;
  absl::MutexLock lock(mutex_);
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

}  // namespace tarry::runtime
