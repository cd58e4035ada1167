#include "passes/recompute/blocks.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/graph.h"
#include "ir/graph_builder.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "passes/analysis/recomputation.h"
#include "passes/contractions/expand.h"
#include "passes/contractions/half_products.h"
#include "passes/recompute/scatters.h"
#include "support/math.h"
#include "support/recompute.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

constexpr int64_t kOpaque = IterationSpace::kOpaque;

// Small blocks stay in cache, but each block adds its ops to the graph.
constexpr int64_t kLeastBlockBytes = int64_t{1} << 20;
constexpr int64_t kWantedBlocks = 64;
constexpr int64_t kMostBlocks = 1024;

class BlockRewriter {
 public:
  BlockRewriter(mlir::Block& block, int64_t storable_bytes)
      : block_(block),
        storable_bytes_(storable_bytes),
        recomputable_(ImplicitValues::ByAnyMeans(block, storable_bytes)),
        b_(block.getParentOp()->getContext()) {}

  int64_t Run() {
    if (recomputable_.empty()) return 0;
    const auto implicit = ImplicitValues::ForKernels(block_, storable_bytes_);
    std::vector<Operation*> readers;
    for (Operation& op : block_.without_terminator()) {
      if (op.getNumResults() != 1) continue;
      const Value value = op.getResult(0);
      if (mlir::OpOperand* operand = FirstUnstored(&op)) {
        if (recomputable_.Contains(value)) {
          unstored_[value] = Inherit(*operand);
        } else if (llvm::isa<ReduceOp, DotOp, GatherOp, SliceOp, ReindexOp>(
                       op)) {
          readers.push_back(&op);
        }
      } else if (recomputable_.Contains(value) && !implicit.Contains(value) &&
                 !llvm::isa<MovementLike>(&op) && !IsWorthStoring(value)) {
        unstored_[value] = Divide(value);
        if (llvm::isa<DotOp, ReduceOp>(op) && IsComparedWithItself(value)) {
          copies_.insert({value, {}});
        }
      }
    }
    if (readers.empty()) return 0;
    FindComparedValues();
    // In reverse, so that each formula is copied before it is rewritten.
    for (Operation* reader : llvm::reverse(readers)) Replace(reader);
    for (const auto& [sum, copies] : copies_) {
      if (!RoundAlike(sum, copies)) Unify(sum, copies);
    }
    RemoveDeadCode(block_);
    return most_blocks_;
  }

 private:
  // How a value is cut into blocks. All readers use the same blocks, since a
  // library's rounding depends on sizes, and an argmin compares for equality.
  struct Division {
    int64_t dim = kOpaque;
    int64_t blocks = 1;
  };

  struct Piece {
    Box box;
    bool by_elements;
    Value value;
    Operation* reader;
  };

  // Whether a map combines `value`, or a view of it, with the recomputable
  // result of another map.
  bool MeetsFormula(Value value) const {
    const auto is_formula = [&](Value other) {
      return other != value && recomputable_.Contains(other) &&
             other.getDefiningOp<MapOp>();
    };
    return llvm::any_of(value.getUsers(), [&](Operation* user) {
      if (user->getNumResults() != 1 ||
          !recomputable_.Contains(user->getResult(0))) {
        return false;
      }
      return llvm::isa<MovementLike>(user)
                 ? MeetsFormula(user->getResult(0))
                 : llvm::isa<MapOp>(user) &&
                       llvm::any_of(user->getOperands(), is_formula);
    });
  }

  bool IsWorthStoring(Value value) const {
    const double sweeps = recomputable_.SweepsOf(value);
    if (BytesOf(value) > storable_bytes_ || sweeps < 1) return false;
    // Blocks slow a long dot down even without recomputation, so small values
    // are stored. But storing a scatter would also store the maps that use it.
    const bool is_small = BytesOf(value) < kWantedBlocks * kLeastBlockBytes;
    return (is_small &&
            !(value.getDefiningOp<ScatterOp>() && MeetsFormula(value))) ||
           PaysToStore(recomputable_.FormulaOf(value).Instructions(),
                       BytesOf(ElementOf(value)), std::max(sweeps, 2.0));
  }

  // Finds the values that are compared with an unstored value, as a matrix's
  // diagonal is with the matrix, and the values that they are computed from.
  void FindComparedValues() {
    for (Operation& op : llvm::reverse(block_)) {
      if (!llvm::isa<MapOp>(op) && !llvm::isa<MovementLike>(&op)) continue;
      const bool compares = IsComparison(&op) && FirstUnstored(&op) != nullptr;
      if (!compares && !compared_.contains(op.getResult(0))) continue;
      for (Value operand : op.getOperands()) {
        if (!unstored_.contains(operand)) compared_.insert(operand);
      }
    }
  }

