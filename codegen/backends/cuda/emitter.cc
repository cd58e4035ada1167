#include "codegen/backends/cuda/emitter.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/str_cat.h"
#include "codegen/backends/cuda/ptx.h"
#include "codegen/backends/cuda/vectors.h"
#include "codegen/kernel/emit/emitter.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
namespace scf = ::mlir::scf;
namespace LLVM = ::mlir::LLVM;
namespace NVVM = ::mlir::NVVM;

constexpr int64_t kBlock = CudaSchedule::kBlock;
constexpr int64_t kWarp = CudaSchedule::kWarp;

class CudaEmitter : public Emitter {
 public:
  CudaEmitter(mlir::ImplicitLocOpBuilder& builder, const Kernel& kernel,
              const CudaSchedule& schedule)
      : Emitter(builder, kernel, schedule.lane, schedule.width,
                schedule.sum_tiling),
        schedule_(schedule),
        team_stride_(
            schedule.spread == schedule.lane ? 1 : kBlock / schedule.team) {}

  void EmitFunction(const KernelRequest& request) {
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
      words = FindMember(block, all.take_front(buffers),
                         all.drop_front(buffers), members);
      block = Make<arith::SubIOp>(block, words.pop_back_val());
    }
    SetWords(words, signature, NVVM::kGlobalMemorySpace);

