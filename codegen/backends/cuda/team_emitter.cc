#include "codegen/backends/cuda/team_emitter.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "codegen/backends/cuda/ptx.h"
#include "codegen/backends/cuda/vectors.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace tarry {

namespace arith = ::mlir::arith;
namespace LLVM = ::mlir::LLVM;
namespace NVVM = ::mlir::NVVM;
using ::mlir::Value;

TeamEmitter::TeamEmitter(mlir::ImplicitLocOpBuilder& builder,
                         const Kernel& kernel, const CudaSchedule& schedule)
    : Emitter(builder, kernel, schedule.lane, schedule.width,
              schedule.sum_tiling),
      schedule_(schedule),
      team_{.size = schedule.team,
            .stride =
                schedule.spread == schedule.lane ? 1 : kBlock / schedule.team} {
}

void TeamEmitter::EmitFunction(const KernelRequest& request) {
  const Signature signature(kernel_, request.gated);
  const int64_t members = request.members;
  function_ = StartKernel(
      b_, request.name,
      members * (signature.word_count + (members > 1 ? 1 : 0)), kBlock);
  thread_ = Widen(Make<NVVM::ThreadIdXOp>(b_.getI32Type()));
  Value block = Widen(Make<NVVM::BlockIdXOp>(b_.getI32Type()));
  Values words(function_.getArguments());
  if (members > 1) {
    const mlir::ValueRange all = function_.getArguments();
    const int64_t buffers = members * signature.first_integer;
    words = FindMember(block, all.take_front(buffers), all.drop_front(buffers),
                       members);
    block = Make<arith::SubIOp>(block, words.pop_back_val());
  }
  SetWords(words, signature, NVVM::kGlobalMemorySpace);

  When(request.gated ? HasNoFault() : Int(1, 1), [&] { EmitBlock(block); });
  b_.create<LLVM::ReturnOp>(mlir::ValueRange());
}

Value TeamEmitter::Div(Value x, int64_t by) {
  return Make<arith::DivUIOp>(x, Int(by));
}

Value TeamEmitter::Rem(Value x, int64_t by) {
  return Make<arith::RemUIOp>(x, Int(by));
}

void TeamEmitter::Barrier() { b_.create<NVVM::Barrier0Op>(); }

// Gives the arguments of the member of a horizontal fusion that `block` runs.
// It is found by bisection on the last integer of each, its first block.
Emitter::Values TeamEmitter::FindMember(Value block, mlir::ValueRange buffers,
                                        mlir::ValueRange integers,
                                        int64_t members) {
  if (members == 1) {
    return llvm::to_vector_of<Value>(llvm::concat<Value>(buffers, integers));
  }
  const int64_t low = members / 2;
  const int64_t low_buffers = std::ssize(buffers) / members * low;
  const int64_t each = std::ssize(integers) / members;
  return IfElse(
      Less(block, integers[each * (low + 1) - 1]),
      [&] {
        return FindMember(block, buffers.take_front(low_buffers),
                          integers.take_front(each * low), low);
      },
      [&] {
        return FindMember(block, buffers.drop_front(low_buffers),
                          integers.drop_front(each * low), members - low);
      });
}

Value TeamEmitter::StepsOf(int loop) {
  return CeilDivide(Extent(loop), schedule_.StepOf(loop));
}

Value TeamEmitter::CountTeams() {
  Value teams = Int(1);
  for (int loop : schedule_.order) teams = Mul(teams, StepsOf(loop));
  return teams;
}

void TeamEmitter::BindTeam(Value position) {
  const auto narrow = [&](Value x) { return schedule_.wide ? x : Narrow(x); };
  position = narrow(position);
  for (int loop : llvm::reverse(schedule_.order)) {
    Value digit = loop == schedule_.order.front()
                      ? position
                      : TakeDigit(position, narrow(StepsOf(loop)));
    if (!schedule_.wide) digit = Widen(digit);
    Bind(loop, Mul(digit, Int(schedule_.StepOf(loop))));
  }
}

void TeamEmitter::RunTeam(Value block, llvm::function_ref<void()> body) {
  const Value threads = schedule_.FewestThreads() == 0
                            ? Int(kBlock)
                            : Widen(Make<NVVM::BlockDimXOp>(b_.getI32Type()));
  member_ = Rem(Div(thread_, team_.stride), team_.size);
  const Value team = Add(Mul(block, Div(threads, team_.size)),
                         team_.stride == 1 ? Div(thread_, team_.size)
                                           : Rem(thread_, team_.stride));
  active_ = Less(team, CountTeams());
  if (team_.size == 1) return When(active_, [&] { BindTeam(team), body(); });
  // Idle teams must reach the barriers too, so they run empty loops.
  BindTeam(Select(active_, team, Int(0)));
  body();
}

Emitter::Values TeamEmitter::RunLanes(Value counter,
                                      llvm::function_ref<Values()> body) {
  const auto run = [&](Value active) {
    BindLanes(counter, schedule_.width, active);
    return body();
  };
  if (!schedule_.peels) return run(nullptr);
  const Value left = Make<arith::SubIOp>(Extent(lane_), counter);
  return IfElse(
      Less(left, Int(schedule_.width)), [&] { return run(left); },
      [&] { return run(nullptr); });
}

