#include "frontend/torch/record/fallback.h"

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/hash.h>

#include <utility>
#include <vector>

#include "frontend/torch/device/storage.h"
#include "frontend/torch/interpreter/host.h"
#include "frontend/torch/interpreter/python.h"
#include "frontend/torch/record/call.h"
#include "frontend/torch/record/host_mirror.h"

namespace tarry::pytorch {
namespace {

constexpr c10::DispatchKeySet kSparseKeys({c10::DispatchKey::Sparse,
                                           c10::DispatchKey::SparseCsr});

// Applies `function` to what lies within lists, tuples and dictionaries.
c10::IValue MapLeaves(
    const c10::IValue& value,
    c10::function_ref<c10::IValue(const c10::IValue&)> function) {
  const auto map = [&](const c10::IValue& x) { return MapLeaves(x, function); };
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& x : value.toListRef()) list.push_back(map(x));
    return list;
  }
  if (value.isTuple()) {
    return c10::ivalue::Tuple::create(
        c10::fmap(value.toTupleRef().elements(), map));
  }
  if (value.isGenericDict()) {
    const c10::impl::GenericDict dict = value.toGenericDict().copy();
    for (const auto& entry : dict) entry.setValue(map(entry.value()));
    return dict;
  }
  return function(value);
}

bool IsTensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

// Batch norm updates its running statistics, though its schemas do not say so.
bool MayBeWritten(const c10::OperatorHandle& op, const c10::Argument& formal) {
  return (formal.alias_info() && formal.alias_info()->isWrite()) ||
         (IsAten(op) && formal.name().starts_with("running_"));
}

// Whether an argument stands for one of the device's generators. A custom op
// that is given none keeps its own default, which is the CPU's generator.
bool IsDeviceGenerator(const c10::OperatorHandle& op,
                       const c10::Argument& formal, const c10::IValue& value) {
  if (value.isGenerator()) {
    return value.toGenerator().device().type() == kDeviceType;
  }
  return value.isNone() && IsAten(op) &&
         *formal.type() ==
             *c10::OptionalType::create(c10::GeneratorType::get());
}

at::Generator HostGenerator(RandomStream stream) {
  return at::detail::createCPUGenerator(
      c10::twang_mix64(c10::twang_mix64(stream.seed) + stream.index));
}

void MoveToDevice(torch::jit::Stack& results, HostMirror& mirror) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& result : results) {
    MapLeaves(result, [&](const c10::IValue& leaf) {
      if (IsTensor(leaf)) tensors.push_back(leaf.toTensor());
      return leaf;
    });
  }
  tensors = mirror.ToDevice(tensors);
  auto next = tensors.begin();
  for (c10::IValue& result : results) {
    result = MapLeaves(result, [&](const c10::IValue& leaf) {
      return IsTensor(leaf) ? *next++ : leaf;
    });
  }
}

}  // namespace

void FallBack(const c10::OperatorHandle& op, torch::jit::Stack& stack,
              std::optional<RandomStream> random, const std::string& reason) {
  const c10::impl::ExcludeDispatchKeyGuard excluded(
      IsAten(op) ? c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset
                 : c10::autocast_dispatch_keyset);
  const auto& formals = op.schema().arguments();
  torch::jit::Stack host = torch::jit::pop(stack, formals.size());

  c10::DispatchKeySet keys(c10::DispatchKey::CPU);
  HostMirror mirror;
  std::vector<at::Tensor> written;
  for (size_t i = 0; i < formals.size(); ++i) {
    host[i] = MapLeaves(host[i], [&](const c10::IValue& leaf) -> c10::IValue {
      if (leaf.isDevice()) return c10::Device(c10::kCPU);
      if (IsDeviceGenerator(op, formals[i], leaf)) {
        return HostGenerator(
            random ? *std::exchange(random, std::nullopt)
                   : NextStream(leaf.toOptional<at::Generator>()));
      }
      if (!IsTensor(leaf)) return leaf;
      const at::Tensor& tensor = leaf.toTensor();
      keys = keys | (tensor.key_set() & kSparseKeys);
      if (!tensor.is_privateuseone()) return leaf;
      if (MayBeWritten(op, formals[i])) written.push_back(tensor);
      const FallbackScope scope(NameOf(op));
      const at::Tensor copy = mirror.ToHost(tensor);
      // Some kernels compute what the backward pass needs only if this is set.
      if (IsAten(op) && c10::GradMode::is_enabled() && tensor.requires_grad()) {
        copy.set_requires_grad(true);
      }
      return copy;
    });
  }

  op.redispatchBoxed(keys, &host);

  for (const at::Tensor& tensor : written) {
    if (host.empty() || !IsAten(op)) CountWrite(tensor);
    mirror.WriteBack(tensor);
  }
  MoveToDevice(host, mirror);
  stack.insert(stack.end(), host.begin(), host.end());
  CountFallback(NameOf(op), reason);
}

}  // namespace tarry::pytorch
