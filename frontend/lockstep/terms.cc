#include "frontend/lockstep/terms.h"

#include <algorithm>
#include <ranges>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace tarry::frontend::lockstep {
namespace {

// The wished values that all have, and those from which the rest are computed.
ValueSet SharedNeeds(const Tape& tape, const Wishes& wishes,
                     const Stops& stops) {
  const auto is_shared = [&](const Value& value) {
    return stops.Shared(value.lineage.name) > 0;
  };
  ValueSet needs = Ancestry(tape, wishes.results, is_shared);
  absl::erase_if(needs, [&](const Value* value) {
    return !value->pending() || !is_shared(*value);
  });
  return needs;
}

Graph CommonGraph(const Terms& terms, const Tape& tape) {
  const std::vector<Value*> pending = PendingValues(tape);
  std::vector<Value*> results;
  for (const int32_t index : terms.results) {
    if (index < std::ssize(pending)) results.push_back(pending[index]);
  }
  Graph graph = PartialGraph(tape, results);
  for (const auto& [result, argument] : terms.donations) {
    if (0 <= result && result < std::ssize(graph.results) && 0 <= argument &&
        argument < std::ssize(graph.arguments) &&
        graph.results[result].value->type == graph.arguments[argument]->type) {
      graph.results[result].donor = argument;
    }
  }
  graph.key = KeyOf(graph);
  return graph;
}

std::vector<Value*> Extras(const Wishes& wishes, const Graph& common) {
  ValueSet computed;
  for (const Graph::Result& result : common.results) {
    computed.insert(result.value);
  }
  std::vector<Value*> extras = wishes.results;
  std::erase_if(extras, [&](Value* value) { return computed.contains(value); });
  return extras;
}

}  // namespace

Wishes::Wishes(const Graph& own) {
  for (const Graph::Result& result : own.results) {
    results.push_back(result.value);
    if (result.donor < 0) continue;
    donations.emplace_back(result.value, own.arguments[result.donor]);
  }
}

Needs FindNeeds(const Tape& tape, const Wishes& wishes, const Stops& stops) {
  const ValueSet shared = SharedNeeds(tape, wishes, stops);
  Needs needs;
  for (const Value* value : PendingValues(tape)) {
    if (shared.contains(value)) needs.add_values(value->lineage.name);
  }
  needs.set_strays(absl::c_any_of(wishes.results, [&](const Value* value) {
    return !shared.contains(value) && !value->lineage.glanced;
  }));
  return needs;
}

Draft MakeDraft(const Tape& tape, const Wishes& wishes, const Stops& stops,
                std::span<const Needs> needs, Terms& terms) {
  // Equal values have one name, as an optimizer's fresh moments do.
  absl::flat_hash_map<Name, int> missing;
  for (const Needs& of_process : needs) {
    absl::flat_hash_map<Name, int> counts;
    for (const Name name : of_process.values()) {
      missing[name] =
          std::max(missing[name], std::min(++counts[name], stops.Shared(name)));
    }
  }
  const ValueSet own = SharedNeeds(tape, wishes, stops);
  const std::vector<Value*> pending = PendingValues(tape);
  terms = {.as_wished = false};
  for (const bool needed_here : {true, false}) {
    for (auto i = static_cast<int32_t>(pending.size()); i-- > 0;) {
      if (own.contains(pending[i]) != needed_here) continue;
      if (missing[pending[i]->lineage.name]-- > 0) terms.results.push_back(i);
    }
  }

  const Graph graph = CommonGraph(terms, tape);
  Draft draft;
  draft.set_graph(FingerprintOf(graph));
  absl::flat_hash_map<const Value*, int32_t> results, arguments;
  for (const Graph::Result& result : graph.results) {
    results.emplace(result.value, results.size());
  }
  for (const Value* argument : graph.arguments) {
    arguments.emplace(argument, arguments.size());
  }
  for (const auto& [to, from] : wishes.donations) {
    if (!results.contains(to) || !arguments.contains(from)) continue;
    Draft::Donation& donation = *draft.add_donations();
    donation.set_result(results[to]);
    donation.set_argument(arguments[from]);
  }
  for (const auto& [storage, before, after] : tape.overwrites()) {
    if (after && after->pending() && !stops.Shared(after->lineage.name) &&
        arguments.contains(before.get())) {
      draft.set_meddles(true);
    }
  }
  return draft;
}

bool AddDonations(std::span<const Draft> drafts, Terms& terms) {
  absl::flat_hash_set<int32_t> results, arguments;
  for (const Draft& draft : drafts) {
    if (draft.meddles() || draft.graph() != drafts[0].graph()) return false;
    for (const Draft::Donation& donation : draft.donations()) {
      if (results.contains(donation.result()) ||
          !arguments.insert(donation.argument()).second) {
        continue;
      }
      results.insert(donation.result());
      terms.donations.emplace_back(donation.result(), donation.argument());
    }
  }
  return true;
}

Remainder Apply(const Terms& terms, const Tape& tape, Graph& graph) {
  if (terms.as_wished) return {};
  const Wishes wishes(graph);
  graph = CommonGraph(terms, tape);
  Remainder remainder = {.extras = Extras(wishes, graph)};

  ValueSet computed, spare;
  for (const Graph::Result& result : graph.results) {
    computed.insert(result.value);
  }
  for (const auto& [to, from] : wishes.donations) spare.insert(from);
  const ValueSet read_later =
      Ancestry(tape, remainder.extras,
               [&](const Value& value) { return computed.contains(&value); });
  for (const Graph::Result& result : graph.results) {
    if (result.donor < 0) continue;
    const Value* donor = graph.arguments[result.donor];
    if (!spare.contains(donor) || read_later.contains(donor)) {
      remainder.preserved.push_back(result.donor);
    }
  }
  return remainder;
}

}  // namespace tarry::frontend::lockstep
