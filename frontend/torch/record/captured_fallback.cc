#include "frontend/torch/record/captured_fallback.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include <utility>
#include <vector>

#include "frontend/torch/device/generator.h"
#include "frontend/torch/record/call.h"
#include "frontend/torch/record/fallback.h"
#include "frontend/torch/record/record.h"

namespace tarry::pytorch {
namespace {

// A copy of `value` whose tensors share the memory of the originals, but keep
// their present shapes and hold no autograd graph. Adds those to `tensors`.
c10::IValue Freeze(const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& x : value.toListRef()) {
      list.push_back(Freeze(x, tensors));
    }
    return list;
  }
  if (!value.isTensor() || !value.toTensor().is_privateuseone()) return value;
  return tensors.emplace_back(value.toTensor().tensor_data());
}

std::vector<at::Tensor> TensorsIn(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values) Freeze(value, tensors);
  return tensors;
}

}  // namespace

void CaptureFallback(CapturedGraph& graph, const c10::OperatorHandle& op,
                     torch::jit::Stack& stack, const std::string& reason,
                     bool looks_invalid) {
  const CapturedGraph::Pause pause;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const auto& formals = op.schema().arguments();
  torch::jit::Stack arguments;
  std::vector<at::Tensor> written, read;
  for (size_t i = 0; i < formals.size(); ++i) {
    const c10::AliasInfo* alias = formals[i].alias_info();
    arguments.push_back(Freeze(torch::jit::peek(stack, i, formals.size()),
                               alias && alias->isWrite() ? written : read));
  }

  const auto saved =
      c10::fmap(written, [](const at::Tensor& x) { return x.clone(); });
  FallBack(op, stack, RandomStream(), reason, looks_invalid);
  for (size_t i = 0; i < written.size(); ++i) written[i].copy_(saved[i]);

  graph.AddAction([op, arguments = std::move(arguments),
                   results = TensorsIn(
                       torch::jit::last(stack, op.schema().returns().size()))] {
    torch::jit::Stack replayed = arguments;
    Record(op, &replayed);
    const std::vector<at::Tensor> values = TensorsIn(replayed);
    for (size_t i = 0; i < results.size(); ++i) {
      TORCH_CHECK(i < values.size() && values[i].sizes() == results[i].sizes(),
                  NameOf(op),
                  " cannot be part of a graph, since the shapes of "
                  "its results depend on the data");
      if (!results[i].is_alias_of(values[i])) results[i].copy_(values[i]);
    }
  });
}

}  // namespace tarry::pytorch
