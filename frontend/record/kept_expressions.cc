#include "frontend/record/kept_expressions.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "frontend/record/instructions.h"
#include "support/recompute.h"

namespace tarry::frontend {
namespace {

// Bounds the work of recording an expression again.
constexpr size_t kMostCalls = 96;
// A value that keeps growing from cut to cut would give a new graph each time.
constexpr int32_t kMostGenerations = 4;

bool IsRepeatable(const Function& function) {
  if (function.is_collective) return false;
  return std::ranges::all_of(function.ops, [](const PrimitiveOp& op) {
    return op.kinds().recomputable || op.is_check();
  });
}

// Transposes become part of an expression, so that a replayed library call sees
// the same operand layouts, and so rounds the same way.
bool OnlyTransposes(const Function& function) {
  return function.inputs.size() == 1 && function.outputs.size() == 1 &&
         !function.is_large && !function.ops.empty() &&
         Product(function.inputs[0].sizes) ==
             Product(function.output_types[0].sizes) &&
         std::ranges::all_of(function.ops, [](const PrimitiveOp& op) {
           return op.kinds().view;
         });
}

double CountOf(const Type& type) {
  return static_cast<double>(Product(type.sizes));
}

// An expression and its transitive dependencies.
struct Closure {
  explicit Closure(const Expression& expression) { Add(expression); }

  void Add(const Expression& expression) {
    if (!calls.insert(&expression).second) return;
    instructions += expression.instructions;
    if (expression.function->accumulates) sums.insert(&expression);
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
  absl::flat_hash_set<const Expression*> sums;  // The calls that accumulate.
  absl::flat_hash_set<const Value*> sources;
  double instructions = 0;
  int64_t source_count = 0;
};

// Rewrites expressions to read stored values instead of computing them.
class StoredValues {
 public:
  void Add(const Expression::Part& part, const ValuePtr& value) {
    values_[{part.expression.get(), part.output}] = value;
  }

  Expression::Part Substitute(const Expression::Part& part) {
    if (!rewritten_.contains(part.expression)) {
      std::shared_ptr<Expression> rewritten = Rewrite(part.expression);
      rewritten_[part.expression] = std::move(rewritten);
    }
    return {rewritten_[part.expression], part.output};
  }

 private:
  std::shared_ptr<Expression> Rewrite(const std::shared_ptr<Expression>& old) {
    auto copy = std::make_shared<Expression>(
        Expression{.function = old->function,
                   .scalars = old->scalars,
                   .source_line = old->source_line,
                   .instructions = old->instructions,
                   .generation = old->generation});
    bool changed = false;
    for (const auto& [source, part] : old->inputs) {
      const auto stored = values_.find({part.expression.get(), part.output});
      Expression::Input& input = copy->inputs.emplace_back();
      if (stored != values_.end()) {
        input.source = Hold(stored->second);
      } else if (part.expression) {
        input.part = Substitute(part);
      } else {
        input.source = Hold(source.get());
      }
      changed = changed || input.part.expression != part.expression;
    }
    return changed ? copy : old;
  }

  absl::flat_hash_map<std::pair<const Expression*, size_t>, ValuePtr> values_;
  absl::flat_hash_map<std::shared_ptr<Expression>, std::shared_ptr<Expression>>
      rewritten_;
};

class ExpressionPlanner {
 public:
  ExpressionPlanner(const Tape& tape, int64_t storable_bytes, int64_t room)
      : tape_(tape),
        storable_bytes_(storable_bytes),
        room_(std::min(room, storable_bytes)),
        selections_(tape.selections()) {}

  std::vector<std::string> Run() && {
    for (const auto& [value, part] : tape_.replayed()) {
      if (value != nullptr) parts_[value] = part;
    }
    for (const TapeNode& node : tape_.nodes()) {
      Derive(node);
      DeriveSelections(node);
    }

    std::vector<KeptExpression*> kept;
    for (const auto& [value, again] : tape_.rematerialized()) {
      if (value->holders == 0) continue;
      KeptExpression& expression = *kept.emplace_back(value->kept_as.get());
      if (again->pending() &&
          ShouldStore(again, expression.part, ++expression.reads)) {
        expression.stored = Hold(again);
      }
    }
    // Latest first, since the last value of a chain gains most from being
    // stored.
    for (const ValuePtr& value : std::views::reverse(derived_)) {
      const Expression::Part& part = parts_.at(value.get());
      if (MayNeedUndoing(*value, part)) {
        stored_.Add(part, value);
      } else if (!ShouldStore(value, part, 0)) {
        value->kept_as = std::make_unique<KeptExpression>(part);
        kept.push_back(value->kept_as.get());
        Note(*value, part,
             "stays an expression, to be computed anew wherever it is read");
      }
    }
    for (KeptExpression* expression : kept) AttachSelections(*expression);
    return std::move(notes_);
  }

 private:
  // With `replays_selections`, the calls that compute its selections become
  // part of the expression.
  std::shared_ptr<Expression> ExpressionOf(const TapeNode& node,
                                           bool replays_selections) const {
    const auto scalars = tape_.ScalarsOf(node);
    auto expression = std::make_shared<Expression>(
        Expression{.function = node.function,
                   .scalars = {scalars.begin(), scalars.end()},
                   .source_line = std::string(tape_.SourceLineOf(node))});
    expression->instructions = InstructionsOf(*node.function);
    for (const ValuePtr& input : tape_.InputsOf(node)) {
      const bool is_selection =
          replays_selections && selections_.contains(input);
      if (!is_selection && !parts_.contains(input.get())) {
        expression->inputs.push_back({.source = Hold(input)});
        continue;
      }
      const Expression::Part& part =
          is_selection ? selections_.at(input) : parts_.at(input.get());
      const Expression& earlier = *part.expression;
      expression->inputs.push_back({.part = part});
      expression->generation =
          std::max(expression->generation,
                   earlier.generation + (earlier.replays > 0 ? 1 : 0));
    }
    return expression;
  }

