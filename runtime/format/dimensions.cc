#include "runtime/format/dimensions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <ranges>
#include <string_view>

#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "support/dtype.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

using proto::Expression;

absl::int128 Apply(Expression::Kind kind, absl::int128 a, absl::int128 b) {
  switch (kind) {
    case Expression::SUM:
      return a + b;
    case Expression::PRODUCT:
      return a * b;
    case Expression::QUOTIENT:
      return a / b - (a % b < 0 ? 1 : 0);
    case Expression::MIN:
      return std::min(a, b);
    default:
      return std::max(a, b);
  }
}

// `expression` has been evaluated over intervals that hold these extents.
int64_t ValueAt(const Expression& expression, const Extents& extents) {
  if (expression.kind() == Expression::CONSTANT) return expression.value();
  if (expression.kind() == Expression::DIMENSION)
    return extents[expression.value()];
  return static_cast<int64_t>(Apply(expression.kind(),
                                    ValueAt(expression.operands(0), extents),
                                    ValueAt(expression.operands(1), extents)));
}

// The dimension d, if `size` is d, a * d, d + b or a * d + b with a > 0.
std::optional<int64_t> SoleDimensionOf(const Expression& size) {
  if (size.kind() == Expression::DIMENSION) return size.value();
  const bool grows =
      size.operands_size() == 2 &&
      size.operands(1).kind() == Expression::CONSTANT &&
      (size.kind() == Expression::SUM ||
       (size.kind() == Expression::PRODUCT && size.operands(1).value() > 0));
  return grows ? SoleDimensionOf(size.operands(0)) : std::nullopt;
}

// One dimension of one input.
struct Source {
  int input, dim;
};

std::optional<Source> SourceOf(const proto::Model& model, int dimension) {
  for (int input = 0; input < model.inputs_size(); ++input) {
    const proto::Port& port = model.inputs(input);
    for (int dim = 0; dim < port.sizes_size(); ++dim) {
      if (SoleDimensionOf(port.sizes(dim)) == dimension)
        return Source{input, dim};
    }
  }
  return std::nullopt;
}

std::string Describe(const proto::Model& model, const Expression& expression) {
  const Expression::Kind kind = expression.kind();
  if (kind == Expression::CONSTANT) return absl::StrCat(expression.value());
  if (kind == Expression::DIMENSION)
    return model.dimensions(static_cast<int>(expression.value())).name();
  const auto operand = [&](int index) {
    const Expression::Kind inner = expression.operands(index).kind();
    const std::string text = Describe(model, expression.operands(index));
    const bool needs_brackets =
        (kind == Expression::PRODUCT || kind == Expression::QUOTIENT) &&
        (inner == Expression::SUM || inner == Expression::QUOTIENT ||
         (inner == Expression::PRODUCT && index == 1));
    return needs_brackets ? absl::StrCat("(", text, ")") : text;
  };
  const std::string a = operand(0), b = operand(1);
  if (kind == Expression::PRODUCT) return absl::StrCat(a, " * ", b);
  if (kind == Expression::QUOTIENT) return absl::StrCat(a, " / ", b);
  if (kind != Expression::SUM)
    return absl::StrCat(kind == Expression::MIN ? "min(" : "max(", a, ", ", b,
                        ")");
  return b.starts_with('-') ? absl::StrCat(a, " - ", b.substr(1))
                            : absl::StrCat(a, " + ", b);
}

absl::Status CheckPorts(const auto& ports, const auto& tensors,
                        std::span<const Interval> ranges) {
  for (const proto::Port& port : ports) {
    const auto& bounds = tensors[port.index()].sizes();
    if (port.sizes_size() != (ranges.empty() ? 0 : bounds.size()))
      return InvalidArgument("'", port.name(), "' has two ranks");
    for (const Expression& size : port.sizes())
      RETURN_IF_ERROR(Evaluate(size, ranges).status());
  }
  return absl::OkStatus();
}

absl::Status CheckScalar(const proto::Scalar& scalar,
                         std::span<const Interval> ranges) {
  if (IsHalf(scalar.dtype()))
    return InvalidArgument("a scalar is a float of 16 bits");
  RETURN_IF_ERROR(Evaluate(scalar.denominator(), ranges).status());
  return Evaluate(scalar.numerator(), ranges).status();
}

uint64_t BitsAt(const proto::Scalar& scalar, const Extents& extents) {
  const int64_t numerator = ValueAt(scalar.numerator(), extents);
  if (!IsFloat(scalar.dtype())) {
    return numerator & (~uint64_t{0} >> (64 - 8 * BytesOf(scalar.dtype())));
  }
  const double base =
      static_cast<double>(numerator) /
      static_cast<double>(ValueAt(scalar.denominator(), extents));
  const double value = scalar.factor() * std::pow(base, scalar.exponent());
  return scalar.dtype() == proto::F64
             ? std::bit_cast<uint64_t>(value)
             : std::bit_cast<uint32_t>(static_cast<float>(value));
}

}  // namespace

