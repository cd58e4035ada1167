#include "codegen/backends/cuda/row_emitter.h"

#include <cstdint>

#include "codegen/backends/cuda/team_emitter.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
namespace LLVM = ::mlir::LLVM;

class RowEmitter : public TeamEmitter {
 public:
  using TeamEmitter::TeamEmitter;

 private:
  void EmitBlock(Value block) override {
    const auto emit_row = [&] { FetchRow(), EmitPoint(); };
    if (schedule_.block_loop == kNoLoop) return RunTeam(block, emit_row);

    StartColumnSums();
    const Value blocks = Extent(schedule_.block_loop);
    const Value batches = CeilDivide(CountTeams(), kBlock / schedule_.team);
    const Value rounds = Make<arith::DivUIOp>(
        Make<arith::SubIOp>(Add(batches, blocks), Add(block, Int(1))), blocks);
    For(Int(0), rounds, 1, {}, [&](Value round, const Values&) {
      return RunTeam(Add(Mul(round, blocks), block), emit_row), Values();
    });
    Bind(schedule_.block_loop, block);
    FinishColumnSums();
  }

  // The first column that this thread takes in `turn`.
  Value ColumnOf(int64_t turn) {
    return Add(Mul(Rem(thread_, schedule_.team), Int(schedule_.width)),
               Int(turn * schedule_.PointsPerTurn()));
  }

  // Threads past the end of the row repeat its last vector. With no branch, all
  // the loads are in flight at once.
  void FetchRow() {
    const Value last = Add(Extent(lane_), Int(-schedule_.width));
    row_.assign(schedule_.turns, {});
    for (int64_t turn = 0; turn < schedule_.turns; ++turn) {
      Scoped([&] {
        Bind(lane_, Min(ColumnOf(turn), last));
        for (ExprId id : schedule_.resident) row_[turn].push_back(Get(id));
      });
    }
  }

  Values Iterate(int loop, const Values& carried, LoopBody body) override {
    if (loop != lane_) return TeamEmitter::Iterate(loop, carried, body);
    const Value end = Select(active_, Extent(lane_), Int(0));
    Values current = carried;
    for (turn_ = 0; turn_ < schedule_.turns; ++turn_) {
      const Value column = ColumnOf(turn_);
      current = If(Less(column, end), current, [&] {
        Bind(lane_, column);
        for (auto [id, value] : llvm::zip(schedule_.resident, row_[turn_]))
          Define(id, value);
        return body(current);
      });
    }
    return current;
  }

  mlir::Type SumType() { return WithWidth(b_.getF32Type(), schedule_.width); }

  // The sums are variables, which LLVM turns into registers.
  void StartColumnSums() {
    auto entry = mlir::ImplicitLocOpBuilder::atBlockBegin(
        b_.getLoc(), &function_.getBody().front());
    const Value one = entry.create<LLVM::ConstantOp>(entry.getI32Type(), 1);
    const Value zero = Splat(Identity(Combiner::kAdd, proto::F32),  //
                             schedule_.width);
    for (const Store& store : kernel_.stores) {
      if (store.kind != Store::Kind::kColumnSum) continue;
      for (int64_t turn = 0; turn < schedule_.turns; ++turn) {
        const Value sum = entry.create<LLVM::AllocaOp>(
            entry.getType<LLVM::LLVMPointerType>(), SumType(), one);
        b_.create<LLVM::StoreOp>(zero, sum);
        sums_[store.buffer].push_back(sum);
      }
    }
  }

  void Scatter(const Store& store) override {
    const Value sum = sums_[store.buffer][turn_];
    b_.create<LLVM::StoreOp>(
        Combine(Combiner::kAdd, proto::F32, Make<LLVM::LoadOp>(SumType(), sum),
                Splat(Get(store.value), schedule_.width)),
        sum);
  }

  // Adds up the sums of the block's teams. The first team writes them.
  void FinishColumnSums() {
    const Threads teams = {.size = kBlock / schedule_.team,
                           .stride = schedule_.team};
    const Value end =
        Select(Less(thread_, Int(schedule_.team)), Extent(lane_), Int(0));
    for (const Store& store : kernel_.stores) {
      if (store.kind != Store::Kind::kColumnSum) continue;
      for (int64_t turn = 0; turn < schedule_.turns; ++turn) {
        const Value total = CombineAcross(
            teams, Combiner::kAdd, proto::F32,
            Make<LLVM::LoadOp>(SumType(), sums_[store.buffer][turn]));
        const Value column = ColumnOf(turn);
        When(Less(column, end), [&] {
          Bind(lane_, column);
          Write(store, total);
        });
      }
    }
  }

  llvm::SmallVector<Values> row_;         // By turn: the resident values.
  llvm::DenseMap<int32_t, Values> sums_;  // By buffer, and then by turn.
  int64_t turn_ = 0;
};

}  // namespace

void EmitRowKernel(mlir::ImplicitLocOpBuilder& builder,
                   const KernelRequest& request, const CudaSchedule& schedule) {
  RowEmitter(builder, request.kernel, schedule).EmitFunction(request);
}

}  // namespace tarry
