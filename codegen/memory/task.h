// What the memory planner knows of a program: tasks that read and write
// buffers. Both compile paths, through MLIR and direct, describe their programs
// this way.

#ifndef TARRY_CODEGEN_MEMORY_TASK_H_
#define TARRY_CODEGEN_MEMORY_TASK_H_

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "runtime/format/executable.pb.h"

namespace tarry {

inline constexpr int32_t kNone = -1;

// An index into `BufferTable::buffers`.
using BufferId = int32_t;

// One stored value. The tasks that write it all come before those that read it.
struct Buffer {
  int64_t bytes = 0;
  // An argument has its address. The planner places all other buffers.
  proto::Address::Space space = proto::Address::ARENA;
  int32_t index = 0;
  int64_t offset = 0;

  bool is_argument() const { return space != proto::Address::ARENA; }
};

// The buffers of a program, and which of them it takes and returns.
struct BufferTable {
  struct Output {
    BufferId buffer = kNone;
    BufferId donor = kNone;  // A parameter whose memory the output may take.
  };

  BufferId Add(const Buffer& buffer) {
    buffers.push_back(buffer);
    return static_cast<BufferId>(buffers.size() - 1);
  }
  BufferId AddParameter(int64_t bytes) {
    return Add({bytes, proto::Address::PARAMETER, parameters++});
  }
  BufferId AddScalar(int64_t bytes) {
    return Add({bytes, proto::Address::SCALARS, 0, int64_t{8} * scalars++});
  }

  std::vector<Buffer> buffers;
  std::vector<Output> outputs;
  int32_t parameters = 0, scalars = 0;
};

struct Access {
  BufferId buffer = kNone;  // None for an operand that is not in memory.
  int64_t offset = 0;       // In bytes.
  // For a result: the operand that it updates in place, if any. That operand's
  // value must be in the result's memory before the task runs.
  int32_t tied = kNone;
};

struct Task {
  // Whether `result` may take the memory of `buffer`, which has the same size
  // and is not read after this task.
  bool MayShare(int result, BufferId buffer) const {
    const int tied = results[result].tied;
    // Any other memory would first have to be overwritten by a copy.
    if (tied != kNone && operands[tied].buffer != buffer) return false;
    for (int i = 0; i < std::ssize(operands); ++i) {
      if (operands[i].buffer != buffer || i == tied) continue;
      if (operands[i].offset != results[result].offset ||
          !MayOverwrite(i, result))
        return false;
    }
    return true;
  }

  // Whether each element of `operand` is read only where `result` is then
  // written.
  virtual bool MayOverwrite(int operand, int result) const = 0;

  absl::InlinedVector<Access, 3> operands;
  absl::InlinedVector<Access, 1> results;
  int64_t scratch_bytes = 0;
  // The task can fail or communicates, so no parameter may change before it.
  bool is_barrier = false;
  // The task runs even if nothing reads its results, as a collective must.
  bool always_runs = false;
  // The task may overwrite a parameter, since it can be skipped after a fault.
  bool may_commit = false;
  // The task gives its tied operand the value that it had before the task that
  // last updated it in place.
  bool undoes = false;
  // The task shares a launch with the previous task (horizontal fusion).
  bool joins_previous = false;
  // The task is a collective that may run beside the tasks that follow it.
  bool may_overlap = false;
  // The task is a reduce-scatter, whose operands are far larger than its
  // results.
  bool scatters = false;

 protected:
  Task() = default;
  Task(Task&&) noexcept = default;
  Task& operator=(Task&&) noexcept = default;
  ~Task() = default;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_MEMORY_TASK_H_
