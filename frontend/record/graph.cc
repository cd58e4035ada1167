#include "frontend/record/graph.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace tarry::frontend {
namespace {

// Moves each recalled call to just before the first of `nodes` that needs it.
// In one process of a mesh, a call that the others lack may have recalled it.
std::vector<const TapeNode*> SinkRecalledCalls(
    const Tape& tape, std::span<const TapeNode* const> nodes) {
  absl::flat_hash_map<const Value*, const TapeNode*> unplaced;
  std::vector<const TapeNode*> order, recalled;
  const auto place = [&](const TapeNode* root) {
    for (std::vector<const TapeNode*> stack = {root}; !stack.empty();) {
      const auto inputs = tape.InputsOf(*stack.back());
      const auto missing = std::ranges::find_if(inputs, [&](const ValuePtr& x) {
        return unplaced.contains(x.get());
      });
      if (missing != inputs.end()) {
        stack.push_back(unplaced.at(missing->get()));
        continue;
      }
      for (const ValuePtr& output : tape.OutputsOf(*stack.back()))
        unplaced.erase(output.get());
      order.push_back(stack.back());
      stack.pop_back();
    }
  };
  for (const TapeNode* node : nodes) {
    const size_t count = unplaced.size();
    for (const ValuePtr& output : tape.OutputsOf(*node)) {
      if (output && output->was_recalled) unplaced[output.get()] = node;
    }
    unplaced.size() > count ? recalled.push_back(node) : place(node);
  }
  for (const TapeNode* node : recalled) {
    if (std::ranges::any_of(tape.OutputsOf(*node), [&](const ValuePtr& x) {
          return unplaced.contains(x.get());
        })) {
      place(node);
    }
  }
  return order;
}

class GraphBuilder {
 public:
  GraphBuilder(const Tape& tape, bool keep_held)
      : tape_(tape), keep_held_(keep_held) {
    static int64_t passes = 0;
    pass_ = ++passes;
    graph_.tape = &tape;
    graph_.deterministic = tape.deterministic();
    // A run that resumes from a checkpoint starts with unsplit state. Both runs
    // must shard the next step alike.
    graph_.replicate_results = tape.deterministic() && tape.ends_step();
  }

  // Asks that `value` exist after the execution.
  void Keep(Value& value) { MarksOf(value).kept = true; }

  // The same for all that a later tape reads, or that its rollback would need.
  void KeepInputsOf(const Tape& later) {
    for (const TapeNode& node : later.nodes()) {
      for (const ValuePtr& input : later.InputsOf(node)) {
        if (input) Keep(*input);
      }
    }
    for (const InPlaceWrite& write : later.writes()) Keep(*write.before);
  }

  bool IsKept(Value& value) const {
    if (value.kept_as) return false;
    if (!keep_held_) return MarksOf(value).kept;
    if (IsLeftToLaterTapes(value)) return false;
    return MarksOf(value).kept || value.holders > 0 || value.readers > 0;
  }

  void AddNodes() {
    graph_.nodes.reserve(tape_.nodes().size());
    size_t inputs = 0, scalars = 0;
    for (const TapeNode& node : std::views::reverse(tape_.nodes())) {
      if (!IsLive(node)) continue;
      graph_.nodes.push_back(&node);
      inputs += node.function->inputs.size();
      scalars += node.function->scalars.size();
      for (const ValuePtr& input : tape_.InputsOf(node)) {
        if (input) MarksOf(*input).needed = true;
      }
    }
    std::ranges::reverse(graph_.nodes);
    graph_.sources.reserve(inputs);
    graph_.arguments.reserve(inputs);
    graph_.scalars.reserve(scalars);
    if (!keep_held_ && tape_.has_activations())
      graph_.nodes = SinkRecalledCalls(tape_, graph_.nodes);
    for (const TapeNode* node : graph_.nodes) Add(*node);
  }

  void SetReadPoint(const ReadInStep& read) {
    graph_.read_point = static_cast<int32_t>(
        std::ranges::lower_bound(graph_.nodes,
                                 tape_.nodes().data() + read.position) -
        graph_.nodes.begin());
  }

  void PairDonors() {
    for (const auto& [storage, before, after] : tape_.overwrites()) {
      if (!after || after->type != before->type) continue;
      Value::Marks& donor = MarksOf(*before);
      const int32_t result = MarksOf(*after).result;
      if (!donor.argument || IsKept(*before) || result < 0 ||
          graph_.results[result].donor >= 0) {
        continue;
      }
      graph_.results[result].donor = donor.number;
      graph_.results[result].placement.reset();
      donor.kept = true;  // So that it is donated only once.
    }
  }

  // A split tensor that is overwritten stays split in the same way. Its old
  // value gives its memory even if no call reads it, as after `zero_`.
  void KeepSplits() {
    for (const auto& [storage, before, after] : tape_.overwrites()) {
      if (!after || !before->array || after->type != before->type) continue;
      const int32_t index = MarksOf(*after).result;
      const bool has_new_hint =
          after->is_hinted && after->placement != before->placement;
      if (index < 0 || has_new_hint) continue;
      Graph::Result& result = graph_.results[index];
      const Sharding sharding = before->sharding().value_or(Sharding());
      // Otherwise the hint of another tensor could spread to it.
      if (before->is_hinted) result.placement = sharding;
      if (sharding.replicated() || result.donor >= 0 ||
          (graph_.deterministic && !before->is_hinted)) {
        continue;
      }
      if (IsKept(*before) || before->fault) {
        result.placement = sharding;
        continue;
      }
      result.donor = SourceOf(*before).index;
      ++graph_.unread_donors;
      MarksOf(*before).kept = true;
    }
  }

