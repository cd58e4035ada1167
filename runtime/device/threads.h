// Threads, and ways for them to wait that spin briefly before they sleep.

#ifndef TARRY_RUNTIME_DEVICE_THREADS_H_
#define TARRY_RUNTIME_DEVICE_THREADS_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <string>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace tarry::runtime {

// About what it costs to sleep and be woken.
inline constexpr absl::Duration kBriefSpin = absl::Microseconds(50);

// The thread takes no asynchronous signal: those are the embedding program's.
std::thread StartThread(const std::string& name,
                        absl::AnyInvocable<void()> body);

// Polls `ready` for at most `duration`, giving way to any thread that has work.
bool Spin(absl::FunctionRef<bool()> ready, absl::Duration duration);

// Where threads wait for a condition on sequentially consistent atomics.
class EventCount {
 public:
  // Whether `ready` held within `timeout`.
  bool Await(absl::FunctionRef<bool()> ready, absl::Duration spin = kBriefSpin,
             absl::Duration timeout = absl::InfiniteDuration());
  // Call after each change to the condition. Costs one load if nobody sleeps.
  void Notify();

 private:
  std::atomic<int> sleepers_ = 0;
  absl::Mutex mutex_;
  absl::CondVar notified_;
};

// The embedding program needs a core while it records. It counts as recording
// from a call of `NoteRecording` until that thread calls `NoteWaiting`, as
// `EventCount::Await` does, or until nothing has been recorded for a while.
void NoteRecording();
void NoteWaiting();
bool IsRecording();
void SleepWhileRecording();

// A reusable barrier for a fixed number of threads.
class Rendezvous {
 public:
  explicit Rendezvous(int count) : count_(count) {}

  // Waits for the other threads, and returns whether all passed true.
  bool Agree(bool yes);
  void Meet() { Agree(true); }

 private:
  const int count_;
  std::atomic<int> arrived_ = 0;
  std::atomic<bool> vetoed_ = false;
  bool agreed_ = false;
  std::atomic<uint64_t> round_ = 0;
  EventCount changed_;
};

// Runs jobs in order on a thread that starts with the first of them. One thread
// at a time may push.
class WorkQueue {
 public:
  using Job = absl::AnyInvocable<void()>;

  explicit WorkQueue(std::string name) : name_(std::move(name)) {}
  // Waits for every job.
  ~WorkQueue();

  void Push(Job job);
  // Runs `job` on this thread, unless earlier ones are still to end.
  void RunOrPush(Job job);

 private:
  Job Pop();

  const std::string name_;
  absl::Mutex mutex_;
  std::deque<Job> jobs_;
  std::atomic<int64_t> size_ = 0;
  std::atomic<int64_t> unfinished_ = 0;
  EventCount changed_;
  std::thread thread_;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_THREADS_H_
