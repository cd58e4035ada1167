// The emitter's loops: what is computed where, and in how many passes.

#include "codegen/kernel/emit/emitter.h"

#include <bit>
#include <limits>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
using ::mlir::Value;
using Kind = Expr::Kind;

llvm::SmallVector<ExprId> NeedsOf(llvm::ArrayRef<Store> stores) {
  llvm::SmallVector<ExprId> needs;
  for (const Store& store : stores) {
    needs.append({store.value, store.index});
    if (store.valid != kNoExpr) needs.push_back(store.valid);
  }
  return needs;
}

}  // namespace

Emitter::Emitter(mlir::ImplicitLocOpBuilder& builder, const Kernel& kernel,
                 int lane, int64_t width, Tiling sum_tiling)
    : Arithmetic(builder),
      kernel_(kernel),
      lane_(lane),
      sum_tiling_(sum_tiling),
      sweeps_(kernel),
      scope_{.values = Values(kernel.exprs.size()),
             .counters = Values(kernel.extents.size()),
             .width = width} {
  scope_.tiles.resize(kernel.extents.size());
}

void Emitter::EmitPoint() {
  llvm::SmallVector<Store> inner, after;
  for (const Store& store : kernel_.stores) {
    if (store.kind == Store::Kind::kScan) return EmitScan(store);
    (store.inner ? inner : after).push_back(store);
  }
  for (int stage = 1; stage <= sweeps_.count; scope_.stage = stage++) {
    llvm::SmallVector<ExprId> reductions;
    for (auto [id, expr] : llvm::enumerate(kernel_.exprs)) {
      if (sweeps_.stages[id] == stage && NeedsPass(kernel_, expr)) {
        reductions.push_back(static_cast<ExprId>(id));
      }
    }
    EmitPass(kernel_.inner & ~scope_.bound, reductions,
             stage == sweeps_.count ? inner : llvm::ArrayRef<Store>());
  }
  if (after.empty()) return;
  RunEpilogue([&] { RunAll(after); });
}

// Every load comes before any store, which may be to the same place.
void Emitter::RunAll(llvm::ArrayRef<Store> stores) {
  for (const Store& store : stores) Get(store.value);
  for (const Store& store : stores) Run(store);
}

void Emitter::EmitPass(LoopSet loops, llvm::ArrayRef<ExprId> reductions,
                       llvm::ArrayRef<Store> stores) {
  llvm::SmallVector<ExprId> targets = NeedsOf(stores);
  // Each reduction's accumulator, and then a total for each of `tiled_sums`.
  Values carried;
  llvm::SmallVector<size_t> tiled_sums;
  for (auto [i, id] : llvm::enumerate(reductions)) {
    const Expr& expr = kernel_.exprs[id];
    targets.push_back(expr.operands[0]);
    carried.push_back(
        Splat(Identity(expr.combiner, expr.type), WidthFor(expr.free | loops)));
    if (IsFloatSum(expr.combiner, expr.type) &&
        (loops & SetOf(sum_tiling_.loop)) != 0) {
      tiled_sums.push_back(i);
    }
  }
  for (size_t i : tiled_sums) carried.push_back(carried[i]);

  const auto step = [&](Values next) {
    for (auto [id, accumulator] : llvm::zip_first(reductions, next)) {
      accumulator = Accumulate(kernel_.exprs[id], accumulator);
    }
    if (kernel_.guard == kNoExpr || stores.empty()) {
      RunAll(stores);
    } else {
      When(Get(kernel_.guard), [&] { RunAll(stores); });
    }
    return next;
  };
  const auto carry = [&](Values next) {
    for (auto [k, i] : llvm::enumerate(tiled_sums)) {
      Carry(next[i], next[reductions.size() + k]);
    }
    return next;
  };
  if (loops != 0) Hoist(targets);
  carried = RunPass(loops, carried, [&](const Values& current) {
    return tiled_sums.empty()
               ? Sweep(loops, targets, current, step)
               : SweepInTiles(loops, targets, current, step, carry);
  });
  for (size_t i : llvm::reverse(tiled_sums))
    carried[i] = carried.pop_back_val();

  for (auto [id, total] : llvm::zip(reductions, carried)) {
    const Expr& expr = kernel_.exprs[id];
    if ((loops & SetOf(lane_)) != 0) total = Horizontal(expr, total);
    Define(id, kernel_.IsInnerReduction(expr) ? Complete(expr, total) : total);
  }
}

