#include "frontend/keeper.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "ir/scalar_function.h"
#include "support/recompute.h"

namespace tarry::frontend {
namespace {

// Bounds the work of recording an expression again.
constexpr size_t kMostCalls = 96;
// A value that keeps growing from cut to cut would give a new graph each time.
constexpr int32_t kMostGenerations = 4;

bool IsRepeatable(const Function& function) {
  if (function.is_collective) return false;
  return std::ranges::none_of(function.steps, [](const Step& step) {
    return step.primitive == "convolution" || step.primitive == "scan" ||
           step.primitive == "attention" || step.primitive == "place";
  });
}

// An expression takes these in, so that a library finds its operands laid out
// as they first were, and so rounds as it first did.
bool OnlyTransposes(const Function& function) {
  return function.inputs.size() == 1 && function.outputs.size() == 1 &&
         !function.is_large && !function.steps.empty() &&
         Product(function.inputs[0].sizes) ==
             Product(function.output_types[0].sizes) &&
         std::ranges::all_of(function.steps, [](const Step& step) {
           return step.primitive == "reindex" || step.primitive == "reshape";
         });
}

double CountOf(const Type& type) {
  return static_cast<double>(Product(type.sizes));
}

double InstructionsOf(const Step& step, const Function& function) {
  if (step.primitive == "reduce") {
    return CountOf(function.TypeOf(step.operands[0]));
  }
  if (step.primitive == "dot") {
    return CountOf(step.type) *
           InstructionsOfDot(function.TypeOf(step.operands[0]).sizes.back());
  }
  if (step.primitive != "map") return 0;
  const auto scalar =
      symbolizeScalarFunction(std::get<std::string>(step.attributes[0].value));
  return CountOf(step.type) * (scalar ? SignatureOf(*scalar).cost : 1);
}

// An expression with all that lies behind it.
struct Extent {
  explicit Extent(const Expression& expression) { Add(expression); }

  void Add(const Expression& expression) {
    if (!calls.insert(&expression).second) return;
    instructions += expression.instructions;
    for (const Expression::Input& input : expression.inputs) {
      if (input.part.expression) {
        Add(*input.part.expression);
      } else if (input.source &&
                 sources.insert(input.source.get().get()).second) {
        source_count += Product(input.source->type.sizes);
      }
    }
  }

  absl::flat_hash_set<const Expression*> calls;
  absl::flat_hash_set<const Value*> sources;
  double instructions = 0;
  int64_t source_count = 0;
};

class Keeper {
 public:
  Keeper(const Tape& tape, int64_t storable_bytes, int64_t room)
      : tape_(tape),
        storable_bytes_(storable_bytes),
        room_(std::min(room, storable_bytes)) {}

  std::vector<std::string> Run() && {
    for (const auto& [value, part] : tape_.replayed()) {
      if (value != nullptr) parts_[value] = part;
    }
    for (const Node& node : tape_.nodes()) Derive(node);

    for (const auto& [kept, again] : tape_.recalled()) {
      if (kept->holders == 0 || !again->pending()) continue;
      if (ShouldStore(*kept, kept->kept_as->part, ++kept->kept_as->recalls)) {
        kept->kept_as->stored = Hold(again);
      }
    }
    // Latest first: of a chain, the end is what is worth the room.
    for (Value* value : std::views::reverse(derived_)) {
      const Expression::Part& part = parts_.at(value);
      if (MayNeedUndoing(*value, part) || ShouldStore(*value, part, 0))
        continue;
      value->kept_as = std::make_unique<KeptExpression>(part);
      Note(*value, part,
           "stays an expression, to be computed anew wherever it is read");
    }
    return std::move(notes_);
  }

 private:
  void Derive(const Node& node) {
    const Function& function = *node.function;
    const auto outputs = tape_.OutputsOf(node);
    const bool transposes = OnlyTransposes(function);
    const auto is_new = [&](const ValuePtr& output) {
      return output && (transposes || IsKeepable(output->type)) &&
             !parts_.contains(output.get());
    };
    if (!(transposes || function.is_large) ||
        std::ranges::none_of(outputs, is_new) || !IsRepeatable(function)) {
      return;
    }

    const auto scalars = tape_.ScalarsOf(node);
    auto expression = std::make_shared<Expression>(
        Expression{.function = node.function,
                   .scalars = {scalars.begin(), scalars.end()},
                   .source_line = std::string(tape_.SourceLineOf(node))});
    for (const Step& step : function.steps) {
      expression->instructions += InstructionsOf(step, function);
    }
    for (const ValuePtr& input : tape_.InputsOf(node)) {
      const auto part = parts_.find(input.get());
      if (part == parts_.end()) {
        expression->inputs.push_back({.source = Hold(input)});
        continue;
      }
      const Expression& earlier = *part->second.expression;
      expression->inputs.push_back({.part = part->second});
      expression->generation =
          std::max(expression->generation,
                   earlier.generation + (earlier.replays > 0 ? 1 : 0));
    }

    if (transposes) {
      parts_[outputs[0].get()] = {expression, 0};
      return;
    }
    const Extent extent(*expression);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_new(outputs[i]) || extent.calls.size() > kMostCalls ||
          !IsExpansion(Product(outputs[i]->type.sizes), extent.source_count,
                       storable_bytes_)) {
        continue;
      }
      parts_[outputs[i].get()] = {expression, i};
      if (outputs[i]->holders > 0 && !outputs[i]->must_exist) {
        derived_.push_back(outputs[i].get());
      }
    }
  }

  // A check must run while the tensor that it would spoil can still be
  // restored.
  bool MayNeedUndoing(const Value& value, const Expression::Part& part) const {
    const auto replaces_data = [&](const Overwrite& overwrite) {
      return overwrite.storage->content.get().get() == &value &&
             !overwrite.before->kept_as;
    };
    const auto checks = [](const Expression* call) {
      return call->function->has_check;
    };
    return std::ranges::any_of(tape_.overwrites(), replaces_data) &&
           std::ranges::any_of(Extent(*part.expression).calls, checks);
  }

  bool ShouldStore(const Value& value, const Expression::Part& part,
                   int64_t recalls) {
    const int64_t bytes = BytesOf(value.type);
    if (bytes > room_) return false;
    const double instructions =
        Extent(*part.expression).instructions / CountOf(value.type);
    // A live value is taken to be read once more.
    if (PaysToStore(instructions, WidthOf(value.type.dtype),
                    static_cast<double>(recalls + 2))) {
      Note(value, part, "is stored, since it fits and is dear to compute");
    } else if (part.expression->generation >= kMostGenerations) {
      Note(value, part, "is stored, since it fits and keeps being updated");
    } else {
      return false;
    }
    room_ -= bytes;
    return true;
  }

  void Note(const Value& value, const Expression::Part& part,
            std::string_view fate) {
    const Expression& expression = *part.expression;
    notes_.push_back(absl::StrCat("The ", ToString(value.type), " from ",
                                  expression.function->name,
                                  expression.source_line.empty() ? "" : " at ",
                                  expression.source_line, " ", fate, "."));
  }

  const Tape& tape_;
  const int64_t storable_bytes_;
  int64_t room_;
  absl::flat_hash_map<const Value*, Expression::Part> parts_;
  std::vector<Value*> derived_;  // The live ones.
  std::vector<std::string> notes_;
};

}  // namespace

std::vector<std::string> KeepExpressions(const Tape& tape,
                                         int64_t storable_bytes, int64_t room) {
  return Keeper(tape, storable_bytes, room).Run();
}

}  // namespace tarry::frontend
