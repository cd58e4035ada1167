#include "codegen/kernel/lower/axes.h"

#include <iterator>

#include "support/math.h"

namespace tarry {
namespace {

// Leaves room in a LoopSet for the axes that a new round may add.
constexpr size_t kMostLoopsToRefine = 24;

}  // namespace

void Axes::Restart(Expressions& expressions) {
  expressions_ = &expressions;
  built_.clear();
  loops_.clear();
}

Axis Axes::Get(llvm::ArrayRef<int64_t> shape, int depth) {
  const Key key(Product(shape), depth);
  const auto [entry, is_new] = built_.try_emplace(key);
  Axis& axis = entry->second;
  if (!is_new) return axis;

  std::set<int64_t>& cuts = cuts_[key];
  if (cuts.empty()) {
    const Shape strides = DenseStrides<Shape>(shape);
    cuts.insert(strides.begin(), strides.end());
    cuts.insert(key.first);
  }
  llvm::SmallVector<Expressions::Term> terms;
  for (auto cut = cuts.rbegin(); std::next(cut) != cuts.rend(); ++cut) {
    const int64_t stride = *std::next(cut);
    terms.push_back({expressions_->AddLoop(*cut / stride), stride});
    axis.loops |= expressions_->expr(terms.back().expr).free;
    loops_.push_back({key, stride});
  }
  axis.position = expressions_->Affine(terms);
  return axis;
}

Axis Axes::Kept(llvm::ArrayRef<int64_t> shape) {
  const Axis axis = Get(shape, /*depth=*/-1);
  kept_ = axis.loops;
  return axis;
}

Axis Axes::Inner(llvm::ArrayRef<int64_t> shape, bool reduces) {
  const Axis axis = Get(shape, /*depth=*/reduces ? 0 : -2);
  inner_ = axis.loops;
  return axis;
}

Axis Axes::Reduced(llvm::ArrayRef<int64_t> shape, LoopSet busy) {
  if ((busy & ~kept_) != 0) busy |= inner_;
  for (int depth = 0;; ++depth) {
    const Axis axis = Get(shape, depth);
    if ((axis.loops & busy) == 0) return axis;
  }
}

bool Axes::Refine() {
  size_t count = loops_.size();
  for (auto [loop, factor] : expressions_->wanted_cuts()) {
    std::set<int64_t>& cuts = cuts_[loops_[loop].axis];
    const int64_t cut = loops_[loop].stride * factor;
    const auto above = cuts.upper_bound(cut);
    if (count < kMostLoopsToRefine && above != cuts.end() &&
        *above % cut == 0 && cut % *std::prev(above) == 0 &&
        cuts.insert(cut).second) {
      ++count;
    }
  }
  return count > loops_.size();
}

}  // namespace tarry
