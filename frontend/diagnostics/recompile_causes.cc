#include "frontend/diagnostics/recompile_causes.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

constexpr size_t kMaxSummaries = 64;

// The first of two functions' inputs, or outputs, that differ.
std::optional<Cause> OfTypes(std::span<const Type> before,
                             std::span<const Type> now,
                             std::string_view subject) {
  const auto [old, changed] = std::ranges::mismatch(before, now);
  if (old == before.end() || changed == now.end()) return std::nullopt;
  return Cause{
      old->sizes == changed->sizes ? "a dtype changed" : "sizes changed",
      absl::StrCat(subject, ToString(*changed), " instead of ",
                   ToString(*old))};
}

}  // namespace

Cause RecompileCauses::Explain(const Graph& graph, const CutSite& site) {
  GraphSummary now{.site = site,
                   .op_names_hash = graph.op_names_hash,
                   .computation = graph.computation,
                   .results = std::ssize(graph.results)};
  now.functions.reserve(graph.nodes.size());
  for (const TapeNode* node : graph.nodes)
    now.functions.push_back(node->function);

  Cause cause{Cause::kNew};
  const auto match = std::ranges::find(summaries_, now.op_names_hash,
                                       &GraphSummary::op_names_hash);
  const auto same_site =
      std::ranges::find(summaries_, site, &GraphSummary::site);
  if (match != summaries_.end()) {
    if (same_site != summaries_.end()) cause = OfDetails(*match, now);
    summaries_.erase(match);
  } else if (same_site != summaries_.end()) {
    cause = OfOperations(*same_site, now);
  }
  if (summaries_.size() == kMaxSummaries) summaries_.pop_back();
  summaries_.push_front(std::move(now));
  return cause;
}

Cause RecompileCauses::OfDetails(const GraphSummary& before,
                                 const GraphSummary& now) {
  if (before.computation == now.computation) {
    if (before.results == now.results) {
      return {"other tensors were alive at the cut, or written in place"};
    }
    return {"other tensors were alive at the cut",
            absl::StrCat(Counted(now.results, "result"), " instead of ",
                         before.results)};
  }
  std::optional<Cause> in_view;  // An op is a clearer cause than a view.
  const Function* altered = nullptr;
  const size_t count = std::min(before.functions.size(), now.functions.size());
  for (size_t i = 0; i < count; ++i) {
    const Function &old = *before.functions[i], &f = *now.functions[i];
    if (old.fingerprint == f.fingerprint) continue;
    auto cause = OfTypes(old.inputs, f.inputs, f.name + " took ");
    if (!cause) {
      cause = OfTypes(old.output_types, f.output_types, f.name + " gave ");
    }
    if (cause && !f.takes_offsets) return *std::move(cause);
    if (!in_view) in_view = std::move(cause);
    if (altered == nullptr) altered = &f;
  }
  if (in_view) return *std::move(in_view);
  if (altered == nullptr) return {"its operations were connected differently"};
  return {"an argument that shapes the computation changed",
          absl::StrCat("in ", altered->name)};
}

Cause RecompileCauses::OfOperations(const GraphSummary& before,
                                    const GraphSummary& now) {
  const auto name_of = [](const FunctionPtr& f) { return f->name_hash; };
  const auto [old, changed] = std::ranges::mismatch(
      before.functions, now.functions, {}, name_of, name_of);
  if (old == before.functions.end() || changed == now.functions.end()) {
    return {"it had another number of operations",
            absl::StrCat(now.functions.size(), " instead of ",
                         before.functions.size())};
  }
  return {"it had other operations",
          absl::StrCat("number ", changed - now.functions.begin() + 1, " was ",
                       (*changed)->name, " instead of ", (*old)->name)};
}

}  // namespace tarry::frontend
