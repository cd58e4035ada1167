#include "codegen/backends/cpu/emitter.h"

#include "codegen/backends/cpu/functions.h"
#include "codegen/kernel/emit/emitter.h"
#include "codegen/kernel/emit/llvm_pipeline.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/TypeUtilities.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
namespace LLVM = ::mlir::LLVM;
using ::mlir::Value;

// The emitter has vectorised and hoisted already, so little is left to do.
constexpr char kPasses[] =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),loop(indvars,loop-unroll-full),"
    "early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";

constexpr unsigned kStackAlignment = 64;
// Lanes that lie further apart are gathered.
constexpr int64_t kWidestShuffle = 4;
// The updates of a scatter that a part searches at a time for its own.
constexpr int64_t kUpdatesInTile = 512;

class CpuEmitter : public Emitter {
 public:
  CpuEmitter(mlir::ImplicitLocOpBuilder& builder, const Kernel& kernel,
             const CpuSchedule& schedule)
      : Emitter(builder, kernel, schedule.lane, schedule.width,
                schedule.sum_tiling),
        schedule_(schedule) {}

  void EmitFunction(const std::string& name) {
    const mlir::Type word = b_.getI64Type();
    auto function = b_.create<LLVM::LLVMFuncOp>(
        name, LLVM::LLVMFunctionType::get(
                  b_.getType<LLVM::LLVMVoidType>(),
                  {b_.getType<LLVM::LLVMPointerType>(), word, word}));
    function.setNoUnwind(true);
    // Otherwise spilled vectors may straddle cache lines.
    function.setPassthroughAttr(
        b_.getArrayAttr(b_.getStrArrayAttr({"alignstack", "64"})));
    b_.setInsertionPointToStart(function.addEntryBlock(b_));

    const Signature signature(kernel_, /*gated=*/false);
    Values words;
    for (int64_t i = 0; i < signature.word_count; ++i) {
      words.push_back(Make<LLVM::LoadOp>(
          word, Element(function.getArgument(0), word, Int(i))));
    }
    SetWords(words, signature, /*address_space=*/0);
    if (schedule_.streams) AllocateTotals();
    if (kernel_.guard != kNoExpr) owned_ = Allocate(proto::I64, kUpdatesInTile);
    HoistAll();
    For(function.getArgument(1), function.getArgument(2), 1, {},
        [&](Value task, const Values&) { return EmitTask(task), Values(); });
    b_.create<LLVM::ReturnOp>(mlir::ValueRange());
  }

 private:
  // A streamed sum keeps its subtotals where `store` writes, and the totals of
  // the task's span on the stack.
  struct StreamedSum {
    const Store* store;
    Value totals;
  };

  Value Allocate(proto::DType type, int64_t count) {
    return Make<LLVM::AllocaOp>(b_.getType<LLVM::LLVMPointerType>(),
                                MemoryType(type), Int(count), kStackAlignment);
  }

  void AllocateTotals() {
    if (schedule_.sum_tiling.loop == kNoLoop) return;
    for (const Store& store : kernel_.stores) {
      const proto::DType type = kernel_.exprs[store.value].type;
      if (!IsFloatSum(store.combiner, type)) continue;
      sums_.push_back({&store, Allocate(type, schedule_.span)});
    }
  }

  void EmitTask(Value task) {
    Value span, first_column, first_row;
    for (int loop : llvm::reverse(schedule_.order)) {
      const Value extent = CeilDivide(Extent(loop), schedule_.StepOf(loop));
      const Value digit =
          loop == schedule_.order.front() ? task : TakeDigit(task, extent);
      if (loop == lane_) {
        span = digit;
      } else if (loop == schedule_.column) {
        first_column = Mul(digit, Int(CpuSchedule::kColumnsInTask));
      } else if (loop == schedule_.stacked) {
        first_row = Mul(digit, Int(schedule_.height));
      } else {
        Bind(loop, digit);
      }
    }
    const auto rows = [&] {
      InStacks(first_row,
               [&] { span ? EmitSpan(span, first_column) : EmitPoint(); });
    };
    schedule_.row_loops == 0 ? rows() : ForEachUpdate(rows);
  }

