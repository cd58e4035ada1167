#include "tests/simgpu/device.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_format.h"
#include "tests/simgpu/settings.h"

namespace tarry::simgpu {
namespace {

using Clock = std::chrono::steady_clock;

struct Scheduler {
  std::mutex mutex;
  std::condition_variable changed;
  int running = 0;
  Clock::time_point last_change;

  void Notify() {
    last_change = Clock::now();
    changed.notify_all();
  }
  bool IsStalled() const {
    const std::chrono::seconds timeout(IntegerSetting("SIM_GPU_TIMEOUT", 60));
    return !running && Clock::now() - last_change > timeout;
  }
};

Scheduler& TheScheduler() {
  static absl::NoDestructor<Scheduler> scheduler;
  return *scheduler;
}

CUresult ToResult(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOutOfRange:
      return CUDA_ERROR_ILLEGAL_ADDRESS;
    case absl::StatusCode::kInvalidArgument:
      return CUDA_ERROR_MISALIGNED_ADDRESS;
    case absl::StatusCode::kFailedPrecondition:
      return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    case absl::StatusCode::kDeadlineExceeded:
      return CUDA_ERROR_LAUNCH_TIMEOUT;
    default:
      return CUDA_ERROR_LAUNCH_FAILED;
  }
}

}  // namespace

// One thread's attempt to move streams forward, under the scheduler's lock.
class Stream::Runner {
 public:
  explicit Runner(bool may_block) : may_block_(may_block) {}

  bool Reach(const Point& point) {
    Stream& stream = *point.stream;
    path_.push_back(&stream);
    while (stream.done_ < point.position && Step(stream)) {
    }
    path_.pop_back();
    return stream.done_ >= point.position;
  }

 private:
  // These return false if they could do nothing without blocking.
  bool Step(Stream& stream) {
    if (stream.is_busy_) return Wait();
    Device& device = stream.device_;
    const std::shared_ptr<Meeting> meeting = stream.queue_.front().meeting;
    absl::Status status;
    if (device.fault == CUDA_SUCCESS) {
      if (meeting && !meeting->outcome) return Attend(*meeting);
      const Point after = stream.queue_.front().after;
      if (after.stream && after.stream->done_ < after.position) {
        return Reach(after);
      }
      stream.is_busy_ = true;
      status = meeting ? *meeting->outcome : Run(stream.queue_.front().work);
      stream.is_busy_ = false;
    }
    if (!status.ok()) {
      absl::FPrintF(stderr, "simulated GPU %d: %s\n", device.ordinal,
                    status.message());
      device.fault = ToResult(status.code());
    }
    stream.queue_.pop_front();
    ++stream.done_;
    scheduler_.Notify();
    return true;
  }

  bool Attend(Meeting& meeting) {
    const auto deadlock = [&](std::string_view cause) {
      meeting.outcome = absl::DeadlineExceededError(
          absl::StrFormat("deadlock in %s: %s", meeting.name, cause));
      return true;
    };
    if (meeting.has_started) return Wait();
    if (meeting.arrivals.size() < meeting.size) {
      if (!scheduler_.IsStalled()) return Wait();
      return deadlock(absl::StrFormat("only %d of %d ranks called it",
                                      meeting.arrivals.size(), meeting.size));
    }
    // Real streams would get here by themselves.
    for (const Point& peer : meeting.arrivals) {
      if (peer.stream->device_.fault != CUDA_SUCCESS) {
        return deadlock("a peer has faulted");
      }
      if (peer.stream->done_ >= peer.position) continue;
      if (std::ranges::count(path_, peer.stream.get())) {
        return deadlock("the ranks' collectives are in different orders");
      }
      return Reach(peer);
    }
    meeting.has_started = true;
    meeting.outcome = Run(meeting.work);
    scheduler_.Notify();
    return true;
  }

  bool Wait() {
    if (may_block_) scheduler_.changed.wait_for(lock_, std::chrono::seconds(1));
    return may_block_;
  }

  absl::Status Run(const Work& work) {
    ++scheduler_.running;
    lock_.unlock();
    absl::Status status = work();
    lock_.lock();
    --scheduler_.running;
    return status;
  }

  bool may_block_;
  Scheduler& scheduler_ = TheScheduler();
  std::unique_lock<std::mutex> lock_{scheduler_.mutex};
  std::vector<const Stream*> path_;  // Each waits for the next.
};

Device*& CurrentDevice() {
  thread_local Device* device = nullptr;
  return device;
}

void Stream::Enqueue(Work work) {
  std::lock_guard lock(TheScheduler().mutex);
  queue_.push_back({.work = std::move(work)});
  TheScheduler().last_change = Clock::now();
}

void Stream::Enqueue(std::shared_ptr<Meeting> meeting) {
  std::lock_guard lock(TheScheduler().mutex);
  meeting->arrivals.push_back({shared_from_this(), done_ + std::ssize(queue_)});
  queue_.push_back({.meeting = std::move(meeting)});
  TheScheduler().Notify();
}

void Stream::Enqueue(Point point) {
  std::lock_guard lock(TheScheduler().mutex);
  queue_.push_back({.work = absl::OkStatus, .after = std::move(point)});
}

Point Stream::End() {
  std::lock_guard lock(TheScheduler().mutex);
  return {shared_from_this(), done_ + std::ssize(queue_)};
}

bool Stream::Reach(const Point& point, bool may_block) {
  return Runner(may_block).Reach(point);
}

bool Stream::HasReached(const Point& point) {
  std::lock_guard lock(TheScheduler().mutex);
  return point.stream->done_ >= point.position;
}

void Stream::Abandon(Meeting& meeting) {
  std::lock_guard lock(TheScheduler().mutex);
  if (!meeting.has_started && !meeting.outcome) meeting.outcome.emplace();
  TheScheduler().Notify();
}

}  // namespace tarry::simgpu
