#include "codegen/memory/planner.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "codegen/memory/arena.h"
#include "codegen/memory/outputs.h"
#include "llvm/ADT/STLExtras.h"
#include "support/status.h"

namespace tarry {
namespace {

// How much memory the collectives may hold in order to overlap other tasks.
enum class OverlapRoom : uint8_t { kNothing, kBelowPeak, kAny };

}  // namespace

class MemoryPlan::Planner {
 public:
  Planner(const BufferTable& table, std::span<const Task* const> tasks)
      : table_(table),
        tasks_(tasks),
        uses_(table.buffers.size()),
        times_(tasks.size()),
        barrier_before_(tasks.size()) {
    plan_.tasks_.resize(tasks.size());
    plan_.block_of_.resize(table.buffers.size(), kNone);
  }

  absl::StatusOr<MemoryPlan> Plan(int64_t alignment, OverlapRoom room) && {
    FindNeededTasks();
    FindUses();
    for (auto [id, buffer] : llvm::enumerate(table_.buffers)) {
      if (buffer.is_argument())
        plan_.block_of_[id] =
            AddBlock({buffer.space, buffer.index, buffer.offset});
      if (buffer.is_argument() && buffer.space != proto::Address::SCALARS)
        Hold(buffer.bytes);
    }
    for (const BufferTable::Output& output : table_.outputs) {
      plan_.donors_.push_back(
          Donate(output) ? table_.buffers[output.donor].index : kNone);
      if (plan_.donors_.back() == kNone) Hold(BytesOf(output.buffer));
    }
    OverlapCollectives(room);
    for (int task = 0; task < std::ssize(tasks_); ++task) {
      if (plan_.runs(task)) AssignResults(task);
    }
    AssignOutputs(alignment);
    RETURN_IF_ERROR(Pack(alignment));
    return std::move(plan_);
  }

 private:
  struct Uses {
    bool needed = false;
    // The buffer gives its memory to an output, or takes a donor's.
    bool donated = false;
    bool writers_may_commit = true;
    int first_writer = kNone;
    int first_result = kNone;  // Its number among that task's results.
    // The task that reads it last; kNone if several do, or if it is returned.
    int last_reader = kNone;
    int first_reader = kNone;
  };

  void FindNeededTasks() {
    for (const BufferTable::Output& output : table_.outputs)
      uses_[output.buffer].needed = true;
    const auto is_needed = [&](const Access& result) {
      return uses_[result.buffer].needed;
    };
    for (size_t task = tasks_.size(); task-- > 0;) {
      if (!tasks_[task]->always_runs &&
          llvm::none_of(tasks_[task]->results, is_needed))
        continue;
      plan_.tasks_[task].runs = true;
      for (const Access& operand : tasks_[task]->operands) {
        if (operand.buffer != kNone) uses_[operand.buffer].needed = true;
      }
    }
  }

  void FindUses() {
    int time = -1;
    for (int task = 0; task < std::ssize(tasks_); ++task) {
      if (!plan_.runs(task)) continue;
      if (!tasks_[task]->joins_previous || time < 0) {
        ++time;
        first_task_at_.push_back(task);
      }
      times_[task] = time;
      if (tasks_[task]->is_barrier) last_barrier_ = task;
      barrier_before_[task] = last_barrier_;
      for (const Access& operand : tasks_[task]->operands) {
        if (operand.buffer != kNone) Read(operand.buffer, task);
      }
      for (auto [number, result] : llvm::enumerate(tasks_[task]->results)) {
        Uses& uses = uses_[result.buffer];
        uses.writers_may_commit &= tasks_[task]->may_commit;
        if (uses.first_writer != kNone) continue;
        uses.first_writer = task;
        uses.first_result = static_cast<int>(number);
        liveness_.Define(result.buffer, BytesOf(result.buffer), time);
      }
    }
    first_task_at_.push_back(static_cast<int>(tasks_.size()));
    for (const BufferTable::Output& output : table_.outputs) {
      // A returned argument is copied before any task runs.
      if (table_.buffers[output.buffer].is_argument()) continue;
      liveness_.Use(output.buffer, time + 1);
      uses_[output.buffer].last_reader = kNone;
    }
  }

  void Read(BufferId buffer, int task) {
    const bool is_shared = tasks_[task]->joins_previous &&
                           liveness_.RangeOf(buffer).last == times_[task] &&
                           uses_[buffer].last_reader != task;
    uses_[buffer].last_reader = is_shared ? kNone : task;
    if (uses_[buffer].first_reader == kNone) uses_[buffer].first_reader = task;
    liveness_.Use(buffer, times_[task]);
  }

  // Whether a result of `task` may take over the memory of the temporary
  // `buffer`.
  bool MayReuse(int task, int result, BufferId buffer) const {
    return buffer != kNone && uses_[buffer].last_reader == task &&
           !uses_[buffer].donated && !table_.buffers[buffer].is_argument() &&
           BytesOf(buffer) > 0 &&
           BytesOf(buffer) == BytesOf(tasks_[task]->results[result].buffer) &&
           tasks_[task]->MayShare(result, buffer);
  }

