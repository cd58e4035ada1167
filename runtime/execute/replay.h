// Runs a program that repeats from recordings: on CUDA, as graphs.
//
// A recording holds addresses, so those must stay the same. Each allocation
// asks for the block that the recording used. A tensor that moves all the same,
// as a loss does if the user keeps it, is *staged*: the recording uses a place
// behind the arena, and the tensor is copied to or from there.

#ifndef TARRY_RUNTIME_EXECUTE_REPLAY_H_
#define TARRY_RUNTIME_EXECUTE_REPLAY_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/device/allocator.h"
#include "runtime/device/device.h"
#include "runtime/execute/program.h"

namespace tarry::runtime {

// Each execution calls `Reserve`, `Bind` and `CopyStagedResults`, in that
// order. Tensors are numbered as in `Frame`.
class Replay {
 public:
  // `bytes` gives each tensor's size, and `donors` are as in `proto::Program`.
  // With `alone`, nothing has to be agreed before the commit.
  Replay(Device& device, const Program& program, std::vector<int64_t> bytes,
         std::span<const int32_t> donors, bool alone);

  // Reclaims the blocks that a recording used for the results, and for the
  // arguments that are not on the device yet, which are null in `arguments`.
  // Returns a buffer for each tensor: null if it needs none, or its block is
  // unavailable.
  std::vector<Buffer> Reserve(std::span<std::byte* const> arguments);
  // Call once `frame` has its tensors. Allocates and returns scratch memory,
  // and attaches matching recordings, capturing them first if that is due.
  absl::StatusOr<Buffer> Bind(Frame& frame, bool step_by_step);
  // After the commit: copies the staged results to their real buffers.
  absl::Status CopyStagedResults(const Frame& frame);

 private:
  // The recordings for one set of addresses.
  struct CapturedGraph {
    std::vector<std::byte*> tensors;  // Null for one that is staged.
    std::vector<int64_t> offsets;     // Of staged tensors, in scratch memory.
    int64_t scratch_bytes = 0;
    std::byte* scratch = nullptr;
    std::vector<Device::Recording> recordings;

    // Compares with `tensors`. A null on either side matches any address.
    bool Fits(std::span<std::byte* const> addresses) const;
  };

  void BringToFront(const std::deque<CapturedGraph>::iterator& graph);
  // Plans a graph for the current addresses, without recording it.
  CapturedGraph PlanGraph() const;
  void PlaceStaged(CapturedGraph& graph) const;
  absl::StatusOr<Buffer> AllocateScratch(int64_t bytes, Frame& frame);
  void Redirect(const CapturedGraph& graph, Frame& frame) const;
  // Returns false if capture fails. Failed attempts count in `unamortized_`.
  bool Record(CapturedGraph graph, Frame frame);

  Device& device_;
  const std::vector<int64_t> bytes_;
  const size_t parameter_count_;
  const std::vector<int32_t> donors_;
  const Program& program_;
  const bool alone_;

  std::deque<CapturedGraph> graphs_;  // The likeliest first.
  int64_t frees_ = 0;                 // `Allocator::frees` when last checked.
  // The true addresses in this execution and in the one before.
  std::vector<std::byte*> current_, previous_;
  std::byte* last_scratch_ = nullptr;
  bool is_refused_ = false;
  int64_t interruptions_ = 0;  // Captures interrupted in a row.
  // Recordings whose cost replays have not yet repaid. The more there are, the
  // more misses must precede the next, so unstable addresses waste little time.
  int64_t unamortized_ = 0;
  int64_t misses_ = 0;
  int64_t hits_ = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_REPLAY_H_