    When(request.gated ? HasNoFault() : Int(1, 1), [&] {
      if (schedule_.column != kNoLoop) return EmitPairs(block);
      if (schedule_.transpose) return EmitTile(block, *schedule_.transpose);
      EmitTeam(block);
    });
    b_.create<LLVM::ReturnOp>(mlir::ValueRange());
  }

 private:
  Value Div(Value x, int64_t by) { return Make<arith::DivUIOp>(x, Int(by)); }
  Value Rem(Value x, int64_t by) { return Make<arith::RemUIOp>(x, Int(by)); }
  void Barrier() { b_.create<NVVM::Barrier0Op>(); }

  // Gives the arguments of the member of a horizontal fusion that `block` runs.
  // It is found by bisection on the last integer of each, its first block.
  Values FindMember(Value block, mlir::ValueRange buffers,
                    mlir::ValueRange integers, int64_t members) {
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

  Value StepsOf(int loop) {
    return CeilDivide(Extent(loop), schedule_.StepOf(loop));
  }

  // Binds the loops to the first point that team number `position` covers.
  void BindTeam(Value position) {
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

  void EmitTeam(Value block) {
    const Value threads = schedule_.FewestThreads() == 0
                              ? Int(kBlock)
                              : Widen(Make<NVVM::BlockDimXOp>(b_.getI32Type()));
    Value teams = Int(1);
    for (int loop : schedule_.order) teams = Mul(teams, StepsOf(loop));
    member_ = Rem(Div(thread_, team_stride_), schedule_.team);
    const Value team = Add(Mul(block, Div(threads, schedule_.team)),
                           team_stride_ == 1 ? Div(thread_, schedule_.team)
                                             : Rem(thread_, team_stride_));
    active_ = Less(team, teams);
    if (schedule_.team == 1) {
      return When(active_, [&] { BindTeam(team), EmitRepeats(); });
    }
    // Idle teams must reach the barriers too, so they run empty loops.
    BindTeam(Select(active_, team, Int(0)));
    EmitPoint();
  }

  void EmitRepeats() {
    const int loop = schedule_.repeated;
    if (loop == kNoLoop) return EmitPoint();
    const Value begin = CounterOf(loop);
    Unbind(loop);
    HoistAll();
    For(begin, Min(Add(begin, Int(schedule_.repeats)), Extent(loop)), 1, {},
        [&](Value counter, const Values&) {
          Bind(loop, counter);
          return EmitPoint(), Values();
        });
  }

  // Threads past the last row duplicate it, since they must help to fetch.
  void EmitPairs(Value block) {
    BindTeam(block);
    const Value row = Add(CounterOf(lane_), thread_);
    active_ = Less(row, Extent(lane_));
    Bind(lane_, Min(row, Add(Extent(lane_), Int(-1))));
    for (ExprId id : schedule_.staged) {
      columns_.push_back(
          Shared(schedule_.tile * BytesOf(kernel_.exprs[id].type)));
    }
    EmitPoint();
  }

  Values RunPass(LoopSet loops, const Values& carried, LoopBody walk) override {
    if ((loops & SetOf(schedule_.column)) == 0) return walk(carried);
    return OverTiles({schedule_.column, schedule_.tile}, carried,
                     [&](const Values& current) {
                       FetchColumns();
                       return walk(current);
                     });
  }

  void FetchColumns() {
    const auto [begin, end] = RangeOf(schedule_.column);
    first_staged_ = begin;
    const Value column = Add(begin, thread_);
    Barrier();  // Others may still be reading the last tile.
    When(Less(column, end), [&] {
      Bind(schedule_.column, column);
      Stage(schedule_.staged, columns_, thread_);
    });
    Barrier();
  }

  // Store to and load from shared memory. `cells` has an index for each lane.
  void Stage(llvm::ArrayRef<ExprId> ids, llvm::ArrayRef<LLVM::GlobalOp> arrays,
             Value cells) {
    for (auto [id, array] : llvm::zip(ids, arrays)) {
      const Value all = ToMemory(kernel_.exprs[id].type, Get(id));
      for (int64_t lane = 0; lane < WidthOf(cells); ++lane) {
        const Value x = Lane(all, lane);
        b_.create<LLVM::StoreOp>(
            x, SharedElement(array, x.getType(), Lane(cells, lane)));
      }
    }
  }

  void Unstage(llvm::ArrayRef<ExprId> ids,
               llvm::ArrayRef<LLVM::GlobalOp> arrays, Value cells) {
    for (auto [id, array] : llvm::zip(ids, arrays)) {
      const proto::DType dtype = kernel_.exprs[id].type;
      const mlir::Type type = MemoryType(dtype);
      Define(id, FromMemory(dtype, PerLane(cells, [&](mlir::ValueRange cell) {
                              return Make<LLVM::LoadOp>(
                                  type, SharedElement(array, type, cell[0]));
                            })));
    }
  }

  Values Iterate(int loop, const Values& carried, LoopBody body) override {
    if (loop == schedule_.column) {
      const auto [begin, end] = RangeOf(loop);
      return For(Make<arith::SubIOp>(begin, first_staged_),
                 Make<arith::SubIOp>(end, first_staged_), 1, carried,
                 [&](Value cell, const Values& current) {
                   Bind(loop, Add(first_staged_, cell));
                   Unstage(schedule_.staged, columns_, cell);
                   return body(current);
                 });
    }
    if (loop != schedule_.spread) return Emitter::Iterate(loop, carried, body);
    const int64_t width = loop == lane_ ? schedule_.width : 1;
    const auto [begin, end] = RangeOf(loop);
    return For(Add(begin, Mul(member_, Int(width))),
               Select(active_, end, Int(0)), schedule_.PointsPerTurn(), carried,
               [&](Value counter, const Values& current) {
                 Bind(loop, counter);
                 return body(current);
               });
  }

  // Every member of the team ends with the same total.
  Value Complete(const Expr& reduction, Value part) override {
    const auto combine = [&](Value a, Value b) {
      return Combine(reduction.combiner, reduction.type, a, b);
    };
    const int64_t reach = team_stride_ * schedule_.team;
    if (schedule_.team == 1) return part;
    for (int64_t step = team_stride_; step < std::min(reach, kWarp);
         step *= 2) {
      part = combine(part, PerLane(part, [&](mlir::ValueRange x) {
                       return Exchange(x[0], step);
                     }));
    }
    if (reach <= kWarp) return part;

    if (!partials_) partials_ = Shared(kBlock * schedule_.width * 8);
    part = ToMemory(reduction.type, part);
    const mlir::Type type = part.getType();
    b_.create<LLVM::StoreOp>(part, SharedElement(partials_, type, thread_));
    Barrier();
    const Value first =
        Add(Mul(Div(thread_, reach), Int(reach)), Rem(thread_, kWarp));
    const auto part_of = [&](Value warp) {
      const Value address = SharedElement(partials_, type, Add(first, warp));
      return FromMemory(reduction.type, Make<LLVM::LoadOp>(type, address));
    };
    const Value total = For(Int(kWarp), Int(reach), kWarp, {part_of(Int(0))},
                            [&](Value warp, const Values& sum) {
                              return Values{combine(sum[0], part_of(warp))};
                            })[0];
    // Unrolled, this loop would take more registers than everything else.
    if (WidthOf(total) > 1) KeepRolled(total.getDefiningOp());
    Barrier();
    return total;
  }

  // A butterfly shuffle: the `x` of the thread whose number is this one's XOR
  // `step`.
  Value Exchange(Value x, int64_t step) {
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
        type,
        PerLane(Make<LLVM::BitcastOp>(WithWidth(i32, words), x), shuffle));
  }

  void RunEpilogue(llvm::function_ref<void()> stores) override {
    if (schedule_.column != kNoLoop) return When(active_, stores);
    if (schedule_.team == 1) return stores();
    // Other threads may not yet have read what these stores overwrite.
    Barrier();
    When(Make<arith::AndIOp>(active_, Less(member_, Int(1))), stores);
  }

  void EmitTile(Value block, const SharedMemoryTranspose& transpose) {
    BindTeam(block);
    const auto tiles = llvm::map_to_vector(transpose.loads, [&](ExprId id) {
      return Shared(transpose.cells() * BytesOf(kernel_.exprs[id].type));
    });
    SweepTile(transpose.fetch, transpose.finish, {1, transpose.pitch()},
              [&](Value cells) { Stage(transpose.loads, tiles, cells); });
    Barrier();
    SweepTile(transpose.finish, transpose.fetch, {transpose.pitch(), 1},
              [&](Value cells) {
                Unstage(transpose.loads, tiles, cells);
                EmitPoint();
              });
  }

  // Distributes the tile over the threads in lines along `side`. `strides` are
  // those of shared memory, along and across the lines.
  void SweepTile(const SharedMemoryTranspose::Side& side,
                 const SharedMemoryTranspose::Side& other,
                 std::array<int64_t, 2> strides,
                 llvm::function_ref<void(Value cells)> body) {
    lane_ = side.loop;
    side_ = &side;
    const Value first = CounterOf(side.loop), top = CounterOf(other.loop);
    const Value lines =
        Min(Int(other.size), Make<arith::SubIOp>(Extent(other.loop), top));
    const auto visit = [&](Value position) {
      // Within a tile, 32 bits are enough, and divide faster.
      Value line = Narrow(position);
      if (side.width > 1) {
        const auto lanes = llvm::seq(static_cast<int32_t>(side.width));
        line = Add(Splat(line, side.width),
                   Make<arith::ConstantOp>(
                       b_.getI32VectorAttr(llvm::to_vector(lanes))));
      }
      const Value point = TakeDigit(line, IntLike(line, side.size));
      const Value down = Widen(Lane(line, 0));
      const Value along = Add(first, Widen(Lane(point, 0)));
      When(Make<arith::AndIOp>(Less(down, lines), Less(along, Extent(lane_))),
           [&] {
             Bind(other.loop, side.runs_on ? top : Add(top, down));
             BindLanes(side.runs_on ? position : along, side.width);
             body(Add(Mul(point, IntLike(point, strides[0])),
                      Mul(line, IntLike(line, strides[1]))));
           });
    };
    For(Int(0), Int(side.size * other.size), kBlock * side.width, {},
        [&](Value start, const Values&) {
          return visit(Add(start, Mul(thread_, Int(side.width)))), Values();
        });
  }

  LLVM::GlobalOp Shared(int64_t bytes) {
    return mlir::OpBuilder(function_).create<LLVM::GlobalOp>(
        b_.getLoc(), LLVM::LLVMArrayType::get(b_.getI8Type(), bytes),
        /*isConstant=*/false, LLVM::Linkage::Internal,
        absl::StrCat("shared", shared_count_++), /*value=*/mlir::Attribute(),
        /*alignment=*/64, NVVM::kSharedMemorySpace);
  }

  Value SharedElement(LLVM::GlobalOp array, mlir::Type type, Value index) {
    return Element(Make<LLVM::AddressOfOp>(array), type, index);
  }

  void Scatter(const Store& store) override {
    const proto::DType type = kernel_.exprs[store.value].type;
    const Value address = Address(store.buffer, type, store.index);
    const Value update = Get(store.value);
    if (schedule_.vector_atomics) {
      Assemble(b_, "red.global.add.v4.f32 [$0], {$1, $2, $3, $4};",
               /*result=*/nullptr,
               {address, Lane(update, 0), Lane(update, 1), Lane(update, 2),
                Lane(update, 3)});
      return;
    }
    constexpr auto kRelaxed = LLVM::AtomicOrdering::monotonic;
    if (store.combiner == Combiner::kAdd && BytesOf(type) >= 4) {
      b_.create<LLVM::AtomicRMWOp>(
          IsFloat(type) ? LLVM::AtomicBinOp::fadd : LLVM::AtomicBinOp::add,
          address, update, kRelaxed);
      return;
    }
    // Every other combiner is a compare-and-swap loop.
    const mlir::Type bits = b_.getIntegerType(8 * BytesOf(type));
    b_.create<scf::WhileOp>(
        bits, Make<LLVM::LoadOp>(bits, address),
        [&](mlir::OpBuilder&, mlir::Location, mlir::ValueRange seen) {
          const Value old = FromMemory(
              type, Make<arith::BitcastOp>(MemoryType(type), seen[0]));
          const Value wanted = Make<arith::BitcastOp>(
              bits, ToMemory(type, Combine(store.combiner, type, old, update)));
          const Value found = Make<LLVM::ExtractValueOp>(
              Make<LLVM::AtomicCmpXchgOp>(address, seen[0], wanted, kRelaxed,
                                          kRelaxed),
              llvm::ArrayRef<int64_t>{0});
          b_.create<scf::ConditionOp>(
              Make<arith::CmpIOp>(arith::CmpIPredicate::ne, found, seen[0]),
              found);
        },
        [&](mlir::OpBuilder&, mlir::Location, mlir::ValueRange found) {
          b_.create<scf::YieldOp>(found);
        });
  }

  // A bf16x2 whose low half is zero has the bits of the rounded f32.
  Value RoundToBf16(Value x) override {
    if (CapabilityOf(schedule_.architecture) < 80) {
      return Emitter::RoundToBf16(x);
    }
    return PerLane(x, [&](mlir::ValueRange lane) {
      const Value pair =
          Assemble(b_, "cvt.rn.bf16x2.f32 $0, $1, $2;", b_.getI32Type(),
                   {lane[0], FloatLike(lane[0], 0)});
      return Make<arith::BitcastOp>(b_.getF32Type(), pair);
    });
  }

  // `ChooseWidth` ensures that a condition is the same in all lanes.
  Value Guard(Value condition) override { return Lane(condition, 0); }

  int64_t Alignment(ExprId index, proto::DType type) const override {
    LoopSet along = SetOf(lane_);
    if (side_ != nullptr && side_->runs_on) {
      along = SetOf(schedule_.transpose->fetch.loop) | SetOf(schedule_.lane);
    }
    const int64_t width = side_ != nullptr ? side_->width : schedule_.width;
    return AlignmentOf(kernel_, index, along, width) * BytesOf(type);
  }

  Value Transcendental(ScalarFunction function, mlir::ValueRange x) override {
    return CallLibrary("__nv_", function, x);
  }

  const CudaSchedule& schedule_;
  const int64_t team_stride_;  // Between the thread numbers of its members.
  LLVM::LLVMFuncOp function_;
  LLVM::GlobalOp partials_;
  llvm::SmallVector<LLVM::GlobalOp> columns_;
  int shared_count_ = 0;
  const SharedMemoryTranspose::Side* side_ = nullptr;  // Being swept.
  Value thread_, member_, active_;
  Value first_staged_;  // The column at the start of shared memory.
};

}  // namespace

absl::StatusOr<std::string> CompileForCuda(const KernelRequest& request,
                                           const CudaSchedule& schedule) {
  return GeneratePtx(
      schedule.architecture, request.dump,
      [&](mlir::ImplicitLocOpBuilder& b) {
        CudaEmitter(b, request.kernel, schedule).EmitFunction(request);
      },
      /*version=*/schedule.vector_atomics ? 81 : 80);
}

}  // namespace tarry