  // Runs `body` on the stack that starts at the row `first`, or on each row of
  // an incomplete one. With no stacked loop it just runs `body`.
  void InStacks(Value first, llvm::function_ref<void()> body) {
    const int loop = schedule_.stacked;
    if (loop == kNoLoop) return body();
    const Value end = Add(first, Int(schedule_.height));
    const auto stack = [&] {
      BindStack(loop, first, schedule_.height);
      return body(), Values();
    };
    const auto rest = [&] {
      return For(first, Extent(loop), 1, {}, [&](Value row, const Values&) {
        Bind(loop, row);
        return body(), Values();
      });
    };
    const Number extent = kernel_.extents[loop];
    if (extent.is_fixed() && extent.value % schedule_.height == 0) {
      stack();
    } else {
      IfElse(Less(Extent(loop), end), rest, stack);
    }
  }

  // Runs `body` for each update of a scatter that the task owns, at each point
  // of the row loops that the task's number has not bound.
  void ForEachUpdate(llvm::function_ref<void()> body) {
    LoopSet nested = schedule_.row_loops;
    for (int loop : schedule_.order) nested &= ~SetOf(loop);
    const auto sweep = [&](LoopSet loops, llvm::function_ref<void()> inside) {
      HoistAll();
      Sweep(loops, {}, {}, [&](const Values&) { return inside(), Values(); });
    };
    const auto update = [&] { sweep(nested, body); };
    if (kernel_.guard == kNoExpr) return sweep(kernel_.inner, update);
    const int last = LoopsIn(kernel_.inner).back();
    sweep(kernel_.inner & ~SetOf(last), [&] {
      OverTiles({last, kUpdatesInTile}, {}, [&](const Values&) {
        return ForEachOwned(last, update), Values();
      });
    });
  }

  // A branch on the guard would often be mispredicted. So this first lists the
  // points of `loop` at which the guard holds, with no branch.
  void ForEachOwned(int loop, llvm::function_ref<void()> body) {
    const mlir::Type word = b_.getI64Type();
    const Value count = Iterate(loop, {Int(0)}, [&](const Values& listed) {
      b_.create<LLVM::StoreOp>(CounterOf(loop),
                               Element(owned_, word, listed[0]));
      return Values{Add(listed[0], Widen(Get(kernel_.guard)))};
    })[0];
    For(Int(0), count, 1, {}, [&](Value i, const Values&) {
      Bind(loop, Make<LLVM::LoadOp>(word, Element(owned_, word, i)));
      Define(kernel_.guard, Int(1, 1));
      return body(), Values();
    });
  }

  // The points of the lane loop in the span of that number.
  void EmitSpan(Value span, Value first_column) {
    const Number extent = kernel_.extents[lane_];
    const bool is_whole = extent.is_fixed() && extent.value <= schedule_.span;
    const Value begin = is_whole ? Int(0) : Mul(span, Int(schedule_.span));
    const Value end = Min(Add(begin, Int(schedule_.span)), Extent(lane_));
    const auto walk = [&](llvm::function_ref<void()> body) {
      return Vectorize(begin, end, {},
                       [&](const Values&) { return body(), Values(); });
    };
    const auto points = [&](const Values&) {
      HoistAll();
      return walk(
          [&] { first_column ? EmitColumns(first_column) : EmitPoint(); });
    };
    if (schedule_.streams) walk([&] { ClearAccumulators(); });
    if (sums_.empty()) {
      Sweep(schedule_.streams ? kernel_.inner : 0, {}, {}, points);
      return;
    }
    // Lets `update` change each subtotal and total of the span.
    const auto visit = [&](llvm::function_ref<void(Value&, Value&)> update) {
      return walk([&] {
        const Value column = Make<arith::SubIOp>(CounterOf(lane_), begin);
        for (const StreamedSum& sum : sums_) UpdateSum(sum, column, update);
      });
    };
    visit([](Value& zero, Value& total) { total = zero; });
    SweepInTiles(kernel_.inner, {}, {}, points, [&](const Values&) {
      return visit([&](Value& part, Value& total) { Carry(part, total); });
    });
    visit([](Value& result, Value& total) { result = total; });
  }

