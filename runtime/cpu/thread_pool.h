// Fork and join over one device's cores.

#ifndef TARRY_RUNTIME_CPU_THREAD_POOL_H_
#define TARRY_RUNTIME_CPU_THREAD_POOL_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/threads.h"

namespace tarry::runtime::cpu {

// Each thread has a lane of chunks, which it takes first, so that it tends to
// meet the same data in kernel after kernel. It then takes from the other
// lanes, so nobody waits for a thread that is asleep or has lost its core.
class ThreadPool {
 public:
  using Body = absl::FunctionRef<void(int64_t begin, int64_t end)>;

  // The caller of `Run` is one of the `threads`. The rest start when needed.
  explicit ThreadPool(int threads) : lanes_(threads) {}
  ~ThreadPool();

  int threads() const { return static_cast<int>(lanes_.size()); }
  // Whether threads are sharing a loop. One nested in it runs serially.
  bool forked() const { return body_ != nullptr; }

  // Covers [0, tasks) with disjoint calls of `body`.
  void Run(int64_t tasks, Body body,
           int max_threads = std::numeric_limits<int>::max());
  // The same with a call for each task. Gives one of their errors, if any.
  absl::Status RunOrFail(int64_t tasks,
                         absl::FunctionRef<absl::Status(int64_t)> body,
                         int max_threads = std::numeric_limits<int>::max());

  // For tasks that need a workspace: a call for each, with a number below
  // `WorkersFor(tasks)` that no concurrent call has. A worker takes a run of
  // neighbouring tasks in order, and then helps the others.
  absl::Status Deal(
      int64_t tasks,
      absl::FunctionRef<absl::Status(int worker, int64_t task)> body);
  int WorkersFor(int64_t tasks) const {
    return static_cast<int>(std::min<int64_t>(tasks, threads()));
  }

  // Takes a thread for each whole `chunk_bytes` at most.
  void Copy(const std::byte* from, std::byte* to, int64_t bytes,
            int64_t chunk_bytes);

 private:
  struct alignas(64) Lane {
    std::atomic<int> unclaimed = 0;
    Doorbell doorbell;
    std::thread thread;
  };

  void Serve(int lane);
  void Drain(int first_lane);

  std::vector<Lane> lanes_;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> lane_count_ = 0;
  // The loop in hand: constant while a claimed chunk is unfinished.
  const Body* body_ = nullptr;
  int64_t tasks_ = 0;
  int chunks_per_lane_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  Doorbell joined_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_THREAD_POOL_H_
