#include "codegen/direct/calls.h"

#include <algorithm>
#include <utility>

#include "codegen/arena.h"
#include "llvm/ADT/STLExtras.h"
#include "support/status.h"

namespace tarry::direct {
namespace {

class Planner {
 public:
  explicit Planner(Calls calls)
      : buffers_(std::move(calls.buffers)),
        calls_(std::move(calls.calls)),
        results_(std::move(calls.results)),
        uses_(buffers_.size()),
        runs_(calls_.size()),
        scratch_(calls_.size()) {}

  // Walks backward, so the first read that it meets is a buffer's last.
  void FindUses() {
    const int end = static_cast<int>(calls_.size());
    for (const Calls::Result& result : results_) {
      uses_[result.buffer].last_read = end;
    }
    for (int time = end - 1; time >= 0; --time) {
      const Call& call = calls_[time];
      const int32_t home = HomeOf(call.result.buffer);
      if (uses_[home].last_read == kNone) continue;
      if (call.duplicates && MayMove(call.operands[0].buffer)) {
        uses_[call.operands[0].buffer].home = home;
        continue;
      }
      runs_[time] = true;
      uses_[home].first_write = time;
      uses_[home].by_library |= call.library != nullptr;
      if (!call.library && call.code.has_checks()) {
        last_check_ = std::max(last_check_, time);
      }
      for (const Access& operand : call.operands) {
        if (operand.buffer == kNone) continue;
        int& last_read = uses_[HomeOf(operand.buffer)].last_read;
        last_read = std::max(last_read, time);
      }
    }
  }

  void GrantDonations() {
    for (const auto [buffer, donor] : results_) {
      const bool granted = donor != kNone && MayDonate(donor, buffer);
      program_.add_donors(granted ? buffers_[donor].index : -1);
      if (!granted) continue;
      uses_[buffer].commits = uses_[donor].commits = true;
      const int first = uses_[buffer].first_write;
      if (calls_[first].duplicates &&
          calls_[first].operands[0].buffer == donor) {
        runs_[first] = false;
      }
    }
  }

  absl::Status Pack(int64_t alignment) {
    std::vector<ArenaBlock> blocks;
    std::vector<int64_t*> offsets;
    for (auto [buffer, use] : llvm::zip(buffers_, uses_)) {
      if (buffer.space != proto::Address::ARENA || use.first_write == kNone) {
        continue;
      }
      blocks.push_back({buffer.bytes, use.first_write, use.last_read});
      offsets.push_back(&buffer.offset);
    }
    for (int time = 0; time < std::ssize(calls_); ++time) {
      const Call& call = calls_[time];
      if (!runs_[time] || call.library || call.code.scratch_bytes() == 0)
        continue;
      blocks.push_back({call.code.scratch_bytes(), time, time});
      offsets.push_back(&scratch_[time]);
    }
    ASSIGN_OR_RETURN(const ArenaLayout layout, PackArena(blocks, alignment));
    for (auto [to, offset] : llvm::zip(offsets, layout.offsets)) *to = offset;
    program_.set_arena_bytes(layout.bytes);
    return absl::OkStatus();
  }

  proto::Program Write(absl::FunctionRef<int(KernelSource)> add_kernel) && {
    int first_commit = kNone;
    FusionBuffers addresses{.results = {proto::Address()}};
    addresses.scratch.set_space(proto::Address::ARENA);
    for (auto [call, runs, scratch] : llvm::zip(calls_, runs_, scratch_)) {
      if (!runs) continue;
      program_.set_dot_flops(program_.dot_flops() + call.dot_flops);
      if (call.library) {
        AddLibraryCall(call);
        continue;
      }
      addresses.commits = uses_[HomeOf(call.result.buffer)].commits;
      if (addresses.commits && first_commit == kNone) {
        first_commit = program_.steps_size();
      }
      addresses.operands.resize(call.operands.size());
      for (auto [access, to] : llvm::zip(call.operands, addresses.operands)) {
        if (access.buffer != kNone) Locate(access, to);
      }
      Locate(call.result, addresses.results[0]);
      addresses.scratch.set_offset(scratch);
      const int first_step = program_.steps_size();
      call.code.AppendTo(program_, addresses, add_kernel);
      NoteOrigin(call, first_step);
      if (call.code.has_checks()) {
        proto::Check& check = *program_.mutable_checks()->rbegin();
        check.set_message(call.message);
        check.set_origin(call.origin);
      }
    }
    program_.set_first_commit_step(first_commit == kNone ? program_.steps_size()
                                                         : first_commit);
    return std::move(program_);
  }