  // Gives the output its donor's memory, if the commit rule allows that: the
  // parameter may change only after its own last read, and after the last
  // barrier unless the change is undone before the next.
  bool Donate(const BufferTable::Output& output) {
    const auto [buffer, donor] = output;
    if (donor == kNone || uses_[donor].donated || uses_[buffer].donated ||
        BytesOf(buffer) != BytesOf(donor))
      return false;
    if (buffer == donor) return uses_[donor].donated = true;
    if (table_.buffers[buffer].is_argument()) return false;

    // An update in place shares memory with its input, so follow that chain.
    absl::InlinedVector<BufferId, 2> chain = {buffer};
    int undo = kNone;  // The task that undoes this link, if one does.
    for (;;) {
      const Uses& uses = uses_[chain.back()];
      if (!uses.writers_may_commit || uses.first_writer == kNone) return false;
      const Task& writer = *tasks_[uses.first_writer];
      const int barrier = undo != kNone ? barrier_before_[undo] : last_barrier_;
      if (uses.first_writer <= barrier && !writer.undoes) return false;
      undo = writer.undoes ? uses.first_writer : kNone;
      const int tied = writer.results[uses.first_result].tied;
      if (tied == kNone || !MayReuse(uses.first_writer, uses.first_result,
                                     writer.operands[tied].buffer))
        break;
      chain.push_back(writer.operands[tied].buffer);
    }
    const Uses& first = uses_[chain.back()];
    if (undo != kNone ||
        liveness_.RangeOf(donor).last > times_[first.first_writer] ||
        !tasks_[first.first_writer]->MayShare(first.first_result, donor))
      return false;

    const int32_t block = AddBlock(
        {proto::Address::RESULT, static_cast<int32_t>(plan_.donors_.size())});
    for (const BufferId link : chain) {
      plan_.block_of_[link] = block;
      uses_[link].donated = true;
    }
    return uses_[donor].donated = true;
  }

  // Decides when each collective that may overlap is awaited.
  void OverlapCollectives(OverlapRoom room) {
    if (llvm::none_of(tasks_, std::mem_fn(&Task::may_overlap))) return;
    int commit = static_cast<int>(first_task_at_.size()) - 1;
    for (const Uses& uses : uses_) {
      if (uses.donated && uses.first_writer > last_barrier_)
        commit = std::min(commit, times_[uses.first_writer]);
    }
    std::vector<double> spare = SpareBytes(room);
    int next_scatter = commit;
    for (int index = static_cast<int>(tasks_.size()); index-- > 0;) {
      const Task& task = *tasks_[index];
      if (!plan_.runs(index)) continue;
      int end =
          task.scatters ? std::exchange(next_scatter, times_[index]) : commit;
      if (!task.may_overlap) continue;
      for (const Access& result : task.results) {
        const int reader = uses_[result.buffer].first_reader;
        if (reader != kNone) end = std::min(end, times_[reader]);
      }
      // An all-reduce overlaps only in place, which takes no memory.
      if (!task.MayOverwrite(0, 0)) end = HoldBuffers(index, end, spare);
      plan_.tasks_[index].awaited_before = first_task_at_[end];
    }
  }

  // For each time, the bytes that collectives in flight may add.
  std::vector<double> SpareBytes(OverlapRoom room) const {
    const size_t times = first_task_at_.size();
    std::vector<double> bytes(times + 1,
                              room == OverlapRoom::kAny
                                  ? std::numeric_limits<double>::infinity()
                                  : 0);
    if (room != OverlapRoom::kBelowPeak) return bytes;
    for (BufferId buffer = 0; buffer < std::ssize(uses_); ++buffer) {
      if (uses_[buffer].donated) continue;
      const LiveRange life = liveness_.RangeOf(buffer);
      bytes[life.first] += static_cast<double>(life.bytes);
      bytes[life.last + 1] -= static_cast<double>(life.bytes);
    }
    std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
    const double peak = std::ranges::max(bytes);
    for (double& live : bytes) live = peak - live;
    return bytes;
  }

  // Keeps the buffers of a collective from other use until the time `end`, or
  // as long as `spare` lasts. Returns the first time at which they are free.
  int HoldBuffers(int index, int end, std::vector<double>& spare) {
    std::vector<std::pair<BufferId, LiveRange>> held;
    for (const Access& access : llvm::concat<const Access>(
             tasks_[index]->operands, tasks_[index]->results)) {
      if (!table_.buffers[access.buffer].is_argument())
        held.emplace_back(access.buffer, liveness_.RangeOf(access.buffer));
    }
    int time = times_[index] + 1;
    for (; time < end; ++time) {
      double bytes = 0;
      // The last reader of a buffer can no longer write over it.
      for (const auto& [buffer, life] : held)
        bytes += life.last <= time ? static_cast<double>(life.bytes) : 0;
      if (bytes > spare[time]) break;
      spare[time] -= bytes;
    }
    for (const auto& [buffer, life] : held) {
      if (life.last >= time) continue;
      liveness_.Use(buffer, time - 1);
      uses_[buffer].last_reader = kNone;
    }
    return time;
  }

