#include "runtime/device/threads.h"

#include <immintrin.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/time/clock.h"

namespace tarry::runtime {
namespace {

// A program that records nothing for this long is busy elsewhere, or asleep.
constexpr absl::Duration kSilence = absl::Milliseconds(1);

// The calls that have been recorded since the program last waited.
alignas(64) std::atomic<int64_t> recorded_calls = 0;
thread_local bool has_recorded = false;

EventCount& RecordingEnded() {
  static absl::NoDestructor<EventCount> ended;
  return *ended;
}

}  // namespace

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
  if (ready()) return true;
  if (timeout > absl::ZeroDuration()) NoteWaiting();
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

void NoteRecording() {
  has_recorded = true;
  // A lost count does no harm, and an atomic addition would cost far more.
  recorded_calls.store(recorded_calls.load(std::memory_order_relaxed) + 1,
                       std::memory_order_relaxed);
}

void NoteWaiting() {
  if (!std::exchange(has_recorded, false)) return;
  recorded_calls = 0;
  RecordingEnded().Notify();
}

bool IsRecording() { return recorded_calls != 0; }

void SleepWhileRecording() {
  for (int64_t seen = recorded_calls; seen != 0; seen = recorded_calls) {
    if (!RecordingEnded().Await([] { return !IsRecording(); },
                                /*spin=*/absl::ZeroDuration(), kSilence)) {
      recorded_calls.compare_exchange_strong(seen, 0);
    }
  }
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
