#include "frontend/changes.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

constexpr size_t kMaxSketches = 64;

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

Cause ChangeFinder::Explain(const Graph& graph, const CutSite& site) {
  Sketch now{.site = site,
             .outline = graph.outline,
             .computation = graph.computation,
             .results = std::ssize(graph.results)};
  now.functions.reserve(graph.nodes.size());
  for (const Node* node : graph.nodes) now.functions.push_back(node->function);

  Cause cause{"it was new"};
  const auto twin = std::ranges::find(sketches_, now.outline, &Sketch::outline);
  const auto neighbour = std::ranges::find(sketches_, site, &Sketch::site);
  if (twin != sketches_.end()) {
    if (neighbour != sketches_.end()) cause = OfDetails(*twin, now);
    sketches_.erase(twin);
  } else if (neighbour != sketches_.end()) {
    cause = OfOperations(*neighbour, now);
  }
  if (sketches_.size() == kMaxSketches) sketches_.pop_back();
  sketches_.push_front(std::move(now));
  return cause;
}

Cause ChangeFinder::OfDetails(const Sketch& before, const Sketch& now) {
  if (before.computation == now.computation) {
    if (before.results == now.results) {
      return {"other tensors were alive at the cut, or written in place"};
    }
    return {"other tensors were alive at the cut",
            absl::StrCat(Counted(now.results, "result"), " instead of ",
                         before.results)};
  }
  std::optional<Cause> in_view;  // The user knows operations better.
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

Cause ChangeFinder::OfOperations(const Sketch& before, const Sketch& now) {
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
