#include "frontend/torch/fallback.h"

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "frontend/torch/call.h"
#include "frontend/torch/host.h"
#include "frontend/torch/python.h"
#include "frontend/torch/storage.h"
#include "frontend/torch/transfer.h"

namespace tarry::pytorch {
namespace {

constexpr c10::DispatchKeySet kSparseKeys({c10::DispatchKey::Sparse,
                                           c10::DispatchKey::SparseCsr});

c10::IValue MapTensors(
    const c10::IValue& value,
    const std::function<at::Tensor(const at::Tensor&)>& function) {
  if (value.isTensor() && value.toTensor().defined()) {
    return function(value.toTensor());
  }
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) {
    list.push_back(MapTensors(element, function));
  }
  return list;
}

// Batch norm updates its running statistics, though its schemas do not say so.
bool MayBeWritten(const c10::Argument& argument) {
  return (argument.alias_info() && argument.alias_info()->isWrite()) ||
         argument.name().starts_with("running_");
}

bool IsGenerator(const c10::Argument& argument) {
  return *argument.type() ==
         *c10::OptionalType::create(c10::GeneratorType::get());
}

struct Copy {
  at::Tensor device;
  at::Tensor host;
  bool written;
};

}  // namespace

void FallBack(const c10::OperatorHandle& op, torch::jit::Stack& stack,
              RandomStream random, const std::string& reason) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      c10::autocast_dispatch_keyset);
  const auto& formals = op.schema().arguments();
  torch::jit::Stack host = torch::jit::pop(stack, formals.size());

  c10::DispatchKeySet keys(c10::DispatchKey::CPU);
  std::vector<Copy> copies;
  for (size_t i = 0; i < formals.size(); ++i) {
    if (host[i].isDevice()) host[i] = c10::Device(c10::kCPU);
    if (IsGenerator(formals[i])) {
      host[i] = at::detail::createCPUGenerator(
          c10::twang_mix64(c10::twang_mix64(random.seed) + random.index));
    }
    host[i] = MapTensors(host[i], [&](const at::Tensor& tensor) {
      keys = keys | (tensor.key_set() & kSparseKeys);
      if (!tensor.is_privateuseone()) return tensor;
      const FallbackScope scope(NameOf(op));
      copies.push_back({tensor, Download(tensor), MayBeWritten(formals[i])});
      return copies.back().host;
    });
  }

  op.redispatchBoxed(keys, &host);

  std::erase_if(copies, [](const Copy& copy) { return !copy.written; });
  for (const Copy& copy : copies) {
    if (host.empty()) CountWrite(copy.device);
    if (copy.device.layout() != c10::kStrided) {
      AssignSparse(copy.host, copy.device);
      continue;
    }
    if (copy.device.sizes() != copy.host.sizes()) {
      copy.device.resize_(copy.host.sizes());
    }
    Upload(copy.host, copy.device);
  }
  for (const c10::IValue& result : host) {
    stack.push_back(MapTensors(result, [&](const at::Tensor& tensor) {
      const auto copy = std::ranges::find_if(
          copies, [&](const Copy& c) { return c.host.is_same(tensor); });
      return copy == copies.end() ? tensor.to(TheDevice()) : copy->device;
    }));
  }
  CountFallback(NameOf(op), reason);
}

}  // namespace tarry::pytorch
