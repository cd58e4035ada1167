#include "passes/bounds/symbols.h"

#include <algorithm>
#include <numeric>

#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

Numbers Paired(llvm::ArrayRef<int64_t> values,
               llvm::ArrayRef<int64_t> symbols) {
  Numbers numbers;
  for (auto [i, value] : llvm::enumerate(values))
    numbers.push_back({value, symbols.empty() ? Number::kFixed : symbols[i]});
  return numbers;
}

llvm::ArrayRef<int64_t> EntryOf(mlir::DictionaryAttr symbols,
                                llvm::StringRef name) {
  const auto entry =
      symbols ? symbols.getAs<mlir::DenseI64ArrayAttr>(name) : nullptr;
  return entry ? entry.asArrayRef() : llvm::ArrayRef<int64_t>();
}

// Divides two equal products by the last factors that they have in common.
void CancelLastFactors(Numbers& a, Numbers& b) {
  while (!a.empty() && !b.empty()) {
    Number &x = a.back(), &y = b.back();
    const bool are_fixed = x.is_fixed() && y.is_fixed();
    const int64_t common = are_fixed ? std::gcd(x.value, y.value) : 1;
    if (x == y) {
      a.pop_back();
      b.pop_back();
    } else if (common > 1) {
      if ((x.value /= common) == 1) a.pop_back();
      if ((y.value /= common) == 1) b.pop_back();
    } else {
      return;
    }
  }
}

}  // namespace

Symbols::Symbols(mlir::func::FuncOp function) {
  for (const mlir::BlockArgument argument : function.getArguments()) {
    const unsigned number = argument.getArgNumber();
    ReadShapes(llvm::cast_or_null<mlir::DictionaryAttr>(
                   function.removeArgAttr(number, kSymbolsAttr)),
               argument);
    if (const mlir::Attribute bound =
            function.removeArgAttr(number, kBoundAttr))
      bounds_.push_back(llvm::cast<mlir::IntegerAttr>(bound).getInt());
  }
  for (mlir::Operation& op : function.front().without_terminator()) {
    const auto symbols =
        llvm::cast_or_null<mlir::DictionaryAttr>(op.removeAttr(kSymbolsAttr));
    if (symbols) attributes_[&op] = symbols;
    ReadShapes(symbols, op.getResults());
    if (MapOf(op.getResult(0), ScalarFunction::kConvert) &&
        Varies(op.getOperand(0))) {
      sizes_.try_emplace(op.getResult(0), SizesOf(op.getOperand(0)));
    }
    if (auto reshape = llvm::dyn_cast<ReshapeOp>(op)) FindProduct(reshape);
  }
}

void Symbols::ReadShapes(mlir::DictionaryAttr symbols,
                         mlir::ValueRange values) {
  llvm::ArrayRef<int64_t> rest = EntryOf(symbols, kShapeEntry);
  if (rest.empty()) return;
  for (const mlir::Value value : values) {
    const Numbers sizes = Paired(ShapeOf(value), rest);
    rest = rest.drop_front(sizes.size());
    if (!llvm::all_of(sizes, std::mem_fn(&Number::is_fixed)))
      sizes_[value] = sizes;
  }
}

// Both sides have equally many elements in every run, and no size is 0. So a
// size that is left alone on its side is the product of the other side.
void Symbols::FindProduct(ReshapeOp reshape) {
  if (!Varies(reshape) || CountOf(reshape) == 0) return;
  Numbers from = FactorsOf(SizesOf(reshape.getInput()));
  Numbers to = FactorsOf(SizesOf(reshape));
  for (int end = 0; end < 2; ++end) {
    CancelLastFactors(from, to);
    std::ranges::reverse(from);
    std::ranges::reverse(to);
  }
  if (from.size() > to.size()) std::swap(from, to);
  if (from.size() == 1 && to.size() > 1 && !from[0].is_fixed() &&
      !llvm::is_contained(to, from[0])) {
    products_[from[0].symbol] = to;
  }
}

Numbers Symbols::SizesOf(mlir::Value value) const {
  const auto found = sizes_.find(value);
  return found != sizes_.end() ? found->second : Paired(ShapeOf(value), {});
}

Numbers Symbols::AttributeOf(mlir::Operation* op, llvm::StringRef name,
                             llvm::ArrayRef<int64_t> values) const {
  return Paired(values, EntryOf(attributes_.lookup(op), name));
}

Numbers Symbols::FactorsOf(llvm::ArrayRef<Number> sizes) const {
  Numbers factors;
  for (const Number size : sizes) {
    const auto product = products_.find(size.symbol);
    for (const Number factor : product == products_.end()
                                   ? Numbers{size}
                                   : FactorsOf(product->second)) {
      if (factor.is_fixed() && !factors.empty() && factors.back().is_fixed()) {
        factors.back().value *= factor.value;
      } else if (factor != Number{1}) {
        factors.push_back(factor);
      }
    }
  }
  return factors;
}

bool Symbols::HasGaps(Number size) const {
  return products_.contains(size.symbol) &&
         !llvm::all_of(llvm::drop_begin(FactorsOf(size)),
                       std::mem_fn(&Number::is_fixed));
}

int64_t Symbols::PaddedSize(Number size) const {
  int64_t padded = 1;
  for (const Number factor : FactorsOf(size))
    padded *= factor.is_fixed() ? factor.value : bounds_[factor.symbol];
  return padded;
}

Shape Symbols::PaddedShape(llvm::ArrayRef<Number> sizes) const {
  Shape shape;
  for (const Number size : sizes) shape.push_back(PaddedSize(size));
  return shape;
}

}  // namespace tarry
