#include "codegen/kernel/lower/lowering.h"

#include <utility>

#include "codegen/kernel/ir/transforms.h"
#include "codegen/kernel/lower/evaluator.h"
#include "ir/graph.h"
#include "ir/graph_builder.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry {
namespace {

constexpr size_t kMostInterleavedPieces = 4;

// A kernel under construction, at a point of its domain.
struct Site {
  Expressions& expressions;
  Evaluator& evaluator;
  Point point;
  ExprId kept_position, inner_position;
  std::vector<Store>& stores;
};

class Lowering {
 public:
  explicit Lowering(FusionOp fusion)
      : fusion_(fusion),
        first_result_(static_cast<int32_t>(fusion.getNumOperands())) {}

  std::vector<Kernel> Finish() && { return std::move(kernels_); }

  // Every result, element by element.
  void AddResults(mlir::ValueRange results) {
    const llvm::ArrayRef<int64_t> domain = fusion_.getDomain();
    // An empty reduction still has results to write.
    if (Product(domain) == 0)
      return AddResults(results, ShapeOf(results[0]), {});
    AddResults(results, domain, fusion_.getReducedDims());
  }

  // A check, or a gather that checks its own index.
  void AddChecked(mlir::Value result) {
    Add(ShapeOf(result), {}, [&](Site& site) {
      Check(site, Write(site, result, result, site.point));
    });
  }

  void AddScan(ScanOp op) {
    Add(ShapeOf(op), op.getDim(), [&](Site& site) {
      MakeCombining(Write(site, op.getInput(), op, site.point),
                    Store::Kind::kScan, op.getCombiner());
    });
  }

  void AddScatter(ScatterOp op) {
    if (CountOf(op) == 0) return;
    const mlir::Value update = op.getUpdate();
    const Shape colliding = DimsOutside(op.getDims(), ShapeOf(update).size());
    Add(ShapeOf(update), colliding, [&](Site& site) {
      const Point to = site.evaluator.Indexed(op, site.point);
      Store& store = Write(site, update, op, to);
      MakeCombining(store, Store::Kind::kScatter, op.getCombiner());
      Check(site, store);
    });
  }

  void AddUpdate(UpdateSliceOp op) {
    Add(ShapeOf(op.getUpdate()), {}, [&](Site& site) {
      Write(site, op.getUpdate(), op,
            site.evaluator.Sliced(Box::Of(op), ShapeOf(op), site.point));
    });
  }

  void AddPieces(ConcatenateOp op) {
    if (Interleaves(op)) return AddInterleaved(op);
    AddPiece(op, op, Shape(ShapeOf(op).size(), 0));
  }

 private:
  // Writes `piece` at `start` in `result`. Each block of a block matrix has a
  // kernel of its own.
  void AddPiece(mlir::Value piece, mlir::Value result, Shape start) {
    if (auto pieces = piece.getDefiningOp<ConcatenateOp>();
        pieces && !Interleaves(pieces)) {
      for (mlir::Value part : pieces.getInputs()) {
        AddPiece(part, result, start);
        start[pieces.getDim()] += ShapeOf(part)[pieces.getDim()];
      }
      return;
    }
    Add(ShapeOf(piece), {}, [&](Site& site) {
      Point to;
      for (auto [index, offset] : llvm::zip(site.point, start))
        to.push_back(site.expressions.Affine({{index}}, offset));
      Write(site, piece, result, to);
    });
  }

  // Makes `store` run the fusion's check, if any, which has the site's shape.
  void Check(Site& site, Store& store) {
    for (CheckOp check : fusion_.getBody().getOps<CheckOp>()) {
      store.valid = site.evaluator.Evaluate(check.getValid(), site.point);
      store.checked = site.evaluator.Evaluate(check.getInput(), site.point);
    }
  }

  // Whether the elements of a few pieces take turns, as the parts of complex
  // numbers do.
  static bool Interleaves(ConcatenateOp op) {
    return op.getDim() == std::ssize(ShapeOf(op)) - 1 &&
           op.getInputs().size() <= kMostInterleavedPieces &&
           llvm::all_of(op.getInputs(), [](mlir::Value piece) {
             return ShapeOf(piece).back() == 1;
           });
  }

  // One kernel writes all the pieces, so each cache line is visited once.
  void AddInterleaved(ConcatenateOp op) {
    Add(ShapeOf(op.getInputs().front()), {}, [&](Site& site) {
      for (auto [i, piece] : llvm::enumerate(op.getInputs())) {
        Point to = site.point;
        to.back() = site.expressions.Integer(static_cast<int64_t>(i));
        Write(site, piece, op, to);
      }
    });
  }

  // Stores the site's element of `value` at the point `to` of the only
  // `result`.
  Store& Write(Site& site, mlir::Value value, mlir::Value result,
               const Point& to) const {
    return site.stores.emplace_back(
        Store{.buffer = first_result_,
              .index = site.evaluator.Linearize(to, ShapeOf(result)),
              .value = site.evaluator.Evaluate(value, site.point)});
  }

