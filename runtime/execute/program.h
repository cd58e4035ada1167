// One device's part of an executable, checked and then made ready to run.

#ifndef TARRY_RUNTIME_EXECUTE_PROGRAM_H_
#define TARRY_RUNTIME_EXECUTE_PROGRAM_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/device/device.h"
#include "runtime/format/executable.pb.h"
#include "support/lru_cache.h"

namespace tarry::runtime {

// Prepares steps for one device. Equal library calls share their thunk.
class ThunkCache {
 public:
  explicit ThunkCache(Device& device) : device_(device) {}

  // As `Device::UseAllCores`. A thunk keeps the cores that it was prepared for.
  void UseAllCores(bool all) { device_.UseAllCores(uses_all_cores_ = all); }

  absl::StatusOr<Thunk> Get(const proto::Executable& executable,
                            const proto::Step& step);

 private:
  absl::StatusOr<Thunk> Prepare(const proto::Executable& executable,
                                const proto::Step& step);

  Device& device_;
  bool uses_all_cores_ = false;
  // Bounded, for a program whose sizes keep changing.
  LruCache<std::string, Thunk> calls_{2048};
};

// The memory of one execution on one device.
struct Frame {
  // The parameters, the derived tensors, and then the results.
  std::vector<std::byte*> tensors;
  // The arena, the scalars and the thunks' workspace, in one block.
  std::byte* scratch = nullptr;
  std::byte* fault = nullptr;
  LapTimer* timer = nullptr;  // Null unless the execution is profiled.
  // If set, these recordings replace all the capturable steps.
  const std::vector<Device::Recording>* recordings = nullptr;
};

class Program {
 public:
  // `source` is one of the programs of `executable`.
  static absl::StatusOr<Program> Prepare(const proto::Executable& executable,
                                         const proto::Program& source,
                                         ThunkCache& thunks) {
    return Prepare(executable, executable, source, thunks);
  }
  // `derivation` is one of those of `executable`.
  static absl::StatusOr<Program> PrepareDerivation(
      const proto::Executable& executable, const proto::Executable& derivation,
      ThunkCache& thunks) {
    return Prepare(executable, derivation, derivation.programs(0), thunks);
  }

  int64_t scalars_offset() const { return scalars_offset_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  int first_commit_step() const { return first_commit_step_; }
  int step_count() const { return static_cast<int>(steps_.size()); }

  // Whether any step is still being autotuned.
  bool IsTuning() const;
  // Captures each stretch of capturable steps in [begin, end), and puts its
  // recording at the index of its first step. A stretch also ends at each of
  // `breaks`, where a collective is joined and, unless the device is `alone`,
  // at the commit.
  absl::Status Record(Device& device, const Frame& frame, bool alone,
                      std::span<const int> breaks, int begin, int end,
                      std::span<Device::Recording> recordings) const;

  // The steps before which an execution asks its gate: each collective, and
  // then the first commit step.
  std::span<const int> gated_steps() const { return gated_steps_; }

  // Runs the steps in [begin, end). After an error, which may be given as
  // `status`, it still runs the collectives, since other devices wait in them.
  absl::Status Run(int begin, int end, const Frame& frame,
                   absl::Status status = {}) const;
  // Waits now for the collectives that started before `step` and are in flight.
  absl::Status JoinBefore(int step, const Frame& frame) const;

 private:
  // `base` is an index in `Frame::tensors`, or one of these.
  static constexpr int kScratch = -1;
  static constexpr int kFault = -2;
  struct Location {
    int base;
    int64_t offset;
  };

  struct PreparedStep {
    Thunk thunk;
    absl::InlinedVector<Location, 4> locations;
    bool collective;
    // The steps to join after this one runs. May include this step.
    absl::InlinedVector<int, 1> joins;
  };

  // `owner` has the kernels and the target, and `signature` the parameters.
  static absl::StatusOr<Program> Prepare(const proto::Executable& owner,
                                         const proto::Executable& signature,
                                         const proto::Program& source,
                                         ThunkCache& thunks);
  Location Locate(const proto::Address& address, int parameter_count,
                  int derived_count) const;
  absl::Status Call(const PreparedStep& step, const Thunk::Function& function,
                    const Frame& frame) const;

  std::vector<PreparedStep> steps_;
  std::vector<int> tuned_steps_;
  std::vector<int> gated_steps_;
  int first_commit_step_ = 0;
  int64_t scalars_offset_ = 0;
  int64_t workspace_offset_ = 0;
  int64_t scratch_bytes_ = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_PROGRAM_H_