 private:
  // Times count calls.
  struct Use {
    // A buffer whose last reader would only duplicate it is made in the copy's
    // memory instead.
    int32_t home = kNone;
    int first_write = kNone;
    int last_read = kNone;
    bool by_library = false;
    bool commits = false;
  };

  int32_t HomeOf(int32_t buffer) const {
    return uses_[buffer].home == kNone ? buffer : uses_[buffer].home;
  }

  bool MayMove(int32_t buffer) const {
    return buffers_[buffer].space == proto::Address::ARENA &&
           uses_[buffer].last_read == kNone && uses_[buffer].home == kNone;
  }

  // A library cannot be told to hold back after a fault.
  bool MayDonate(int32_t donor, int32_t result) const {
    const int first = uses_[result].first_write;
    if (first <= last_check_ || uses_[result].by_library ||
        uses_[donor].commits || uses_[donor].last_read > first ||
        buffers_[donor].bytes != buffers_[result].bytes) {
      return false;
    }
    return llvm::all_of(calls_[first].operands, [&](const Access& operand) {
      return operand.buffer != donor || operand.aligned;
    });
  }

  void Locate(const Access& access, proto::Address& address) const {
    const Buffer& buffer = buffers_[HomeOf(access.buffer)];
    address.set_space(buffer.space);
    address.set_index(buffer.index);
    address.set_offset(buffer.offset + access.offset);
  }

  void AddLibraryCall(Call& call) {
    const auto locate = [&](Access access, proto::Operand& operand) {
      access.offset += operand.address().offset();
      Locate(access, *operand.mutable_address());
    };
    if (call.library->has_matmul()) {
      proto::Matmul& matmul = *call.library->mutable_matmul();
      locate(call.operands[0], *matmul.mutable_lhs());
      locate(call.operands[1], *matmul.mutable_rhs());
      locate(call.result, *matmul.mutable_result());
    } else {
      proto::Attention& attention = *call.library->mutable_attention();
      for (auto [access, input] :
           llvm::zip(call.operands, *attention.mutable_inputs())) {
        locate(access, input);
      }
      for (proto::Operand& result : *attention.mutable_results()) {
        locate(call.result, result);
      }
    }
    program_.mutable_steps()->AddAllocated(call.library.release());
    NoteOrigin(call, program_.steps_size() - 1);
  }

  void NoteOrigin(const Call& call, int first_step) {
    for (int i = first_step; i < program_.steps_size(); ++i) {
      program_.mutable_steps(i)->add_origins(static_cast<int32_t>(call.origin));
    }
  }

  std::vector<Buffer> buffers_;
  std::vector<Call> calls_;
  std::vector<Calls::Result> results_;
  std::vector<Use> uses_;  // By buffer.
  // By call.
  llvm::SmallVector<bool> runs_;
  std::vector<int64_t> scratch_;
  int last_check_ = kNone;
  proto::Program program_;
};

}  // namespace

absl::StatusOr<proto::Program> BuildProgram(
    Calls calls, const proto::Target& target,
    absl::FunctionRef<int(KernelSource)> add_kernel) {
  Planner planner(std::move(calls));
  planner.FindUses();
  planner.GrantDonations();
  RETURN_IF_ERROR(planner.Pack(ArenaAlignment(target)));
  return std::move(planner).Write(add_kernel);
}

}  // namespace tarry::direct