  static void MakeCombining(Store& store, Store::Kind kind, Combiner combiner) {
    store.kind = kind;
    store.combiner = combiner;
    store.inner = true;
  }

  void AddResults(mlir::ValueRange results, llvm::ArrayRef<int64_t> domain,
                  llvm::ArrayRef<int64_t> reduced) {
    const int64_t kept_count = Product(Partition(domain, reduced).first);
    Add(domain, reduced, [&](Site& site) {
      for (auto [i, result] : llvm::enumerate(results)) {
        const auto sum = result.getDefiningOp<ReduceOp>();
        const bool sums_columns = sum && sum->hasAttr(kColumnSumAttr);
        const mlir::Value value = sums_columns ? sum->getOperand(0) : result;
        const bool inner = CountOf(value) != kept_count;
        const ExprId position =
            inner ? site.evaluator.Linearize(site.point, domain)
                  : site.kept_position;
        const Point point =
            site.evaluator.Delinearize(position, ShapeOf(value));
        Store& store = site.stores.emplace_back(
            Store{.inner = inner,
                  .buffer = first_result_ + static_cast<int32_t>(i),
                  .index = sums_columns ? site.inner_position : position,
                  .value = site.evaluator.Evaluate(value, point)});
        if (sums_columns)
          MakeCombining(store, Store::Kind::kColumnSum, Combiner::kAdd);
      }
    });
  }

  void Add(llvm::ArrayRef<int64_t> domain, llvm::ArrayRef<int64_t> inner_dims,
           llvm::function_ref<void(Site&)> add_stores) {
    if (Product(domain) == 0) return;
    const auto [kept_shape, inner_shape] = Partition(domain, inner_dims);
    for (Axes axes;;) {
      Kernel kernel;
      Expressions expressions(kernel);
      axes.Restart(expressions);
      Evaluator evaluator(expressions, axes);
      const Axis kept = axes.Kept(kept_shape);
      const Axis inner =
          axes.Inner(inner_shape, !fusion_.getReducedDims().empty());
      const Point kept_point = evaluator.Delinearize(kept.position, kept_shape);
      const Point point = Evaluator::Interleave(
          kept_point, evaluator.Delinearize(inner.position, inner_shape),
          inner_dims);
      Site site{expressions,   evaluator,      point,
                kept.position, inner.position, kernel.stores};
      add_stores(site);
      if (axes.Refine()) continue;

      kernel.kept = kept.loops;
      kernel.inner = inner.loops;
      for (int32_t i = 0; i < first_result_ + fusion_->getNumResults(); ++i) {
        kernel.buffers.push_back({.index = i});
      }
      Canonicalize(kernel);
      return kernels_.push_back(std::move(kernel));
    }
  }

  FusionOp fusion_;
  int32_t first_result_;
  std::vector<Kernel> kernels_;
};

// The op that defines the only result, or null if the fusion has a reduction.
mlir::Operation* SoleRoot(FusionOp fusion) {
  if (fusion.getNumResults() != 1 || !fusion.getReducedDims().empty()) {
    return nullptr;
  }
  return fusion.getBody().front().back().getOperand(0).getDefiningOp();
}

}  // namespace

std::optional<int> UpdatedOperand(FusionOp fusion) {
  mlir::Operation* root = SoleRoot(fusion);
  if (!llvm::isa_and_nonnull<ScatterOp, UpdateSliceOp>(root))
    return std::nullopt;
  auto target = llvm::dyn_cast<mlir::BlockArgument>(root->getOperand(0));
  if (!target || !target.hasOneUse()) return std::nullopt;
  return target.getArgNumber();
}

std::vector<Kernel> LowerToKernels(FusionOp fusion) {
  Lowering lowering(fusion);
  mlir::Operation* root = SoleRoot(fusion);
  if (llvm::isa_and_nonnull<CheckOp, GatherOp>(root) &&
      !fusion.getBody().getOps<CheckOp>().empty()) {
    lowering.AddChecked(root->getResult(0));
  } else if (auto scan = llvm::dyn_cast_or_null<ScanOp>(root)) {
    lowering.AddScan(scan);
  } else if (auto scatter = llvm::dyn_cast_or_null<ScatterOp>(root)) {
    lowering.AddScatter(scatter);
  } else if (auto pieces = llvm::dyn_cast_or_null<ConcatenateOp>(root)) {
    lowering.AddPieces(pieces);
  } else if (UpdatedOperand(fusion)) {
    lowering.AddUpdate(llvm::cast<UpdateSliceOp>(root));
  } else {
    lowering.AddResults(fusion.getBody().front().back().getOperands());
  }
  return std::move(lowering).Finish();
}

}  // namespace tarry
