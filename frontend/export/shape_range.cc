#include "frontend/export/shape_range.h"

#include <algorithm>
#include <memory>
#include <span>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frontend/bounds/padding.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

using proto::Expression;

// Far below the depth to which protobuf parses.
constexpr size_t kMostWords = 128;

constexpr std::pair<std::string_view, Expression::Kind> kOperations[] = {
    {"+", Expression::SUM},      {"*", Expression::PRODUCT},
    {"/", Expression::QUOTIENT}, {"min", Expression::MIN},
    {"max", Expression::MAX},
};

absl::StatusOr<Expression> Parse(const char* postfix,
                                 std::span<const runtime::Interval> ranges) {
  const std::string_view text = postfix != nullptr ? postfix : "";
  const auto malformed = [&] {
    return InvalidArgument("'", text, "' is malformed or too long");
  };
  const std::vector<std::string_view> words =
      absl::StrSplit(text, ' ', absl::SkipEmpty());
  if (words.size() > kMostWords) return malformed();
  std::vector<Expression> stack;
  for (std::string_view word : words) {
    Expression next;
    const auto* operation = std::ranges::find_if(
        kOperations, [&](const auto& known) { return known.first == word; });
    if (operation != std::end(kOperations)) {
      if (stack.size() < 2) return malformed();
      next.set_kind(operation->second);
      next.mutable_operands()->Add(stack.end() - 2, stack.end());
      stack.resize(stack.size() - 2);
    } else {
      if (absl::ConsumePrefix(&word, "$")) next.set_kind(Expression::DIMENSION);
      int64_t value = 0;
      if (!absl::SimpleAtoi(word, &value)) return malformed();
      next.set_value(value);
    }
    stack.push_back(std::move(next));
  }
  if (stack.size() != 1) return malformed();
  RETURN_IF_ERROR(WithPrefix(runtime::Evaluate(stack[0], ranges).status(),
                             "in '", text, "', "));
  return stack[0];
}

}  // namespace

absl::StatusOr<ShapeRange> ShapeRange::Create(Probes probes,
                                              const tarry_shape_range& range) {
  ShapeRange created(std::move(probes));
  const std::vector<VaryingNumber>& numbers = created.probes_.numbers();
  if (range.dimension_count < 1 || range.bucket_count < 0 ||
      range.formula_count != std::ssize(numbers)) {
    return InvalidArgument(
        "a range needs a dimension, and a formula for each varying number");
  }
  runtime::Extents greatest;
  for (const auto& [name, min, max] :
       std::span(range.dimensions, range.dimension_count)) {
    if (name == nullptr || min < 1 || max < min)
      return InvalidArgument("a dimension needs a name, and 1 <= min <= max");
    proto::Dimension& dimension = *created.dimensions_.add_dimensions();
    dimension.set_name(name);
    dimension.set_min(min);
    dimension.set_max(max);
    greatest.push_back(max);
  }
  const auto ranges = runtime::RangesOf(created.dimensions_);
  for (const int64_t* bound = range.buckets;
       std::ssize(created.buckets_) < range.bucket_count;) {
    runtime::Extents& bucket = created.buckets_.emplace_back();
    for (const auto [min, max] : ranges)
      bucket.push_back(std::clamp(*bound++, min, max));
  }
  std::erase(created.buckets_, greatest);
  created.buckets_.push_back(std::move(greatest));

  for (size_t i = 0; i < numbers.size(); ++i) {
    const tarry_formula& given = range.formulas[i];
    proto::Scalar& formula = created.formulas_.emplace_back();
    formula.set_dtype(numbers[i].dtype);
    ASSIGN_OR_RETURN(*formula.mutable_numerator(),
                     Parse(given.numerator, ranges));
    if (!IsFloat(numbers[i].dtype)) continue;
    ASSIGN_OR_RETURN(*formula.mutable_denominator(),
                     Parse(given.denominator, ranges));
    formula.set_factor(given.factor);
    formula.set_exponent(given.exponent);
  }
  return created;
}

int64_t ShapeRange::BoundOf(int number, const runtime::Extents& bucket) const {
  // `Create` has evaluated it over the whole range.
  return runtime::Evaluate(formulas_[number].numerator(),
                           runtime::RangesOf(dimensions_, bucket))
      ->max;
}

Graph ShapeRange::GraphFor(const runtime::Extents& bucket) const {
  const auto padding = std::make_shared<Padding>();
  padding->pattern = probes_.pattern();
  SymbolValues values;
  for (const int number : probes_.symbols()) {
    padding->bounds.push_back(BoundOf(number, bucket));
    values.push_back(probes_.numbers()[number].bits[0]);
  }
  return Padded(probes_.first().graph, padding, values);
}

void ShapeRange::PadIgnoredInputs(mlir::func::FuncOp function,
                                  const runtime::Extents& bucket) const {
  for (size_t i = 0; i < probes_.first().arguments.size(); ++i) {
    mlir::BlockArgument argument = function.getArgument(i);
    if (!argument.use_empty()) continue;
    const auto type = llvm::cast<mlir::RankedTensorType>(argument.getType());
    llvm::SmallVector<int64_t> sizes(type.getShape());
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      const int number = probes_.SizesOfArgument(i)[dim];
      if (number != Probes::kFixed) sizes[dim] = BoundOf(number, bucket);
    }
    argument.setType(type.clone(sizes));
  }
  function.setFunctionType(function.getFunctionType().clone(
      function.front().getArgumentTypes(), function.getResultTypes()));
}

void ShapeRange::DescribeSizes(const std::vector<int>& numbers,
                               const Type& type, proto::Port& port) const {
  for (size_t dim = 0; dim < numbers.size(); ++dim) {
    if (numbers[dim] == Probes::kFixed) {
      port.add_sizes()->set_value(type.sizes[dim]);
    } else {
      *port.add_sizes() = formulas_[numbers[dim]].numerator();
    }
  }
}

void ShapeRange::Describe(proto::Model& model) const {
  *model.mutable_dimensions() = dimensions_.dimensions();
  for (const auto* numbers : {&probes_.scalars(), &probes_.symbols()}) {
    for (const int number : *numbers) {
      if (number != Probes::kFixed) *model.add_scalars() = formulas_[number];
    }
  }
  const Graph& graph = probes_.first().graph;
  for (proto::Port& port : *model.mutable_inputs()) {
    DescribeSizes(probes_.SizesOfArgument(port.index()),
                  graph.arguments[port.index()]->type, port);
  }
  for (proto::Port& port : *model.mutable_outputs()) {
    DescribeSizes(probes_.SizesOfResult(port.index()),
                  graph.results[port.index()].value->type, port);
  }
}

}  // namespace tarry::frontend
