#include "passes/bounds/growth.h"

#include <algorithm>
#include <set>

#include "ir/attention.h"
#include "mlir/IR/OwningOpRef.h"
#include "passes/analysis/cost.h"
#include "passes/bounds/symbols.h"

namespace tarry {
namespace {

constexpr double kBytesPerSecond = 20e9, kFlopsPerSecond = 100e9;
// Unfused, each value is written and read. Fused, about a third of them are.
constexpr double kUnfusedPasses = 2, kFusedPasses = kUnfusedPasses / 3;

// The sizes to which the flops of `op` are proportional.
Numbers SizesOfWork(mlir::Operation* op, const Symbols& symbols) {
  if (auto convolution = llvm::dyn_cast<ConvolutionOp>(op))
    return symbols.SizesOf(TensorsOf(convolution).output);
  Numbers sizes = symbols.SizesOf(op->getOperand(0));
  if (llvm::isa<DotOp>(op))
    sizes.push_back(symbols.SizesOf(op->getResult(0)).back());
  if (llvm::isa<AttentionOp>(op))
    sizes.push_back(symbols.SizesOf(op->getOperand(kAttentionKey))[1]);
  return sizes;
}

}  // namespace

Growth::Growth(mlir::func::FuncOp function) {
  mlir::OwningOpRef<mlir::func::FuncOp> copy = function.clone();
  const Symbols symbols(*copy);
  std::set<int64_t> bounded;
  const auto add = [&](const Numbers& sizes, double seconds, Seconds weights) {
    std::vector<int64_t> product;
    for (const Number factor : symbols.FactorsOf(sizes)) {
      if (factor.is_fixed()) continue;
      product.push_back(factor.symbol);
      seconds /= static_cast<double>(std::max<int64_t>(factor.value, 1));
    }
    bounded.insert(product.begin(), product.end());
    std::ranges::sort(product);
    terms_[product].fused += weights.fused * seconds;
    terms_[product].unfused += weights.unfused * seconds;
  };
  const auto add_value = [&](mlir::Value value, Seconds passes) {
    add(symbols.SizesOf(value),
        static_cast<double>(BytesOf(value)) / kBytesPerSecond, passes);
  };
  for (const mlir::Value argument : copy->getArguments())
    add_value(argument, {1, 1});
  for (mlir::Operation& op : copy->front().without_terminator()) {
    for (const mlir::Value result : op.getResults()) {
      add_value(result, llvm::isa<MovementLike>(op)
                            ? Seconds()
                            : Seconds{kFusedPasses, kUnfusedPasses});
    }
    if (const int64_t flops = FlopsOf(&op); flops > 0) {
      add(SizesOfWork(&op, symbols),
          static_cast<double>(flops) / kFlopsPerSecond, {1, 1});
    }
  }
  bounded_.assign(bounded.begin(), bounded.end());
}

Growth::Seconds Growth::At(std::span<const int64_t> values) const {
  Seconds total;
  for (const auto& [product, seconds] : terms_) {
    double scale = 1;
    for (const int64_t symbol : product)
      scale *= static_cast<double>(values[symbol]);
    total.fused += scale * seconds.fused;
    total.unfused += scale * seconds.unfused;
  }
  return total;
}

}  // namespace tarry
