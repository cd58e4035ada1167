// The numbers of a graph that differ from one run to the next.
//
// Such a graph has the sizes of one run, and names a *symbol* for each number
// that may differ. The symbols' values are the function's last arguments:
//
//   func @main(%x: tensor<5x8xf32> {tarry.symbols = {shape = array<i64: 0,
//   -1>}},
//              %rows: tensor<i64> {tarry.scalar, tarry.bound = 16})

#ifndef TARRY_PASSES_BOUNDS_SYMBOLS_H_
#define TARRY_PASSES_BOUNDS_SYMBOLS_H_

#include <cstdint>

#include "ir/dialect.h"
#include "llvm/ADT/DenseMap.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// On an op or an argument: a dictionary with a symbol's number, or -1, for each
// number of the attribute that it names. The entry `shape` has one for each
// dimension of each result. A conversion without it has its operand's.
inline constexpr llvm::StringLiteral kSymbolsAttr = "tarry.symbols";
inline constexpr llvm::StringLiteral kShapeEntry = "shape";
// On each argument that holds a symbol. It limits a size that is no product of
// other sizes, and means nothing for any other symbol.
inline constexpr llvm::StringLiteral kBoundAttr = "tarry.bound";

struct Number {
  static constexpr int64_t kFixed = -1;

  bool is_fixed() const { return symbol == kFixed; }
  bool operator==(const Number&) const = default;

  int64_t value = 0;  // In the run that the graph was made from.
  int64_t symbol = kFixed;
};

using Numbers = llvm::SmallVector<Number, 6>;

// The symbols of a function, and how its sizes factor.
//
// A reshape may show that one size is a product of others, as the rows of a
// flattened batch are. That size is then padded factor by factor, so that the
// reshape stays free.
class Symbols {
 public:
  // Moves the `kSymbolsAttr`s out of `function`.
  explicit Symbols(mlir::func::FuncOp function);

  int64_t count() const { return std::ssize(bounds_); }
  int64_t BoundOf(int64_t symbol) const { return bounds_[symbol]; }

  Numbers SizesOf(mlir::Value value) const;
  bool Varies(mlir::Value value) const { return sizes_.contains(value); }
  // The numbers of the attribute `name`, which has the given `values`.
  Numbers AttributeOf(mlir::Operation* op, llvm::StringRef name,
                      llvm::ArrayRef<int64_t> values) const;

  // The factors of `sizes`, outermost first. None is a product or is 1, and no
  // two fixed ones are neighbours.
  Numbers FactorsOf(llvm::ArrayRef<Number> sizes) const;
  // Whether padding lies between the valid elements, and not only after them.
  bool HasGaps(Number size) const;
  int64_t PaddedSize(Number size) const;
  Shape PaddedShape(llvm::ArrayRef<Number> sizes) const;

 private:
  void ReadShapes(mlir::DictionaryAttr symbols, mlir::ValueRange values);
  void FindProduct(ReshapeOp reshape);

  llvm::SmallVector<int64_t> bounds_;
  llvm::DenseMap<mlir::Value, Numbers> sizes_;
  llvm::DenseMap<mlir::Operation*, mlir::DictionaryAttr> attributes_;
  llvm::DenseMap<int64_t, Numbers> products_;
};

}  // namespace tarry

#endif  // TARRY_PASSES_BOUNDS_SYMBOLS_H_
