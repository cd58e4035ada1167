#include "passes/implicit/blocks.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "ir/iteration_space.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/expand.h"
#include "passes/graph_builder.h"
#include "passes/implicit/analysis.h"
#include "support/math.h"
#include "support/recompute.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

constexpr int64_t kOpaque = IterationSpace::kOpaque;

// Small blocks stay nearer the cores, but each adds its ops to the graph.
constexpr int64_t kLeastBlockBytes = int64_t{16} << 20;
constexpr int64_t kWantedBlocks = 64;
constexpr int64_t kMostBlocks = 1024;

class Blocker {
 public:
  Blocker(mlir::Block& block, int64_t storable_bytes)
      : block_(block),
        storable_bytes_(storable_bytes),
        repeatable_(ImplicitValues::ByAnyMeans(block, storable_bytes)),
        b_(block.getParentOp()->getContext()) {}

  int64_t Run() {
    if (repeatable_.empty()) return 0;
    const auto implicit = ImplicitValues::ForKernels(block_, storable_bytes_);
    std::vector<Operation*> readers;
    for (Operation& op : block_.without_terminator()) {
      int64_t bytes = 0;
      for (Value operand : op.getOperands()) {
        bytes = std::max(bytes, unwanted_.lookup(operand));
      }
      if (op.getNumResults() != 1) continue;
      const Value value = op.getResult(0);
      if (!repeatable_.Contains(value)) {
        if (bytes > 0 &&
            llvm::isa<ReduceOp, DotOp, GatherOp, SliceOp, ReindexOp>(op)) {
          readers.push_back(&op);
        }
        continue;
      }
      if (!implicit.Contains(value) && !IsView(&op) && !IsWorthStoring(value)) {
        bytes = std::max(bytes, BytesOf(value));
      }
      if (bytes > 0) unwanted_[value] = bytes;
    }
    // Last first, so that no formula changes before it has been repeated.
    for (Operation* reader : llvm::reverse(readers)) Replace(reader);
    for (Operation& op : llvm::make_early_inc_range(llvm::reverse(block_))) {
      if (!readers.empty() && mlir::isOpTriviallyDead(&op)) op.erase();
    }
    return most_blocks_;
  }

 private:
  struct Piece {
    Region region;
    bool by_elements;
    Value value;
  };

  static bool IsView(Operation* op) {
    return llvm::isa<ConstantOp, IotaOp, ReindexOp, ReshapeOp, SliceOp>(op);
  }

  bool IsWorthStoring(Value value) const {
    const double sweeps = repeatable_.SweepsOf(value);
    if (BytesOf(value) > storable_bytes_ || sweeps < 1) return false;
    // Blocks slow a long dot down, even if nothing is made twice.
    return BytesOf(value) < 4 * kLeastBlockBytes ||
           PaysToStore(repeatable_.FormulaOf(value).Instructions(),
                       BytesOf(ElementOf(value)), std::max(sweeps, 2.0));
  }

  void Replace(Operation* reader) {
    b_.InsertBefore(reader);
    Value result = reader->getResult(0);
    pieces_.clear();
    result.replaceAllUsesWith(
        llvm::isa<ReduceOp, DotOp>(reader)
            ? InBlocks(reader)
            : Remake(reader, Region::Whole(ShapeOf(result)), false));
  }

  Value InBlocks(Operation* reader) {
    const IterationSpace space = IterationSpaceOf(reader);
    const auto [operand, indices] =
        *llvm::max_element(llvm::zip(reader->getOperands(), space.operands),
                           [&](const auto& x, const auto& y) {
                             return unwanted_.lookup(std::get<0>(x)) <
                                    unwanted_.lookup(std::get<0>(y));
                           });
    const int64_t bytes = unwanted_.lookup(operand);
    const int64_t block_bytes =
        std::min(storable_bytes_ / 4 + 1,
                 std::max(kLeastBlockBytes, bytes / kWantedBlocks));
    const int64_t wanted = std::min(CeilDiv(bytes, block_bytes), kMostBlocks);
    // Blocks of the result are better than terms of it, if there are enough.
    const auto merit = [&](int64_t index) {
      const int64_t extent = space.extents[index];
      return std::pair(!space.IsReduced(index) && extent >= 16 * wanted,
                       extent);
    };
    const int64_t index = *llvm::max_element(
        indices, [&](int64_t x, int64_t y) { return merit(x) < merit(y); });

    const int64_t extent = space.extents[index];
    const int64_t size = CeilDiv(extent, wanted);
    most_blocks_ = std::max(most_blocks_, CeilDiv(extent, size));
    llvm::SmallVector<Value> blocks;
    for (int64_t start = 0; start < extent; start += size) {
      Region part = Region::Whole(space.extents);
      part.spans[index] = {.size = std::min(size, extent - start),
                           .offset = start};
      pieces_.clear();
      Value block = Restricted(reader, space, part, /*by_elements=*/false);
      if (space.IsReduced(index) && !blocks.empty()) {
        block = b_.Map(FunctionOf(space.combiner.value_or(Combiner::kAdd)),
                       {blocks.pop_back_val(), block});
      }
      blocks.push_back(block);
    }
    if (blocks.size() == 1) return blocks[0];
    return b_.Concatenate(
        blocks, llvm::find(space.result, index) - space.result.begin());
  }

