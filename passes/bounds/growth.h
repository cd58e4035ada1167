// How a graph's time grows with its sizes, so that bounds can be chosen.

#ifndef TARRY_PASSES_BOUNDS_GROWTH_H_
#define TARRY_PASSES_BOUNDS_GROWTH_H_

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

class Growth {
 public:
  // Rough estimates, of which only the ratios matter.
  struct Seconds {
    double fused = 0, unfused = 0;
  };

  // `function` is as in symbols.h.
  explicit Growth(mlir::func::FuncOp function);

  // The symbols that need a bound: the sizes that are no products.
  const std::vector<int64_t>& bounded_symbols() const { return bounded_; }
  // `values` has one for each symbol.
  Seconds At(std::span<const int64_t> values) const;

 private:
  std::vector<int64_t> bounded_;
  // A polynomial: the coefficient of each product of symbols.
  std::map<std::vector<int64_t>, Seconds> terms_;
};

}  // namespace tarry

#endif  // TARRY_PASSES_BOUNDS_GROWTH_H_
