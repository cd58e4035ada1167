// Runs a program that repeats from recordings: on CUDA, as graphs.
//
// A recording holds addresses, so those must stay put. Each allocation asks for
// the block that the recording knows. A tensor that moves all the same, as a
// loss does if the user keeps it, is *relayed*: the recording uses a place
// behind the arena, and the tensor is copied to or from there.

#ifndef TARRY_RUNTIME_REPLAY_H_
#define TARRY_RUNTIME_REPLAY_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/allocator.h"
#include "runtime/device.h"
#include "runtime/program.h"

namespace tarry::runtime {

// Each execution calls the public methods in their order here. Tensors are
// numbered as in `Frame`.
class Replay {
 public:
  // `bytes` gives each tensor's size, and `donors` are as in `proto::Program`.
  // With `alone`, nothing has to be agreed before the commit.
  Replay(Device& device, const Program& program, std::vector<int64_t> bytes,
         std::span<const int32_t> donors, bool alone);

  // `arguments` has null for those that are not on the device yet. For them and
  // for the results, takes the blocks that they had before: null where that is
  // not possible, or not needed.
  std::vector<Buffer> Reserve(std::span<std::byte* const> arguments);
  // Once `frame` has its tensors: gives it the scratch memory that is returned,
  // and recordings if there are any for it, or it is time to make them.
  absl::StatusOr<Buffer> Bind(Frame& frame, bool step_by_step);
  // After the commit: hands over the results that were relayed.
  absl::Status Deliver(const Frame& frame);

 private:
  // The recordings for one set of addresses.
  struct Take {
    std::vector<std::byte*> tensors;  // Null for one that is relayed.
    std::vector<int64_t> offsets;     // Of those, in the scratch memory.
    int64_t scratch_bytes = 0;
    std::byte* scratch = nullptr;
    std::vector<Device::Recording> recordings;

    // A null on either side fits anything.
    bool Fits(std::span<std::byte* const> addresses) const;
  };

  void BringToFront(const std::deque<Take>::iterator& take);
  // What a take for the current addresses would be, but for the recordings.
  Take Draft() const;
  void PlaceRelays(Take& take) const;
  absl::StatusOr<Buffer> AllocateScratch(int64_t bytes, Frame& frame);
  void Redirect(const Take& take, Frame& frame) const;
  // False if the device could not. An interrupted attempt counts as unpaid.
  bool Record(Take take, Frame frame);

  Device& device_;
  const std::vector<int64_t> bytes_;
  const size_t parameter_count_;
  const std::vector<int32_t> donors_;
  const Program& program_;
  const bool alone_;

  std::deque<Take> takes_;  // The likeliest first.
  int64_t frees_ = 0;       // The allocator's, when they were recorded.
  // The true addresses in this execution and in the one before.
  std::vector<std::byte*> current_, previous_;
  std::byte* last_scratch_ = nullptr;
  bool is_refused_ = false;
  int64_t interruptions_ = 0;  // Of recordings, since the last that succeeded.
  // The recordings that replays have not made up for. The more there are, the
  // more misses the next takes, so a program that never settles wastes little.
  int64_t unpaid_ = 0;
  int64_t misses_ = 0;
  int64_t hits_ = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_REPLAY_H_