absl::StatusOr<Interval> Evaluate(const Expression& expression,
                                  std::span<const Interval> dimensions) {
  const int64_t value = expression.value();
  if (expression.kind() == Expression::CONSTANT) return Interval{value, value};
  if (expression.kind() == Expression::DIMENSION) {
    if (0 <= value && value < std::ssize(dimensions)) return dimensions[value];
    return InvalidArgument("there is no dimension ", value);
  }
  if (expression.operands_size() != 2)
    return InvalidArgument("an expression lacks an operand");
  ASSIGN_OR_RETURN(const auto a, Evaluate(expression.operands(0), dimensions));
  ASSIGN_OR_RETURN(const auto b, Evaluate(expression.operands(1), dimensions));
  if (expression.kind() == Expression::QUOTIENT && b.min < 1)
    return InvalidArgument("a divisor may be less than 1");
  // Each operation is monotonic in either operand, so corners are its extremes.
  const Expression::Kind kind = expression.kind();
  const auto [least, most] =
      std::minmax({Apply(kind, a.min, b.min), Apply(kind, a.min, b.max),
                   Apply(kind, a.max, b.min), Apply(kind, a.max, b.max)});
  if (least < INT64_MIN || most > INT64_MAX)
    return InvalidArgument("a size may overflow");
  return Interval{static_cast<int64_t>(least), static_cast<int64_t>(most)};
}

std::vector<Interval> RangesOf(const proto::Model& model,
                               std::span<const int64_t> bounds) {
  std::vector<Interval> ranges;
  for (const proto::Dimension& dimension : model.dimensions()) {
    ranges.push_back({dimension.min(), bounds.empty() ? dimension.max()
                                                      : bounds[ranges.size()]});
  }
  return ranges;
}

absl::Status CheckDimensions(const proto::Model& model) {
  const std::vector<Interval> ranges = RangesOf(model);
  for (const auto [min, max] : ranges) {
    if (min < 1 || max < min || max == INT64_MAX)
      return InvalidArgument("a dimension has no valid range");
  }
  const proto::Executable& executable = model.executable();
  RETURN_IF_ERROR(CheckPorts(model.inputs(), executable.parameters(), ranges));
  RETURN_IF_ERROR(CheckPorts(model.outputs(), executable.results(), ranges));
  for (const proto::Scalar& scalar : model.scalars())
    RETURN_IF_ERROR(CheckScalar(scalar, ranges));
  for (int i = 0; i < model.dimensions_size(); ++i) {
    if (SourceOf(model, i)) continue;
    return InvalidArgument("no input's size tells the dimension '",
                           model.dimensions(i).name(), "'");
  }
  for (const proto::Bucket& bucket : model.buckets()) {
    if (ranges.empty() || bucket.bounds_size() != model.dimensions_size())
      return InvalidArgument("a bucket lacks a bound");
  }
  return absl::OkStatus();
}

absl::StatusOr<Extents> ExtentsFor(
    const proto::Model& model,
    std::span<const std::span<const int64_t>> input_sizes) {
  Extents extents(model.dimensions_size());
  if (extents.empty()) return extents;
  const auto mismatch = [&](int input, std::string_view where) {
    const proto::Port& port = model.inputs(input);
    return InvalidArgument("input '", port.name(), "': expected the shape ",
                           DescribeSizes(model, port), where, ", but got [",
                           absl::StrJoin(input_sizes[input], ", "), "]");
  };
  for (int input = 0; input < model.inputs_size(); ++input) {
    if (std::ssize(input_sizes[input]) != model.inputs(input).sizes_size())
      return mismatch(input, "");
  }
  std::string found;
  for (int i = 0; i < model.dimensions_size(); ++i) {
    const proto::Dimension& dimension = model.dimensions(i);
    const Source source = SourceOf(model, i).value_or(Source());
    const int64_t size = input_sizes[source.input][source.dim];
    const auto size_at = [&](int64_t extent) {
      extents[i] = extent;
      return ValueAt(model.inputs(source.input).sizes(source.dim), extents);
    };
    const auto range = std::views::iota(dimension.min(), dimension.max() + 1);
    const auto extent = std::ranges::lower_bound(range, size, {}, size_at);
    if (extent == range.end() || size_at(*extent) != size) {
      return mismatch(source.input,
                      absl::StrCat(" with ", dimension.name(), " from ",
                                   dimension.min(), " to ", dimension.max()));
    }
    absl::StrAppend(&found, i == 0 ? " with " : " and ", dimension.name(),
                    " = ", extents[i]);
  }
  for (int input = 0; input < model.inputs_size(); ++input) {
    const proto::Port& port = model.inputs(input);
    const proto::Tensor& tensor = model.executable().parameters(port.index());
    if (!std::ranges::equal(input_sizes[input], SizesAt(port, tensor, extents)))
      return mismatch(input, found);
  }
  return extents;
}

std::vector<int64_t> SizesAt(const proto::Port& port,
                             const proto::Tensor& tensor,
                             const Extents& extents) {
  std::vector<int64_t> sizes(tensor.sizes().begin(), tensor.sizes().end());
  for (int dim = 0; dim < port.sizes_size(); ++dim)
    sizes[dim] = ValueAt(port.sizes(dim), extents);
  return sizes;
}

std::vector<uint64_t> ScalarsAt(const proto::Model& model,
                                const Extents& extents) {
  std::vector<uint64_t> scalars;
  scalars.reserve(model.scalars_size());
  for (const proto::Scalar& scalar : model.scalars())
    scalars.push_back(BitsAt(scalar, extents));
  return scalars;
}

std::string DescribeSizes(const proto::Model& model, const proto::Port& port) {
  const auto add = [&](std::string* text, const Expression& size) {
    text->append(Describe(model, size));
  };
  return absl::StrCat("[", absl::StrJoin(port.sizes(), ", ", add), "]");
}

}  // namespace tarry::runtime