  void UpdateSum(const StreamedSum& sum, Value column,
                 llvm::function_ref<void(Value&, Value&)> update) {
    Value subtotal = ReadBack(*sum.store);
    const mlir::Type element = mlir::getElementTypeOrSelf(subtotal);
    const Value address = Element(sum.totals, element, column);
    const unsigned alignment = element.getIntOrFloatBitWidth() / 8;
    Value total = Make<LLVM::LoadOp>(subtotal.getType(), address, alignment);
    update(subtotal, total);
    b_.create<LLVM::StoreOp>(total, address, alignment);
    Write(*sum.store, subtotal);
  }

  void EmitColumns(Value first) {
    HoistAll();
    const Value end = Min(Add(first, Int(CpuSchedule::kColumnsInTask)),
                          Extent(schedule_.column));
    For(first, end, 1, {}, [&](Value column, const Values&) {
      Bind(schedule_.column, column);
      return EmitPoint(), Values();
    });
  }

  void ClearAccumulators() {
    for (const Store& store : kernel_.stores) {
      if (store.kind != Store::Kind::kScatter) continue;
      Write(store, Identity(store.combiner, kernel_.exprs[store.value].type));
    }
  }

  // Full vectors, then the remainder. `begin` is a multiple of the width.
  Values Vectorize(Value begin, Value end, Values carried, LoopBody body) {
    const int64_t width = schedule_.width;
    const Number extent = kernel_.extents[lane_];
    const Value whole = b_.createOrFold<arith::AndIOp>(end, Int(-width));
    if (!extent.is_fixed() || extent.value >= width) {
      carried =
          For(begin, whole, width, carried, [&](Value i, const Values& in) {
            BindLanes(i, width);
            return body(in);
          });
    }
    if (extent.is_fixed() && extent.value % width == 0) return carried;
    if (schedule_.column != kNoLoop) {
      // The remainder uses narrow vectors, to keep the code small.
      const int64_t narrow = schedule_.processor->lanes;
      return For(whole, end, narrow, carried, [&](Value i, const Values& in) {
        BindLanes(i, narrow, Make<arith::SubIOp>(end, i));
        return body(in);
      });
    }
    return If(Less(whole, end), carried, [&] {
      if (!extent.is_fixed()) {
        BindLanes(whole, width, Make<arith::SubIOp>(end, whole));
      } else if (carried.empty()) {
        BindLanes(whole, extent.value % width);
      } else {
        BindLanes(whole, width, Int(extent.value % width));
      }
      return body(carried);
    });
  }

  bool NarrowsIndices() const override { return true; }

  Values Iterate(int loop, const Values& carried, LoopBody body) override {
    if (loop != lane_) return Emitter::Iterate(loop, carried, body);
    const auto [begin, end] = RangeOf(loop);
    return Vectorize(begin, end, carried, body);
  }

  // AVX2 has no masked loads of elements narrower than a float.
  bool ShufflesLoads(int64_t stride, proto::DType type,
                     bool masked) const override {
    return stride != 0 && stride != 1 && std::abs(stride) <= kWidestShuffle &&
           (!masked || BytesOf(type) >= 4);
  }

  Value Transcendental(ScalarFunction function, mlir::ValueRange x) override {
    const InlineFunction code = EmitInline(b_, function, x);
    if (!code.result) return CallLibrary("", function, x);
    if (!code.is_partial) return code.result;
    const Value fails = Make<arith::CmpFOp>(arith::CmpFPredicate::UNO,
                                            code.result, code.result);
    const Value lanes =
        Make<LLVM::BitcastOp>(b_.getIntegerType(WidthOf(fails)), fails);
    return If(HasBits(lanes, -1), {code.result}, [&] {
      return Values{Select(fails, CallLibrary("", function, x), code.result)};
    })[0];
  }

  const CpuSchedule& schedule_;
  llvm::SmallVector<StreamedSum> sums_;
  Value owned_;  // The updates of a tile that the task's part owns.
};

}  // namespace

absl::StatusOr<std::string> CompileForCpu(const KernelRequest& request,
                                          const CpuSchedule& schedule) {
  const Machine machine{.triple = "x86_64-unknown-linux-gnu",
                        .cpu = schedule.processor->name,
                        .features = schedule.processor->features,
                        .passes = kPasses};
  return GenerateCode(
      machine, request.dump, [&](mlir::ImplicitLocOpBuilder& b) {
        CpuEmitter(b, request.kernel, schedule).EmitFunction(request.name);
      });
}

}  // namespace tarry
