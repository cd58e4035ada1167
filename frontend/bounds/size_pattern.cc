#include "frontend/bounds/size_pattern.h"

#include <algorithm>
#include <tuple>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "ir/graph.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::frontend {
namespace {

// Whether `outline` has `offset` too.
bool HasOffset(const Outline& outline, Graph::Offset offset) {
  return std::ranges::lower_bound(outline.offsets, offset.scalar, {},
                                  &Graph::Offset::scalar)
             ->value == offset.value;
}

size_t CountOf(const Attribute& attribute) {
  const auto* list = std::get_if<Sizes>(&attribute.value);
  return list != nullptr ? list->size() : 1;
}

// The entries of a `kSymbolsAttr`.
class Entries {
 public:
  void Add(llvm::StringRef name, std::span<const Number> numbers) {
    for (const Number number : numbers) {
      symbols_[name].push_back(number.symbol);
      has_symbol_ |= !number.is_fixed();
    }
  }

  // Null if every number is fixed.
  mlir::DictionaryAttr ToAttr(mlir::Builder& b) const {
    if (!has_symbol_) return nullptr;
    mlir::NamedAttrList list;
    for (const auto& [name, symbols] : symbols_)
      list.append(name, b.getDenseI64ArrayAttr(symbols));
    return list.getDictionary(b.getContext());
  }

 private:
  llvm::MapVector<llvm::StringRef, Shape> symbols_;
  bool has_symbol_ = false;
};

}  // namespace

SizePattern::SizePattern(const Outline& first) : offsets_(first.offsets) {
  for (const auto& part : first.parts) {
    for (const int64_t value : part->numbers) numbers_.push_back({value});
  }
}

std::optional<SymbolValues> SizePattern::Match(const Outline& outline) const {
  SymbolValues values;
  auto expected = numbers_.begin();
  for (const auto& part : outline.parts) {
    for (const int64_t value : part->numbers) {
      const Number number = *expected++;
      // Symbols are numbered in the order in which they first appear.
      if (number.symbol == std::ssize(values)) values.push_back(value);
      if (value != (number.is_fixed() ? number.value : values[number.symbol]))
        return std::nullopt;
    }
  }
  for (const Graph::Offset offset : offsets_) {
    if (!HasOffset(outline, offset)) return std::nullopt;
  }
  return values;
}

std::vector<Number> SizePattern::Widen(const Outline& outline) {
  std::vector<Number> before;
  dtypes_.clear();
  absl::flat_hash_map<std::tuple<int64_t, int64_t, int64_t, DType>, int64_t>
      symbols;
  auto next = numbers_.begin();
  for (const auto& part : outline.parts) {
    for (const auto [value, dtype] : llvm::zip(part->numbers, part->dtypes)) {
      Number& number = *next++;
      if (number == Number{value}) continue;
      const auto [found, is_new] = symbols.try_emplace(
          {number.value, number.symbol, value, dtype}, std::ssize(before));
      if (is_new) {
        before.push_back(number);
        dtypes_.push_back(dtype);
      }
      number = {.symbol = found->second};
    }
  }
  std::erase_if(offsets_, [&](Graph::Offset offset) {
    return !HasOffset(outline, offset);
  });
  return before;
}

void SizePattern::Annotate(mlir::func::FuncOp function, const Graph& graph,
                           std::span<const mlir::Value> values,
                           Ints bounds) const {
  mlir::Builder b(function);
  std::span<const Number> numbers = numbers_;
  const auto take = [&](size_t count) {
    return std::exchange(numbers, numbers.subspan(count)).first(count);
  };
  llvm::SmallVector<mlir::NamedAttrList> arguments;
  for (unsigned i = 0; i < function.getNumArguments(); ++i)
    arguments.emplace_back(function.getArgAttrDict(i));
  llvm::DenseMap<mlir::Operation*, Entries> ops;

  for (const TapeNode* node : graph.nodes) {
    const Function& called = *node->function;
    for (int32_t i = 0; i < std::ssize(called.used); ++i) {
      if (!called.used[i]) continue;
      const auto sizes = take(ShapeOf(values[i]).size());
      if (i >= called.first_op()) {
        const PrimitiveOp& op = called.ops[i - called.first_op()];
        Entries& entries = ops[values[i].getDefiningOp()];
        entries.Add(kShapeEntry, sizes);
        for (const Attribute& attribute : op.attributes) {
          if (MayVary(op, attribute))
            entries.Add(attribute.name, take(CountOf(attribute)));
        }
      } else if (auto argument =
                     llvm::dyn_cast<mlir::BlockArgument>(values[i])) {
        Entries entries;
        entries.Add(kShapeEntry, sizes);
        if (const mlir::Attribute symbols = entries.ToAttr(b))
          arguments[argument.getArgNumber()].set(kSymbolsAttr, symbols);
      }
    }
    values = values.subspan(called.used.size());
  }
  for (const auto& [op, entries] : ops) {
    if (const mlir::Attribute symbols = entries.ToAttr(b))
      op->setAttr(kSymbolsAttr, symbols);
  }

  mlir::Block& block = function.front();
  for (const auto [dtype, bound] : llvm::zip(dtypes_, bounds)) {
    block.addArgument(
        mlir::RankedTensorType::get({}, ElementType(dtype, b.getContext())),
        function.getLoc());
    mlir::NamedAttrList& attributes = arguments.emplace_back();
    attributes.set(kScalarAttr, b.getUnitAttr());
    attributes.set(kBoundAttr, b.getI64IntegerAttr(bound));
  }
  function.setFunctionType(
      b.getFunctionType(block.getArgumentTypes(), function.getResultTypes()));
  function.setAllArgAttrs(
      llvm::map_to_vector(arguments, [&](mlir::NamedAttrList& list) {
        return list.getDictionary(b.getContext());
      }));
}

}  // namespace tarry::frontend
