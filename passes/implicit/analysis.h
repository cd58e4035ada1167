// Finds the values that are far larger than what they are made from, such as a
// kernel matrix, and decides which of them stay implicit: never stored, but
// computed anew by each kernel that reads them.

#ifndef TARRY_PASSES_IMPLICIT_ANALYSIS_H_
#define TARRY_PASSES_IMPLICIT_ANALYSIS_H_

#include <cstdint>
#include <optional>

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/MapVector.h"

namespace tarry {

// How a value is made from small ones.
struct Formula {
  // Each op, with the elements of it that one element of the value takes.
  llvm::SmallMapVector<mlir::Operation*, double, 8> ops;
  llvm::SmallVector<mlir::Value, 4> sources;

  double Instructions() const;  // For each element.
};

class ImplicitValues {
 public:
  enum class Fate : uint8_t {
    kOrdinary,
    kImplicit,
    kNeeded,  // In memory, by a library or by the caller.
    kReused,  // So often that storing it pays.
  };

  // The values that one kernel can compute and should, given that it may store
  // those of up to `storable_bytes`.
  static ImplicitValues ForKernels(mlir::Block& block, int64_t storable_bytes) {
    return {block, /*in_one_kernel=*/true, storable_bytes};
  }
  // The values that could be made anew by any means, whatever the price.
  static ImplicitValues ByAnyMeans(mlir::Block& block,
                                   int64_t storable_bytes = INT64_MAX) {
    return {block, /*in_one_kernel=*/false, storable_bytes};
  }

  bool empty() const { return entries_.empty(); }
  Fate FateOf(mlir::Value value) const;
  bool Contains(mlir::Value value) const {
    return FateOf(value) == Fate::kImplicit;
  }

  // These two are for a value that is not ordinary.
  const Formula& FormulaOf(mlir::Value value) const {
    return entries_.at(value).formula;
  }
  // How many times over its readers go through it, in all.
  double SweepsOf(mlir::Value value) const { return entries_.at(value).sweeps; }

 private:
  struct Entry {
    Formula formula;
    Fate fate = Fate::kImplicit;
    double sweeps = 0;
  };

  ImplicitValues(mlir::Block& block, bool in_one_kernel,
                 int64_t storable_bytes);

  std::optional<Formula> Derive(mlir::Operation* op) const;
  void CountSweeps(mlir::Block& block);
  void RequireMemory(mlir::Block& block, bool in_one_kernel);

  int64_t storable_bytes_;
  llvm::DenseMap<mlir::Value, Entry> entries_;
};

// The part of the operand that its owner reads: less than 1 for a slice, a
// gather or a diagonal.
double CoverageOf(mlir::OpOperand& operand);

// A reader that covers less than this computes its few elements one by one.
inline constexpr double kSparseCoverage = 1.0 / 8;

bool IsComparison(mlir::Operation* op);

// Whether a comparison has `value` on both sides, as in `k == max(k)`, with no
// sum in between. It then needs the same bits wherever it is computed.
bool IsComparedWithItself(mlir::Value value);

// Whether `operand` is the matrix in a product with a few columns or rows.
bool IsMatrixOfThinProduct(mlir::OpOperand& operand);

}  // namespace tarry

#endif  // TARRY_PASSES_IMPLICIT_ANALYSIS_H_
