// Builds code that multiplies tiles in shared memory on tensor cores.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_TILES_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_TILES_H_

#include <cstdint>

#include "codegen/kernel/emit/arithmetic.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/IR/Builders.h"

namespace tarry {

// A tile is some rows of `depth` elements.
struct TileFormat {
  static constexpr int64_t kChunkBytes = 16;

  proto::DType dtype;
  int64_t depth;
  // If false, each f32 is split into two TF32s, and a product takes three MMAs.
  bool allow_tf32;

  int64_t element_bytes() const { return BytesOf(dtype); }
  int64_t row_bytes() const { return depth * element_bytes(); }
  // Rows are padded so that eight consecutive rows lie in different banks.
  int64_t pitch() const { return row_bytes() + kChunkBytes; }
};

// Positions and offsets into shared memory are i32, and global addresses i64.
class TileBuilder : public Arithmetic {
 protected:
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
      : Arithmetic(builder), format_(format), threads_(threads) {}

  // Must be called first in the kernel.
  void Start();

  // The position in the warp's matrix of this thread's `held` row or column.
  Value RowOf(int64_t held);
  Value ColumnOf(int64_t held);
  Sums Zeros(int64_t rows, int64_t columns);
  // The `x` of the thread whose lane is this one's XOR `step`.
  Value Exchange(Value x, int step);
  // Combines the values of the four threads that hold parts of the same rows.
  Value AcrossRow(Value x, llvm::function_ref<Value(Value, Value)> combine);

  // Starts the block's asynchronous copy of `count` rows from `first` on. Rows
  // past the end of the matrix repeat its last row.
  void Fetch(const Rows& matrix, Value first, int64_t count, Value tile);
  // Waits until all of the block's copies have arrived.
  void AwaitFetches();
  // The block writes a tile's rows to global memory, up to the matrix's end.
  void Flush(Value tile, int64_t count, const Rows& matrix, Value first);

  // A warp's `rows` at `lhs`, times the transpose of `columns` rows at `rhs`.
  // With `swapped`, partial products are added in the opposite order, so that
  // the result is bitwise the transpose of `Products(rhs, lhs)`.
  Sums Products(Value lhs, int64_t rows, Value rhs, int64_t columns,
                bool swapped = false);
  // Adds to `sums` the `weights` times as many of the tile's columns.
  void AddProduct(Sums weights, Value tile, Sums& sums);
  // Rounds a warp's matrix to the tile's type, and stores it in the tile.
  void StoreTile(Sums sums, Value tile);

  // Approximate, in one instruction. `kExp` and `kLog` are to the base 2.
  Value Transcendental(ScalarFunction function, mlir::ValueRange x) override;
  Value Global(Value address);
  Value LoadElement(Value address, proto::DType dtype);
  void Barrier();

  Value I32(int64_t value) { return Int(value, 32); }
  Value Float(double value);

  const TileFormat format_;
  Value thread_;

 private:
  // An operand of the tensor cores. Only a split f32 has a `low` part.
  struct Fragment {
    Values high, low;
  };

  // Calls `body` with the row, the byte in that row and the shared pointer of
  // each chunk of `tile` that this thread moves.
  void ForEachChunk(Value tile, int64_t rows,
                    llvm::function_ref<void(Value, Value, Value)> body);
  // The four quarters of 16 rows by 32 bytes: down, and then across.
  Values LoadQuarters(Value tile, int64_t row, int64_t byte, bool transposed);
  // A shared-memory address. `constant` is kept apart to become an immediate.
  Value Shared(Value offset, int64_t constant = 0);
  // The members of a struct of four.
  Values Unpack(Value aggregate);
  Fragment ToFragment(const Values& words);
  Value Pack(Value first, Value second);
  // Adds to the 16 by 8 block of `sums` in the given place.
  void MultiplyAdd(const Fragment& a, const Fragment& b, Sums& sums,
                   int64_t row, int64_t column, bool swapped = false);

  const int64_t threads_;
  Value lane_, shared_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_TILES_H_
