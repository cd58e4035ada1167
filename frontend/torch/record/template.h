// How to record an operator, for all sizes and scalars that pass some guards.

#ifndef TARRY_FRONTEND_TORCH_RECORD_TEMPLATE_H_
#define TARRY_FRONTEND_TORCH_RECORD_TEMPLATE_H_

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/hash.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "frontend/api/api.h"
#include "frontend/torch/device/captured_graph.h"
#include "frontend/torch/interpreter/python.h"
#include "frontend/torch/record/call.h"
#include "frontend/torch/record/numbers.h"

namespace tarry::pytorch {

class Template : public std::enable_shared_from_this<Template> {
 public:
  Template(std::string name, const Encoding& encoding);

  // Computes the numbers for `call`; false if this template does not suit it.
  bool Accepts(const Call& call, Numbers& numbers) const {
    return Evaluate(program_, call.variables(), numbers);
  }

  // Why the calls that it accepts fall back; empty if they are recorded.
  const std::string& refusal() const { return refusal_; }
  // Whether they fall back only so that PyTorch's kernel can raise its error.
  bool looks_invalid() const { return looks_invalid_; }

  // Whether an accepted call writes memory that overlaps another argument, so
  // that only PyTorch's kernel can say what it means.
  bool WritesOverArgument(const c10::FunctionSchema& schema,
                          const Call& call) const;

  // Records an accepted call, and replaces its arguments with its results.
  void Record(const c10::FunctionSchema& schema, const Call& call,
              const Numbers& numbers, torch::jit::Stack& stack);

 private:
  class Decoder;
  // Positions in the program's numbers.
  using NumberIds = std::vector<int64_t>;
  using Function = std::shared_ptr<tarry_function>;

  struct Type {
    tarry_dtype dtype;
    NumberIds sizes;
  };
  struct Input {
    int64_t tensor;  // Index into the call's tensors.
    Type type;
  };
  struct Scalar {
    tarry_dtype dtype;
    int64_t number;
  };
  struct Attribute {
    std::string name;
    tarry_attribute_kind kind;
    std::string text;  // Each "%d" in it stands for the next of `numbers`.
    NumberIds numbers;
  };
  struct PrimitiveOp {
    std::string primitive;
    Type type;
    std::vector<int32_t> operands;
    std::vector<Attribute> attributes;
  };
  struct Output {
    int32_t value;
    int64_t tensor;  // Index into the call's tensors, or -1 if it is new.
    c10::ScalarType scalar_type;
    Type type;  // For a complex tensor: its sizes, and the dtype of its parts.
    std::vector<int64_t> order;  // Dimensions, from the innermost in memory.
  };

  Function FunctionFor(const Numbers& numbers);
  CapturedGraph::Scalars ScalarsOf(const Numbers& numbers) const;
  // Gives the scalars for each replay. A random op draws a new stream for it.
  std::function<CapturedGraph::Scalars()> ReplayedScalars(
      const Call& call, const Numbers& numbers) const;
  Function Instantiate(const Numbers& numbers) const;
  at::Tensor Destination(const Output& output, const Call& call,
                         const Numbers& numbers) const;

  std::string name_;
  std::vector<Instruction> program_;
  std::string refusal_;
  bool looks_invalid_ = false;
  std::vector<Input> inputs_;
  std::vector<Scalar> scalars_;
  std::vector<PrimitiveOp> ops_;
  std::vector<Output> outputs_;
  // For each result in the schema, its outputs; -1 is an undefined tensor.
  std::vector<std::vector<int64_t>> results_;
  // The numbers on which the function's definition depends.
  NumberIds parameters_;

  struct ParameterHash {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    size_t operator()(c10::IntArrayRef values) const {
      return c10::hash<c10::IntArrayRef>()(values);
    }
  };
  std::mutex mutex_;
  std::unordered_map<std::vector<int64_t>, Function, ParameterHash,
                     std::equal_to<>>
      functions_;
};

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_TEMPLATE_H_
