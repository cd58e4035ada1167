#include "codegen/buffers.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "codegen/bundles.h"
#include "codegen/lodging.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/raw_ostream.h"
#include "mlir/IR/AsmState.h"
#include "support/status.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;
using ::mlir::func::FuncOp;

constexpr int64_t kScalarBytes = 8;

// The first of `dying`, operands that nothing reads later, that `result` may
// overwrite.
Value* FindReusable(mlir::OpResult result, llvm::MutableArrayRef<Value> dying,
                    MayShare may_share) {
  Operation* op = result.getOwner();
  return llvm::find_if(dying, [&](Value storage) {
    if (BytesOf(storage) != BytesOf(result)) return false;
    if (llvm::isa<FusionOp>(op)) return may_share(result, storage);
    const auto is_storage = [&](Value v) { return StorageOf(v) == storage; };
    return llvm::isa<AllReduceOp>(op) &&
           is_storage(op->getOperand(result.getResultNumber())) &&
           llvm::count_if(op->getOperands(), is_storage) == 1;
  });
}

}  // namespace

absl::StatusOr<BufferPlan> BufferPlan::Create(FuncOp function,
                                              const BufferOptions& options) {
  BufferPlan plan;
  plan.AssignArguments(function);
  plan.AssignDonated(function);
  plan.AssignValues(function, options);
  plan.AssignResults(function);
  plan.LodgeInResults(options.alignment);
  RETURN_IF_ERROR(plan.Pack(options.alignment));
  return plan;
}

int BufferPlan::Add(const Buffer& buffer) {
  buffers_.push_back(buffer);
  return static_cast<int>(buffers_.size()) - 1;
}

void BufferPlan::AssignArguments(FuncOp function) {
  int parameters = 0, scalars = 0;
  for (mlir::BlockArgument argument : function.getArguments()) {
    buffer_of_[argument] =
        function.getArgAttr(argument.getArgNumber(), kScalarAttr)
            ? Add({.space = proto::Address::SCALARS,
                   .offset = kScalarBytes * scalars++})
            : Add({.space = proto::Address::PARAMETER, .index = parameters++});
  }
}

void BufferPlan::AssignDonated(FuncOp function) {
  Operation* terminator = function.front().getTerminator();
  for (auto [number, value] : llvm::enumerate(terminator->getOperands())) {
    const int result = static_cast<int>(number);
    if (DonorOf(function, result) && StorageOf(value).getDefiningOp()) {
      buffer_of_[StorageOf(value)] =
          Add({.space = proto::Address::RESULT, .index = result});
    }
  }
}

void BufferPlan::AssignValues(FuncOp function, const BufferOptions& options) {
  auto ops = llvm::make_filter_range(
      function.front(), [](Operation& op) { return !IsView(&op); });
  // When each value is last read. The return counts, so results never die.
  llvm::DenseMap<Value, int> last_read;
  // The only op that reads it then; null if several of a bundle do.
  llvm::DenseMap<Value, Operation*> last_reader;
  int time = -1;
  for (Operation& op : ops) {
    if (!IsBundled(&op)) ++time;
    for (Value operand : op.getOperands()) {
      const Value storage = StorageOf(operand);
      const bool is_shared = last_read.lookup_or(storage, -1) == time &&
                             last_reader[storage] != &op;
      last_reader[storage] = is_shared ? nullptr : &op;
      last_read[storage] = time;
    }
  }

  time = -1;
  for (Operation& op : ops) {
    if (!IsBundled(&op)) ++time;
    llvm::SmallVector<Value> dying;
    for (Value operand : op.getOperands()) {
      const Value storage = StorageOf(operand);
      if (storage.getDefiningOp() && BytesOf(storage) > 0 &&
          last_reader.lookup(storage) == &op) {
        dying.push_back(storage);
      }
    }
    for (mlir::OpResult result : op.getResults()) {
      if (buffer_of_.contains(result)) continue;
      Value* reused = FindReusable(result, dying, options.may_share);
      int index = 0;
      if (reused == dying.end()) {
        index = Add({.life = {.bytes = BytesOf(result), .first = time}});
      } else {
        index = buffer_of_.lookup(*reused);
        llvm::erase(dying, Value(*reused));
      }
      buffers_[index].life.last = std::max(time, last_read.lookup(result));
      buffer_of_[result] = index;
    }
    if (auto fusion = llvm::dyn_cast<FusionOp>(op)) {
      scratch_of_[&op] =
          Add({.life = {options.scratch_bytes(fusion), time, time}});
    }
  }
}

