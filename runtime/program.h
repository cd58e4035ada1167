// One device's part of an executable, checked and then made ready to run.

#ifndef TARRY_RUNTIME_PROGRAM_H_
#define TARRY_RUNTIME_PROGRAM_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/device.h"
#include "runtime/executable.pb.h"

namespace tarry::runtime {

// In the order of `Pointers`.
absl::InlinedVector<const proto::Address*, 8> AddressesOf(
    const proto::Step& step);

inline bool IsCollective(const proto::Step& step) {
  return step.has_all_reduce() || step.has_all_gather();
}

// Prepares steps for one device. Equal library calls share their routine.
class RoutineCache {
 public:
  explicit RoutineCache(Device& device) : device_(device) {}

  absl::StatusOr<Routine> Get(const proto::Executable& executable,
                              const proto::Step& step);

 private:
  absl::StatusOr<Routine> Share(const proto::Step& call);

  Device& device_;
  absl::flat_hash_map<std::string, Routine> library_calls_;
};

// The memory of one execution on one device.
struct Frame {
  // The parameters, then the results.
  std::vector<std::byte*> tensors;
  // The arena, the scalars and the routines' workspace, in one block.
  std::byte* scratch = nullptr;
  std::byte* fault = nullptr;
  LapTimer* timer = nullptr;  // Null unless the execution is profiled.
  // If set, they take the place of all steps but the collectives.
  const std::vector<Device::Recording>* recordings = nullptr;
};

class Program {
 public:
  static absl::StatusOr<Program> Prepare(const proto::Executable& executable,
                                         int device, RoutineCache& routines);

  int64_t scalars_offset() const { return scalars_offset_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  int step_count() const { return static_cast<int>(steps_.size()); }

  // Whether a step is still being timed.
  bool IsOnTrial() const;
  // Has a recording at the first step of each stretch, which ends where a
  // collective starts or ends and, unless the device is `alone`, at the commit.
  absl::StatusOr<std::vector<Device::Recording>> Record(Device& device,
                                                        const Frame& frame,
                                                        bool alone) const;

  // The steps before the first collective or, if there is none, the commit.
  absl::Status Begin(const Frame& frame) const;
  // The others before the commit. After an error it still runs the collectives,
  // since the other devices wait in them.
  absl::Status Compute(const Frame& frame, absl::Status begun) const;
  absl::Status Commit(const Frame& frame) const;

  // For a caller that stops before each collective: the steps in [begin, end).
  absl::Status Run(int begin, int end, const Frame& frame,
                   absl::Status status = {}) const;
  // Ends early the collectives that are under way before `step`.
  absl::Status JoinBefore(int step, const Frame& frame) const;

 private:
  // `base` is an index in `Frame::tensors`, or one of these.
  static constexpr int kScratch = -1;
  static constexpr int kFault = -2;
  struct Location {
    int base;
    int64_t offset;
  };

  struct Step {
    Routine routine;
    absl::InlinedVector<Location, 4> locations;
    bool collective;
    // The steps to join after this one, which may be among them.
    absl::InlinedVector<int, 1> joins;
    std::string name;  // Only for a profiler.
  };

  Location Locate(const proto::Address& address, int parameter_count) const;
  absl::Status Call(const Step& step, const Routine::Function& function,
                    const Frame& frame) const;

  std::vector<Step> steps_;
  std::vector<int> tuned_steps_;
  int first_collective_ = 0;
  int first_commit_step_ = 0;
  int64_t scalars_offset_ = 0;
  int64_t workspace_offset_ = 0;
  int64_t scratch_bytes_ = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_PROGRAM_H_
