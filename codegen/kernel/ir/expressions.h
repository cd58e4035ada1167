// Builds a kernel's expressions without duplicates, and simplifies index
// arithmetic using each integer's range.

#ifndef TARRY_CODEGEN_KERNEL_IR_EXPRESSIONS_H_
#define TARRY_CODEGEN_KERNEL_IR_EXPRESSIONS_H_

#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/kernel/ir/kernel.h"

namespace tarry {

class Expressions {
 public:
  struct Term {
    ExprId expr;
    int64_t coefficient = 1;
  };
  // Splitting `loop`, with inner extent `factor`, would remove a division.
  struct LoopCut {
    int loop;
    int64_t factor;
  };

  explicit Expressions(Kernel& kernel) : kernel_(kernel) {}

  // Adds a loop, and gives its counter as a term for `Affine`.
  ExprId AddLoop(int64_t extent);
  ExprId Affine(llvm::ArrayRef<Term> terms, int64_t offset = 0);
  ExprId Integer(int64_t value) { return Affine({}, value); }
  ExprId Constant(proto::DType type, int64_t bits);
  ExprId Constant(mlir::TypedAttr value);
  ExprId Load(proto::DType type, int buffer, ExprId index, ExprId condition);
  ExprId Apply(ScalarFunction function, proto::DType type,
               llvm::ArrayRef<ExprId> operands);
  ExprId Reduce(Combiner combiner, LoopSet loops, ExprId operand);

  // The quotient and remainder, which are right wherever `index` is not
  // negative.
  std::pair<ExprId, ExprId> DivMod(ExprId index, int64_t divisor);
  ExprId Clamp(ExprId index, int64_t size);
  // Whether `index` lies in [0, size).
  ExprId Within(ExprId index, int64_t size);
  ExprId And(ExprId a, ExprId b) {
    return Apply(ScalarFunction::kAnd, proto::BOOL, {a, b});
  }
  ExprId True() { return Constant(proto::BOOL, 1); }

  const Expr& expr(ExprId id) const { return kernel_.exprs[id]; }
  const std::vector<LoopCut>& wanted_cuts() const { return wanted_cuts_; }

 private:
  struct Interval {
    int64_t low = std::numeric_limits<int64_t>::min();
    int64_t high = std::numeric_limits<int64_t>::max();
  };
  using Terms = llvm::SmallVector<Term>;

  ExprId Intern(Expr expr, Interval range);
  std::optional<int64_t> ValueOf(ExprId id) const;
  void Expand(Term term, Terms& terms, int64_t& offset) const;
  bool Rejoin(Terms& terms, int64_t& offset) const;
  std::optional<ExprId> Fold(ScalarFunction function,
                             llvm::ArrayRef<ExprId> operands);
  Interval RangeOf(ScalarFunction function,
                   llvm::ArrayRef<ExprId> operands) const;

  Kernel& kernel_;
  std::vector<Interval> ranges_;  // By expression.
  absl::flat_hash_map<Expr, ExprId> interned_;
  std::vector<LoopCut> wanted_cuts_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_IR_EXPRESSIONS_H_