  static bool IsLive(Value value) {
    llvm::SetVector<Operation*> users(value.user_begin(), value.user_end());
    for (size_t i = 0; i < users.size(); ++i) {
      if (!mlir::wouldOpBeTriviallyDead(users[i])) return true;
      users.insert(users[i]->user_begin(), users[i]->user_end());
    }
    return false;
  }

  // Whether all readers use the same blocks of `sum`. They do not if a slice
  // offsets one reader's blocks, or leaves some blocks to another device.
  static bool RoundAlike(Value sum, llvm::ArrayRef<Piece> copies) {
    llvm::DenseSet<Operation*> readers;
    for (const Piece& piece : copies) readers.insert(piece.reader);
    const auto is_shared = [&](const Piece& x) {
      size_t equal = 0, overlapping = 0;
      for (const Piece& y : copies) {
        equal += x.box == y.box;
        overlapping += !x.box.IsDisjointFrom(y.box);
      }
      return !x.by_elements && equal == readers.size() && overlapping == equal;
    };
    return !IsLive(sum) && llvm::all_of(copies, is_shared);
  }

  // Gives all copies of an element the same bits. The sum is stored if it can
  // be, and otherwise each copy adds up its terms in one fixed order.
  void Unify(Value sum, llvm::ArrayRef<Piece> copies) {
    const bool stores = BytesOf(sum) <= storable_bytes_ || IsLive(sum);
    for (const Piece& piece : copies) {
      Value copy = piece.value;
      b_.InsertBefore(copy.getDefiningOp());
      copy.replaceAllUsesWith(stores ? b_.Slice(sum, piece.box)
                                     : InOrder(sum.getDefiningOp(), piece.box));
    }
  }

  // Computes `box` of a dot's or reduction's result, summing in a fixed order.
  Value InOrder(Operation* op, const Box& box) {
    const IterationSpace space = IterationSpaceOf(op);
    Box part = Box::Whole(space.extents);
    for (auto [span, index] : llvm::zip(box.spans, space.results[0])) {
      part.spans[index] = span;
    }
    const Value result = Restricted(op, space, part, /*by_elements=*/true);
    Operation* sum = result.getDefiningOp();
    // A dot of halves ends in a conversion.
    if (!llvm::isa<ReduceOp>(sum)) sum = sum->getOperand(0).getDefiningOp();
    sum->setDiscardableAttr(kInOrderAttr,
                            mlir::UnitAttr::get(op->getContext()));
    return result;
  }

  void Replace(Operation* reader) {
    b_.InsertBefore(reader);
    Value result = reader->getResult(0);
    reader_ = reader;
    pieces_.clear();
    const bool must_match =
        compared_.contains(result) &&
        unstored_.lookup(reader->getOperand(0)).dim != kOpaque;
    const bool sweeps = llvm::isa<ReduceOp, DotOp>(reader);
    rounding_matters_ = sweeps || compared_.contains(result) ||
                        CoverageOf(reader->getOpOperand(0)) >= kSparseCoverage;
    result.replaceAllUsesWith(
        sweeps       ? InBlocks(reader)
        : must_match ? PickFromBlocks(reader)
                     : Remake(reader, Box::Whole(ShapeOf(result)), false));
  }

  // Gathers the few elements that `reader` needs from whole blocks. Computing
  // only those elements is faster, but may round them differently.
  Value PickFromBlocks(Operation* reader) {
    const Value matrix = reader->getOperand(0), result = reader->getResult(0);
    const llvm::ArrayRef<int64_t> shape = ShapeOf(matrix);
    const auto [dim, blocks] = unstored_.at(matrix);
    // Applying `reader` to iotas gives the source position of each element.
    llvm::SmallVector<Value> indices, operands(reader->getOperands());
    for (int64_t d = 0; d < std::ssize(shape); ++d) {
      operands[0] = b_.Positions(shape, d);
      indices.push_back(b_.Copy(reader, operands, ShapeOf(result)));
      indices.back().setType(TypeOf(result).clone(ElementOf(operands[0])));
    }
    const Value position = indices[dim];
    const int64_t size = CeilDiv(shape[dim], blocks);
    most_blocks_ = std::max(most_blocks_, CeilDiv(shape[dim], size));
    Value picked = b_.Filled(result, 0);
    for (int64_t start = 0; start < shape[dim]; start += size) {
      Box block = Box::Whole(shape);
      block.spans[dim] = {std::min(size, shape[dim] - start), start};
      pieces_.clear();
      const Value first = IndexLike(position, start, b_);
      indices[dim] = b_.Map(ScalarFunction::kSub, {position, first});
      const Value found =
          b_.Gather(PieceOf(matrix, block, /*by_elements=*/false), indices,
                    Shape(shape.size(), -1), ShapeOf(result));
      const Value is_reached = b_.Map(ScalarFunction::kLe, {first, position});
      // A scatter is stored at once, so that only one block exists at a time.
      picked = b_.Scatter(
          Combiner::kReplace, picked,
          b_.Map(ScalarFunction::kSelect, {is_reached, found, picked}), {},
          FirstDims(TypeOf(result).getRank()));
    }
    return picked;
  }

