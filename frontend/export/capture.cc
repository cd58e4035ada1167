#include "frontend/export/capture.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "frontend/view.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

Storage& StorageOf(const tarry_view& view) { return View(view).storage; }

bool IsPhilox(const Step& step) {
  return std::ranges::any_of(step.attributes, [](const Attribute& attribute) {
    const auto* text = std::get_if<std::string>(&attribute.value);
    return attribute.name == "function" && text && *text == "philox";
  });
}

bool DrawsRandomNumbers(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node* node) {
    return std::ranges::any_of(node->function->steps, IsPhilox);
  });
}

// The leading bytes of a storage, as a dense tensor of `type`.
ValuePtr ReadAs(Tape& tape, Storage& storage, const Type& type) {
  const Sizes strides = RowMajorStrides(type.sizes);
  return Read(tape, View({reinterpret_cast<tarry_storage*>(&storage),
                          static_cast<tarry_dtype>(type.dtype),
                          static_cast<int32_t>(type.sizes.size()),
                          type.sizes.data(), strides.data()}));
}

constexpr std::string_view kOnlyOnce =
    ", and a file would hold only the value that it has now";

}  // namespace

Sizes RowMajorStrides(Ints sizes) {
  Sizes strides(sizes.size(), 1);
  for (size_t d = sizes.size(); d > 1; --d) {
    strides[d - 2] = strides[d - 1] * sizes[d - 1];
  }
  return strides;
}

absl::Status Refusal(std::string_view line, std::string_view reason) {
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot export ", line.empty() ? "the function" : line, ": ", reason));
}

bool IsRandomStream(const Function& function, int32_t scalar) {
  return std::ranges::any_of(function.steps, [&](const Step& step) {
    if (!IsPhilox(step)) return false;
    int32_t stream = step.operands[1];
    while (stream >= function.first_step()) {
      const Step& source = function.steps[stream - function.first_step()];
      if (source.primitive != "reindex") return false;
      stream = source.operands[0];
    }
    return stream == std::ssize(function.inputs) + scalar;
  });
}

