// Records the layers of `nn.LSTM`, `nn.GRU` and `nn.RNN` in blocks of steps.
//
// PyTorch records half a dozen ops for each step, and its gradient has four
// small matrix products. A block is one op with one autograd node. It has one
// product for all of its inputs and one for each weight's gradient, so a step
// has only the product that needs the step before. rules/recurrent.py lowers
// it.

#include <ATen/SavedTensorHooks.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/rnn_relu_native.h>
#include <ATen/ops/rnn_tanh_native.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "frontend/torch/device/storage.h"
#include "frontend/torch/ops/autograd.h"
#include "frontend/torch/record/record.h"

namespace tarry::pytorch {
namespace {

using at::Tensor;
using at::TensorList;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// More rows make a block's products no faster. They only hold more memory, all
// at once, where rematerialisation cannot free it.
constexpr int64_t kRowsPerBlock = 256;
// Each length of a block is traced once, step by step.
constexpr int64_t kMostStepsPerBlock = 16;

// The arguments of PyTorch's ops that follow the tensors.
struct Options {
  bool has_biases = false;
  int64_t layers = 1;
  double dropout = 0;
  bool train = true;
  bool bidirectional = false;
  bool batch_first = false;

  int64_t directions() const { return bidirectional ? 2 : 1; }
  int64_t weights_per_cell() const { return has_biases ? 4 : 2; }
};

struct Cell {
  const char* name;
  int64_t gates;
  size_t states;
  // PyTorch's own op. It gives the output and then the last state.
  variable_list (*unroll)(const Tensor& input, TensorList state,
                          TensorList weights, const Options& options);
};

variable_list UnrollLstm(const Tensor& input, TensorList state,
                         TensorList weights, const Options& o) {
  auto [output, hidden, cell] =
      at::native::lstm(input, state, weights, o.has_biases, o.layers, o.dropout,
                       o.train, o.bidirectional, o.batch_first);
  return {output, hidden, cell};
}

using OpWithOneState = std::tuple<Tensor, Tensor>(const Tensor&, const Tensor&,
                                                  TensorList, bool, int64_t,
                                                  double, bool, bool, bool);

template <OpWithOneState* kOp>
variable_list Unroll(const Tensor& input, TensorList state, TensorList weights,
                     const Options& o) {
  auto [output, hidden] =
      kOp(input, state[0], weights, o.has_biases, o.layers, o.dropout, o.train,
          o.bidirectional, o.batch_first);
  return {output, hidden};
}

constexpr Cell kLstm = {"lstm", 4, 2, UnrollLstm};
constexpr Cell kGru = {"gru", 3, 1, Unroll<at::native::gru>};
constexpr Cell kTanh = {"tanh", 1, 1, Unroll<at::native::rnn_tanh>};
constexpr Cell kRelu = {"relu", 1, 1, Unroll<at::native::rnn_relu>};

c10::OperatorHandle OpNamed(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
}

variable_list RecordList(const c10::OperatorHandle& op,
                         torch::jit::Stack stack) {
  Record(op, &stack);
  return std::move(stack[0]).toTensorVector();
}

// Takes a block's input, its first state and the weights. Gives its output and
// its last state.
// NOLINTBEGIN(readability-identifier-naming): PyTorch looks for these names.
template <const Cell& kCell>
struct Block : torch::autograd::Function<Block<kCell>> {
  static variable_list forward(AutogradContext* context, TensorList operands,
                               bool is_tracked) {
    static const c10::OperatorHandle op = OpNamed("tarry::recurrence");
    // This mode tells the tape that the results are activations.
    const c10::AutoGradMode mode(is_tracked);
    variable_list results = RecordList(op, {kCell.name, operands});
    variable_list saved = operands.vec();
    saved.push_back(std::move(results.back()));
    results.pop_back();
    context->save_for_backward(std::move(saved));
    return results;
  }