  void AssignResults(int index) {
    const Task& task = *tasks_[index];
    for (int result = 0; result < std::ssize(task.results); ++result) {
      const BufferId buffer = task.results[result].buffer;
      plan_.tasks_[index].commits |=
          uses_[buffer].donated && index > last_barrier_;
      int32_t& block = plan_.block_of_[buffer];
      if (block != kNone) continue;
      const auto* reused =
          llvm::find_if(task.operands, [&](const Access& operand) {
            return MayReuse(index, result, operand.buffer);
          });
      if (reused == task.operands.end()) {
        block = AddBlock({.life = liveness_.RangeOf(buffer)});
        continue;
      }
      uses_[reused->buffer].last_reader = kNone;  // No other result gets it.
      block = plan_.block_of_[reused->buffer];
      plan_.blocks_[block].life.last = liveness_.RangeOf(buffer).last;
    }
    if (task.scratch_bytes > 0) {
      plan_.tasks_[index].scratch = AddBlock(
          {.life = {task.scratch_bytes, times_[index], times_[index]}});
    }
  }

  void AssignOutputs(int64_t alignment) {
    for (auto [number, output] : llvm::enumerate(table_.outputs)) {
      // Nothing need write an empty buffer.
      if (plan_.block_of_[output.buffer] == kNone) continue;
      Block& block = plan_.blocks_[plan_.block_of_[output.buffer]];
      if (block.space != proto::Address::ARENA) continue;
      block.space = proto::Address::RESULT;
      block.index = static_cast<int32_t>(number);
    }
    const auto [temporaries, temporary_lives] = BlocksIn(proto::Address::ARENA);
    const auto [outputs, output_lives] = BlocksIn(proto::Address::RESULT);
    for (auto [block, slot] :
         llvm::zip(temporaries,
                   PlaceInOutputs(temporary_lives, output_lives, alignment))) {
      if (slot)
        *block = {proto::Address::RESULT, outputs[slot->output]->index,
                  slot->offset, block->life};
    }
  }

  absl::Status Pack(int64_t alignment) {
    const auto [blocks, lives] = BlocksIn(proto::Address::ARENA);
    ASSIGN_OR_RETURN(const ArenaLayout layout, PackArena(lives, alignment));
    for (auto [block, offset] : llvm::zip(blocks, layout.offsets))
      block->offset = offset;
    plan_.arena_bytes_ = layout.bytes;
    return absl::OkStatus();
  }

  // The blocks of `space` that have a life, and those lives.
  std::pair<std::vector<Block*>, std::vector<LiveRange>> BlocksIn(
      proto::Address::Space space) {
    std::pair<std::vector<Block*>, std::vector<LiveRange>> found;
    for (Block& block : plan_.blocks_) {
      if (block.space != space || block.life.bytes == 0) continue;
      found.first.push_back(&block);
      found.second.push_back(block.life);
    }
    return found;
  }

  // The sum saturates far enough below the limit to leave room for the arena.
  void Hold(int64_t bytes) {
    constexpr int64_t kMostBytes = int64_t{1} << 61;
    plan_.tensor_bytes_ = std::min(plan_.tensor_bytes_ + bytes, kMostBytes);
  }

  int32_t AddBlock(const Block& block) {
    plan_.blocks_.push_back(block);
    return static_cast<int32_t>(plan_.blocks_.size() - 1);
  }

  int64_t BytesOf(BufferId buffer) const {
    return table_.buffers[buffer].bytes;
  }

  const BufferTable& table_;
  const std::span<const Task* const> tasks_;
  std::vector<Uses> uses_;           // By buffer.
  std::vector<int> times_;           // By task.
  std::vector<int> barrier_before_;  // By task. It may be that task itself.
  std::vector<int> first_task_at_;   // By time, and then the number of tasks.
  Liveness<BufferId> liveness_;
  int last_barrier_ = kNone;
  MemoryPlan plan_;
};

absl::StatusOr<MemoryPlan> MemoryPlan::Create(
    const BufferTable& table, std::span<const Task* const> tasks,
    int64_t alignment, int64_t budget) {
  const auto plan = [&](OverlapRoom room) {
    return Planner(table, tasks).Plan(alignment, room);
  };
  const auto holds_memory = [](const Task* task) {
    return task->may_overlap && !task->MayOverwrite(0, 0);
  };
  if (budget == 0 || llvm::none_of(tasks, holds_memory))
    return plan(OverlapRoom::kAny);
  ASSIGN_OR_RETURN(MemoryPlan least, plan(OverlapRoom::kNothing));
  if (least.peak_bytes() > budget) return least;
  for (const OverlapRoom room : {OverlapRoom::kAny, OverlapRoom::kBelowPeak}) {
    ASSIGN_OR_RETURN(MemoryPlan roomier, plan(room));
    if (roomier.peak_bytes() <= budget) return roomier;
  }
  return least;
}

proto::Address MemoryPlan::AddressOf(int32_t block, int64_t offset) const {
  const Block& memory = block == kNone ? Block() : blocks_[block];
  proto::Address address;
  address.set_space(memory.space);
  address.set_index(memory.index);
  address.set_offset(memory.offset + offset);
  return address;
}

}  // namespace tarry
