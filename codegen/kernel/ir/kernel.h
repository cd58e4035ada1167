// A kernel as loops, scalar expressions and stores: what is left of a fusion
// once its tensors have become addresses. It is cheap to build and to hash, so
// MLIR is only needed for a kernel that the cache lacks.

#ifndef TARRY_CODEGEN_KERNEL_IR_KERNEL_H_
#define TARRY_CODEGEN_KERNEL_IR_KERNEL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "ir/dialect.h"

namespace tarry {

using ExprId = int32_t;
inline constexpr ExprId kNoExpr = -1;

// Loops nest in the order of their numbers.
using LoopSet = uint64_t;
inline constexpr int kNoLoop = -1;
constexpr LoopSet SetOf(int loop) {
  return loop == kNoLoop ? 0 : LoopSet{1} << loop;
}
llvm::SmallVector<int> LoopsIn(LoopSet loops);

// A size, a stride or a constant's bits: part of the code, or an argument.
struct Number {
  int64_t value = 0;
  int32_t slot = -1;  // Among the launch's integers.

  bool is_fixed() const { return slot < 0; }
  bool operator==(const Number&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Number& number) {
    return H::combine(std::move(hash), number.value);
  }
};

struct Expr {
  enum class Kind : uint8_t {
    kLoop,      // The counter of loop `id`. Only a kAffine refers to one.
    kAffine,    // `number` plus each operand times its coefficient, as i64.
    kConstant,  // The bits `number`; those of an f32 for a half type.
    kLoad,      // Buffer `id` at operand 0; zero if an operand 1 is false.
    kApply,     // `function` of the operands.
    kReduce,    // Operand 0 folded by `combiner` over the loops `reduced`.
  };

  Kind kind;
  proto::DType type = proto::I64;
  int32_t id = 0;
  Number number;
  absl::InlinedVector<ExprId, 4> operands;
  absl::InlinedVector<Number, 4> coefficients;
  ScalarFunction function = ScalarFunction::kConvert;
  Combiner combiner = Combiner::kAdd;
  LoopSet reduced = 0;
  LoopSet free = 0;  // The loops that the value depends on.

  bool operator==(const Expr&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Expr& expr) {
    return H::combine(std::move(hash), expr.kind, expr.type, expr.id,
                      expr.number, expr.operands, expr.coefficients,
                      expr.function);
  }
};

struct Store {
  enum class Kind : uint8_t {
    kWrite,
    kScatter,    // Combines into memory; points of the inner loops may collide.
    kScan,       // Writes the combination so far along the inner loops.
    kColumnSum,  // Writes a sum over the kept loops, in f32.
  };

  Kind kind = Kind::kWrite;
  Combiner combiner = Combiner::kReplace;
  // Whether it runs at each point of the inner loops, or once after them.
  bool inner = false;
  int32_t buffer = 0;
  ExprId index = kNoExpr;
  ExprId value = kNoExpr;
  // Where `valid` is false, `checked` is reported as a fault, or
  // `value` if there is no `checked`.
  ExprId valid = kNoExpr;
  ExprId checked = kNoExpr;
};

// One of a fusion's buffers: its operands, then its results, then its scratch.
struct BufferRef {
  int32_t index = 0;
  int64_t offset = 0;
  bool operator==(const BufferRef&) const = default;
};

// Cuts an inner loop into chunks, which a kept loop counts.
struct ChunkedLoop {
  int loop;
  int chunk_loop;
  Number chunk_size;
};

struct Kernel {
  std::vector<Number> extents;  // By loop.
  // Points of the kept loops are independent. The inner loops run within each.
  // Any other loop belongs to a short reduction inside an expression.
  LoopSet kept = 0;
  LoopSet inner = 0;
  std::optional<ChunkedLoop> split;
  std::vector<Expr> exprs;  // Operands before their users.
  std::vector<Store> stores;
  // If set, a scatter skips the points at which this is false.
  ExprId guard = kNoExpr;
  std::vector<BufferRef> buffers;
  std::vector<int64_t> integers;  // By slot.

  ExprId Append(Expr expr) {
    exprs.push_back(std::move(expr));
    return static_cast<ExprId>(exprs.size() - 1);
  }
  // Passes `number` as the launch's next integer.
  void MakeArgument(Number& number) {
    number.slot = static_cast<int32_t>(integers.size());
    integers.push_back(number.value);
  }

  int64_t Volume(LoopSet loops) const;
  int LongestOf(LoopSet loops) const;
  bool Has(Store::Kind kind) const;
  bool HasCheck() const;
  // Whether `expr` is one of the reductions that the inner loops are for.
  bool IsInnerReduction(const Expr& expr) const {
    return (expr.reduced & inner) != 0;
  }
  // The stride of the kAffine `index` along `loop`, if it is constant.
  std::optional<Number> StrideOf(ExprId index, int loop) const;
  // Whether `id` is a sum of loop counters that always fits an i32.
  bool FitsInt32(ExprId id) const;
  // Whether expression `id` is unchanged by collapsing `outer` and `inner`.
  bool WalksAsOne(ExprId id, int outer, int inner) const;
  // All that the code depends on, as text.
  std::string ToString() const;
};

// Whether each `term` of `reduction` is multiplied and added in one rounding.
inline bool IsDotProduct(const Expr& reduction, const Expr& term) {
  return reduction.combiner == Combiner::kAdd && IsFloat(reduction.type) &&
         term.kind == Expr::Kind::kApply &&
         term.function == ScalarFunction::kMul;
}

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_IR_KERNEL_H_