  Division Divide(Value value) const {
    const llvm::ArrayRef<int64_t> shape = ShapeOf(value);
    // Unless memory is short, the block size depends only on the value's size,
    // so that all graphs divide the value alike.
    int64_t block_bytes =
        std::max(kLeastBlockBytes, BytesOf(value) / kWantedBlocks);
    while (block_bytes > std::max(storable_bytes_, kLeastBlockBytes))
      block_bytes /= 2;
    const int64_t blocks =
        std::min(CeilDiv(BytesOf(value), block_bytes), kMostBlocks);
    const auto* dim =
        llvm::find_if(shape, [&](int64_t size) { return size >= 16 * blocks; });
    if (dim == shape.end()) dim = llvm::max_element(shape);
    return {dim - shape.begin(), blocks};
  }

  mlir::OpOperand* FirstUnstored(Operation* op) const {
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      if (unstored_.contains(operand.get())) return &operand;
    }
    return nullptr;
  }

  // The iteration index along which `operand` is divided, or kOpaque.
  int64_t DividedIndex(mlir::OpOperand& operand,
                       const IterationSpace& space) const {
    const int64_t dim = unstored_.at(operand.get()).dim;
    return dim == kOpaque ? kOpaque
                          : space.operands[operand.getOperandNumber()][dim];
  }

  Division Inherit(mlir::OpOperand& operand) const {
    Division division = unstored_.at(operand.get());
    Operation* op = operand.getOwner();
    if (llvm::isa<SliceOp, UpdateSliceOp>(op) ||
        (llvm::isa<ScatterOp>(op) && operand.getOperandNumber() == 0)) {
      return division;
    }
    const IterationSpace space = IterationSpaceOf(op);
    const int64_t index = DividedIndex(operand, space);
    division.dim = index == kOpaque || space.IsReduced(index)
                       ? kOpaque
                       : PositionOf(index, space.results[0]);
    return division;
  }

  Value InBlocks(Operation* reader) {
    const IterationSpace space = IterationSpaceOf(reader);
    mlir::OpOperand& operand = *FirstUnstored(reader);
    int64_t index = DividedIndex(operand, space);
    if (index == kOpaque) {
      index = *llvm::max_element(space.operands[operand.getOperandNumber()],
                                 [&](int64_t x, int64_t y) {
                                   return space.extents[x] < space.extents[y];
                                 });
    }
    const int64_t extent = space.extents[index];
    const int64_t size = CeilDiv(extent, unstored_.at(operand.get()).blocks);
    most_blocks_ = std::max(most_blocks_, CeilDiv(extent, size));
    const auto block_at = [&](int64_t start) {
      Box part = Box::Whole(space.extents);
      part.spans[index] = {.size = std::min(size, extent - start),
                           .offset = start};
      pieces_.clear();
      return Restricted(reader, space, part, /*by_elements=*/false);
    };

    if (!space.IsReduced(index)) {
      llvm::SmallVector<Value> blocks;
      for (int64_t start = 0; start < extent; start += size) {
        blocks.push_back(block_at(start));
      }
      return b_.Concatenate(blocks, PositionOf(index, space.results[0]));
    }
    // A scatter combines in place, so that only one term exists at a time.
    const mlir::Type element = ElementOf(reader->getResult(0));
    Value total = KeepUnrounded(block_at(0));
    for (int64_t start = size; start < extent; start += size) {
      total = b_.Scatter(space.combiner.value_or(Combiner::kAdd), total,
                         KeepUnrounded(block_at(start)), {},
                         FirstDims(std::ssize(space.results[0])));
    }
    return b_.Convert(total, element);
  }

  // `box` of `value`. With `by_elements`, in a form that a kernel can
  // evaluate at any points without storing anything.
  Value PieceOf(Value value, const Box& box, bool by_elements) {
    if (!unstored_.contains(value)) return Sliced(value, box);
    for (const Piece& piece : pieces_[value]) {
      if (piece.box == box && piece.by_elements == by_elements) {
        return piece.value;
      }
    }
    const Value piece = Remake(value.getDefiningOp(), box, by_elements);
    pieces_[value].push_back({box, by_elements, piece, reader_});
    if (rounding_matters_ && copies_.contains(value)) {
      copies_[value].push_back(pieces_[value].back());
    }
    return piece;
  }

  Value Sliced(Value value, const Box& box) {
    if (box == Box::Whole(ShapeOf(value))) return value;
    // A library can then still read a transposed operand by its strides.
    auto reindex = value.getDefiningOp<ReindexOp>();
    if (!reindex) return b_.Slice(value, box);
    return b_.Reindex(Sliced(reindex.getInput(), box.Before(reindex)),
                      reindex.getDims(), box.ToAttributes().sizes);
  }

  Value Remake(Operation* op, const Box& box, bool by_elements) {
    if (auto slice = llvm::dyn_cast<SliceOp>(op)) {
      if (const auto composed = box.Within(Box::Of(slice))) {
        return PieceOf(slice.getInput(), *composed, by_elements);
      }
    }
    // Restrict the iteration space where possible, and slice off the rest.
    const IterationSpace space = IterationSpaceOf(op);
    Box part = Box::Whole(space.extents), rest = box;
    bool is_exact = true;
    for (auto [dim, index] : llvm::enumerate(space.results[0])) {
      const Span whole = {.size = ShapeOf(op->getResult(0))[dim]};
      if (index == kOpaque) {
        is_exact = is_exact && box.spans[dim] == whole;
        continue;
      }
      part.spans[index] = box.spans[dim];
      rest.spans[dim] = {.size = box.spans[dim].size};
    }
    if (auto scatter = llvm::dyn_cast<ScatterOp>(op); scatter && !by_elements) {
      Box block = BoxOf(scatter, space.results[0], part);
      bool is_part = false;
      for (auto [dim, span] : llvm::enumerate(rest.spans)) {
        if (space.results[0][dim] != kOpaque ||
            span.size == ShapeOf(scatter)[dim] || span.stride != 1 ||
            span.shift) {
          continue;
        }
        block.spans[dim] = std::exchange(span, {.size = span.size});
        is_part = true;
      }
      if (is_part)
        return Sliced(ScatterBlock(scatter, space, part, block), rest);
    }
    const bool picks = llvm::isa<GatherOp>(op) ||
                       (llvm::isa<ReindexOp>(op) &&
                        CoverageOf(op->getOpOperand(0)) < kSparseCoverage);
    return Sliced(
        Restricted(op, space, part, by_elements || picks || !is_exact), rest);
  }

  // What `part` of an iteration space covers of a tensor with `indices`.
  static Box BoxOf(Value value, llvm::ArrayRef<int64_t> indices,
                   const Box& part) {
    Box box = Box::Whole(ShapeOf(value));
    for (auto [span, index] : llvm::zip(box.spans, indices)) {
      if (index != kOpaque) span = part.spans[index];
    }
    return box;
  }

  // `block` of the result of `op`, from `part` of its iteration space.
  Value ScatterBlock(ScatterOp op, const IterationSpace& space, const Box& part,
                     const Box& block) {
    const Value input = PieceOf(op.getInput(), block, /*by_elements=*/false);
    const Box updates = BoxOf(op.getUpdate(), space.operands[1], part);
    const auto piece_of = [&](Value value) -> Value {
      return PieceOf(value, updates, /*by_elements=*/false);
    };
    const Value update = piece_of(op.getUpdate());
    return ScatterIntoBlock(op, input, block, update,
                            llvm::map_to_vector(op.getIndices(), piece_of), b_);
  }

  // `op` over `part` of its iteration space.
  Value Restricted(Operation* op, const IterationSpace& space, const Box& part,
                   bool by_elements) {
    llvm::SmallVector<Value> operands;
    for (auto [operand, indices] :
         llvm::zip(op->getOperands(), space.operands)) {
      operands.push_back(
          PieceOf(operand, BoxOf(operand, indices, part), by_elements));
    }
    if (llvm::isa<DotOp>(op) && by_elements) {
      return b_.Convert(SumOfProducts(operands[0], operands[1], b_),
                        ElementOf(op->getResult(0)));
    }
    return b_.Copy(
        op, operands,
        BoxOf(op->getResult(0), space.results[0], part).ToAttributes().sizes);
  }

  mlir::Block& block_;
  const int64_t storable_bytes_;
  const ImplicitValues recomputable_;
  GraphBuilder b_;
  // The values that are too large to store, and how each is divided.
  llvm::DenseMap<Value, Division> unstored_;
  llvm::DenseMap<Value, llvm::SmallVector<Piece, 1>> pieces_;  // Of one block.
  llvm::DenseSet<Value> compared_;
  // All pieces of each sum that is compared with itself, except the pieces for
  // a reader of a few elements that are not compared.
  llvm::MapVector<Value, std::vector<Piece>> copies_;
  Operation* reader_ = nullptr;    // The reader being replaced.
  bool rounding_matters_ = false;  // To `reader_`.
  int64_t most_blocks_ = 0;
};

}  // namespace

int64_t WorkInBlocks(mlir::func::FuncOp function, int64_t storable_bytes) {
  return BlockRewriter(function.front(), storable_bytes).Run();
}

}  // namespace tarry
