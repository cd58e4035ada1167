#include "codegen/program/writer.h"

#include <optional>
#include <utility>
#include <vector>

#include "llvm/ADT/STLExtras.h"
#include "runtime/format/executable.h"
#include "support/routines.h"

namespace tarry {
namespace {

// The calls that passes/contractions/library_attention.h has made one of.
std::vector<proto::Step> GeneratedParts(const proto::Step& call) {
  if (call.call().routine() != kAttentionGradients) return {call};
  proto::Step query = call;
  query.mutable_operands()->RemoveLast();
  proto::Step keys = query;
  query.mutable_call()->set_routine(kAttentionQueryGradient);
  query.mutable_results()->DeleteSubrange(1, 2);
  keys.mutable_call()->set_routine(kAttentionKeyGradients);
  keys.mutable_results()->DeleteSubrange(0, 1);
  return {query, keys};
}

class Writer {
 public:
  Writer(const BufferTable& table, std::span<Instruction> instructions,
         const MemoryPlan& plan, const Backend& backend, AddKernel add_kernel)
      : table_(table),
        instructions_(instructions),
        plan_(plan),
        backend_(backend),
        add_kernel_(add_kernel) {}

  proto::Program Write(Annotate annotate) && {
    program_.mutable_donors()->Add(plan_.donors().begin(),
                                   plan_.donors().end());
    program_.set_arena_bytes(plan_.arena_bytes());
    // Returned arguments are copied while they still have their values.
    CopyOutputs(/*arguments=*/true);
    std::optional<int> first_commit;
    for (size_t index = 0; index < instructions_.size(); ++index) {
      const Instruction& instruction = instructions_[index];
      if (!plan_.runs(index) || instruction.joins_previous ||
          IsIdle(instruction))
        continue;
      AwaitBefore(index);
      if (plan_.commits(index) && !first_commit)
        first_commit = program_.steps_size();
      const int first_step = program_.steps_size();
      for (const Access& result : instruction.results) {
        if (result.tied != kNone)
          EnsureCopy(instruction.operands[result.tied].buffer,
                     plan_.AddressOf({result.buffer}));
      }
      instruction.code ? AddLaunches(index) : AddStep(index);
      annotate(index, first_step, program_);
    }
    AwaitBefore(instructions_.size());
    CopyOutputs(/*arguments=*/false);
    program_.set_first_commit_step(
        first_commit.value_or(program_.steps_size()));
    return std::move(program_);
  }

 private:
  bool IsEmpty(const Access& access) const {
    return table_.buffers[access.buffer].bytes == 0;
  }

  bool IsIdle(const Task& task) const {
    return !task.always_runs &&
           llvm::all_of(task.results,
                        [&](const Access& result) { return IsEmpty(result); });
  }

  // Ends the overlap of the collectives that an instruction has to wait for.
  void AwaitBefore(size_t index) {
    llvm::erase_if(in_flight_, [&](const auto& entry) {
      const auto [collective, step] = entry;
      if (std::cmp_greater(plan_.awaited_before(collective), index))
        return false;
      program_.mutable_steps(step)->mutable_collective()->set_overlapped_steps(
          program_.steps_size() - step - 1);
      return true;
    });
  }

  // Fills the outputs that were not computed in their own memory.
  void CopyOutputs(bool arguments) {
    for (auto [number, output] : llvm::enumerate(table_.outputs)) {
      if (table_.buffers[output.buffer].is_argument() != arguments ||
          plan_.donors()[number] != kNone)
        continue;
      proto::Address to;
      to.set_space(proto::Address::RESULT);
      to.set_index(static_cast<int32_t>(number));
      EnsureCopy(output.buffer, to);
    }
  }

  void EnsureCopy(BufferId buffer, const proto::Address& to) {
    const proto::Address from = plan_.AddressOf({buffer});
    if (IsEmpty({buffer}) || SameMemory(from, to)) return;
    proto::Copy& copy = *program_.add_steps()->mutable_copy();
    *copy.mutable_from() = from;
    *copy.mutable_to() = to;
    copy.set_bytes(table_.buffers[buffer].bytes);
  }

  bool SameMemory(const proto::Address& from, const proto::Address& to) const {
    if (from.space() == proto::Address::PARAMETER &&
        to.space() == proto::Address::RESULT) {
      return plan_.donors()[to.index()] == from.index();
    }
    return from.space() == to.space() && from.index() == to.index() &&
           from.offset() == to.offset();
  }