Emitter::Values Emitter::SweepInTiles(LoopSet loops,
                                      llvm::ArrayRef<ExprId> targets,
                                      const Values& carried, LoopBody body,
                                      LoopBody carry) {
  const LoopSet outer = loops & (SetOf(sum_tiling_.loop) - 1);
  return Sweep(outer, targets, carried, [&](const Values& before) {
    Hoist(targets);
    return OverTiles(sum_tiling_, before, [&](const Values& current) {
      return carry(Sweep(loops & ~outer, targets, current, body));
    });
  });
}

Emitter::Values Emitter::OverTiles(Tiling tiling, const Values& carried,
                                   LoopBody body) {
  const auto [begin, end] = RangeOf(tiling.loop);
  return For(begin, end, tiling.size, carried,
             [&](Value start, const Values& current) {
               scope_.tiles[tiling.loop] = {
                   start, Min(Add(start, Int(tiling.size)), end)};
               return body(current);
             });
}

void Emitter::Carry(Value& subtotal, Value& total) {
  const Value sum = Make<arith::AddFOp>(total, subtotal);
  const Value lost =
      Make<arith::SubFOp>(subtotal, Make<arith::SubFOp>(sum, total));
  // An infinite sum has lost nothing, though the formula gives a NaN.
  const Value is_finite = Make<arith::CmpFOp>(
      arith::CmpFPredicate::OLT, Make<mlir::math::AbsFOp>(lost),
      FloatLike(lost, std::numeric_limits<double>::infinity()));
  subtotal = Select(is_finite, lost, FloatLike(lost, 0));
  total = sum;
}

Value Emitter::Accumulate(const Expr& reduction, Value total) {
  const proto::DType type = reduction.type;
  const Expr& term = kernel_.exprs[reduction.operands[0]];
  const LoopSet free = reduction.free | reduction.reduced;
  const Value next = IsDotProduct(reduction, term)
                         ? Apply(ScalarFunction::kFma, type, type,
                                 {Get(term.operands[0], free),
                                  Get(term.operands[1], free), total})
                         : Combine(reduction.combiner, type, total,
                                   Get(reduction.operands[0], free));
  if (!scope_.mask || (reduction.reduced & SetOf(lane_)) == 0) return next;
  return Select(Spread(scope_.mask, SetOf(lane_), free), next, total);
}

// Reduces each row of `vector`. A row's width is a power of two.
Value Emitter::Horizontal(const Expr& reduction, Value vector) {
  const int64_t rows = IsStacked(reduction.free) ? scope_.height : 1;
  for (int64_t half = WidthOf(vector) / rows / 2; half > 0; half /= 2) {
    const auto part = [&](int64_t begin) {
      return Shuffle(vector, vector, WidthOf(vector) / 2, [&](int64_t i) {
        return i / half * 2 * half + begin + i % half;
      });
    };
    vector = Combine(reduction.combiner, reduction.type, part(0), part(half));
  }
  return vector;
}

void Emitter::EmitScan(const Store& store) {
  // A long running sum needs the extra precision, and PyTorch's has it.
  const proto::DType type = kernel_.exprs[store.value].type;
  const proto::DType wide = type == proto::F32 ? proto::F64 : Widened(type);
  const Value start =
      Splat(Identity(store.combiner, wide), WidthFor(kernel_.kept));
  Sweep(kernel_.inner, NeedsOf(store), {start}, [&](const Values& total) {
    const Value next = Combine(
        store.combiner, wide, total[0],
        Apply(ScalarFunction::kConvert, wide, type, {Get(store.value)}));
    Write(store, Apply(ScalarFunction::kConvert, type, wide, {next}));
    return Values{next};
  });
}

