// Fork and join over one device's cores.

#ifndef TARRY_RUNTIME_DEVICE_THREAD_POOL_H_
#define TARRY_RUNTIME_DEVICE_THREAD_POOL_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/device/threads.h"

namespace tarry::runtime {

// A work-stealing pool. Each thread first runs the chunks of its own lane, so
// it tends to touch the same data in consecutive kernels. It then steals from
// other lanes, so nobody waits for a thread that is asleep or preempted.
//
// A pool that has a thread for every core leaves one core to the program while
// that is recording. Otherwise the system would preempt a thread in the middle
// of a chunk, and the loop would stall for a whole time slice.
class ThreadPool {
 public:
  using Body = absl::FunctionRef<void(int64_t begin, int64_t end)>;

  // The caller of `Run` is one of the `threads`. The rest start when needed.
  explicit ThreadPool(int threads) : lanes_(threads) {}
  ~ThreadPool();

  int threads() const { return static_cast<int>(lanes_.size()); }
  // Whether a parallel loop is running. A nested loop runs serially.
  bool forked() const { return body_ != nullptr; }

  // Covers [0, tasks) with disjoint calls of `body`.
  void Run(int64_t tasks, Body body,
           int max_threads = std::numeric_limits<int>::max());
  // Like `Run`, but calls `body` once per task. Returns one error, if any.
  absl::Status RunOrFail(int64_t tasks,
                         absl::FunctionRef<absl::Status(int64_t)> body,
                         int max_threads = std::numeric_limits<int>::max());

  // For tasks that need a workspace: a call for each, with a number below
  // `WorkersFor(tasks)` that no concurrent call has. A worker takes a run of
  // neighbouring tasks in order, and then helps the others.
  absl::Status ForEachWithWorker(
      int64_t tasks,
      absl::FunctionRef<absl::Status(int worker, int64_t task)> body);
  int WorkersFor(int64_t tasks) const {
    return static_cast<int>(std::min<int64_t>(tasks, threads()));
  }

  // A parallel copy, with at least `chunk_bytes` for each thread.
  void Copy(const std::byte* from, std::byte* to, int64_t bytes,
            int64_t chunk_bytes);

 private:
  struct alignas(64) Lane {
    std::atomic<int> unclaimed = 0;
    EventCount changed;
    std::thread thread;
    bool gives_way = false;  // Whether it rests while the program records.
  };

  void Serve(int lane);
  void Drain(int first_lane);

  std::vector<Lane> lanes_;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> lane_count_ = 0;
  // The current loop. Constant while a claimed chunk is unfinished.
  const Body* body_ = nullptr;
  int64_t tasks_ = 0;
  int chunks_per_lane_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  EventCount joined_;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_THREAD_POOL_H_
