// An execution that a worker has begun, and that may never be finished.
//
// Its steps precede the commit, so they write only its own memory and the
// device's fault record. To abandon it, a worker frees the one and takes back
// what it wrote to the other.

#ifndef TARRY_RUNTIME_EXECUTE_HEAD_START_H_
#define TARRY_RUNTIME_EXECUTE_HEAD_START_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/execute/invocation.h"
#include "runtime/execute/program.h"

namespace tarry::runtime {

// An execution's memory on one device, and how far it has come.
struct Progress {
  Frame frame;
  Buffer scratch;  // Owns `frame.scratch`. Null until it is bound.
  std::vector<Buffer> reserved;  // As from `Replay::Reserve`, until used.
  size_t arguments = 0;          // How many are bound.
  int step = 0;                  // The first that has not been issued.
  // Those that earlier stages have bound, whether or not they are still cached.
  std::vector<std::shared_ptr<DerivedTensor>> derived;
  std::optional<int64_t> failed_check;  // Of a derivation, as in `Outcome`.
};

// For the device's thread.
class HeadStart {
 public:
  explicit HeadStart(Device& device) : device_(device) {}

  bool is_open() const { return paused_.has_value(); }

  // Keeps an execution that has issued the steps of `stage`.
  void Pause(const Invocation& stage, Progress progress);
  // Hands the execution back, and with it any fault that it has caused.
  Progress Resume();
  // Lets another execution run first, which must not see this one's fault. If
  // there is one, this one is abandoned.
  void StepAside();
  void Abandon();

  // The latest generation in which an execution ended with the fault flag
  // raised. That flag must stay up, so that later ones do not commit. The
  // device's callbacks set it, and may outlive this object.
  const std::shared_ptr<std::atomic<int64_t>>& faulted_generation() const {
    return faulted_generation_;
  }

 private:
  struct Paused {
    std::shared_ptr<LoadedExecutable> loaded;
    std::vector<std::shared_ptr<Shard>> results;
    int64_t generation = 0;
    Progress progress;
    bool may_have_failed = false;
  };

  // Returns whether the fault flag was raised.
  bool TakeBackFault();

  Device& device_;
  std::optional<Paused> paused_;
  const std::shared_ptr<std::atomic<int64_t>> faulted_generation_ =
      std::make_shared<std::atomic<int64_t>>(-1);
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_HEAD_START_H_