Emitter::Values Emitter::Sweep(LoopSet loops, llvm::ArrayRef<ExprId> targets,
                               const Values& carried, LoopBody body) {
  if (loops == 0) return body(carried);
  Hoist(targets);
  return Iterate(std::countr_zero(loops), carried, [&](const Values& current) {
    return Sweep(loops & (loops - 1), targets, current, body);
  });
}

Emitter::Values Emitter::Iterate(int loop, const Values& carried,
                                 LoopBody body) {
  const auto [begin, end] = RangeOf(loop);
  return For(begin, end, 1, carried, [&](Value counter, const Values& current) {
    Bind(loop, counter);
    return body(current);
  });
}

void Emitter::HoistAll() { Hoist(NeedsOf(kernel_.stores)); }

void Emitter::Hoist(llvm::ArrayRef<ExprId> targets) {
  std::vector<bool> needed(kernel_.exprs.size());
  for (ExprId id : targets) needed[id] = true;
  llvm::SmallVector<ExprId> ready;
  for (auto id = static_cast<ExprId>(needed.size()); id-- > 0;) {
    const Expr& expr = kernel_.exprs[id];
    if (!needed[id] || scope_.values[id]) continue;
    if ((expr.free & ~scope_.bound) == 0 &&
        sweeps_.stages[id] <= scope_.stage) {
      if (expr.kind != Kind::kLoop) ready.push_back(id);
    } else {
      for (ExprId operand : expr.operands) needed[operand] = true;
    }
  }
  for (ExprId id : llvm::reverse(ready)) Get(id);
}

Value Emitter::Get(ExprId id) {
  if (scope_.values[id]) return scope_.values[id];
  const Expr& expr = kernel_.exprs[id];
  if (expr.kind == Kind::kReduce) {
    EmitPass(expr.reduced, id, {});
  } else {
    Define(id, Splat(Compute(id), WidthFor(expr.free)));
  }
  return scope_.values[id];
}

void Emitter::Scoped(llvm::function_ref<void()> body) {
  const Scope outer = scope_;
  body();
  scope_ = outer;
}

void Emitter::Bind(int loop, Value counter) {
  scope_.counters[loop] = counter;
  scope_.bound |= SetOf(loop);
  for (auto [expr, value] : llvm::zip(kernel_.exprs, scope_.values)) {
    if ((expr.free & SetOf(loop)) != 0) value = nullptr;
  }
}

void Emitter::BindLanes(Value counter, int64_t width, Value active) {
  Bind(lane_, counter);
  scope_.width = width;
  scope_.mask = nullptr;
  if (!active) return;
  const auto lanes = llvm::to_vector(llvm::seq(static_cast<int32_t>(width)));
  scope_.mask = Less(Make<arith::ConstantOp>(b_.getI32VectorAttr(lanes)),
                     Splat(Narrow(active), width));
}

std::pair<Value, Value> Emitter::RangeOf(int loop) {
  if (scope_.tiles[loop].first) return scope_.tiles[loop];
  if (!kernel_.split || kernel_.split->loop != loop)
    return {Int(0), Extent(loop)};
  const Value size = Get(kernel_.split->chunk_size);
  const Value begin = Mul(scope_.counters[kernel_.split->chunk_loop], size);
  return {begin, Min(Add(begin, size), Extent(loop))};
}

Value Emitter::TakeDigit(Value& position, Value extent) {
  const Value digit = Make<arith::RemUIOp>(position, extent);
  position = Make<arith::DivUIOp>(position, extent);
  return digit;
}

}  // namespace tarry
