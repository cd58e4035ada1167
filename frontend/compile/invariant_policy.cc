#include "frontend/compile/invariant_policy.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "runtime/execute/invocation.h"

namespace tarry::frontend {
namespace {

// In a graph's first run, an argument counts as unchanged if this many other
// graphs have read it. A weight in training is read by fewer.
constexpr int64_t kReadsOfInvariant = 2;
// What it costs to derive from a new value, in the savings of one run; and how
// much of that may be owed.
constexpr int64_t kRunsToRepay = 4;
constexpr int64_t kMostDebt = 3 * kRunsToRepay;
// Each wrong guess multiplies the streak that the next one needs.
constexpr int64_t kBackoff = 32;
constexpr int64_t kLongestStreakNeeded = int64_t{1} << 20;
// Less than this is not worth another compilation.
constexpr int64_t kLeastMissedBytes = int64_t{1} << 20;

uint64_t IdentityOf(const Value* value) {
  return reinterpret_cast<uintptr_t>(value);
}

std::pair<DType, int64_t> SizeOf(const Value& value) {
  return {value.type.dtype, BytesOf(value.type)};
}

}  // namespace

bool InvariantPolicy::Input::Note(bool is_same) {
  streak = is_same ? streak + 1 : 0;
  if (!is_hoisted) return false;
  debt = std::max<int64_t>(debt - 1, 0) + (is_same ? 0 : kRunsToRepay);
  return debt > kMostDebt;
}

// Arranges for the first run to find unchanged what probably will be.
void InvariantPolicy::Begin(const Graph& graph) {
  argument_count_ = graph.arguments.size();
  inputs_.reserve(argument_count_ + graph.scalars.size());
  for (const Value* argument : graph.arguments) {
    inputs_.push_back({.identity = IdentityOf(argument),
                       .graphs_read_by = kReadsOfInvariant});
  }
  for (const uint64_t scalar : graph.scalars)
    inputs_.push_back({.identity = scalar});
  for (const Graph::Offset& offset : graph.offsets)
    inputs_[argument_count_ + offset.scalar].streak = -1;
  for (const Graph::Result& result : graph.results) {
    if (result.donor >= 0) inputs_[result.donor].may_stay = false;
  }
  if (graph.tape->has_activations()) {
    // A result of an argument's size is probably its gradient. That argument is
    // then being trained, even if this graph only accumulates gradients.
    absl::flat_hash_set<std::pair<DType, int64_t>> sizes;
    for (const Graph::Result& result : graph.results)
      sizes.insert(SizeOf(*result.value));
    for (size_t i = 0; i < argument_count_; ++i)
      inputs_[i].may_stay &= !sizes.contains(SizeOf(*graph.arguments[i]));
  }
  if (!graph.padding) return;
  // The scalars that no call has recorded are sizes.
  size_t recorded = argument_count_;
  for (const TapeNode* node : graph.nodes)
    recorded += node->function->scalars.size();
  for (Input& size : std::span(inputs_).subspan(recorded))
    size.may_stay = false;
}

bool InvariantPolicy::NoteRun(const Graph& graph, bool may_guess) {
  if (inputs_.size() != graph.arguments.size() + graph.scalars.size()) {
    *this = {};
    Begin(graph);
  }
  may_guess_ = may_guess;
  bool is_wrong = false;
  auto input = inputs_.begin();
  for (Value* argument : graph.arguments) {
    // A new value at the address of an old one has had fewer readers.
    is_wrong |= input->Note(input->identity == IdentityOf(argument) &&
                            input->graphs_read_by <= argument->graphs_read_by &&
                            !(argument->array && argument->array->is_lent()));
    input->identity = IdentityOf(argument);
    input++->graphs_read_by = ++argument->graphs_read_by;
  }
  for (const uint64_t scalar : graph.scalars) {
    is_wrong |= input->Note(input->identity == scalar);
    input++->identity = scalar;
  }
  if (!is_wrong && !HasMissedWeights(graph)) return false;

  for (Input& each : inputs_) {
    if (is_wrong && each.debt > kRunsToRepay) {
      each.least_streak =
          std::min(each.least_streak * kBackoff, kLongestStreakNeeded);
    }
    each.is_hoisted = false;
    each.debt = 0;
  }
  has_products_ = false;
  return true;
}

// Whether most of what the graph reads has turned out to be invariant only
// since it was optimised, as when that happened in its first run.
bool InvariantPolicy::HasMissedWeights(const Graph& graph) const {
  if (!has_products_ || !may_guess_) return false;
  const auto is_missed = [](const Input& input) {
    return !input.is_marked && input.may_stay &&
           input.streak > input.least_streak;
  };
  if (std::ranges::none_of(std::span(inputs_).first(argument_count_),
                           is_missed)) {
    return false;
  }
  int64_t all_bytes = 0, missed_bytes = 0;
  for (size_t i = 0; i < argument_count_; ++i) {
    const int64_t bytes = BytesOf(graph.arguments[i]->type);
    all_bytes += bytes;
    if (is_missed(inputs_[i])) missed_bytes += bytes;
  }
  return missed_bytes >= std::max(kLeastMissedBytes, all_bytes / 2);
}

std::vector<bool> InvariantPolicy::Guess() {
  std::vector<bool> flags;
  flags.reserve(inputs_.size());
  for (Input& input : inputs_) {
    input.is_marked = may_guess_ && input.is_invariant();
    flags.push_back(input.is_marked);
  }
  return flags;
}

void InvariantPolicy::NoteCompiled(const Plan& plan) {
  const proto::Executable& executable = plan.executable->executable;
  if (std::cmp_not_equal(executable.parameters_size(), argument_count_)) return;
  has_products_ = executable.programs(0).dot_flops() > 0;
  for (const proto::Derived& derived : executable.programs(0).derived()) {
    for (const int parameter : derived.parameters())
      inputs_[parameter].is_hoisted = true;
    for (const int scalar : derived.scalars())
      inputs_[argument_count_ + scalar].is_hoisted = true;
  }
}

}  // namespace tarry::frontend
