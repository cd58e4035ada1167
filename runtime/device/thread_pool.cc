#include "runtime/device/thread_pool.h"

#include <algorithm>
#include <utility>

#include "absl/time/time.h"
#include "runtime/device/cores.h"
#include "support/sharding.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr int64_t kMaxChunksPerLane = 4;
// Long enough to spin through the serial kernels between two parallel ones.
constexpr absl::Duration kIdleSpin = absl::Microseconds(300);

}  // namespace

ThreadPool::~ThreadPool() {
  stopping_ = true;
  for (Lane& lane : lanes_) {
    lane.changed.Notify();
    if (lane.thread.joinable()) lane.thread.join();
  }
}

void ThreadPool::Run(int64_t tasks, Body body, int max_threads) {
  if (tasks <= 0) return;
  const auto lane_count =
      static_cast<int>(std::min<int64_t>({tasks, threads(), max_threads}));
  if (lane_count <= 1 || forked()) return body(0, tasks);

  NoteWaiting();  // The program's own thread may be running this loop.
  body_ = &body;
  tasks_ = tasks;
  chunks_per_lane_ =
      static_cast<int>(std::min(tasks / lane_count, kMaxChunksPerLane));
  lane_count_ = lane_count;
  unfinished_ = lane_count * chunks_per_lane_;
  for (int i = 0; i < lane_count; ++i) {
    Lane& lane = lanes_[i];
    lane.unclaimed = chunks_per_lane_;
    lane.changed.Notify();
    if (i > 0 && !lane.thread.joinable()) {
      lane.thread = StartThread("tarry pool", [this, i] { Serve(i); });
    }
  }
  Drain(0);
  joined_.Await([this] { return unfinished_ == 0; }, kIdleSpin);
  body_ = nullptr;
}

absl::Status ThreadPool::RunOrFail(
    int64_t tasks, absl::FunctionRef<absl::Status(int64_t)> body,
    int max_threads) {
  std::atomic<bool> failed = false;
  absl::Status first;
  const auto each = [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      absl::Status status = body(task);
      if (!status.ok() && !failed.exchange(true)) first = std::move(status);
    }
  };
  Run(tasks, each, max_threads);
  return first;
}

absl::Status ThreadPool::ForEachWithWorker(
    int64_t tasks, absl::FunctionRef<absl::Status(int, int64_t)> body) {
  struct alignas(64) Claims {
    std::atomic<int64_t> taken = 0;
  };
  const int workers = WorkersFor(tasks);
  std::vector<Claims> claims(workers);
  return RunOrFail(workers, [&](int64_t worker) {
    for (int i = 0; i < workers; ++i) {
      const int64_t owner = (worker + i) % workers;
      const Range own = ShardRange(tasks, 1, owner, workers);
      for (int64_t next = 0; (next = claims[owner].taken++) < own.size;) {
        RETURN_IF_ERROR(body(static_cast<int>(worker), own.begin + next));
      }
    }
    return absl::OkStatus();
  });
}

void ThreadPool::Copy(const std::byte* from, std::byte* to, int64_t bytes,
                      int64_t chunk_bytes) {
  const int64_t chunks = std::max<int64_t>(bytes / chunk_bytes, 1);
  Run(chunks, [&](int64_t begin, int64_t end) {
    std::copy(from + begin * chunk_bytes,
              from + (end == chunks ? bytes : end * chunk_bytes),
              to + begin * chunk_bytes);
  });
}

void ThreadPool::Serve(int lane) {
  Lane& own = lanes_[lane];
  own.gives_way = lane == threads() - 1 && threads() >= UsableCores();
  while (!stopping_) {
    own.changed.Await([&] { return own.unclaimed > 0 || stopping_; },
                      kIdleSpin);
    if (own.gives_way) SleepWhileRecording();
    Drain(lane);
  }
}

void ThreadPool::Drain(int first_lane) {
  // A late thread may see the next loop's lanes. Its claims are still valid.
  const int lane_count = lane_count_;
  const bool gives_way = lanes_[first_lane].gives_way;
  int finished = 0;
  for (int i = 0; i < lane_count; ++i) {
    const int lane = (first_lane + i) % lane_count;
    std::atomic<int>& unclaimed = lanes_[lane].unclaimed;
    for (int left = unclaimed; left > 0 && !(gives_way && IsRecording());) {
      if (!unclaimed.compare_exchange_weak(left, left - 1)) continue;
      const int64_t chunks = int64_t{lane_count_} * chunks_per_lane_;
      const int64_t chunk = int64_t{lane + 1} * chunks_per_lane_ - left;
      (*body_)(tasks_* chunk / chunks, tasks_ * (chunk + 1) / chunks);
      ++finished;
      left = unclaimed;
    }
  }
  if (finished > 0 && (unfinished_ -= finished) == 0) joined_.Notify();
}

}  // namespace tarry::runtime
