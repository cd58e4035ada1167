#include "frontend/tape.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tarry::frontend {

std::span<const ValuePtr> Tape::Append(const FunctionPtr& function,
                                       std::span<ValuePtr> inputs,
                                       std::span<const tarry_scalar> scalars,
                                       std::string source_line) {
  Node& node =
      nodes_.emplace_back(function, static_cast<int32_t>(values_.size()),
                          static_cast<int32_t>(scalars_.size()));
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
  for (size_t i = 0; i < scalars.size(); ++i) {
    scalars_.push_back(Encode(scalars[i], function->scalars[i]));
  }
  return OutputsOf(node);
}

void Tape::Assign(Storage& storage, ValuePtr content) {
  if (content == storage.content.get()) return;
  if (storage.content && storage.content->tape != id_ &&
      storage.overwritten_in != id_) {
    storage.overwritten_in = id_;
    overwrites_.push_back({storage.self, storage.content.get()});
  }
  storage.content = Hold(std::move(content));
}

Tape Tape::Cut() {
  for (Overwrite& overwrite : overwrites_) {
    overwrite.after = overwrite.storage->content.get();
  }
  Tape recorded = std::exchange(*this, Tape());
  id_ = recorded.id_ + 1;
  nodes_.reserve(recorded.nodes_.size());
  values_.reserve(recorded.values_.size());
  return recorded;
}

void Tape::SpreadFaults() const {
  for (const Node& node : nodes_) {
    const auto inputs = InputsOf(node);
    const auto failed = std::ranges::find_if(
        inputs, [](const ValuePtr& input) { return input && input->fault; });
    if (failed == inputs.end()) continue;
    for (const ValuePtr& output : OutputsOf(node)) {
      if (output && output->pending()) output->fault = (*failed)->fault;
    }
  }
}

std::string Tape::Describe(const Node& node) const {
  if (node.source_line < 0) return node.function->name;
  return absl::StrCat(node.function->name, " at ",
                      source_lines_[node.source_line]);
}

}  // namespace tarry::frontend