  static variable_list backward(AutogradContext* context,
                                const variable_list& gradients) {
    static const c10::OperatorHandle op = OpNamed("tarry::recurrence_backward");
    variable_list operands = context->get_saved_variables();
    const Tensor saved = std::move(operands.back());
    operands.pop_back();
    const bool is_usual = !c10::GradMode::is_enabled() &&
                          std::ranges::all_of(gradients, [](const Tensor& x) {
                            return IsOrdinary(x);
                          });
    variable_list results =
        is_usual ? RecordList(op, {kCell.name, gradients, operands, saved})
                 : GradientsByUnrolling(gradients, std::move(operands));
    results.emplace_back();  // For `is_tracked`.
    return results;
  }

  // For a gradient that is itself differentiated, or batched.
  static variable_list GradientsByUnrolling(const variable_list& gradients,
                                            variable_list operands) {
    const bool differentiable = c10::GradMode::is_enabled();
    const c10::AutoGradMode mode(true);
    // Aliases, since the state of a later block depends on the weights too.
    for (Tensor& x : operands)
      x = x.requires_grad() ? x.alias() : x.detach().requires_grad_();
    const TensorList weights = TensorList(operands).slice(1 + kCell.states);
    const variable_list state =
        c10::fmap(TensorList(operands).slice(1, kCell.states),
                  [](const Tensor& x) { return x.unsqueeze(0); });
    variable_list results = kCell.unroll(operands[0], state, weights,
                                         {.has_biases = weights.size() > 2});
    for (size_t i = 1; i < results.size(); ++i)
      results[i] = results[i].squeeze(0);
    return torch::autograd::grad(results, operands, gradients,
                                 /*retain_graph=*/differentiable,
                                 /*create_graph=*/differentiable);
  }
};
// NOLINTEND(readability-identifier-naming)

// Runs one direction of one layer. `operands` are as for a block, and hold the
// last state afterwards.
template <const Cell& kCell>
Tensor RunSequence(variable_list& operands) {
  const bool is_tracked = c10::GradMode::is_enabled() &&
                          std::ranges::any_of(operands, &Tensor::requires_grad);
  const int64_t steps = std::clamp<int64_t>(kRowsPerBlock / operands[0].size(1),
                                            1, kMostStepsPerBlock);
  variable_list blocks = operands[0].size(0) > steps
                             ? operands[0].split(steps)
                             : variable_list{operands[0]};
  for (Tensor& block : blocks) {
    operands[0] = block;
    const variable_list results =
        Block<kCell>::apply(TensorList(operands), is_tracked);
    std::ranges::copy(results, operands.begin());
    block = results[0];
  }
  return blocks.size() > 1 ? at::cat(blocks) : blocks[0];
}

// Whether the call is valid, and has no projections or unusual tensors. A
// checkpointed call is unusual too: it must save the same tensors when it is
// repeated under a mode.
bool IsUsual(const Cell& cell, const Tensor& input, TensorList state,
             TensorList weights, const Options& options) {
  const int64_t cells = options.layers * options.directions();
  if (input.dim() != 3 || state.size() != cell.states || state[0].dim() != 3 ||
      cells < 1 || std::ssize(weights) != cells * options.weights_per_cell() ||
      !c10::isFloatingType(input.scalar_type()) || input.element_size() < 2 ||
      at::SavedTensorDefaultHooks::get_hooks(/*ignore_is_tracing=*/true)) {
    return false;
  }
  const auto suits = [&](const Tensor& x, c10::IntArrayRef sizes) {
    return IsOrdinary(x) && x.scalar_type() == input.scalar_type() &&
           x.sizes() == sizes && x.numel() > 0;
  };
  if (!IsOrdinary(input) || !suits(input, input.sizes())) return false;
  const int64_t batch = input.size(options.batch_first ? 0 : 1);
  const int64_t width = state[0].size(2), rows = cell.gates * width;
  for (int64_t i = 0; i < cells; ++i) {
    const TensorList own = weights.slice(i * options.weights_per_cell());
    const int64_t features =
        i < options.directions() ? input.size(2) : options.directions() * width;
    if (!suits(own[0], {rows, features}) || !suits(own[1], {rows, width}) ||
        (options.has_biases &&
         !(suits(own[2], {rows}) && suits(own[3], {rows})))) {
      return false;
    }
  }
  return std::ranges::all_of(
      state, [&](const Tensor& x) { return suits(x, {cells, batch, width}); });
}

template <const Cell& kCell>
variable_list RunLayers(Tensor x, TensorList state, TensorList weights,
                        const Options& options) {
  if (!IsUsual(kCell, x, state, weights, options))
    return kCell.unroll(x, state, weights, options);
  if (options.batch_first) x = x.transpose(0, 1);
  std::vector<variable_list> last_states(kCell.states);
  for (int64_t layer = 0, cell = 0; layer < options.layers; ++layer) {
    if (layer > 0 && options.train && options.dropout != 0)
      x = at::dropout(x, options.dropout, /*train=*/true);
    variable_list outputs;
    for (int64_t back = 0; back < options.directions(); ++back, ++cell) {
      variable_list operands = {back != 0 ? x.flip(0) : x};
      for (const Tensor& part : state) operands.push_back(part.select(0, cell));
      for (int64_t i = 0; i < options.weights_per_cell(); ++i)
        operands.push_back(weights[cell * options.weights_per_cell() + i]);
      const Tensor output = RunSequence<kCell>(operands);
      outputs.push_back(back != 0 ? output.flip(0) : output);
      for (size_t i = 0; i < kCell.states; ++i)
        last_states[i].push_back(operands[1 + i]);
    }
    x = options.bidirectional ? at::cat(outputs, 2) : outputs[0];
  }
  variable_list results = {options.batch_first ? x.transpose(0, 1) : x};
  for (const variable_list& parts : last_states)
    results.push_back(at::stack(parts));
  return results;
}

// Autocast narrows a whole layer, as it does each of PyTorch's cells.
template <const Cell& kCell>
variable_list Run(const Tensor& input, TensorList state, TensorList weights,
                  const Options& options) {
  if (!at::autocast::is_autocast_enabled(kDeviceType))
    return RunLayers<kCell>(input, state, weights, options);
  const auto narrow = [](const auto& x) {
    return at::autocast::cached_cast(
        at::autocast::get_autocast_dtype(kDeviceType), x, kDeviceType);
  };
  return RunLayers<kCell>(narrow(input), narrow(state), narrow(weights),
                          options);
}

std::tuple<Tensor, Tensor, Tensor> Lstm(const Tensor& input, TensorList state,
                                        TensorList weights, bool has_biases,
                                        int64_t layers, double dropout,
                                        bool train, bool bidirectional,
                                        bool batch_first) {
  const variable_list results = Run<kLstm>(
      input, state, weights,
      {has_biases, layers, dropout, train, bidirectional, batch_first});
  return {results[0], results[1], results[2]};
}

template <const Cell& kCell>
std::tuple<Tensor, Tensor> WithOneState(const Tensor& input,
                                        const Tensor& state, TensorList weights,
                                        bool has_biases, int64_t layers,
                                        double dropout, bool train,
                                        bool bidirectional, bool batch_first) {
  const variable_list results = Run<kCell>(
      input, state, weights,
      {has_biases, layers, dropout, train, bidirectional, batch_first});
  return {results[0], results[1]};
}

void Register(torch::Library& library) {
  library.impl("lstm.input", Lstm);
  library.impl("gru.input", WithOneState<kGru>);
  library.impl("rnn_tanh.input", WithOneState<kTanh>);
  library.impl("rnn_relu.input", WithOneState<kRelu>);
}

TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def("recurrence(str cell, Tensor[] operands) -> Tensor[]");
  library.def(
      "recurrence_backward(str cell, Tensor[] gradients, Tensor[] operands, "
      "Tensor saved) -> Tensor[]");
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { Register(library); }

// Inference mode skips the autograd kernels.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { Register(library); }

}  // namespace
}  // namespace tarry::pytorch