void Capture::Normalize(Tape& tape, const tarry_view& source) {
  const View view(source);
  const Hold& content = view.storage.content;
  const int64_t width = WidthOf(view.dtype);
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
    sources_[value.get()] = {value, static_cast<int32_t>(inputs_.size())};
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

// A copy shares its original's value, but the two may go their own ways. So
// each storage gets a value of its own.
absl::Status Capture::Borrow(Storage& storage, std::string_view line) {
  const ValuePtr original = storage.content.get();
  if (!original || sources_.contains(original.get()) ||
      (original->pending() && !original->kept_as)) {
    return absl::OkStatus();
  }
  if (original->fault) {
    return Refuse(line, absl::StrCat("it uses a tensor that has no value: ",
                                     original->fault->status.message()));
  }
  ValuePtr stand_in = tape_.Recall(original);
  if (!stand_in->pending()) {
    Source source{.value = std::make_shared<Value>(stand_in->type),
                  .data = Hold(stand_in),
                  .storage = storage.self,
                  .names = std::move(names_[&storage])};
    source.value->array = stand_in->array;
    stand_in = source.value;
    sources_[stand_in.get()] = std::move(source);
  }
  borrowed_.push_back({storage.self, Hold(original), stand_in});
  storage.content = Hold(stand_in);
  return absl::OkStatus();
}

absl::Status Capture::NoteCall(const Function& function,
                               const tarry_view* inputs,
                               const tarry_view* outputs,
                               std::string_view line) {
  // The engine rejects a view without a storage.
  for (size_t i = 0; i < function.inputs.size(); ++i) {
    if (!function.used[i] || inputs[i].storage == nullptr) continue;
    RETURN_IF_ERROR(Borrow(StorageOf(inputs[i]), line));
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
  return Borrow(storage, line);
}

absl::Status Capture::NoteUpload(const tarry_view& target,
                                 const ValuePtr& value, std::string_view line) {
  const View view(target);
  RETURN_IF_ERROR(NoteWrite(view.storage, line));
  sources_[value.get()] = {
      .value = value, .data = Hold(value), .uploaded_at = std::string(line)};
  // A tensor that is brought to the device now may be meant to stay there.
  if (!view.storage.content && view.IsContiguous() &&
      BytesOf(value->type) == view.storage.bytes) {
    uploads_.push_back({view.storage.self, Hold(value)});
  }
  return absl::OkStatus();
}

absl::StatusOr<ValuePtr> Capture::NoteReadBack(const tarry_view& source,
                                               std::string_view line) {
  const View view(source);
  RETURN_IF_ERROR(Borrow(view.storage, line));
  ValuePtr value = Identity(Read(tape_, view));
  Value* const wanted[] = {value.get()};
  const Graph graph = PartialGraph(tape_, wanted);
  if (DrawsRandomNumbers(graph)) {
    return Refuse(line,
                  absl::StrCat("it reads back a random value", kOnlyOnce));
  }
  for (const Value* argument : graph.arguments) {
    const auto found = sources_.find(argument);
    if (found == sources_.end()) continue;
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

// A value of its own, which a graph can give as a result.
ValuePtr Capture::Identity(ValuePtr value) {
  const auto function = std::make_shared<Function>(
      Definition{.name = "result",
                 .inputs = {value->type},
                 .steps = {{"reshape", value->type, {0}}},
                 .outputs = {1}});
  return tape_.Append(function, std::span(&value, 1), {})[0];
}

absl::StatusOr<ValuePtr> Capture::NextValueOf(const Borrowed& borrowed) {
  const auto found = sources_.find(borrowed.stand_in.get());
  const Type& type = borrowed.stand_in->type;
  if (found == sources_.end() || BytesOf(type) != borrowed.storage->bytes) {
    return Refusal(
        "",
        "it writes in place to an earlier tensor that is resized, or "
        "too large to have been stored");
  }
  const Source& source = found->second;
  if (!source.read_back_at.empty()) {
    const std::string name = source.names.empty()
                                 ? "a tensor"
                                 : absl::StrCat("'", source.names[0].name, "'");
    return Refusal(source.read_back_at,
                   absl::StrCat("it reads back a value that depends on ", name,
                                ", which each call changes", kOnlyOnce));
  }
  return Identity(ReadAs(tape_, *borrowed.storage, type));
}

absl::StatusOr<Recording> Capture::Finish(
    std::span<const tarry_named_view> outputs) {
  RETURN_IF_ERROR(refusal_);
  Recording recording{.inputs = input_names_};
  std::vector<Value*> results, donors;
  for (const auto& [name, view] : outputs) {
    RETURN_IF_ERROR(Borrow(StorageOf(view), ""));
    recording.outputs.emplace_back(name);
    results.push_back(Identity(Read(tape_, View(view))).get());
  }
  for (const Borrowed& borrowed : borrowed_) {
    const Storage& storage = *borrowed.storage;
    if (!storage.self || storage.content.get() == borrowed.stand_in) continue;
    ASSIGN_OR_RETURN(const ValuePtr next, NextValueOf(borrowed));
    results.push_back(next.get());
    donors.push_back(borrowed.stand_in.get());
  }

  Graph& graph = recording.graph = PartialGraph(tape_, results);
  // What the graph ignores is part of the signature all the same.
  const auto number = [&](Value* argument) {
    const auto index =
        std::ranges::find(graph.arguments, argument) - graph.arguments.begin();
    if (index == std::ssize(graph.arguments)) {
      graph.arguments.push_back(argument);
    }
    return static_cast<int32_t>(index);
  };
  for (const Borrowed& input : inputs_) number(input.stand_in.get());
  for (size_t i = 0; i < donors.size(); ++i) {
    graph.results[outputs.size() + i].donor = number(donors[i]);
  }
  // The others are what a kept expression is made from.
  for (const Node* node : graph.nodes) {
    for (const ValuePtr& input : tape_.InputsOf(*node)) {
      if (!input || !input->array || sources_.contains(input.get())) continue;
      sources_[input.get()] = {.value = input, .data = Hold(input)};
    }
  }
  for (const Value* argument : graph.arguments) {
    const auto found = sources_.find(argument);
    if (found == sources_.end()) {
      return Refusal("", "it uses a tensor that has no value");
    }
    recording.arguments.push_back(std::move(found->second));
  }
  return recording;
}

void Capture::Undo(const std::shared_ptr<Fault>& fault) {
  for (const Node& node : tape_.nodes()) {
    for (const ValuePtr& output : tape_.OutputsOf(node)) {
      if (output) output->fault = fault;
    }
  }
  for (std::vector<Borrowed>* list : {&uploads_, &borrowed_, &inputs_}) {
    for (auto& [storage, original, stand_in] : std::views::reverse(*list)) {
      // Its array is the original's, which later work may overwrite.
      if (stand_in) stand_in->array = nullptr;
      if (stand_in) stand_in->fault = fault;
      if (storage->self) storage->content = std::move(original);
    }
  }
}

}  // namespace tarry::frontend
