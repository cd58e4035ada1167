#include "frontend/distributed/lockstep/agreement.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace tarry::frontend::lockstep {
namespace {

// The live values that all processes have, and the shared values from which the
// other live ones are computed.
ValueSet SharedDependencies(const Tape& tape, const LiveSet& live,
                            const SyncPoints& points) {
  const auto is_shared = [&](const Value& value) {
    return points.Shared(value.mesh.hash) > 0;
  };
  ValueSet needs = Dependencies(tape, live.results, is_shared);
  absl::erase_if(needs, [&](const Value* value) {
    return !value->pending() || !is_shared(*value);
  });
  return needs;
}

Graph CommonGraph(const Agreement& agreement, const Tape& tape) {
  const std::vector<Value*> pending = PendingValues(tape);
  std::vector<Value*> results;
  for (const int32_t index : agreement.results) {
    if (index < std::ssize(pending)) results.push_back(pending[index]);
  }
  Graph graph = PartialGraph(tape, results);
  for (const auto& [result, argument] : agreement.donations) {
    if (0 <= result && result < std::ssize(graph.results) && 0 <= argument &&
        argument < std::ssize(graph.arguments) &&
        graph.results[result].value->type == graph.arguments[argument]->type) {
      graph.results[result].donor = argument;
    }
  }
  graph.key = KeyOf(graph);
  return graph;
}

}  // namespace

LiveSet::LiveSet(const Graph& own) {
  for (const Graph::Result& result : own.results) {
    results.push_back(result.value);
    if (result.donor < 0) continue;
    donations.emplace_back(result.value, own.arguments[result.donor]);
  }
}

NeededValues FindNeededValues(const Tape& tape, const LiveSet& live,
                              const SyncPoints& points) {
  const ValueSet shared = SharedDependencies(tape, live, points);
  NeededValues needs;
  for (const Value* value : PendingValues(tape)) {
    if (shared.contains(value)) needs.add_values(value->mesh.hash);
  }
  needs.set_has_unshared(absl::c_any_of(live.results, [&](const Value* value) {
    return !shared.contains(value) && !value->mesh.read_locally;
  }));
  return needs;
}

Proposal MakeProposal(const Tape& tape, const LiveSet& live,
                      const SyncPoints& points,
                      std::span<const NeededValues> needs,
                      Agreement& agreement) {
  // Equal values have one hash, as an optimizer's fresh moments do.
  absl::flat_hash_map<ValueHash, int> missing;
  for (const NeededValues& of_process : needs) {
    absl::flat_hash_map<ValueHash, int> counts;
    for (const ValueHash hash : of_process.values()) {
      missing[hash] = std::max(missing[hash],
                               std::min(++counts[hash], points.Shared(hash)));
    }
  }
  const ValueSet own = SharedDependencies(tape, live, points);
  const std::vector<Value*> pending = PendingValues(tape);
  agreement = {.keeps_own_graph = false};
  for (const bool needed_here : {true, false}) {
    for (auto i = static_cast<int32_t>(pending.size()); i-- > 0;) {
      if (own.contains(pending[i]) != needed_here) continue;
      if (missing[pending[i]->mesh.hash]-- > 0) agreement.results.push_back(i);
    }
  }

  const Graph graph = CommonGraph(agreement, tape);
  Proposal proposal;
  proposal.set_graph(FingerprintOf(graph));
  absl::flat_hash_map<const Value*, int32_t> results, arguments;
  for (const Graph::Result& result : graph.results) {
    results.emplace(result.value, results.size());
  }
  for (const Value* argument : graph.arguments) {
    arguments.emplace(argument, arguments.size());
  }
  for (const auto& [to, from] : live.donations) {
    if (!results.contains(to) || !arguments.contains(from)) continue;
    Proposal::Donation& donation = *proposal.add_donations();
    donation.set_result(results[to]);
    donation.set_argument(arguments[from]);
  }
  for (const auto& [storage, before, after] : tape.overwrites()) {
    if (after && after->pending() && !points.Shared(after->mesh.hash) &&
        arguments.contains(before.get())) {
      proposal.set_writes_argument(true);
    }
  }
  return proposal;
}

bool AddDonations(std::span<const Proposal> proposals, Agreement& agreement) {
  absl::flat_hash_set<int32_t> results, arguments;
  for (const Proposal& proposal : proposals) {
    if (proposal.writes_argument() || proposal.graph() != proposals[0].graph())
      return false;
    for (const Proposal::Donation& donation : proposal.donations()) {
      if (results.contains(donation.result()) ||
          !arguments.insert(donation.argument()).second) {
        continue;
      }
      results.insert(donation.result());
      agreement.donations.emplace_back(donation.result(), donation.argument());
    }
  }
  return true;
}

LocalWork Apply(const Agreement& agreement, const Tape& tape, Graph& graph) {
  if (agreement.keeps_own_graph) return {};
  const LiveSet live(graph);
  graph = CommonGraph(agreement, tape);

  ValueSet computed, spare;
  for (const Graph::Result& result : graph.results) {
    computed.insert(result.value);
  }
  for (const auto& [to, from] : live.donations) spare.insert(from);
  LocalWork local = {.results = live.results};
  std::erase_if(local.results,
                [&](Value* value) { return computed.contains(value); });
  const ValueSet read_later = Dependencies(
      tape, local.results,
      [&](const Value& value) { return computed.contains(&value); });
  for (const Graph::Result& result : graph.results) {
    if (result.donor < 0) continue;
    const Value* donor = graph.arguments[result.donor];
    if (!spare.contains(donor) || read_later.contains(donor)) {
      local.preserved.push_back(result.donor);
    }
  }
  return local;
}

PlanTerms ToMessage(const Terms& terms) {
  PlanTerms message;
  message.set_plan(terms.plan);
  message.set_peak_bytes(terms.peak_bytes);
  message.set_workspace_bytes(terms.workspace_bytes);
  message.set_optimized(terms.optimized);
  message.set_failed(terms.failed);
  message.set_limit_bytes(terms.room.limit_bytes);
  message.set_other_bytes(terms.room.other_bytes);
  message.set_usable_bytes(terms.room.usable_bytes);
  message.set_budget(terms.room.budget);
  return message;
}

Terms CommonTerms(std::span<const PlanTerms> all) {
  const PlanTerms& fullest =
      *std::ranges::min_element(all, {}, [](const PlanTerms& each) {
        return each.limit_bytes() - each.other_bytes();
      });
  Terms terms = {.plan = all[0].plan(),
                 .room = {.limit_bytes = fullest.limit_bytes(),
                          .other_bytes = fullest.other_bytes(),
                          .usable_bytes = fullest.usable_bytes(),
                          .budget = fullest.budget()}};
  for (const PlanTerms& each : all) {
    if (each.plan() != all[0].plan()) terms.plan = 0;
    terms.peak_bytes = std::max(terms.peak_bytes, each.peak_bytes());
    terms.workspace_bytes =
        std::max(terms.workspace_bytes, each.workspace_bytes());
    terms.optimized |= each.optimized();
    terms.failed |= each.failed();
    terms.room.usable_bytes =
        std::min(terms.room.usable_bytes, each.usable_bytes());
    terms.room.budget = std::min(terms.room.budget, each.budget());
  }
  return terms;
}

}  // namespace tarry::frontend::lockstep