  // `region` of `value`. With `by_elements`, in a form that a kernel can
  // evaluate at any points without storing anything.
  Value PieceOf(Value value, const Region& region, bool by_elements) {
    if (!unwanted_.contains(value)) return Sliced(value, region);
    for (const Piece& piece : pieces_[value]) {
      if (piece.region == region && piece.by_elements == by_elements) {
        return piece.value;
      }
    }
    const Value piece = Remake(value.getDefiningOp(), region, by_elements);
    pieces_[value].push_back({region, by_elements, piece});
    return piece;
  }

  Value Sliced(Value value, const Region& region) {
    if (region == Region::Whole(ShapeOf(value))) return value;
    // A library can then still read a transposed operand by its strides.
    auto reindex = value.getDefiningOp<ReindexOp>();
    if (!reindex) return b_.Slice(value, region);
    return b_.Reindex(Sliced(reindex.getInput(), region.Before(reindex)),
                      reindex.getDims(), region.ToAttributes().sizes);
  }

  Value Remake(Operation* op, const Region& region, bool by_elements) {
    if (auto slice = llvm::dyn_cast<SliceOp>(op)) {
      if (const auto composed = region.Within(Region::Of(slice))) {
        return PieceOf(slice.getInput(), *composed, by_elements);
      }
    }
    // The iteration space takes the spans that it can; a slice does the rest.
    const IterationSpace space = IterationSpaceOf(op);
    Region part = Region::Whole(space.extents), rest = region;
    bool is_exact = true;
    for (auto [dim, index] : llvm::enumerate(space.result)) {
      const Span whole = {.size = ShapeOf(op->getResult(0))[dim]};
      if (index == kOpaque) {
        is_exact = is_exact && region.spans[dim] == whole;
        continue;
      }
      part.spans[index] = region.spans[dim];
      rest.spans[dim] = {.size = region.spans[dim].size};
    }
    const bool picks = llvm::isa<GatherOp>(op) ||
                       (llvm::isa<ReindexOp>(op) &&
                        CoverageOf(op->getOpOperand(0)) < kSparseCoverage);
    return Sliced(
        Restricted(op, space, part, by_elements || picks || !is_exact), rest);
  }

  // `op` over `part` of its iteration space.
  Value Restricted(Operation* op, const IterationSpace& space,
                   const Region& part, bool by_elements) {
    const auto region_of = [&](Value value, llvm::ArrayRef<int64_t> indices) {
      Region region = Region::Whole(ShapeOf(value));
      for (auto [span, index] : llvm::zip(region.spans, indices)) {
        if (index != kOpaque) span = part.spans[index];
      }
      return region;
    };
    llvm::SmallVector<Value> operands;
    for (auto [operand, indices] :
         llvm::zip(op->getOperands(), space.operands)) {
      operands.push_back(
          PieceOf(operand, region_of(operand, indices), by_elements));
    }
    if (llvm::isa<DotOp>(op) && by_elements) {
      return b_.Convert(SumOfProducts(operands[0], operands[1], b_),
                        ElementOf(op->getResult(0)));
    }
    return b_.Copy(
        op, operands,
        region_of(op->getResult(0), space.result).ToAttributes().sizes);
  }

  mlir::Block& block_;
  const int64_t storable_bytes_;
  const ImplicitValues repeatable_;
  GraphBuilder b_;
  // The values whose formulas would store too much, with the most bytes.
  llvm::DenseMap<Value, int64_t> unwanted_;
  llvm::DenseMap<Value, llvm::SmallVector<Piece, 1>> pieces_;  // Of one block.
  int64_t most_blocks_ = 0;
};

}  // namespace

int64_t WorkInBlocks(mlir::func::FuncOp function, int64_t storable_bytes) {
  return Blocker(function.front(), storable_bytes).Run();
}

}  // namespace tarry
