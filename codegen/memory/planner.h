// Gives every buffer of a program its memory.
//
//   tasks                           plan
//   a = exp x                       a in result 0
//   b = neg a       returned        b in result 0, written over a
//   c = sub w, b    returned,       c in result 1, which is the memory of w; so
//                   w is its donor  this task commits
//
// A task writes over an operand that dies there, where it may. A returned
// buffer lies in the memory of one output that returns it, and so do the
// buffers that it overwrites. The rest share the arena, or lie in an output
// until that is written.
//
// A collective that overlaps other tasks is awaited before the first of them
// that reads a result or commits, and a reduce-scatter also before the next
// one. It holds its buffers until then. Where that would exceed the budget, it
// is awaited sooner.

#ifndef TARRY_CODEGEN_MEMORY_PLANNER_H_
#define TARRY_CODEGEN_MEMORY_PLANNER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/memory/task.h"
#include "passes/analysis/liveness.h"

namespace tarry {

class MemoryPlan {
 public:
  // `tasks` are in the order in which they run. `budget` is for `peak_bytes`,
  // and 0 means none.
  static absl::StatusOr<MemoryPlan> Create(const BufferTable& table,
                                           std::span<const Task* const> tasks,
                                           int64_t alignment,
                                           int64_t budget = 0);

  // False if no output needs the task.
  bool runs(size_t task) const { return tasks_[task].runs; }
  // Whether the task overwrites a parameter.
  bool commits(size_t task) const { return tasks_[task].commits; }
  // The task before which a collective is awaited, which may be one past the
  // last; or kNone if it overlaps nothing.
  int32_t awaited_before(size_t task) const {
    return tasks_[task].awaited_before;
  }
  // For each output, the number of the parameter whose memory it takes, or -1.
  const std::vector<int32_t>& donors() const { return donors_; }
  int64_t arena_bytes() const { return arena_bytes_; }
  // The parameters, the outputs that have no donor, and the arena.
  int64_t peak_bytes() const { return arena_bytes_ + tensor_bytes_; }

  // An empty buffer has an address but no memory.
  proto::Address AddressOf(const Access& access) const {
    return AddressOf(block_of_[access.buffer], access.offset);
  }
  proto::Address ScratchOf(size_t task) const {
    return AddressOf(tasks_[task].scratch, 0);
  }
  // The live range of the block that holds `buffer`.
  LiveRange LifeOf(BufferId buffer) const {
    return blocks_[block_of_[buffer]].life;
  }

 private:
  class Planner;

  // A stretch of memory, which one buffer after another may hold.
  struct Block {
    proto::Address::Space space = proto::Address::ARENA;
    int32_t index = 0;
    int64_t offset = 0;
    LiveRange life;  // Empty for an argument, and for an output with a donor.
  };

  struct TaskPlan {
    bool runs = false;
    bool commits = false;
    int32_t scratch = kNone;
    int32_t awaited_before = kNone;
  };

  proto::Address AddressOf(int32_t block, int64_t offset) const;

  std::vector<Block> blocks_;
  std::vector<int32_t> block_of_;  // By buffer.
  std::vector<TaskPlan> tasks_;
  std::vector<int32_t> donors_;
  int64_t arena_bytes_ = 0;
  int64_t tensor_bytes_ = 0;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_MEMORY_PLANNER_H_