  void Derive(const TapeNode& node) {
    const Function& function = *node.function;
    const auto outputs = tape_.OutputsOf(node);
    const bool transposes = OnlyTransposes(function);
    const auto is_new = [&](const ValuePtr& output) {
      return output && (transposes || IsKeepable(output->type)) &&
             !output->was_recalled && !parts_.contains(output.get());
    };
    if (!(transposes || function.is_large) ||
        std::ranges::none_of(outputs, is_new) || !IsRepeatable(function)) {
      return;
    }

    const auto expression = ExpressionOf(node, function.compares);
    if (transposes) {
      parts_[outputs[0].get()] = {expression, 0};
      return;
    }
    const Closure closure(*expression);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_new(outputs[i]) || closure.calls.size() > kMostCalls ||
          !IsExpansion(Product(outputs[i]->type.sizes), closure.source_count,
                       storable_bytes_)) {
        continue;
      }
      parts_[outputs[i].get()] = {expression, i};
      if (outputs[i]->holders > 0 && !outputs[i]->must_exist) {
        derived_.push_back(outputs[i]);
      }
    }
  }

  void DeriveSelections(const TapeNode& node) {
    const Function& function = *node.function;
    const auto is_selected_from = [&](const ValuePtr& input) {
      return selections_.contains(input) ||
             (parts_.contains(input.get()) && IsKeepable(input->type));
    };
    if (function.accumulates || function.is_large ||
        std::ranges::none_of(tape_.InputsOf(node), is_selected_from) ||
        !IsRepeatable(function)) {
      return;
    }
    const auto expression = ExpressionOf(node, /*replays_selections=*/true);
    const Closure closure(*expression);
    if (closure.sums.empty() || closure.calls.size() > kMostCalls) return;
    const auto outputs = tape_.OutputsOf(node);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] && IsFloat(outputs[i]->type.dtype)) {
        selections_[outputs[i]] = {expression, i};
      }
    }
  }

  // Gives `kept` the live selections that depend on one of its sums.
  void AttachSelections(KeptExpression& kept) {
    const Closure closure(*kept.part.expression);
    const auto is_shared = [&](const Expression* sum) {
      return closure.sums.contains(sum);
    };
    kept.selections.clear();
    for (const auto& [value, part] : selections_) {
      if (value->holders > 0 &&
          std::ranges::any_of(Closure(*part.expression).sums, is_shared)) {
        kept.selections.push_back({value, stored_.Substitute(part)});
      }
    }
    if (!kept.selections.empty()) kept.part = stored_.Substitute(kept.part);
  }

  // A value that has a check and overwrites a tensor is computed now, while a
  // rollback can still restore that tensor.
  bool MayNeedUndoing(const Value& value, const Expression::Part& part) const {
    const auto replaces_data = [&](const Overwrite& overwrite) {
      return overwrite.storage->content.get().get() == &value &&
             !overwrite.before->kept_as;
    };
    const auto checks = [](const Expression* call) {
      return call->function->has_check;
    };
    return std::ranges::any_of(tape_.overwrites(), replaces_data) &&
           std::ranges::any_of(Closure(*part.expression).calls, checks);
  }

  bool ShouldStore(const ValuePtr& stored, const Expression::Part& part,
                   int64_t reads) {
    const Value& value = *stored;
    const int64_t bytes = BytesOf(value.type);
    if (bytes > room_) return false;
    const double instructions =
        Closure(*part.expression).instructions / CountOf(value.type);
    // A live value is taken to be read once more.
    if (PaysToStore(instructions, BytesOf(value.type.dtype),
                    static_cast<double>(reads + 2))) {
      Note(value, part, "is stored, since it fits and is dear to compute");
    } else if (part.expression->generation >= kMostGenerations) {
      Note(value, part, "is stored, since it fits and keeps being updated");
    } else {
      return false;
    }
    room_ -= bytes;
    stored_.Add(part, stored);
    return true;
  }

  void Note(const Value& value, const Expression::Part& part,
            std::string_view decision) {
    const Expression& expression = *part.expression;
    notes_.push_back(absl::StrCat("The ", ToString(value.type), " from ",
                                  expression.function->name,
                                  expression.source_line.empty() ? "" : " at ",
                                  expression.source_line, " ", decision, "."));
  }

  const Tape& tape_;
  const int64_t storable_bytes_;
  int64_t room_;
  absl::flat_hash_map<const Value*, Expression::Part> parts_;
  std::vector<ValuePtr> derived_;  // The live values among `parts_`.
  absl::flat_hash_map<ValuePtr, Expression::Part> selections_;
  StoredValues stored_;
  std::vector<std::string> notes_;
};

}  // namespace

std::vector<std::string> KeepExpressions(const Tape& tape,
                                         int64_t storable_bytes, int64_t room) {
  return ExpressionPlanner(tape, storable_bytes, room).Run();
}

}  // namespace tarry::frontend
