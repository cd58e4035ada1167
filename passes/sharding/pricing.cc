#include "passes/sharding/pricing.h"

#include <compare>
#include <vector>

#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/cost.h"
#include "passes/sharding/cost.h"

namespace tarry::sharding {
namespace {

using ::mlir::Value;

struct Price {
  double oversized_bytes = 0;
  double seconds = 0;

  auto operator<=>(const Price&) const = default;
};

class OpPricer {
 public:
  OpPricer(const SplitPricer& pricer, mlir::Operation* op,
           const IterationSpace& space, llvm::ArrayRef<IndexSplit> selected,
           OpSplit usual)
      : pricer_(pricer),
        mesh_(pricer.plan.mesh),
        op_(op),
        space_(space),
        selected_(selected),
        usual_(usual) {}

  // Every one but the first two spans the mesh, since a library may round
  // differently on two devices that should agree.
  std::vector<OpSplit> Candidates() const {
    std::vector<OpSplit> candidates = {usual_, OpSplit()};
    const bool has_two_axes =
        mesh_.sizes[kHostAxis] > 1 && mesh_.sizes[kDeviceAxis] > 1;
    for (const int64_t inner : llvm::seq(std::ssize(space_.extents))) {
      for (const int64_t outer : llvm::seq(std::ssize(space_.extents))) {
        if (outer == inner || has_two_axes)
          candidates.push_back({{SplitOf(outer), SplitOf(inner)}});
      }
    }
    return candidates;
  }

  Price PriceOf(const OpSplit& split) const {
    Price price;
    double share = 1;
    const auto touch = [&](Value tensor, const Sharding& sharding) {
      const double own = pricer_.plan.ShareOf(tensor, sharding, kBusiest);
      share = std::min(share, own);
      // A lookup reads few rows of its table.
      if (!llvm::isa<GatherOp>(op_))
        price.seconds += own * MemorySeconds(tensor, pricer_.speeds);
    };
    for (auto [operand, indices] :
         llvm::zip(op_->getOperands(), space_.operands)) {
      const Sharding wanted = split.ShardingOf(operand, indices, mesh_);
      const Sharding held = pricer_.plan.yielded.lookup(operand).sharding;
      touch(operand, wanted);
      AddMove(operand, {held}, wanted, price);
    }
    for (mlir::OpResult result : op_->getResults()) {
      const Distribution yield = split.YieldOf(result, space_, mesh_);
      touch(result, yield.sharding);
      AddMove(result, yield, DestinationOf(result, split, yield), price);
    }
    price.seconds += share * ArithmeticSeconds(op_, pricer_.speeds);
    return price;
  }

 private:
  // Cuts `index` where one of the op's tensors is cut already, if one is.
  IndexSplit SplitOf(int64_t index) const {
    const auto from = [&](mlir::ValueRange tensors,
                          llvm::ArrayRef<Shape> indices) -> IndexSplit {
      for (auto [tensor, own] : llvm::zip(tensors, indices)) {
        const auto home = pricer_.homes.of_value.find(tensor);
        const Sharding held =
            home != pricer_.homes.of_value.end()
                ? home->second.sharding
                : pricer_.plan.yielded.lookup(tensor).sharding;
        const OpSplit split =
            OpSplit::Giving(held, tensor, own, space_).value_or(OpSplit());
        for (const IndexSplit along_axis : split.by_axis) {
          if (along_axis.index == index) return along_axis;
        }
      }
      return {};
    };
    if (IndexSplit split = from(op_->getResults(), space_.results))
      return split;
    if (IndexSplit split = from(op_->getOperands(), space_.operands))
      return split;
    for (const IndexSplit split : selected_) {
      if (split.index == index) return split;
    }
    return {index, space_.extents[index]};
  }

  // The sharding in which the readers of `result` will want it.
  Sharding DestinationOf(mlir::OpResult result, const OpSplit& split,
                         const Distribution& yield) const {
    const auto home = pricer_.homes.of_value.find(result);
    if (home != pricer_.homes.of_value.end()) return home->second.sharding;
    const bool is_selected = llvm::any_of(selected_, [&](IndexSplit along) {
      return llvm::all_of(split.by_axis, [&](IndexSplit own) {
        return own.index == along.index && own.pieces == along.pieces;
      });
    });
    if (is_selected && !yield.partial) return yield.sharding;
    return usual_.YieldOf(result, space_, mesh_).sharding;
  }

  void AddMove(Value tensor, const Distribution& from, const Sharding& to,
               Price& price) const {
    if (!from.partial && pricer_.plan.Coincide(tensor, from.sharding, to))
      return;
    const auto home = pricer_.homes.of_value.find(tensor);
    for (const Transfer& transfer : Reshard(mesh_, from, to)) {
      const TransferCost cost =
          CostOf(pricer_.plan, tensor, transfer, pricer_.speeds);
      if (home == pricer_.homes.of_value.end()) {
        price.seconds += cost.seconds + cost.latency_seconds;
        continue;
      }
      // State travels in buckets, so its latency is shared.
      price.seconds +=
          cost.seconds / pricer_.homes.ApplicationsOf(home->second);
      if (transfer.kind != Transfer::kAllToAll &&
          cost.bytes > static_cast<double>(pricer_.most_gathered_bytes))
        price.oversized_bytes += cost.bytes;
    }
  }

  const SplitPricer& pricer_;
  const DeviceMesh& mesh_;
  mlir::Operation* op_;
  const IterationSpace& space_;
  const llvm::ArrayRef<IndexSplit> selected_;
  const OpSplit usual_;
};

}  // namespace

OpSplit SplitPricer::Cheapest(mlir::Operation* op, const IterationSpace& space,
                              llvm::ArrayRef<IndexSplit> selected,
                              OpSplit usual) const {
  const OpPricer pricer(*this, op, space, selected, usual);
  return std::ranges::min(pricer.Candidates(), {}, [&](const OpSplit& split) {
    return pricer.PriceOf(split);
  });
}

}  // namespace tarry::sharding