  void FindSpentArguments() {
    for (int32_t i = 0; i < std::ssize(graph_.arguments); ++i) {
      if (!IsKept(*graph_.arguments[i])) graph_.spent_arguments.push_back(i);
    }
  }

  Graph Finish() && {
    graph_.computation = hasher_.Finish();
    graph_.key = KeyOf(graph_);
    return std::move(graph_);
  }

 private:
  Value::Marks& MarksOf(Value& value) const {
    if (value.marks.pass != pass_) value.marks = {.pass = pass_};
    return value.marks;
  }

  bool IsLeftToLaterTapes(const Value& value) const {
    if (!value.pending()) return false;
    if (value.was_recalled && value.tape != tape_.id()) return true;
    return value.call && !value.must_exist;
  }

  bool IsLive(const TapeNode& node) const {
    return std::ranges::any_of(tape_.OutputsOf(node), [&](const ValuePtr& out) {
      return out && out->pending() &&
             (IsKept(*out) || MarksOf(*out).needed ||
              node.function->is_collective);
    });
  }

  Graph::Source SourceOf(Value& input) {
    Value::Marks& marks = MarksOf(input);
    if (marks.number < 0) {
      marks.number = static_cast<int32_t>(graph_.arguments.size());
      marks.argument = true;
      graph_.arguments.push_back(&input);
    }
    return {marks.number, marks.argument};
  }

  // A function's fingerprint covers the types of its inputs.
  void Add(const TapeNode& node) {
    const Function& function = *node.function;
    graph_.cost += function.cost;
    graph_.op_names_hash = graph_.op_names_hash * 31 + function.name_hash;
    hasher_.Add(function.fingerprint);
    for (const ValuePtr& input : tape_.InputsOf(node)) {
      const Graph::Source source = input ? SourceOf(*input) : Graph::Source();
      graph_.sources.push_back(source);
      hasher_.Add(2 * source.index + (source.argument ? 1 : 0));
    }
    for (uint64_t bits : tape_.ScalarsOf(node)) {
      if (function.takes_offsets) {
        graph_.offsets.push_back(
            {static_cast<int32_t>(graph_.scalars.size()), bits});
      }
      graph_.scalars.push_back(bits);
    }
    for (const ValuePtr& output : tape_.OutputsOf(node)) {
      const int32_t number = output_count_++;
      if (!output || !output->pending()) continue;
      MarksOf(*output).number = number;
      if (!IsKept(*output)) continue;
      MarksOf(*output).result = static_cast<int32_t>(graph_.results.size());
      graph_.results.push_back(
          {.value = output.get(),
           .output = number,
           .placement = function.hint ? std::nullopt : output->placement});
    }
  }

  const Tape& tape_;
  const bool keep_held_;
  int64_t pass_;
  int32_t output_count_ = 0;
  Hasher hasher_;
  Graph graph_;
};

}  // namespace

void Graph::DropUnreadDonors() {
  const int64_t read = std::ssize(arguments) - std::exchange(unread_donors, 0);
  for (Result& result : results) {
    if (result.donor < read) continue;
    result.placement = arguments[std::exchange(result.donor, -1)]->sharding();
  }
  arguments.resize(read);
  key = KeyOf(*this);
}

Fingerprint KeyOf(const Graph& graph) {
  Hasher key;
  key.Add(graph.computation, graph.deterministic, graph.replicate_results,
          graph.read_point);
  for (const Graph::Result& result : graph.results) {
    key.Add(result.output, result.donor);
    if (!result.placement) continue;
    for (const Split split : result.placement->splits)
      key.Add(INT64_MIN, split.dim, split.unit);
  }
  return key.Finish();
}

Graph LiveGraph(const Tape& tape, std::span<const Tape* const> later) {
  GraphBuilder builder(tape, /*keep_held=*/true);
  for (const Tape* next : later) builder.KeepInputsOf(*next);
  const auto reads =
      tape.reads().first(tape.ends_step() ? tape.reads().size() : 0);
  for (const ReadInStep& read : reads) builder.Keep(*read.value);
  builder.AddNodes();
  if (!reads.empty()) builder.SetReadPoint(reads.back());
  builder.PairDonors();
  builder.KeepSplits();
  builder.FindSpentArguments();
  return std::move(builder).Finish();
}

void FreeDeadResults(const Graph& graph, const Tape& next) {
  GraphBuilder builder(next, /*keep_held=*/true);
  builder.KeepInputsOf(next);
  for (const Graph::Result& result : graph.results) {
    if (!builder.IsKept(*result.value)) result.value->array = nullptr;
  }
}

Graph PartialGraph(const Tape& tape, std::span<Value* const> wanted) {
  GraphBuilder builder(tape, /*keep_held=*/false);
  for (Value* value : wanted) builder.Keep(*value);
  builder.AddNodes();
  return std::move(builder).Finish();
}

ValuePtr CloneGraph(const Graph& graph, const Tape& from, Tape& to) {
  absl::flat_hash_map<const Value*, ValuePtr> clones;
  for (const TapeNode* node : graph.nodes) {
    std::vector<ValuePtr> inputs;
    for (const ValuePtr& input : from.InputsOf(*node)) {
      const auto clone = clones.find(input.get());
      inputs.push_back(clone == clones.end() ? input : clone->second);
    }
    const auto originals = from.OutputsOf(*node);
    const auto outputs = to.AppendCopy(from, *node, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i]) clones[originals[i].get()] = outputs[i];
    }
  }
  return clones.at(graph.results[0].value);
}

}  // namespace tarry::frontend
