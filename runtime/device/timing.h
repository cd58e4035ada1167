// When the steps of an execution ran, for a profile.

#ifndef TARRY_RUNTIME_DEVICE_TIMING_H_
#define TARRY_RUNTIME_DEVICE_TIMING_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

// By the host's monotonic clock.
int64_t NowNanoseconds();

// Notes when a device reaches given points of its work.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;
  // On the device's thread: marks the end of the work that has been issued.
  virtual absl::Status Mark() = 0;
  // Once that work has ended: the nanoseconds from the first mark to each.
  virtual absl::StatusOr<std::vector<int64_t>> Read() = 0;
};

// For a device whose work has ended by the time it is issued.
std::unique_ptr<Stopwatch> HostStopwatch();

// A stretch of one device's time, which starts where the one before it ends.
struct Lap {
  enum class Kind : uint8_t {
    kBind,  // Loading, uploading and allocating.
    kVote,  // Waiting for the other devices or processes to agree.
    kStep,
    kJoin,    // Waiting for a step that ran beside others.
    kDerive,  // Computing the derived tensor whose index is `step`.
  };
  Kind kind;
  int32_t step = -1;
  int64_t end = 0;  // In nanoseconds since the first lap began.
};

// The laps of one execution on one device. If the stopwatch fails, there are no
// laps, but the execution still succeeds.
class LapTimer {
 public:
  void Start(std::unique_ptr<Stopwatch> stopwatch);
  void EndLap(Lap::Kind kind, int32_t step = -1);
  // Once the device's work has ended.
  void Stop();

  // Any thread may call these. There are no laps before `Stop`.
  std::span<const Lap> laps() const;
  // When `Start` ran, by `NowNanoseconds`. A GPU may have begun the work later.
  int64_t issued() const { return issued_; }

 private:
  std::unique_ptr<Stopwatch> stopwatch_;
  absl::Status status_;
  std::vector<Lap> laps_;
  int64_t issued_ = 0;
  std::atomic<bool> stopped_ = false;
};

struct Timing {
  std::shared_ptr<const proto::Executable> executable;
  std::deque<LapTimer> devices;  // This process's.
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_TIMING_H_
