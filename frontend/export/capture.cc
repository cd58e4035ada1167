#include "frontend/export/capture.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "frontend/record/view.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

Storage& StorageOf(const tarry_view& view) { return View(view).storage; }

bool IsPhilox(const PrimitiveOp& op) {
  return op.TextOf("function").starts_with("philox");
}

bool DrawsRandomNumbers(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const TapeNode* node) {
    return std::ranges::any_of(node->function->ops, IsPhilox);
  });
}

// The leading bytes of a storage, as a dense tensor of `type`.
ValuePtr ReadAs(Tape& tape, Storage& storage, const Type& type) {
  const Sizes strides = DenseStrides<Sizes>(type.sizes);
  return Read(tape, View({reinterpret_cast<tarry_storage*>(&storage),
                          static_cast<tarry_dtype>(type.dtype),
                          static_cast<int32_t>(type.sizes.size()),
                          type.sizes.data(), strides.data()}));
}

constexpr std::string_view kOnlyOnce =
    ", and a file would hold only the value that it has now";

}  // namespace

absl::Status Refusal(std::string_view line, std::string_view reason) {
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot export ", line.empty() ? "the function" : line, ": ", reason));
}

bool IsRandomStream(const Function& function, int32_t scalar) {
  return std::ranges::any_of(function.ops, [&](const PrimitiveOp& op) {
    if (!IsPhilox(op)) return false;
    int32_t stream = op.operands[1];
    while (stream >= function.first_op()) {
      const PrimitiveOp& source = function.ops[stream - function.first_op()];
      if (source.primitive != "reindex") return false;
      stream = source.operands[0];
    }
    return stream == std::ssize(function.inputs) + scalar;
  });
}

void Capture::Normalize(Tape& tape, const tarry_view& source) {
  const View view(source);
  const Hold& content = view.storage.content;
  const int64_t width = BytesOf(view.dtype);
  if (view.empty() || view.storage.bytes % width != 0) return;
  if (!content || BytesOf(content->type) < view.storage.bytes ||
      (content->type.dtype == proto::U8 && width > 1)) {
    tape.Assign(
        view.storage,
        ReadAs(tape, view.storage, {view.dtype, {view.storage.bytes / width}}));
  }
}

Capture::Capture(Tape& tape, std::span<const tarry_named_view> inputs,
                 std::span<const tarry_named_view> state)
    : tape_(tape) {
  for (const auto& [name, source] : inputs) {
    const View view(source);
    const auto value = std::make_shared<Value>(view.type());
    arguments_[value.get()] = {value, static_cast<int32_t>(inputs_.size())};
    input_names_.emplace_back(name);
    inputs_.push_back(
        {view.storage.self, Hold(view.storage.content.get()), value});
    Write(tape_, view, value);
  }
  for (const auto& [name, source] : state) {
    const View view(source);
    if (view.empty()) continue;
    names_[&view.storage].push_back(
        {name, view.type(), ToSizes(view.strides), view.offset});
  }
}

absl::Status Capture::Refuse(std::string_view line, std::string_view reason) {
  absl::Status status = Refusal(line, reason);
  refusal_.Update(status);
  return status;
}

// Gives a storage a placeholder of its own. A copy shares its original's value,
// but the two are separate weights in the file.
absl::Status Capture::Intercept(Storage& storage, std::string_view line) {
  const ValuePtr original = storage.content.get();
  if (!original || arguments_.contains(original.get()) ||
      (original->pending() && !original->kept_as)) {
    return absl::OkStatus();
  }
  if (original->fault) {
    return Refuse(line, absl::StrCat("it uses a tensor that has no value: ",
                                     original->fault->status.message()));
  }
  ValuePtr placeholder = tape_.Rematerialize(original);
  if (!placeholder->pending()) {
    CapturedArgument source{.value = std::make_shared<Value>(placeholder->type),
                            .data = Hold(placeholder),
                            .storage = storage.self,
                            .names = std::move(names_[&storage])};
    source.value->array = placeholder->array;
    source.value->role = placeholder->role;
    placeholder = source.value;
    arguments_[placeholder.get()] = std::move(source);
  }
  intercepted_.push_back({storage.self, Hold(original), placeholder});
  storage.content = Hold(placeholder);
  return absl::OkStatus();
}

absl::Status Capture::NoteCall(const Function& function,
                               const tarry_view* inputs,
                               const tarry_view* outputs,
                               std::string_view line) {
  // The engine rejects a view without a storage.
  for (size_t i = 0; i < function.inputs.size(); ++i) {
    if (!function.used[i] || inputs[i].storage == nullptr) continue;
    RETURN_IF_ERROR(Intercept(StorageOf(inputs[i]), line));
  }
  for (size_t i = 0; i < function.outputs.size(); ++i) {
    if (outputs[i].storage == nullptr) continue;
    RETURN_IF_ERROR(NoteWrite(StorageOf(outputs[i]), line));
  }
  return absl::OkStatus();
}

absl::Status Capture::NoteWrite(Storage& storage, std::string_view line) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].storage.get() != &storage) continue;
    return Refuse(line,
                  absl::StrCat("it writes to the input '", input_names_[i],
                               "', which the caller would not see; write "
                               "to a clone, and return that if need be"));
  }
  return Intercept(storage, line);
}