Emitter::Values TeamEmitter::Iterate(int loop, const Values& carried,
                                     LoopBody body) {
  if (loop != schedule_.spread) return Emitter::Iterate(loop, carried, body);
  const int64_t width = loop == lane_ ? schedule_.width : 1;
  const auto [begin, end] = RangeOf(loop);
  return For(Add(begin, Mul(member_, Int(width))), Select(active_, end, Int(0)),
             schedule_.PointsPerTurn(), carried,
             [&](Value counter, const Values& current) {
               if (loop == lane_)
                 return RunLanes(counter, [&] { return body(current); });
               Bind(loop, counter);
               return body(current);
             });
}

Value TeamEmitter::Complete(const Expr& reduction, Value part) {
  return CombineAcross(team_, reduction.combiner, reduction.type, part);
}

Value TeamEmitter::CombineAcross(Threads threads, Combiner combiner,
                                 proto::DType type, Value part) {
  const auto combine = [&](Value a, Value b) {
    return Combine(combiner, type, a, b);
  };
  const int64_t reach = threads.stride * threads.size;
  if (threads.size == 1) return part;
  for (int64_t step = threads.stride; step < std::min(reach, kWarp);
       step *= 2) {
    part = combine(part, PerLane(part, [&](mlir::ValueRange x) {
                     return Exchange(x[0], step);
                   }));
  }
  if (reach <= kWarp) return part;

  if (!partials_) partials_ = Shared(kBlock * schedule_.width * 8);
  part = ToMemory(type, part);
  const mlir::Type stored = part.getType();
  b_.create<LLVM::StoreOp>(part, SharedElement(partials_, stored, thread_));
  Barrier();
  const int64_t step = std::max(threads.stride, kWarp);
  const Value first =
      Add(Mul(Div(thread_, reach), Int(reach)), Rem(thread_, step));
  const auto part_at = [&](Value offset) {
    const Value address = SharedElement(partials_, stored, Add(first, offset));
    return FromMemory(type, Make<LLVM::LoadOp>(stored, address));
  };
  const Value total = For(Int(step), Int(reach), step, {part_at(Int(0))},
                          [&](Value offset, const Values& sum) {
                            return Values{combine(sum[0], part_at(offset))};
                          })[0];
  // Unrolled, this loop would take more registers than everything else.
  if (WidthOf(total) > 1) KeepRolled(total.getDefiningOp());
  Barrier();
  return total;
}

// A butterfly shuffle: the `x` of the thread whose number is this one's XOR
// `step`.
Value TeamEmitter::Exchange(Value x, int64_t step) {
  const mlir::Type i32 = b_.getI32Type(), type = x.getType();
  const auto shuffle = [&](mlir::ValueRange word) {
    return Make<NVVM::ShflOp>(i32, Int(-1, 32), word[0], Int(step, 32),
                              Int(kWarp - 1, 32), NVVM::ShflKind::bfly,
                              mlir::UnitAttr());
  };
  const int64_t words = type.getIntOrFloatBitWidth() / 32;
  if (words == 0) {
    return Make<arith::TruncIOp>(type, shuffle(Make<arith::ExtUIOp>(i32, x)));
  }
  return Make<LLVM::BitcastOp>(
      type, PerLane(Make<LLVM::BitcastOp>(WithWidth(i32, words), x), shuffle));
}

void TeamEmitter::RunEpilogue(llvm::function_ref<void()> stores) {
  if (team_.size == 1) return stores();
  // Other threads may not yet have read what these stores overwrite.
  Barrier();
  When(Make<arith::AndIOp>(active_, Less(member_, Int(1))), stores);
}

LLVM::GlobalOp TeamEmitter::Shared(int64_t bytes) {
  return mlir::OpBuilder(function_).create<LLVM::GlobalOp>(
      b_.getLoc(), LLVM::LLVMArrayType::get(b_.getI8Type(), bytes),
      /*isConstant=*/false, LLVM::Linkage::Internal,
      absl::StrCat("shared", shared_count_++), /*value=*/mlir::Attribute(),
      /*alignment=*/64, NVVM::kSharedMemorySpace);
}

Value TeamEmitter::SharedElement(LLVM::GlobalOp array, mlir::Type type,
                                 Value index) {
  return Element(Make<LLVM::AddressOfOp>(array), type, index);
}

// A bf16x2 whose low half is zero has the bits of the rounded f32.
Value TeamEmitter::RoundToBf16(Value x) {
  if (CapabilityOf(schedule_.architecture) < 80) return Emitter::RoundToBf16(x);
  return PerLane(x, [&](mlir::ValueRange lane) {
    const Value pair =
        Assemble(b_, "cvt.rn.bf16x2.f32 $0, $1, $2;", b_.getI32Type(),
                 {lane[0], FloatLike(lane[0], 0)});
    return Make<arith::BitcastOp>(b_.getF32Type(), pair);
  });
}

// `ChooseWidth` ensures that a condition is the same in all lanes.
Value TeamEmitter::Guard(Value condition) { return Lane(condition, 0); }

int64_t TeamEmitter::Alignment(ExprId index, proto::DType type) const {
  return AlignmentOf(kernel_, index, SetOf(lane_), schedule_.width) *
         BytesOf(type);
}

Value TeamEmitter::Transcendental(ScalarFunction function, mlir::ValueRange x) {
  return CallLibrary("__nv_", function, x);
}

}  // namespace tarry
