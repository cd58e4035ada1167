#include "codegen/kernel/ir/lanes.h"

#include <algorithm>
#include <limits>

#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry {
namespace {

using Kind = Expr::Kind;

// Costs in vector instructions.
constexpr double kAccessCost = 2;
constexpr double kHorizontalCost = 10;
// Costs for each lane.
constexpr double kGatherCost = 1;
constexpr double kScatterCost = 2.5;
// A row of this many vectors is long enough to repay its horizontal reduction.
constexpr int64_t kLongRow = 8;

double Estimate(const Kernel& kernel, int lane, const LaneModel& model) {
  const auto extent = [&](int loop) {
    const int64_t value = kernel.extents[loop].value;
    const int64_t vectors = (kernel.inner & SetOf(loop)) != 0 ? kLongRow : 1;
    return model.generic ? std::min(value, vectors * model.lanes) : value;
  };
  // How often something that depends on `free` is executed.
  const auto trips = [&](LoopSet free) {
    if (free == 0) return 0.0;
    free |= kernel.kept | ((free & kernel.inner) != 0 ? kernel.inner : 0);
    double count = 1;
    for (int loop : LoopsIn(free)) {
      count *= loop != lane ? static_cast<double>(extent(loop))
               : model.packs
                   ? static_cast<double>(extent(loop)) /
                         static_cast<double>(model.lanes)
                   : static_cast<double>(CeilDiv(extent(loop), model.lanes));
    }
    return count;
  };
  // Where stores take turns, as the parts of complex numbers do, a vector with
  // their stride takes only a shuffle more.
  const Number turns = {std::ssize(kernel.stores)};
  const auto alternates = [&](const Store& store) {
    return kernel.StrideOf(store.index, lane) == turns;
  };
  const bool shuffles = !model.packs && !model.generic && turns.value > 1 &&
                        llvm::all_of(kernel.stores, alternates);
  const auto access = [&](ExprId index, double irregular) {
    const std::optional<Number> stride = kernel.StrideOf(index, lane);
    if (stride && (stride->value == 0 || stride->value == 1))
      return kAccessCost;
    if (shuffles && stride == turns) return 2 * kAccessCost;
    const int64_t busy =
        model.packs ? model.lanes : std::min(extent(lane), model.lanes);
    return kAccessCost + irregular * static_cast<double>(busy);
  };

  double total = 0;
  for (const Expr& expr : kernel.exprs) {
    if (expr.kind == Kind::kApply) {
      total += trips(expr.free) * SignatureOf(expr.function).cost;
    } else if (expr.kind == Kind::kLoad) {
      total += trips(expr.free) * access(expr.operands[0], kGatherCost);
    } else if (expr.kind == Kind::kReduce) {
      total += trips(expr.free | expr.reduced);
      if ((expr.reduced & SetOf(lane)) != 0) {
        total += trips(expr.free) * kHorizontalCost;
      }
    }
  }
  for (const Store& store : kernel.stores) {
    total += trips(kernel.kept | (store.inner ? kernel.inner : 0)) *
             access(store.index, kScatterCost);
  }
  return total;
}

}  // namespace

int ChooseLane(const Kernel& kernel, LoopSet candidates,
               const LaneModel& model) {
  int best = kNoLoop;
  double least = std::numeric_limits<double>::infinity();
  for (int loop : LoopsIn(candidates)) {
    const double cost = Estimate(kernel, loop, model);
    if (cost <= least) best = loop, least = cost;
  }
  return best;
}

Transposition FindTransposition(const Kernel& kernel, int lane) {
  Transposition best;
  for (int loop : LoopsIn(kernel.kept & ~SetOf(lane))) {
    Transposition found{.loop = loop};
    for (auto [id, expr] : llvm::enumerate(kernel.exprs)) {
      if (expr.kind != Kind::kLoad || (expr.free & ~kernel.kept) != 0) continue;
      const std::optional<Number> along =
          kernel.StrideOf(expr.operands[0], lane);
      const std::optional<Number> across =
          kernel.StrideOf(expr.operands[0], loop);
      if (along && along->value > 1 && across && across->value == 1) {
        found.loads.push_back(static_cast<ExprId>(id));
      }
    }
    if (found.loads.size() > best.loads.size()) best = found;
  }
  return best;
}

int64_t CostOfPoint(const Kernel& kernel) {
  int64_t cost = 0;
  for (const Expr& expr : kernel.exprs)
    cost += expr.kind == Kind::kApply ? SignatureOf(expr.function).cost : 1;
  return cost;
}

double EstimateWork(const Kernel& kernel) {
  const double work = Estimate(kernel, kNoLoop, {.lanes = 1});
  // Each chunk covers only its own part of the split loop.
  return kernel.split
             ? work / static_cast<double>(
                          kernel.extents[kernel.split->chunk_loop].value)
             : work;
}

}  // namespace tarry