absl::Status Capture::NoteUpload(const tarry_view& target,
                                 const ValuePtr& value, std::string_view line) {
  const View view(target);
  RETURN_IF_ERROR(NoteWrite(view.storage, line));
  arguments_[value.get()] = {
      .value = value, .data = Hold(value), .uploaded_at = std::string(line)};
  // A tensor that is first uploaded during the capture keeps its value
  // afterwards.
  if (!view.storage.content && view.IsContiguous() &&
      BytesOf(value->type) == view.storage.bytes) {
    uploads_.push_back({view.storage.self, Hold(value)});
  }
  return absl::OkStatus();
}

absl::StatusOr<ValuePtr> Capture::NoteReadBack(const tarry_view& source,
                                               std::string_view line) {
  const View view(source);
  RETURN_IF_ERROR(Intercept(view.storage, line));
  ValuePtr value = Identity(Read(tape_, view));
  Value* const wanted[] = {value.get()};
  const Graph graph = PartialGraph(tape_, wanted);
  if (DrawsRandomNumbers(graph)) {
    return Refuse(line,
                  absl::StrCat("it reads back a random value", kOnlyOnce));
  }
  for (const Value* argument : graph.arguments) {
    const auto found = arguments_.find(argument);
    if (found == arguments_.end()) continue;
    if (const int32_t input = found->second.input; input >= 0) {
      return Refuse(line,
                    absl::StrCat("it reads back a value that depends on the "
                                 "input '",
                                 input_names_[input], "'", kOnlyOnce));
    }
    found->second.read_back_at = line.empty() ? "the function" : line;
  }
  return value;
}

// Records a copy of `value`, so that a graph has a result that is not also an
// argument or another result.
ValuePtr Capture::Identity(ValuePtr value) {
  const auto function = std::make_shared<Function>(
      Definition{.name = "result",
                 .inputs = {value->type},
                 .ops = {{"reshape", value->type, {0}}},
                 .outputs = {1}});
  const Role role = value->role;
  ValuePtr copy = tape_.Append(function, std::span(&value, 1), {})[0];
  copy->role = role;
  return copy;
}

absl::StatusOr<ValuePtr> Capture::NextValueOf(const Intercepted& intercepted) {
  const auto found = arguments_.find(intercepted.placeholder.get());
  const Type& type = intercepted.placeholder->type;
  if (found == arguments_.end() ||
      BytesOf(type) != intercepted.storage->bytes) {
    return Refusal(
        "",
        "it writes in place to an earlier tensor that is resized, or "
        "too large to have been stored");
  }
  const CapturedArgument& source = found->second;
  if (!source.read_back_at.empty()) {
    const std::string name = source.names.empty()
                                 ? "a tensor"
                                 : absl::StrCat("'", source.names[0].name, "'");
    return Refusal(source.read_back_at,
                   absl::StrCat("it reads back a value that depends on ", name,
                                ", which each call changes", kOnlyOnce));
  }
  return Identity(ReadAs(tape_, *intercepted.storage, type));
}

absl::StatusOr<CapturedGraph> Capture::Finish(
    std::span<const tarry_named_view> outputs) {
  RETURN_IF_ERROR(refusal_);
  CapturedGraph captured{.inputs = input_names_};
  std::vector<Value*> results, donors;
  for (const auto& [name, view] : outputs) {
    RETURN_IF_ERROR(Intercept(StorageOf(view), ""));
    captured.outputs.emplace_back(name);
    results.push_back(Identity(Read(tape_, View(view))).get());
  }
  for (const Intercepted& intercepted : intercepted_) {
    const Storage& storage = *intercepted.storage;
    if (!storage.self || storage.content.get() == intercepted.placeholder)
      continue;
    ASSIGN_OR_RETURN(const ValuePtr next, NextValueOf(intercepted));
    results.push_back(next.get());
    donors.push_back(intercepted.placeholder.get());
  }

  Graph& graph = captured.graph = PartialGraph(tape_, results);
  // An input that the graph ignores is still part of the signature.
  const auto number = [&](Value* argument) {
    const auto index =
        std::ranges::find(graph.arguments, argument) - graph.arguments.begin();
    if (index == std::ssize(graph.arguments)) {
      graph.arguments.push_back(argument);
    }
    return static_cast<int32_t>(index);
  };
  for (const Intercepted& input : inputs_) number(input.placeholder.get());
  for (size_t i = 0; i < donors.size(); ++i) {
    graph.results[outputs.size() + i].donor = number(donors[i]);
  }
  // The remaining arguments are the sources of kept expressions.
  for (const TapeNode* node : graph.nodes) {
    for (const ValuePtr& input : tape_.InputsOf(*node)) {
      if (!input || !input->array || arguments_.contains(input.get())) continue;
      arguments_[input.get()] = {.value = input, .data = Hold(input)};
    }
  }
  for (const Value* argument : graph.arguments) {
    const auto found = arguments_.find(argument);
    if (found == arguments_.end()) {
      return Refusal("", "it uses a tensor that has no value");
    }
    captured.arguments.push_back(std::move(found->second));
  }
  return captured;
}

void Capture::Undo(const std::shared_ptr<Fault>& fault) {
  for (const TapeNode& node : tape_.nodes()) {
    for (const ValuePtr& output : tape_.OutputsOf(node)) {
      if (output) output->fault = fault;
    }
  }
  for (std::vector<Intercepted>* list : {&uploads_, &intercepted_, &inputs_}) {
    for (auto& [storage, original, placeholder] : std::views::reverse(*list)) {
      if (placeholder) {
        // Its array is the original's, which later work may overwrite.
        placeholder->array = nullptr;
        placeholder->fault = fault;
      }
      if (storage->self) storage->content = std::move(original);
    }
  }
}

}  // namespace tarry::frontend
