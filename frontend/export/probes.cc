#include "frontend/export/probes.h"

#include <algorithm>

#include "frontend/bounds/outline.h"
#include "frontend/export/repetition.h"
#include "support/status.h"

namespace tarry::frontend {

absl::StatusOr<Probes> Probes::Of(
    std::span<const CapturedGraph* const> recordings) {
  if (recordings.size() < 2)
    return InvalidArgument("a range takes at least two recordings");
  std::vector<Outline> outlines;
  for (const CapturedGraph* recording : recordings) {
    if (outlines.emplace_back(recording->graph).structure !=
        outlines[0].structure) {
      return InvalidArgument("the recordings differ in more than numbers");
    }
  }
  Probes probes(recordings);
  probes.AddNodes(outlines);
  const Graph& first = probes.first().graph;
  for (size_t i = 0; i < first.arguments.size(); ++i) {
    probes.argument_sizes_.push_back(probes.AddSizes(
        [&](const Graph& graph) { return graph.arguments[i]->type; }));
  }
  for (size_t i = 0; i < first.results.size(); ++i) {
    probes.result_sizes_.push_back(probes.AddSizes(
        [&](const Graph& graph) { return graph.results[i].value->type; }));
  }

  const auto pattern = std::make_shared<SizePattern>(outlines[0]);
  for (const Outline& outline : outlines) pattern->Widen(outline);
  std::vector<SymbolValues> values;
  values.reserve(outlines.size());
  for (const Outline& outline : outlines)
    values.push_back(pattern->Match(outline).value_or(SymbolValues()));
  for (size_t symbol = 0; symbol < pattern->dtypes().size(); ++symbol) {
    probes.symbols_.push_back(
        probes.Add(pattern->dtypes()[symbol],
                   [&](size_t i) { return values[i][symbol]; }));
  }
  probes.pattern_ = pattern;
  return probes;
}

int Probes::Add(DType dtype, absl::FunctionRef<int64_t(size_t)> bits,
                std::string_view line) {
  std::vector<int64_t> all(recordings_.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = bits(i);
  if (std::ranges::count(all, all[0]) == std::ssize(all)) return kFixed;
  const auto [found, is_new] =
      indices_.try_emplace({dtype, all}, static_cast<int>(numbers_.size()));
  if (is_new) {
    numbers_.push_back(
        {.dtype = dtype, .bits = std::move(all), .line = std::string(line)});
  }
  return found->second;
}

std::vector<int> Probes::AddSizes(absl::FunctionRef<Type(const Graph&)> type_in,
                                  std::string_view line) {
  std::vector<int> indices(type_in(first().graph).sizes.size());
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    const auto size = [&](size_t i) {
      return type_in(recordings_[i]->graph).sizes[dim];
    };
    indices[dim] = Add(proto::I64, size, line);
    if (indices[dim] != kFixed) numbers_[indices[dim]].is_size = true;
  }
  return indices;
}

void Probes::AddNodes(std::span<const Outline> outlines) {
  for (size_t node = 0; node < first().graph.nodes.size(); ++node) {
    const Function& function = *first().graph.nodes[node]->function;
    const std::string_view line = SourceLineNear(first(), node);
    for (int32_t value = 0; value < std::ssize(function.used); ++value) {
      if (!function.used[value]) continue;
      const auto type_in = [&](const Graph& graph) {
        return graph.nodes[node]->function->TypeOf(value);
      };
      AddSizes(type_in, line);
    }
    const std::vector<DType>& dtypes = outlines[0].parts[node]->dtypes;
    for (size_t at = 0; at < dtypes.size(); ++at) {
      const auto number = [&](size_t i) {
        return outlines[i].parts[node]->numbers[at];
      };
      Add(dtypes[at], number, line);
    }
    for (int32_t scalar = 0; scalar < std::ssize(function.scalars); ++scalar) {
      const auto bits = [&, at = scalars_.size()](size_t i) {
        return static_cast<int64_t>(recordings_[i]->graph.scalars[at]);
      };
      const bool matters = function.used[function.inputs.size() + scalar] &&
                           !IsRandomStream(function, scalar);
      scalars_.push_back(matters ? Add(function.scalars[scalar], bits, line)
                                 : kFixed);
    }
  }
}

}  // namespace tarry::frontend