  void Locate(size_t index, FusionBuffers& buffers) const {
    const auto locate = [&](const auto& accesses,
                            std::vector<proto::Address>& addresses) {
      addresses.resize(accesses.size());
      for (auto [access, address] : llvm::zip(accesses, addresses)) {
        if (access.buffer != kNone) address = plan_.AddressOf(access);
      }
    };
    locate(instructions_[index].operands, buffers.operands);
    locate(instructions_[index].results, buffers.results);
    buffers.scratch = plan_.ScratchOf(index);
    buffers.commits = plan_.commits(index);
  }

  // Launches an instruction, and the other members of its horizontal fusion.
  void AddLaunches(size_t first) {
    size_t end = first + 1;
    while (end < instructions_.size() && instructions_[end].joins_previous)
      ++end;
    if (end == first + 1) {
      Locate(first, buffers_);
      return instructions_[first].code->AppendTo(program_, buffers_,
                                                 add_kernel_);
    }
    std::vector<FusionCode::Member> members;
    for (size_t index = first; index < end; ++index) {
      members.push_back({*instructions_[index].code});
      Locate(index, members.back().buffers);
    }
    FusionCode::AppendHorizontal(program_, members, add_kernel_);
  }

  void AddStep(size_t index) {
    Instruction& instruction = instructions_[index];
    proto::Step& step = *instruction.step;
    program_.mutable_steps()->AddAllocated(instruction.step.release());
    for (auto [access, operand] :
         llvm::zip(instruction.operands, *step.mutable_operands()))
      *operand.mutable_address() = plan_.AddressOf(access);
    for (auto [access, result] :
         llvm::zip(instruction.results, *step.mutable_results()))
      *result.mutable_address() = plan_.AddressOf(access);
    if (HasFlag(step, "library") && backend_.Generates(step.call().routine())) {
      for (const proto::Step& part : GeneratedParts(step)) {
        *step.mutable_call()->add_alternative() =
            backend_.Generate(part, add_kernel_);
      }
    } else if (step.has_call() && backend_.Generates(step.call().routine())) {
      proto::Launch launch = backend_.Generate(step, add_kernel_);
      *step.mutable_launch() = std::move(launch);
      step.clear_operands();
      step.clear_results();
    }
    // The plan does not hold an all-reduce's operands.
    const auto is_in_place = [&](int part) {
      return IsEmpty(instruction.results[part]) ||
             SameMemory(step.operands(part).address(),
                        step.results(part).address());
    };
    if (plan_.awaited_before(index) != kNone &&
        (step.collective().kind() != proto::Collective::ALL_REDUCE ||
         llvm::all_of(llvm::seq(step.results_size()), is_in_place))) {
      in_flight_.emplace_back(index, program_.steps_size() - 1);
    }
  }

  const BufferTable& table_;
  const std::span<Instruction> instructions_;
  const MemoryPlan& plan_;
  const Backend& backend_;
  AddKernel add_kernel_;
  proto::Program program_;
  FusionBuffers buffers_;  // Kept between instructions, to allocate less.
  // The collectives that are running: each one's instruction, and its step.
  std::vector<std::pair<size_t, int>> in_flight_;
};

}  // namespace

Instruction::Instruction(FusionCode kernels) {
  scratch_bytes = kernels.scratch_bytes();
  is_barrier = kernels.has_checks();
  may_commit = true;
  code = std::move(kernels);
}

Instruction::Instruction(std::unique_ptr<proto::Step> prototype)
    : step(std::move(prototype)) {
  is_barrier = always_runs = step->has_collective();
  scatters = step->collective().kind() == proto::Collective::REDUCE_SCATTER;
}

bool Instruction::MayOverwrite(int operand, int result) const {
  if (code) return code->MayOverwrite(operand, result);
  return operand == result && step->has_collective() &&
         step->collective().kind() == proto::Collective::ALL_REDUCE;
}

absl::StatusOr<MemoryPlan> PlanMemory(const BufferTable& table,
                                      std::span<const Instruction> instructions,
                                      const Backend& backend) {
  std::vector<const Task*> tasks;
  tasks.reserve(instructions.size());
  for (const Task& task : instructions) tasks.push_back(&task);
  return MemoryPlan::Create(table, tasks, backend.traits().buffer_alignment,
                            backend.target().options().memory_budget());
}

proto::Program WriteProgram(const BufferTable& table,
                            std::span<Instruction> instructions,
                            const MemoryPlan& plan, const Backend& backend,
                            AddKernel add_kernel, Annotate annotate) {
  return Writer(table, instructions, plan, backend, add_kernel).Write(annotate);
}

}  // namespace tarry
