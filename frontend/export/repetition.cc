#include "frontend/export/repetition.h"

#include <algorithm>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "frontend/bounds/outline.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

absl::Status Differs(std::string_view line, std::string_view how) {
  return Refusal(line, absl::StrCat("a second call ", how,
                                    ", but a file does the same every time; "
                                    "keep what changes in a tensor that is "
                                    "updated in place, or make it an input"));
}

absl::Status CompareArguments(const CapturedArgument& first,
                              const CapturedArgument& second,
                              std::string_view line, Fetcher fetch) {
  if (first.input != second.input || first.storage != second.storage ||
      first.value->type != second.value->type) {
    return Differs(line, "uses another tensor here");
  }
  if (first.data.get() == second.data.get()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto before, fetch(*first.data.get()));
  ASSIGN_OR_RETURN(const auto after, fetch(*second.data.get()));
  const std::byte* end = before.get() + BytesOf(first.value->type);
  if (std::equal(before.get(), end, after.get())) return absl::OkStatus();
  return Differs(first.uploaded_at.empty() ? line : first.uploaded_at,
                 "takes other data from the host here");
}

}  // namespace

std::string_view SourceLineNear(const CapturedGraph& captured, size_t index) {
  const auto& nodes = captured.graph.nodes;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const size_t at =
        index + i < nodes.size() ? index + i : nodes.size() - 1 - i;
    const std::string_view line = captured.tape.SourceLineOf(*nodes[at]);
    if (!line.empty()) return line;
  }
  return "";
}

absl::StatusOr<std::vector<int64_t>> CompareCalls(const CapturedGraph& first,
                                                  const CapturedGraph& second,
                                                  Fetcher fetch) {
  const Graph &a = first.graph, &b = second.graph;
  std::vector<int64_t> moves;
  absl::flat_hash_set<int32_t> compared;
  size_t next_source = 0;
  for (size_t i = 0; i < std::max(a.nodes.size(), b.nodes.size()); ++i) {
    const std::string_view line = SourceLineNear(second, i);
    if (i >= std::min(a.nodes.size(), b.nodes.size()) ||
        a.nodes[i]->function->fingerprint !=
            b.nodes[i]->function->fingerprint) {
      return Differs(line, "does other work, or on other sizes, from here on");
    }
    const Function& function = *a.nodes[i]->function;
    for (size_t input = 0; input < function.inputs.size(); ++input) {
      const Graph::Source x = a.sources[next_source],
                          y = b.sources[next_source];
      ++next_source;
      if (x.index != y.index || x.argument != y.argument) {
        return Differs(line, "uses another tensor here");
      }
      if (!x.argument || !compared.insert(x.index).second) continue;
      RETURN_IF_ERROR(CompareArguments(first.arguments[x.index],
                                       second.arguments[y.index], line, fetch));
    }
    for (int32_t scalar = 0; scalar < std::ssize(function.scalars); ++scalar) {
      const size_t at = moves.size();
      moves.push_back(static_cast<int64_t>(b.scalars[at] - a.scalars[at]));
      if (moves[at] == 0) continue;
      if (moves[at] < 0 || !IsRandomStream(function, scalar)) {
        return Differs(line, function.takes_offsets
                                 ? "takes another slice here"
                                 : absl::StrCat("gives another number to ",
                                                function.name));
      }
    }
  }
  const auto same = [&](const Graph::Result& x, const Graph::Result& y) {
    return x.output == y.output && x.donor == y.donor &&
           (x.donor < 0 || first.arguments[x.donor].storage ==
                               second.arguments[y.donor].storage);
  };
  if (first.outputs != second.outputs ||
      !std::ranges::equal(a.results, b.results, same)) {
    return Differs("", "returns or writes other tensors");
  }
  return moves;
}

absl::Status CompareAtOtherSizes(const CapturedGraph& first,
                                 const CapturedGraph& second, Fetcher fetch) {
  const Outline a(first.graph), b(second.graph);
  if (a.structure != b.structure || first.outputs != second.outputs) {
    const auto structure_of = [](const auto& part) { return part->structure; };
    const auto differing =
        std::ranges::mismatch(a.parts, b.parts, {}, structure_of, structure_of)
            .in2;
    return Refusal(differing == b.parts.end()
                       ? ""
                       : SourceLineNear(second, differing - b.parts.begin()),
                   "at other sizes it does other work, which one file cannot; "
                   "narrow the range of shapes");
  }
  for (size_t i = 0; i < first.arguments.size(); ++i) {
    const CapturedArgument &x = first.arguments[i], &y = second.arguments[i];
    if (x.input >= 0 && x.input == y.input) continue;
    const absl::Status same = CompareArguments(x, y, "", fetch);
    if (!absl::IsInvalidArgument(same)) {
      RETURN_IF_ERROR(same);
      continue;
    }
    return Refusal(x.uploaded_at,
                   "at other sizes it takes another tensor from the host; "
                   "compute that with PyTorch's ops, or make it an input");
  }
  return absl::OkStatus();
}

}  // namespace tarry::frontend
