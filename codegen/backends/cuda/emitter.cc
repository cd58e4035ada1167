#include "codegen/backends/cuda/emitter.h"

#include <array>
#include <string>

#include "codegen/backends/cuda/ptx.h"
#include "codegen/backends/cuda/row_emitter.h"
#include "codegen/backends/cuda/team_emitter.h"
#include "codegen/backends/cuda/vectors.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
namespace scf = ::mlir::scf;
namespace LLVM = ::mlir::LLVM;

// Loops, reductions, scatters, reductions over pairs, and transposes.
class CudaEmitter : public TeamEmitter {
 public:
  using TeamEmitter::TeamEmitter;

 private:
  void EmitBlock(Value block) override {
    if (schedule_.column != kNoLoop) return EmitPairs(block);
    if (schedule_.transpose) return EmitTile(block, *schedule_.transpose);
    RunTeam(block, [&] {
      if (!schedule_.peels || kernel_.inner != 0) return EmitRepeats();
      RunLanes(CounterOf(lane_), [&] { return EmitPoint(), Values(); });
    });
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
    if (loop != schedule_.column)
      return TeamEmitter::Iterate(loop, carried, body);
    const auto [begin, end] = RangeOf(loop);
    return For(Make<arith::SubIOp>(begin, first_staged_),
               Make<arith::SubIOp>(end, first_staged_), 1, carried,
               [&](Value cell, const Values& current) {
                 Bind(loop, Add(first_staged_, cell));
                 Unstage(schedule_.staged, columns_, cell);
                 return body(current);
               });
  }

  void RunEpilogue(llvm::function_ref<void()> stores) override {
    if (schedule_.column != kNoLoop) return When(active_, stores);
    TeamEmitter::RunEpilogue(stores);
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

  int64_t Alignment(ExprId index, proto::DType type) const override {
    if (side_ == nullptr) return TeamEmitter::Alignment(index, type);
    const LoopSet along =
        side_->runs_on
            ? SetOf(schedule_.transpose->fetch.loop) | SetOf(schedule_.lane)
            : SetOf(lane_);
    return AlignmentOf(kernel_, index, along, side_->width) * BytesOf(type);
  }

  llvm::SmallVector<LLVM::GlobalOp> columns_;
  const SharedMemoryTranspose::Side* side_ = nullptr;  // Being swept.
  Value first_staged_;  // The column at the start of shared memory.
};

}  // namespace

absl::StatusOr<std::string> CompileForCuda(const KernelRequest& request,
                                           const CudaSchedule& schedule) {
  return GeneratePtx(
      schedule.architecture, request.dump,
      [&](mlir::ImplicitLocOpBuilder& b) {
        if (schedule.turns > 0) return EmitRowKernel(b, request, schedule);
        CudaEmitter(b, request.kernel, schedule).EmitFunction(request);
      },
      /*version=*/schedule.vector_atomics ? 81 : 80);
}

}  // namespace tarry