void BufferPlan::AssignResults(FuncOp function) {
  Operation* terminator = function.front().getTerminator();
  for (auto [result, value] : llvm::enumerate(terminator->getOperands())) {
    Buffer& buffer = buffers_[buffer_of_.lookup(StorageOf(value))];
    if (buffer.space != proto::Address::ARENA) continue;
    buffer.space = proto::Address::RESULT;
    buffer.index = static_cast<int>(result);
  }
}

// A result with a donor has no `life`, and so is no host.
void BufferPlan::LodgeInResults(int64_t alignment) {
  std::vector<Buffer*> temporaries, results;
  std::vector<ArenaBlock> guests, hosts;
  for (Buffer& buffer : buffers_) {
    if (buffer.life.bytes == 0) continue;
    const bool hosts_others = buffer.space == proto::Address::RESULT;
    (hosts_others ? results : temporaries).push_back(&buffer);
    (hosts_others ? hosts : guests).push_back(buffer.life);
  }
  for (auto [buffer, lodging] :
       llvm::zip(temporaries, Lodge(guests, hosts, alignment))) {
    if (!lodging) continue;
    buffer->space = proto::Address::RESULT;
    buffer->index = results[lodging->host]->index;
    buffer->offset = lodging->offset;
  }
}

absl::Status BufferPlan::Pack(int64_t alignment) {
  std::vector<Buffer*> packed;
  std::vector<ArenaBlock> blocks;
  for (Buffer& buffer : buffers_) {
    if (buffer.space == proto::Address::ARENA && buffer.life.bytes > 0) {
      packed.push_back(&buffer);
      blocks.push_back(buffer.life);
    }
  }
  ASSIGN_OR_RETURN(const ArenaLayout layout, PackArena(blocks, alignment));
  for (auto [buffer, offset] : llvm::zip(packed, layout.offsets)) {
    buffer->offset = offset;
  }
  arena_bytes_ = layout.bytes;
  return absl::OkStatus();
}

proto::Address BufferPlan::AddressOfBuffer(int index) const {
  proto::Address address;
  address.set_space(buffers_[index].space);
  address.set_index(buffers_[index].index);
  address.set_offset(buffers_[index].offset);
  return address;
}

proto::Address BufferPlan::AddressOf(Value value) const {
  return AddressOfBuffer(buffer_of_.at(StorageOf(value)));
}

proto::Address BufferPlan::ScratchOf(FusionOp fusion) const {
  return AddressOfBuffer(scratch_of_.at(fusion));
}

std::string BufferPlan::Describe(FuncOp function) const {
  std::string text;
  llvm::raw_string_ostream out(text);
  mlir::AsmState names(function);
  out << "arena: " << arena_bytes_ << " bytes\n";
  const auto describe = [&](int index) {
    const Buffer& buffer = buffers_[index];
    out << " in " << ToString(AddressOfBuffer(index));
    if (buffer.space == proto::Address::ARENA) {
      out << ", " << buffer.life.bytes << " bytes held from op "
          << buffer.life.first << " to op " << buffer.life.last;
    }
    out << "\n";
  };
  int time = -1;
  for (Operation& op : function.front().without_terminator()) {
    if (IsView(&op)) continue;
    if (!IsBundled(&op)) ++time;
    out << "op " << time << ": " << op.getName() << "\n";
    for (Value result : op.getResults()) {
      result.printAsOperand(out << "  ", names);
      out << " : " << result.getType();
      describe(buffer_of_.at(result));
    }
    const auto scratch = scratch_of_.find(&op);
    if (scratch != scratch_of_.end() &&
        buffers_[scratch->second].life.bytes > 0) {
      out << "  scratch";
      describe(scratch->second);
    }
  }
  return text;
}

std::string ToString(const proto::Address& address) {
  const std::string space =
      absl::AsciiStrToLower(proto::Address::Space_Name(address.space()));
  if (address.space() != proto::Address::PARAMETER &&
      address.space() != proto::Address::RESULT) {
    return absl::StrCat(space, "+", address.offset());
  }
  std::string text = absl::StrCat(space, " ", address.index());
  if (address.offset() != 0) absl::StrAppend(&text, "+", address.offset());
  return text;
}

}  // namespace tarry
