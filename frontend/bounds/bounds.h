// Chooses bounds for the sizes of a graph, by what their padding would cost.

#ifndef TARRY_FRONTEND_BOUNDS_BOUNDS_H_
#define TARRY_FRONTEND_BOUNDS_BOUNDS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "frontend/bounds/size_pattern.h"
#include "passes/bounds/growth.h"

namespace tarry::frontend {

class BoundsChooser {
 public:
  // For a graph of `ops` primitives.
  BoundsChooser(Growth growth, int64_t ops);

  double SecondsAt(const SymbolValues& bounds) const {
    return growth_.At(bounds).fused;
  }
  // Whether `values` are within `bounds`, and not so far within that a graph of
  // their own, unfused, would be faster.
  bool Serve(const SymbolValues& bounds, const SymbolValues& values) const;
  // Bounds that serve `values` and at least two of the `earlier` ones, if there
  // are any such.
  std::optional<SymbolValues> Choose(
      const SymbolValues& values, std::span<const SymbolValues> earlier) const;

 private:
  // Each size times `factor`, and at least `least`.
  SymbolValues Grown(SymbolValues sizes, double factor, int64_t least) const;

  Growth growth_;
  double slack_seconds_;  // Waste that is too small to matter.
  // What compiling and launching an unfused graph takes, whatever its sizes.
  // Any bounds that take no longer will do.
  double free_seconds_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_BOUNDS_BOUNDS_H_
