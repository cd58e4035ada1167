#include "codegen/memory/planner.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "codegen/memory/arena.h"
#include "codegen/memory/outputs.h"
#include "llvm/ADT/STLExtras.h"
#include "support/status.h"

namespace tarry {

class MemoryPlan::Planner {
 public:
  Planner(const BufferTable& table, std::span<const Task* const> tasks)
      : table_(table),
        tasks_(tasks),
        uses_(table.buffers.size()),
        times_(tasks.size()) {
    plan_.tasks_.resize(tasks.size());
    plan_.block_of_.resize(table.buffers.size(), kNone);
  }

  absl::StatusOr<MemoryPlan> Plan(int64_t alignment) && {
    FindNeededTasks();
    FindUses();
    for (auto [id, buffer] : llvm::enumerate(table_.buffers)) {
      if (buffer.is_argument())
        plan_.block_of_[id] =
            AddBlock({buffer.space, buffer.index, buffer.offset});
      if (buffer.space == proto::Address::PARAMETER) Hold(buffer.bytes);
    }
    for (const BufferTable::Output& output : table_.outputs) {
      plan_.donors_.push_back(
          Donate(output) ? table_.buffers[output.donor].index : kNone);
      if (plan_.donors_.back() == kNone) Hold(BytesOf(output.buffer));
    }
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
      if (!tasks_[task]->joins_previous || time < 0) ++time;
      times_[task] = time;
      if (tasks_[task]->is_barrier) last_barrier_ = task;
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
  // parameter may change only after the last barrier and its own last read.
  bool Donate(const BufferTable::Output& output) {
    const auto [buffer, donor] = output;
    if (donor == kNone || uses_[donor].donated || uses_[buffer].donated ||
        BytesOf(buffer) != BytesOf(donor))
      return false;
    if (buffer == donor) return uses_[donor].donated = true;
    if (table_.buffers[buffer].is_argument()) return false;

    // An update in place shares memory with its input, so follow that chain.
    absl::InlinedVector<BufferId, 2> chain = {buffer};
    for (;;) {
      const Uses& uses = uses_[chain.back()];
      if (!uses.writers_may_commit || uses.first_writer <= last_barrier_)
        return false;
      const Task& writer = *tasks_[uses.first_writer];
      const int tied = writer.results[uses.first_result].tied;
      if (tied == kNone || !MayReuse(uses.first_writer, uses.first_result,
                                     writer.operands[tied].buffer))
        break;
      chain.push_back(writer.operands[tied].buffer);
    }
    const Uses& first = uses_[chain.back()];
    if (liveness_.RangeOf(donor).last > times_[first.first_writer] ||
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

  void AssignResults(int index) {
    const Task& task = *tasks_[index];
    for (int result = 0; result < std::ssize(task.results); ++result) {
      const BufferId buffer = task.results[result].buffer;
      plan_.tasks_[index].commits |= uses_[buffer].donated;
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
  std::vector<Uses> uses_;  // By buffer.
  std::vector<int> times_;  // By task.
  Liveness<BufferId> liveness_;
  int last_barrier_ = kNone;
  MemoryPlan plan_;
};

absl::StatusOr<MemoryPlan> MemoryPlan::Create(
    const BufferTable& table, std::span<const Task* const> tasks,
    int64_t alignment) {
  return Planner(table, tasks).Plan(alignment);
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
