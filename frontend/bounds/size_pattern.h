// What several graphs of one structure have in common.
//
// A number that has been the same in all of them is fixed. The others are
// symbols, and numbers that have been equal in each graph share one. The
// pattern is only ever a guess at later graphs, each of which is matched.

#ifndef TARRY_FRONTEND_BOUNDS_SIZE_PATTERN_H_
#define TARRY_FRONTEND_BOUNDS_SIZE_PATTERN_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "frontend/bounds/outline.h"
#include "frontend/bounds/padding.h"
#include "passes/bounds/symbols.h"

namespace tarry::frontend {

// Its methods take only outlines of the structure that it was made from.
class SizePattern {
 public:
  // Every number is fixed.
  explicit SizePattern(const Outline& first);

  // Nothing if the graph has another value for a fixed number, or two values
  // for a symbol.
  std::optional<SymbolValues> Match(const Outline& outline) const;
  // Makes `outline` match too, which renumbers the symbols. Returns what each
  // of them was before: a fixed number, or a symbol.
  std::vector<Number> Widen(const Outline& outline);

  // One for each symbol.
  const std::vector<DType>& dtypes() const { return dtypes_; }
  // The offsets of views that have not moved.
  const std::vector<Graph::Offset>& fixed_offsets() const { return offsets_; }

  // Names the symbols in `function`, as passes/bounds/symbols.h describes.
  // `function` is that of a matching `graph`, and `values` has, node by node,
  // what each value of the node's function has become in it.
  void Annotate(mlir::func::FuncOp function, const Graph& graph,
                std::span<const mlir::Value> values, Ints bounds) const;

 private:
  std::vector<Number> numbers_;
  std::vector<DType> dtypes_;
  std::vector<Graph::Offset> offsets_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_BOUNDS_SIZE_PATTERN_H_
