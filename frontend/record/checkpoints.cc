#include "frontend/record/checkpoints.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <ranges>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frontend/record/instructions.h"
#include "frontend/record/segments.h"
#include "support/recompute.h"

namespace tarry::frontend {
namespace {

// Old weights may be kept for activations that are this many times as large.
constexpr int64_t kActivationsPerOldWeight = 8;
// A checkpoint is held throughout the graph of the backward pass, whereas the
// compiler can fuse and recompute the values of a segment. So with no memory to
// spare, a checkpoint's bytes count this many times.
constexpr double kCheckpointWeightIfShort = 3;

bool Rounds(const Function& function) {
  return function.accumulates ||
         std::ranges::any_of(function.ops, [](const PrimitiveOp& op) {
           return op.primitive == "call" && IsFloat(op.type.dtype);
         });
}

// Whether it picks elements, as `amax` does, and does not say which. Its
// gradient then finds them by comparing its result with its input.
bool Selects(const Function& function) {
  const auto picks = [](const PrimitiveOp& op) {
    const std::string_view combiner = op.TextOf("combiner");
    return op.primitive == "call" || combiner == "max" || combiner == "min";
  };
  const auto is_float = [](const Type& type) { return IsFloat(type.dtype); };
  return std::ranges::any_of(function.ops, picks) &&
         std::ranges::all_of(function.output_types, is_float);
}

bool OnlyMoves(const Function& function) {
  return std::ranges::all_of(
      function.ops, [](const PrimitiveOp& op) { return op.kinds().movement; });
}

// The writes of a forward pass, such as to running statistics, do not count.
bool ReplacesWeight(const Overwrite& overwrite) {
  const Hold& after = overwrite.storage->content;
  return after && !after->is_activation;
}

}  // namespace

CheckpointPlanner::CheckpointPlanner(const Tape& tape) : tape_(tape) {
  FindCalls();
  StoreFinalResults();
  StoreState();
  StoreResultsOfOldWeights();
  Propagate();
}

void CheckpointPlanner::FindCalls() {
  // A kept expression is as good as stored, and takes no memory.
  const auto is_item = [](const ValuePtr& value) {
    return value && value->pending() && !value->kept_as;
  };
  absl::flat_hash_set<const Value*> read;
  for (const TapeNode& node : std::views::reverse(tape_.nodes())) {
    if (std::ranges::none_of(tape_.OutputsOf(node), [&](const ValuePtr& out) {
          return is_item(out) && (out->holders > 0 || read.contains(out.get()));
        })) {
      continue;
    }
    calls_.push_back({&node});
    for (const ValuePtr& input : tape_.InputsOf(node)) read.insert(input.get());
  }
  std::ranges::reverse(calls_);

  absl::flat_hash_map<const Value*, int32_t> indices;
  for (Call& call : calls_) {
    bool is_rounded = Rounds(*call.node->function);
    for (const ValuePtr& input : tape_.InputsOf(*call.node)) {
      const auto found = indices.find(input.get());
      if (found == indices.end()) continue;
      call.inputs.push_back(found->second);
      is_rounded |= items_[found->second].is_rounded;
    }
    call.first_output = static_cast<int32_t>(items_.size());
    for (const ValuePtr& output : tape_.OutputsOf(*call.node)) {
      if (!is_item(output)) continue;
      indices[output.get()] = call.first_output + call.output_count++;
      items_.push_back({.value = output,
                        .bytes = BytesOf(output->type),
                        .call = static_cast<int32_t>(&call - calls_.data()),
                        .is_live = output->holders > 0,
                        .is_read = read.contains(output.get()),
                        .is_rounded = is_rounded});
      if (!output->is_activation || output->was_recalled) continue;
      for (const int32_t input : call.inputs)
        items_[input].is_reused |= items_[input].value->was_recalled;
    }
  }
}

// The forward pass goes on from the results that nothing has read yet. With
// those stored, every call runs in this graph, and so does every check.
void CheckpointPlanner::StoreFinalResults() {
  const auto is_further_output = [&](int32_t item) {
    return calls_[items_[item].call].first_output != item;
  };
  for (const Call& call : calls_) {
    const std::span<Item> outputs = OutputsOf(call);
    if (std::ranges::any_of(outputs, &Item::is_read)) continue;
    // Such as the indices of a pooling, in the order in which they are saved.
    if (std::ranges::any_of(call.inputs, is_further_output) &&
        OnlyMoves(*call.node->function)) {
      continue;
    }
    Item& first = *std::ranges::find_if(outputs, &Item::is_live);
    first.is_stored |= !first.value->was_recalled;
  }
}

void CheckpointPlanner::StoreState() {
  absl::flat_hash_set<const Value*> updated;
  for (const Overwrite& overwrite : tape_.overwrites())
    updated.insert(overwrite.storage->content.get().get());
  for (Item& item : items_) {
    const Value& value = *item.value;
    // Recomputed, a choice such as that of an expert might come out otherwise.
    const bool is_choice =
        item.is_read && item.is_rounded && !IsFloat(value.type.dtype);
    const bool is_state =
        item.is_live && (!value.is_activation || updated.contains(&value) ||
                         value.placement || Product(value.type.sizes) == 1);
    item.is_compared = value.must_exist;
    item.is_stored |= value.must_exist || is_choice || is_state ||
                      calls_[item.call].node->function->is_collective;
  }
}

// To defer these would keep the old weights, whose memory the new ones need.
void CheckpointPlanner::StoreResultsOfOldWeights() {
  absl::flat_hash_set<const Value*> stale;
  int64_t weight_bytes = 0, stale_bytes = 0;
  for (const Overwrite& overwrite : tape_.overwrites()) {
    if (ReplacesWeight(overwrite) &&
        stale.insert(overwrite.before.get()).second)
      weight_bytes += BytesOf(overwrite.before->type);
  }
  if (stale.empty()) return;
  const auto is_stale = [&](const ValuePtr& x) {
    return stale.contains(x.get());
  };
  for (const Call& call : calls_) {
    if (std::ranges::none_of(tape_.InputsOf(*call.node), is_stale)) continue;
    for (const Item& output : OutputsOf(call)) {
      stale.insert(output.value.get());
      if (output.is_live && !output.is_stored) stale_bytes += output.bytes;
    }
  }
  if (kActivationsPerOldWeight * weight_bytes < stale_bytes) return;
  for (Item& item : items_)
    item.is_stored |= item.is_live && is_stale(item.value);
}

void CheckpointPlanner::Propagate() {
  for (Item& item : items_) item.is_needed = item.is_live;
  for (Call& call : std::views::reverse(calls_)) {
    bool is_compared = false, has_stored = false;
    call.is_recomputed = false;
    for (const Item& output : OutputsOf(call)) {
      is_compared |= output.is_compared;
      if (output.is_needed)
        (output.is_stored ? has_stored : call.is_recomputed) = true;
    }
    const Function& function = *call.node->function;
    const bool keeps_bits =
        (is_compared || (has_stored && Selects(function))) && !Rounds(function);
    for (const int32_t index : call.inputs) {
      Item& input = items_[index];
      input.is_needed |= call.is_recomputed;
      if (keeps_bits && input.is_rounded)
        input.is_compared = input.is_stored = true;
    }
  }
}

int64_t CheckpointPlanner::DeferrableBytes() const {
  int64_t bytes = 0;
  for (const Item& item : items_) {
    if (item.is_live && !item.is_stored) bytes += item.bytes;
  }
  return bytes;
}

int64_t CheckpointPlanner::StoredBytes() const {
  int64_t bytes = 0;
  for (const Item& item : items_) {
    if (item.is_needed && item.is_stored) bytes += item.bytes;
  }
  return bytes;
}

int64_t CheckpointPlanner::RetainedBytes() const {
  absl::flat_hash_set<const Value*> seen;
  int64_t bytes = 0;
  for (const Call& call : calls_) {
    if (!call.is_recomputed) continue;
    for (const ValuePtr& input : tape_.InputsOf(*call.node)) {
      if (input && input->array && input->holders + input->readers == 0 &&
          seen.insert(input.get()).second) {
        bytes += BytesOf(input->type);
      }
    }
  }
  return bytes;
}

// Otherwise each read of a forward pass would recompute all since a checkpoint.
void CheckpointPlanner::StoreReused(int64_t bytes) {
  for (Item& item : std::views::reverse(items_)) {
    if (!item.is_reused || !item.is_needed || item.bytes > bytes) continue;
    item.is_stored = true;
    bytes -= item.bytes;
  }
  Propagate();
}

void CheckpointPlanner::StoreBetweenSegments(double tapes) {
  // A value within this many cheap calls of stored ones, such as a transposed
  // and converted weight, is as good as stored.
  constexpr int32_t kMostCheapCalls = 2;
  std::vector<int64_t> saved_bytes(calls_.size());
  std::vector<int32_t> depths(items_.size());
  std::vector<Lifetime> lifetimes(items_.size());
  for (int32_t i = 0; i < std::ssize(calls_); ++i) {
    const Call& call = calls_[i];
    if (!call.is_recomputed) continue;
    int32_t depth = Rounds(*call.node->function) ? kMostCheapCalls : 0;
    for (const int32_t input : call.inputs) {
      depth = std::max(depth, depths[input]);
      if (depths[input] > kMostCheapCalls)
        lifetimes[input] = {items_[input].call, i, items_[input].bytes};
    }
    for (const Item& output : OutputsOf(call)) {
      if (output.is_stored) continue;
      depths[&output - items_.data()] = depth + 1;
      if (output.is_live) saved_bytes[i] += output.bytes;
    }
  }
  for (const int32_t item : ChooseCheckpoints(saved_bytes, lifetimes, tapes))
    items_[item].is_stored = true;
  Propagate();
}

// Stores the results of the calls that take longest for their bytes.
void CheckpointPlanner::StoreDearest(int64_t bytes) {
  struct Candidate {
    const Call* call;
    int64_t bytes;
    double instructions_per_byte;
  };
  std::vector<Candidate> candidates;
  for (const Call& call : std::views::reverse(calls_)) {
    int64_t size = 0, count = 0;
    for (const Item& output : OutputsOf(call)) {
      if (!output.is_needed || output.is_stored) continue;
      size += output.bytes;
      count += Product(output.value->type.sizes);
    }
    if (size == 0) continue;
    const double instructions = InstructionsOf(*call.node->function);
    if (instructions > kCheapInstructions * static_cast<double>(count)) {
      candidates.push_back(
          {&call, size, instructions / static_cast<double>(size)});
    }
  }
  std::ranges::stable_sort(candidates, std::greater(),
                           &Candidate::instructions_per_byte);
  for (const Candidate& candidate : candidates) {
    if (candidate.bytes > bytes) continue;
    bytes -= candidate.bytes;
    for (Item& output : OutputsOf(*candidate.call)) output.is_stored = true;
  }
  Propagate();
}

std::shared_ptr<DeferredCall> CheckpointPlanner::Detach(
    const TapeNode& node) const {
  const auto inputs = tape_.InputsOf(node), outputs = tape_.OutputsOf(node);
  const auto scalars = tape_.ScalarsOf(node);
  for (const ValuePtr& input : inputs) {
    if (input) ++input->readers;
  }
  return std::make_shared<DeferredCall>(
      DeferredCall{.function = node.function,
                   .inputs = {inputs.begin(), inputs.end()},
                   .outputs = {outputs.begin(), outputs.end()},
                   .scalars = {scalars.begin(), scalars.end()},
                   .source_line = std::string(tape_.SourceLineOf(node))});
}

CheckpointPlanner::Outcome CheckpointPlanner::Defer(
    const CheckpointBudget& budget) && {
  int64_t live_bytes = 0;
  for (const Item& item : items_) live_bytes += item.is_live ? item.bytes : 0;
  const int64_t state_bytes = live_bytes - DeferrableBytes();
  StoreReused(budget.reuse_bytes);
  StoreBetweenSegments(budget.tapes *
                       (budget.bytes > 0 ? 1 : kCheckpointWeightIfShort));
  StoreDearest(budget.bytes - (StoredBytes() - state_bytes));
  if (StoredBytes() + RetainedBytes() >= live_bytes) {
    StoreRecalledValues(tape_);
    return {};
  }

  Outcome outcome = {.checkpoint_bytes = StoredBytes() - state_bytes};
  for (const Call& call : calls_) {
    std::shared_ptr<DeferredCall> detached;
    for (const Item& output : OutputsOf(call)) {
      if (!output.is_needed || output.is_stored) continue;
      if (output.is_live) outcome.deferred_bytes += output.bytes;
      if (output.value->call) continue;
      if (!detached) detached = Detach(*call.node);
      output.value->call = detached;
      if (output.is_live) outcome.deferred.push_back(output.value);
    }
  }
  for (const Item& item : items_) {
    if (item.is_stored) item.value->ForgetCall();
  }
  return outcome;
}

void StoreRecalledValues(const Tape& tape) {
  for (const TapeNode& node : tape.nodes()) {
    for (const ValuePtr& output : tape.OutputsOf(node)) {
      if (output && output->call && output->holders > 0) output->ForgetCall();
    }
  }
}

bool OverwritesCheckpoints(const Tape& tape) {
  return std::ranges::any_of(tape.overwrites(), [](const Overwrite& overwrite) {
    return overwrite.before->readers > 0 && ReplacesWeight(overwrite);
  });
}

}  // namespace tarry::frontend
