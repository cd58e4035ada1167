#include "codegen/kernel/ir/size_history.h"

#include <algorithm>
#include <utility>

#include "codegen/kernel/ir/transforms.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/xxhash.h"

namespace tarry {
namespace {

// More specialisations than this suggest an unrolled loop, not distinct layers.
constexpr size_t kMostFitted = 16;

// `generic`, with only those arguments left that have no value in `pattern`.
Kernel Specialized(Kernel generic,
                   llvm::ArrayRef<std::optional<int64_t>> pattern) {
  generic.integers.clear();
  const auto update = [&](Number& number) {
    if (number.is_fixed() || pattern[number.slot]) {
      number = {number.value};
    } else {
      generic.MakeArgument(number);
    }
  };
  llvm::for_each(generic.extents, update);
  if (generic.split) update(generic.split->chunk_size);
  for (Expr& expr : generic.exprs) {
    update(expr.number);
    llvm::for_each(expr.coefficients, update);
  }
  return generic;
}

}  // namespace

void SizeHistory::Adapt(Kernel& kernel, bool resized) {
  if (!kernel.integers.empty()) return;
  Kernel generic = kernel;
  Generalize(generic);
  const std::vector<int64_t>& numbers = generic.integers;
  std::vector<Pattern>& known =
      patterns_[llvm::xxh3_64bits(generic.ToString())];

  Pattern pattern(numbers.begin(), numbers.end());
  if (known.size() >= (resized ? 1 : kMostFitted)) {
    // Prefer a pattern that already matches, then the fewest arguments.
    const auto cost = [&](const Pattern& other) {
      int64_t arguments = 0, wrong = 0;
      for (auto [fixed, number] : llvm::zip(other, numbers)) {
        arguments += fixed != number;
        wrong += fixed && fixed != number;
      }
      return std::pair(wrong > 0, arguments);
    };
    pattern = *std::ranges::min_element(known, {}, cost);
    for (auto [fixed, number] : llvm::zip(pattern, numbers)) {
      if (fixed != number) fixed.reset();
    }
    kernel = Specialized(std::move(generic), pattern);
  }
  if (!llvm::is_contained(known, pattern)) known.push_back(std::move(pattern));
}

}  // namespace tarry
