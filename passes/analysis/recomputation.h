// Finds the values that are far larger than what they are made from, such as a
// kernel matrix, and decides which of them stay implicit: never stored, but
// computed anew by each kernel that reads them.

#ifndef TARRY_PASSES_ANALYSIS_RECOMPUTATION_H_
#define TARRY_PASSES_ANALYSIS_RECOMPUTATION_H_

#include <cstdint>
#include <optional>

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/MapVector.h"

namespace tarry {

// The ops that compute a large value from small `sources`.
struct Formula {
  // Each op, with how many of its elements one element of the value needs.
  llvm::SmallMapVector<mlir::Operation*, double, 8> ops;
  llvm::SmallVector<mlir::Value, 4> sources;

  double Instructions() const;  // For each element.
};

class ImplicitValues {
 public:
  enum class Decision : uint8_t {
    kOrdinary,
    kImplicit,
    kNeeded,  // Stored: a library or the caller needs it in memory.
    kReused,  // Stored: it is read so often that storing pays.
  };

  // The values that a consumer kernel can and should recompute. Values of up to
  // `storable_bytes` are stored if that is faster.
  static ImplicitValues ForKernels(mlir::Block& block, int64_t storable_bytes) {
    return {block, /*in_one_kernel=*/true, storable_bytes};
  }
  // The values that could be recomputed at any cost, by library calls too.
  static ImplicitValues ByAnyMeans(mlir::Block& block,
                                   int64_t storable_bytes = INT64_MAX) {
    return {block, /*in_one_kernel=*/false, storable_bytes};
  }

  bool empty() const { return entries_.empty(); }
  Decision DecisionFor(mlir::Value value) const;
  bool Contains(mlir::Value value) const {
    return DecisionFor(value) == Decision::kImplicit;
  }

  // `FormulaOf` and `SweepsOf` require a value that is not `kOrdinary`.
  const Formula& FormulaOf(mlir::Value value) const {
    return entries_.at(value).formula;
  }
  // How many times the value's readers traverse it, in total.
  double SweepsOf(mlir::Value value) const { return entries_.at(value).sweeps; }

 private:
  struct Entry {
    Formula formula;
    Decision decision = Decision::kImplicit;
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

// The fraction of `operand` that its op reads: less than 1 for a slice, a
// gather or a diagonal.
double CoverageOf(mlir::OpOperand& operand);

// A reader with less coverage than this computes just the elements it needs.
inline constexpr double kSparseCoverage = 1.0 / 8;

// An inlined concatenation evaluates every piece at every point.
inline constexpr size_t kMostInlinedPieces = 4;

bool IsComparison(mlir::Operation* op);

// Whether a comparison has `value` on both sides, as in `k == max(k)`, with no
// sum in between. It then needs the same bits wherever it is computed.
bool IsComparedWithItself(mlir::Value value);

// Whether `operand` is the matrix in a product with a few columns or rows.
bool IsMatrixOfThinProduct(mlir::OpOperand& operand);

}  // namespace tarry

#endif  // TARRY_PASSES_ANALYSIS_RECOMPUTATION_H_
