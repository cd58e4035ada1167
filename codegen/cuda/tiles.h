// Builds code that multiplies tiles in shared memory on tensor cores.

#ifndef TARRY_CODEGEN_CUDA_TILES_H_
#define TARRY_CODEGEN_CUDA_TILES_H_

#include <cstdint>
#include <string>

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "mlir/IR/Builders.h"
#include "runtime/executable.pb.h"

namespace tarry {

// A tile is some rows of `depth` elements.
struct TileFormat {
  static constexpr int64_t kChunkBytes = 16;

  proto::DType dtype;
  int64_t depth;
  // Otherwise f32 is split in two TF32s, and takes three products for one.
  bool allow_tf32;

  int64_t element_bytes() const { return dtype == proto::F32 ? 4 : 2; }
  int64_t row_bytes() const { return depth * element_bytes(); }
  // The gap puts eight rows in different banks.
  int64_t pitch() const { return row_bytes() + kChunkBytes; }
};

// Positions and shared addresses are i32, and global addresses i64.
class TileBuilder {
 protected:
  using Value = mlir::Value;
  using Values = llvm::SmallVector<Value>;

  static constexpr int64_t kWarp = 32;

  // A warp's matrix of f32 in registers. Each thread holds two neighbours in
  // every eighth row and column: see `RowOf` and `ColumnOf`.
  struct Sums {
    int64_t rows, columns;
    Values values;

    Value& at(int64_t row, int64_t column) {
      return values[row * held_columns() + column];
    }
    int64_t held_rows() const { return rows / 8; }
    int64_t held_columns() const { return columns / 4; }
  };

  // A matrix in global memory whose rows are `stride` bytes apart.
  struct Rows {
    Value address, stride, count;
  };

  TileBuilder(mlir::ImplicitLocOpBuilder& builder, TileFormat format,
              int64_t threads)
      : b_(builder), format_(format), threads_(threads) {}

  // Comes first in the kernel. Gives the address of its dynamic shared memory.
  Value Start();

  // Of a thread's held row or column, within its warp's matrix.
  Value RowOf(int64_t held);
  Value ColumnOf(int64_t held);
  Sums Zeros(int64_t rows, int64_t columns);
  // Combines the values of the four threads that hold parts of the same rows.
  Value AcrossRow(Value x, llvm::function_ref<Value(Value, Value)> combine);

  // The block starts to copy `count` rows from `first` on. Those beyond the
  // matrix repeat its last.
  void Fetch(const Rows& matrix, Value first, int64_t count, Value tile);
  // Waits until all of the block's copies have arrived.
  void AwaitFetches();
  // The block writes a tile's rows, as far as the matrix goes.
  void Flush(Value tile, int64_t count, const Rows& matrix, Value first);

  // A warp's `rows` at `lhs`, times the transpose of `columns` rows at `rhs`.
  // With `swapped`, each element has the very bits that it has in the product
  // of `rhs` and `lhs` without it.
  Sums Products(Value lhs, int64_t rows, Value rhs, int64_t columns,
                bool swapped = false);
  // Adds `weights` times the tile to `sums`.
  void Mix(Sums weights, Value tile, Sums& sums);
  // Rounds a warp's matrix into a tile.
  void Deposit(Sums sums, Value tile);

  Value Pure(const std::string& opcode, mlir::Type result,
             mlir::ValueRange operands);
  Value LoadElement(Value address, proto::DType dtype);
  void Barrier();

  Value Int(int64_t value, int bits = 32);
  Value Float(double value);
  Value Widen(Value x);
  Value Add(Value a, Value b);
  Value Mul(Value a, Value b);
  Value Min(Value a, Value b);
  Value Less(Value a, Value b);
  // Gives `otherwise` where `condition` is false.
  Values If(Value condition, const Values& otherwise,
            llvm::function_ref<Values()> body);
  void When(Value condition, llvm::function_ref<void()> body);

  template <typename Op, typename... Args>
  Value Make(Args&&... args) {
    return b_.create<Op>(std::forward<Args>(args)...);
  }

  mlir::ImplicitLocOpBuilder& b_;
  const TileFormat format_;
  Value thread_;

 private:
  // An operand of the tensor cores. Only a split f32 has a `low` part.
  struct Fragment {
    Values high, low;
  };

  // Gives `body` the row and the byte of each chunk that falls to this thread.
  void ForEachChunk(int64_t rows, llvm::function_ref<void(Value, Value)> body);
  // The four quarters of 16 rows by 32 bytes: down, and then across.
  Values LoadQuarters(Value tile, int64_t row, int64_t byte, bool transposed);
  Fragment ToFragment(const Values& words);
  Value Pack(Value first, Value second);
  // Adds to the 16 by 8 block of `sums` in the given place.
  void MultiplyAdd(const Fragment& a, const Fragment& b, Sums& sums,
                   int64_t row, int64_t column, bool swapped = false);

  const int64_t threads_;
  Value lane_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_CUDA_TILES_H_
