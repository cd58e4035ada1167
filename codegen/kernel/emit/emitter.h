// Builds a kernel's body in MLIR. Each backend derives from `Emitter` to choose
// how loops map to its hardware.

#ifndef TARRY_CODEGEN_KERNEL_EMIT_EMITTER_H_
#define TARRY_CODEGEN_KERNEL_EMIT_EMITTER_H_

#include <cstdint>
#include <utility>

#include "codegen/kernel/emit/arithmetic.h"
#include "codegen/kernel/ir/kernel.h"
#include "codegen/kernel/ir/summation.h"
#include "codegen/kernel/ir/sweeps.h"

namespace tarry {

// A launch's arguments, or words, are the kernel's buffers, the fault record if
// used, the kernel's integers, and the number of its check if it has one.
struct Signature {
  Signature(const Kernel& kernel, bool gated)
      : uses_fault(gated || kernel.HasCheck()),
        first_integer(std::ssize(kernel.buffers) + (uses_fault ? 1 : 0)),
        word_count(first_integer + std::ssize(kernel.integers) +
                   (kernel.HasCheck() ? 1 : 0)) {}

  bool uses_fault;
  int64_t first_integer;
  int64_t word_count;
};

class Emitter : public Arithmetic {
 protected:
  // Takes the values carried into one iteration, and gives those carried out.
  using LoopBody = llvm::function_ref<Values(const Values&)>;

  // Values that depend on the loop `lane` are vectors of `width` elements.
  // Float sums are carried after each tile of `sum_tiling`: see summation.h.
  Emitter(mlir::ImplicitLocOpBuilder& builder, const Kernel& kernel, int lane,
          int64_t width, Tiling sum_tiling);

  // Runs `walk`, which makes one pass over `loops`. A backend may run it once
  // for each tile that it has fetched.
  virtual Values RunPass(LoopSet loops, const Values& carried, LoopBody walk) {
    return walk(carried);
  }
  // Runs `body` at each point of `loop`, an inner one or a short reduction's.
  virtual Values Iterate(int loop, const Values& carried, LoopBody body);
  // Completes a reduction, of which this thread may hold only a part.
  virtual Value Complete(const Expr& reduction, Value part) { return part; }
  // Runs the stores that follow the inner loops.
  virtual void RunEpilogue(llvm::function_ref<void()> stores) { stores(); }
  // Combines one value into the memory of a scatter or of a column sum.
  virtual void Scatter(const Store& store);
  // The condition of a load, as a scalar if the backend knows all lanes agree.
  virtual Value Guard(Value condition) { return condition; }
  // Whether to load lanes that lie `stride` elements apart by shuffling whole
  // vectors, instead of gathering them.
  virtual bool ShufflesLoads(int64_t stride, proto::DType type,
                             bool masked) const {
    return stride == 2 && !masked;
  }
  // The alignment in bytes of a contiguous vector at `index`.
  virtual int64_t Alignment(ExprId index, proto::DType type) const {
    return BytesOf(type);
  }

  // Whether vectors of indices are worth comparing and dividing as i32.
  virtual bool NarrowsIndices() const { return false; }

  void SetWords(Values words, const Signature& signature, int address_space);
  // Emits the whole body at one point of the kept loops, which must be bound.
  void EmitPoint();
  // Emits every expression that the stores need and that uses only bound loops.
  void HoistAll();

  // Values computed or bound within a scope are forgotten at its end.
  void Scoped(llvm::function_ref<void()> body) final;
  void Bind(int loop, Value counter);
  void Unbind(int loop) { scope_.bound &= ~SetOf(loop); }
  // Binds the lane loop: `width` points from `counter`, of which only the first
  // `active` count if that is given.
  void BindLanes(Value counter, int64_t width, Value active = nullptr);
  // Binds `height` points of `loop` from `counter`. Each vector that depends on
  // `loop` then holds a row of lanes for each point: see emitter_stacks.cc.
  void BindStack(int loop, Value counter, int64_t height);
  void Define(ExprId id, Value value) { scope_.values[id] = value; }

  Value Get(ExprId id);
  Value Get(const Number& number);
  Value CounterOf(int loop) const { return scope_.counters[loop]; }
  Value Extent(int loop) { return Get(kernel_.extents[loop]); }
  // The part of `loop` that the current chunk or tile covers.
  std::pair<Value, Value> RangeOf(int loop);
  Value Element(Value pointer, mlir::Type type, Value index);
  // The address of one element: the first lane's.
  Value Address(int buffer, proto::DType type, ExprId index);
  void Write(const Store& store, Value value);
  // Loads from the address that `store` writes to.
  Value ReadBack(const Store& store);
  Value HasNoFault();

