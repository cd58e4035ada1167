#include "frontend/record/tape.h"

#include <atomic>
#include <iterator>
#include <ranges>

#include "absl/strings/str_cat.h"

namespace tarry::frontend {
namespace {

// How many of the latest calls are searched for a value's dependencies.
constexpr size_t kRecentCalls = 32;

// A large call, a collective or a library routine is probably part of a model,
// and is best compiled with the rest of that model.
bool IsHeavy(const Function& function) {
  return function.is_large || function.is_collective ||
         std::ranges::any_of(function.ops, [](const PrimitiveOp& op) {
           return op.kinds().call;
         });
}

// The next tape is probably like the last. Short ones of several lengths often
// take turns, so they keep the room of the longest.
template <typename T>
void ReserveLike(std::vector<T>& next, const std::vector<T>& last) {
  constexpr size_t kShort = 256;
  next.reserve(std::max(last.size(), std::min(last.capacity(), kShort)));
}

thread_local tarry_differentiation differentiation_now = TARRY_AS_INPUTS;

bool MakesActivations(std::span<const ValuePtr> inputs) {
  const tarry_differentiation now = differentiation_now;
  if (now != TARRY_AS_INPUTS) return now == TARRY_FORWARD;
  return std::ranges::any_of(inputs, [](const ValuePtr& input) {
    return input && input->is_activation && input->pending();
  });
}

}  // namespace

void SetDifferentiation(tarry_differentiation differentiation) {
  differentiation_now = differentiation;
}

ThreadId ThisThread() {
  static std::atomic<ThreadId> threads = 0;
  thread_local const ThreadId id = ++threads;
  return id;
}

Value::Value(Type type, int64_t tape) : type(std::move(type)), tape(tape) {}
Value::~Value() = default;

// A loop, since a chain of calls may be too long for the stack.
void Value::ForgetCall() {
  std::vector<std::shared_ptr<DeferredCall>> dropped;
  dropped.push_back(std::move(call));
  while (!dropped.empty()) {
    const std::shared_ptr<DeferredCall> last = std::move(dropped.back());
    dropped.pop_back();
    if (last.use_count() != 1) continue;
    for (const ValuePtr& input : last->inputs) {
      if (input && --input->readers == 0 && input->holders == 0)
        dropped.push_back(std::move(input->call));
    }
  }
}

std::span<const ValuePtr> Tape::Append(const FunctionPtr& function,
                                       std::span<ValuePtr> inputs,
                                       std::span<const tarry_scalar> scalars,
                                       std::string source_line) {
  for (ValuePtr& input : inputs) {
    if (input && (input->kept_as || input->call)) input = Rematerialize(input);
  }
  const bool reads_kept =
      !from_kept_.empty() &&
      std::ranges::any_of(inputs, [&](const ValuePtr& input) {
        return input && from_kept_.contains(input);
      });
  if (reads_kept && function->compares) RefreshSelections(inputs);
  const bool makes_activations = MakesActivations(inputs);
  const auto outputs = AddNode(function, inputs, std::move(source_line));
  has_activations_ |= makes_activations;
  for (const ValuePtr& output : outputs) {
    if (output) output->is_activation = makes_activations;
  }
  if (reads_kept) from_kept_.insert(outputs.begin(), outputs.end());
  for (size_t i = 0; i < scalars.size(); ++i) {
    scalars_.push_back(Encode(scalars[i], function->scalars[i]));
  }
  return outputs;
}

std::span<const ValuePtr> Tape::AddNode(const FunctionPtr& function,
                                        std::span<ValuePtr> inputs,
                                        std::string source_line) {
  expands_ = expands_ || function->cost.expands;
  deterministic_ = deterministic_ || records_deterministic_;
  bytes_ += function->cost.bytes;
  hash_ = ExtendHash(hash_, *function);
  TapeNode& node =
      nodes_.emplace_back(function, static_cast<int32_t>(values_.size()),
                          static_cast<int32_t>(scalars_.size()));
  node.point = Now();
  if (!source_line.empty()) {
    node.source_line = static_cast<int32_t>(source_lines_.size());
    source_lines_.push_back(std::move(source_line));
  }
  for (ValuePtr& input : inputs) values_.push_back(std::move(input));
  for (size_t i = 0; i < function->outputs.size(); ++i) {
    values_.push_back(
        function->Forwards(i)
            ? nullptr
            : std::make_shared<Value>(function->output_types[i], id_));
  }
  return OutputsOf(node);
}

std::span<const ValuePtr> Tape::AppendCopy(const Tape& from,
                                           const TapeNode& node,
                                           std::span<ValuePtr> inputs) {
  const auto outputs =
      AddNode(node.function, inputs, std::string(from.SourceLineOf(node)));
  nodes_.back().point = node.point;
  deterministic_ = deterministic_ || from.deterministic_;
  // By index, since `from` may be this tape, whose scalars then move.
  for (size_t i = 0; i < node.function->scalars.size(); ++i) {
    scalars_.push_back(from.ScalarsOf(node)[i]);
  }
  return outputs;
}

ValuePtr Tape::Rematerialize(const ValuePtr& value) {
  if (!value->kept_as) {
    Recall(value);
    return value;
  }
  const KeptExpression& kept = *value->kept_as;
  const bool is_stored = kept.stored && !kept.stored->fault;
  ValuePtr again =
      is_stored ? Rematerialize(kept.stored.get()) : Replay(kept.part);
  if (!is_stored &&
      std::ranges::find(rematerialized_, std::pair(value, again)) ==
          rematerialized_.end()) {
    rematerialized_.emplace_back(value, again);
  }
  for (const auto& [selection, part] : kept.selections) {
    if (ValuePtr live = selection.lock()) {
      selections_[std::move(live)] = part;
      from_kept_.insert(again);
    }
  }
  return again;
}

ValuePtr Tape::Replay(const Expression::Part& part) {
  Expression& expression = *part.expression;
  if (!replays_.contains(&expression)) {
    std::vector<ValuePtr> inputs;
    inputs.reserve(expression.inputs.size());
    for (const auto& [source, earlier] : expression.inputs) {
      Recall(source.get());
      inputs.push_back(earlier.expression ? Replay(earlier) : source.get());
    }
    ++expression.replays;
    replays_[&expression] = nodes_.size();
    const auto outputs =
        AddNode(expression.function, inputs, expression.source_line);
    scalars_.insert(scalars_.end(), expression.scalars.begin(),
                    expression.scalars.end());
    for (size_t i = 0; i < outputs.size(); ++i) {
      replayed_.push_back({outputs[i].get(), {part.expression, i}});
    }
  }
  return OutputsOf(nodes_[replays_.at(&expression)])[part.output];
}

void Tape::Recall(const ValuePtr& value) {
  if (!Lacks(value)) return;
  for (std::vector<ValuePtr> stack = {value}; !stack.empty();) {
    if (!Lacks(stack.back())) {
      stack.pop_back();
      continue;
    }
    const DeferredCall& call = *stack.back()->call;
    const size_t depth = stack.size();
    for (const ValuePtr& input : std::views::reverse(call.inputs)) {
      if (Lacks(input)) stack.push_back(input);
    }
    if (stack.size() == depth) AppendDeferred(call);
  }
}

void Tape::AppendDeferred(const DeferredCall& call) {
  std::vector<ValuePtr> inputs = call.inputs;
  for (ValuePtr& input : inputs) {
    if (input) input = Rematerialize(input);
  }
  AddNode(call.function, inputs, call.source_line);
  scalars_.insert(scalars_.end(), call.scalars.begin(), call.scalars.end());
  has_activations_ = true;
  // The other outputs, such as running statistics, are new and dead.
  const auto outputs = std::span(values_).last(call.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    ValuePtr old = call.outputs[i].lock();
    if (!Lacks(old)) continue;
    old->tape = id_;
    old->was_recalled = true;
    outputs[i] = std::move(old);
  }
}

void Tape::RefreshSelections(std::span<ValuePtr> inputs) {
  absl::flat_hash_map<ValuePtr, ValuePtr> copies;
  const auto refresh = [&](std::span<ValuePtr> values) {
    bool changed = false;
    for (ValuePtr& value : values) {
      if (!selections_.contains(value) && !copies.contains(value)) continue;
      value =
          copies.contains(value) ? copies[value] : Replay(selections_[value]);
      changed = true;
    }
    return changed;
  };
  const size_t end = nodes_.size();
  for (size_t i = end - std::min(end, kRecentCalls); i < end; ++i) {
    // These are copies, since recording moves the tape's own.
    TapeNode node = nodes_[i];
    std::vector<ValuePtr> operands(InputsOf(node).begin(),
                                   InputsOf(node).end());
    if (node.function->accumulates || node.function->is_collective ||
        !refresh(operands)) {
      continue;
    }
    node.point = Now();
    const auto outputs = AppendCopy(*this, node, operands);
    for (size_t j = 0; j < outputs.size(); ++j) {
      if (outputs[j]) copies[OutputsOf(node)[j]] = outputs[j];
    }
  }
  refresh(inputs);
}

void Tape::Assign(Storage& storage, ValuePtr content) {
  if (content == storage.content.get()) return;
  Recall(storage.content.get());  // A rollback may restore it.
  if (storage.content &&
      (storage.content->tape != id_ || !storage.content->pending()) &&
      storage.overwritten_in != id_) {
    storage.overwritten_in = id_;
    overwrites_.push_back({storage.self, storage.content.get()});
  }
  if (storage.content) {
    content->role = std::max(content->role, storage.content->role);
    writes_.push_back({storage.self, storage.content.get(), content, Now()});
  } else {
    storage.created = Now();
  }
  storage.content = Hold(std::move(content));
}

void Tape::NoteRead(Value& value) {
  reads_.push_back({&value, static_cast<int32_t>(nodes_.size())});
}

std::optional<Tape> Tape::SmallSubgraphFor(const Value& value) const {
  // Below this, running the whole tape is faster than launching another graph.
  constexpr double kLeastBytesSpared = 1 << 20;
  if (value.tape != id_ || bytes_ < kLeastBytesSpared) return std::nullopt;
  std::vector<const Value*> wanted = {&value};
  std::vector<const TapeNode*> calls;
  double bytes = 0;
  for (const TapeNode& node :
       nodes_ | std::views::reverse | std::views::take(kRecentCalls)) {
    size_t found = 0;
    for (const ValuePtr& output : OutputsOf(node)) {
      found += std::erase(wanted, output.get());
    }
    if (found == 0) continue;
    // Only a cut decides which deferred values are stored.
    if (IsHeavy(*node.function) ||
        std::ranges::any_of(OutputsOf(node), [](const ValuePtr& output) {
          return output && output->was_recalled;
        })) {
      return std::nullopt;
    }
    calls.push_back(&node);
    bytes += node.function->cost.bytes;
    for (const ValuePtr& input : InputsOf(node)) {
      if (input && input->tape == id_ && input->pending()) {
        wanted.push_back(input.get());
      }
    }
  }
  if (!wanted.empty() || 4 * bytes > bytes_) return std::nullopt;

  Tape slice;
  slice.deterministic_ = deterministic_;
  for (const TapeNode* node : std::views::reverse(calls)) {
    slice.nodes_.emplace_back(
        node->function, static_cast<int32_t>(slice.values_.size()),
        static_cast<int32_t>(slice.scalars_.size()),
        static_cast<int32_t>(slice.source_lines_.size()), node->point);
    slice.source_lines_.emplace_back(SourceLineOf(*node));
    std::ranges::copy(InputsOf(*node), std::back_inserter(slice.values_));
    std::ranges::copy(OutputsOf(*node), std::back_inserter(slice.values_));
    std::ranges::copy(ScalarsOf(*node), std::back_inserter(slice.scalars_));
  }
  return slice;
}

Tape Tape::Cut() {
  for (Overwrite& overwrite : overwrites_) {
    overwrite.after = overwrite.storage->content.get();
  }
  // These hold expressions, whose sources could otherwise not be donated.
  rematerialized_.clear();
  replayed_.clear();
  selections_.clear();
  from_kept_.clear();
  Tape recorded = std::exchange(*this, Tape());
  id_ = recorded.id_ + 1;
  records_deterministic_ = recorded.records_deterministic_;
  begin_ = position_ = recorded.position_ + 1;
  ReserveLike(nodes_, recorded.nodes_);
  ReserveLike(values_, recorded.values_);
  ReserveLike(scalars_, recorded.scalars_);
  ReserveLike(writes_, recorded.writes_);
  return recorded;
}

void Tape::SpreadFaults() const {
  for (const TapeNode& node : nodes_) {
    const auto inputs = InputsOf(node);
    const auto failed = std::ranges::find_if(
        inputs, [](const ValuePtr& input) { return input && input->fault; });
    if (failed == inputs.end()) continue;
    for (const ValuePtr& output : OutputsOf(node)) {
      if (output && output->pending()) output->fault = (*failed)->fault;
    }
  }
}

std::string_view Tape::SourceLineOf(const TapeNode& node) const {
  if (node.source_line < 0) return "";
  return source_lines_[node.source_line];
}

std::string Tape::Describe(const TapeNode& node) const {
  const std::string_view line = SourceLineOf(node);
  return absl::StrCat(node.function->name, line.empty() ? "" : " at ", line);
}

}  // namespace tarry::frontend
