// Gives every stored value of a scheduled function its memory.

#ifndef TARRY_CODEGEN_BUFFERS_H_
#define TARRY_CODEGEN_BUFFERS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/arena.h"
#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/schedule/storage.h"
#include "runtime/executable.pb.h"

namespace tarry {

struct BufferOptions {
  int64_t alignment = 64;
  MayShare may_share;
  llvm::function_ref<int64_t(FusionOp)> scratch_bytes;
};

// A fusion or all-reduce writes over an operand that dies there, where it may.
// A returned value lies in the memory of one result that returns it, the one
// with a donor if there is one, and so do the values that it overwrites. Other
// values share the arena, or lie in a result until that is written. An empty
// value has an address but no memory.
class BufferPlan {
 public:
  // `function` has been through `Schedule`.
  static absl::StatusOr<BufferPlan> Create(mlir::func::FuncOp function,
                                           const BufferOptions& options);

  // A view has the address of its storage.
  proto::Address AddressOf(mlir::Value value) const;
  proto::Address ScratchOf(FusionOp fusion) const;
  int64_t arena_bytes() const { return arena_bytes_; }

  // A line for each stored value, under its name in the printed function.
  std::string Describe(mlir::func::FuncOp function) const;

 private:
  struct Buffer {
    proto::Address::Space space = proto::Address::ARENA;
    int index = 0;
    int64_t offset = 0;
    ArenaBlock life;
  };

  int Add(const Buffer& buffer);
  void AssignArguments(mlir::func::FuncOp function);
  void AssignDonated(mlir::func::FuncOp function);
  void AssignValues(mlir::func::FuncOp function, const BufferOptions& options);
  void AssignResults(mlir::func::FuncOp function);
  void LodgeInResults(int64_t alignment);
  absl::Status Pack(int64_t alignment);
  proto::Address AddressOfBuffer(int index) const;

  std::vector<Buffer> buffers_;
  llvm::DenseMap<mlir::Value, int> buffer_of_;
  llvm::DenseMap<mlir::Operation*, int> scratch_of_;
  int64_t arena_bytes_ = 0;
};

// Such as "parameter 2" or "arena+4096".
std::string ToString(const proto::Address& address);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BUFFERS_H_
