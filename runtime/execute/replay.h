// Runs a program that repeats from recordings: on CUDA, as graphs.
//
// A recording holds addresses, so those must stay the same. Each allocation
// asks for the block that the recording used. A tensor that moves all the same,
// as a loss does if the user keeps it, is *staged*: the recording uses a place
// behind the arena, and the tensor is copied to or from there.
//
// An execution that starts early lacks some arguments. They are taken to lie
// where they did before, and each stage is recorded only once it has its own.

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
#include "runtime/execute/stages.h"

namespace tarry::runtime {

// Each execution calls `Reserve`, `Bind`, `BeginStage` for each stage, and
// `Finish`, in that order. Tensors are numbered as in `Frame`.
class Replay {
 public:
  // `bytes` gives each tensor's size, and `donors` are as in `proto::Program`.
  // With `alone`, nothing has to be agreed before the commit.
  Replay(Device& device, const Program& program, std::vector<int64_t> bytes,
         std::span<const int32_t> donors, bool alone);

  // Reclaims the blocks that a recording used for the results, and for the
  // arguments that are not on the device yet, which are null in `arguments`.
  // Returns a buffer for each tensor: null if it needs none, or its block is
  // unavailable. Arguments that are not yet known are missing from the end, and
  // each that was an upload last time gets a block now.
  std::vector<Buffer> Reserve(std::span<std::byte* const> arguments);
  void NoteArgument(size_t index, bool is_upload) {
    was_upload_[index] = is_upload;
  }
  // Call once `frame` has the tensors that are known; the others are null, and
  // may have blocks in `reserved`. Chooses the recordings, and allocates and
  // returns scratch memory. Without `stages`, recordings keep their breaks.
  absl::StatusOr<Buffer> Bind(Frame& frame, std::span<const Buffer> reserved,
                              bool step_by_step, const Stages* stages);
  // Call once `frame` has the tensors of the steps in [begin, end). Stages the
  // new ones and attaches the recordings, capturing them first if need be.
  absl::Status BeginStage(Frame& frame, int begin, int end);
  // After the commit: copies the staged results to their real buffers.
  absl::Status Finish(const Frame& frame);

 private:
  // The recordings for one set of addresses.
  struct CapturedGraph {
    std::vector<std::byte*> tensors;  // Null for one that is staged.
    std::vector<int64_t> offsets;     // In scratch memory; -1 unless staged.
    int64_t scratch_bytes = 0;
    std::byte* scratch = nullptr;
    std::vector<Device::Recording> recordings;
    int recorded_steps = 0;

    // Compares with `tensors`. A null on either side matches any address.
    bool Fits(std::span<std::byte* const> addresses) const;
  };

  void BringToFront(const std::deque<CapturedGraph>::iterator& graph);
  // Plans a graph for the current addresses, without recording it. Tensors
  // that have moved from their `known` addresses are staged, if they are few.
  CapturedGraph PlanGraph(const std::vector<std::byte*>& known) const;
  void PlaceStaged(CapturedGraph& graph) const;
  absl::StatusOr<Buffer> AllocateScratch(int64_t bytes, Frame& frame);
  // Makes `graph` the likeliest, with no recordings yet.
  void Add(CapturedGraph graph, std::byte* scratch);
  // After a late argument has turned up elsewhere than the chosen graph has it.
  // Returns whether a graph serves the steps from `begin` on.
  bool SwitchGraph(int begin);
  // Returns false if capture fails. Failed attempts count in `unamortized_`.
  bool Record(const Frame& frame, int end);

  Device& device_;
  const std::vector<int64_t> bytes_;
  const size_t parameter_count_;
  const std::vector<int32_t> donors_;
  const Program& program_;
  const bool alone_;
  std::vector<bool> was_upload_;  // By parameter.

  std::deque<CapturedGraph> graphs_;  // The likeliest first.
  int64_t frees_ = 0;                 // `Allocator::frees` when last checked.
  std::vector<int> breaks_;           // Those of all recordings.
  // The true addresses in this execution and in the one before. A tensor that
  // is not yet known has its expected address here, and null in `known_`.
  std::vector<std::byte*> current_, previous_, known_;
  std::vector<int64_t> offsets_;  // This execution's; empty if none is staged.
  bool replays_ = false;          // Whether it uses the first graph.
  // The addresses of the graph that it began with, if it had to give that up.
  std::vector<std::byte*> missed_;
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