  // Emits the nest of `loops`, hoisting what `targets` need as far as it can.
  Values Sweep(LoopSet loops, llvm::ArrayRef<ExprId> targets,
               const Values& carried, LoopBody body);
  // Like `Sweep`, but also runs `carry` after each tile of the sums.
  Values SweepInTiles(LoopSet loops, llvm::ArrayRef<ExprId> targets,
                      const Values& carried, LoopBody body, LoopBody carry);
  // Runs `body` once for each tile, which `RangeOf` then gives.
  Values OverTiles(Tiling tiling, const Values& carried, LoopBody body);
  // A Kahan step: adds `subtotal` to `total`; `subtotal` keeps the error.
  void Carry(Value& subtotal, Value& total);
  // Takes the least significant digit, in base `extent`, off `position`.
  Value TakeDigit(Value& position, Value extent);

  const Kernel& kernel_;
  int lane_;  // It may change only between scopes.

 private:
  struct Scope {
    Values values;    // By expression.
    Values counters;  // By loop; that of the first lane.
    LoopSet bound = 0;
    int64_t width = 1;
    int stacked = kNoLoop;
    int64_t height = 1;
    Value mask;     // Null if every lane counts.
    int stage = 0;  // How many passes over the inner loops are done.
    llvm::SmallVector<std::pair<Value, Value>> tiles;  // By loop, or null.
  };
  // Where a load or store goes: one address, or one for each lane.
  struct Place {
    Value pointer;
    mlir::Type type;
    int64_t alignment;
  };

  // The contiguous pieces in which a stack lies in memory.
  enum class Pieces : uint8_t { kWhole, kRows, kColumns };

  // These describe a value that depends on the loops `free`.
  int64_t LanesFor(LoopSet free) const {
    return (free & SetOf(lane_)) != 0 ? scope_.width : 1;
  }
  bool IsStacked(LoopSet free) const {
    return (free & SetOf(scope_.stacked)) != 0;
  }
  int64_t WidthFor(LoopSet free) const {
    return LanesFor(free) * (IsStacked(free) ? scope_.height : 1);
  }

  // Repeats a vector that depends on the loops `from`, so that it lines up with
  // those that depend on `to`. A scalar stays as it is.
  Value Spread(Value value, LoopSet from, LoopSet to);
  Value Get(ExprId id, LoopSet to) {
    return Spread(Get(id), kernel_.exprs[id].free, to);
  }
  Value StackedSum(const Expr& sum);
  Pieces PiecesAt(ExprId index) const;
  // Runs `body` with no stack, and with the lanes bound to each piece in turn.
  void ForEachPiece(Pieces pieces, LoopSet free,
                    llvm::function_ref<void(int64_t piece)> body);
  Value ReadPieces(Pieces pieces, LoopSet free,
                   llvm::function_ref<Value()> read);
  void WritePieces(const Store& store, Value value);
  // The stack that has these columns.
  Value Transpose(Values columns);

  // Whether `expr` compares or divides indices, and may do so as i32.
  bool CanNarrow(const Expr& expr) const;
  // Whether `expr` draws random numbers with the same key in every lane.
  bool SharesKey(const Expr& expr) const;
  Value Compute(ExprId id);
  Value Constant(const Expr& expr);
  // Splits a kAffine into its lane-uniform terms, and the varying ones or null.
  std::pair<Value, Value> SplitSum(const Expr& sum);
  Place Locate(int buffer, proto::DType type, ExprId index, int64_t width);
  Value AllLanes(int64_t width);
  Value Read(int buffer, proto::DType type, ExprId index, Value mask,
             int64_t width);
  Value ReadVector(const Place& place, Value mask);
  Value ReadStrided(Place first, int64_t stride, Value mask);
  Value Load(const Expr& expr);
  void Check(const Store& store);
  void Run(const Store& store);
  void RunAll(llvm::ArrayRef<Store> stores);
  void Hoist(llvm::ArrayRef<ExprId> targets);
  Value Accumulate(const Expr& reduction, Value total);
  Value Horizontal(const Expr& reduction, Value vector);
  void EmitPass(LoopSet loops, llvm::ArrayRef<ExprId> reductions,
                llvm::ArrayRef<Store> stores);
  void EmitScan(const Store& store);

  const Tiling sum_tiling_;
  const Sweeps sweeps_;
  Scope scope_;
  Values buffers_, integers_;
  Value fault_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_EMIT_EMITTER_H_
