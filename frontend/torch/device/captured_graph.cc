#include "frontend/torch/device/captured_graph.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include <algorithm>

#include "frontend/torch/device/storage.h"
#include "frontend/torch/interpreter/python.h"

namespace tarry::pytorch {
namespace {

using Temporary =
    std::unique_ptr<tarry_storage, decltype([](tarry_storage* storage) {
                      tarry_storage_release(storage);
                    })>;

CapturedGraph* GraphAt(int64_t handle) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<CapturedGraph*>(handle);
}

TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def("begin_capture", [] {
    auto graph = std::make_unique<CapturedGraph>();
    graph->Begin();
    return reinterpret_cast<int64_t>(graph.release());
  });
  library.def("end_capture", [](int64_t graph) { GraphAt(graph)->End(); });
  library.def("replay", [](int64_t graph) { GraphAt(graph)->Replay(); });
  library.def("release_graph", [](int64_t graph) { delete GraphAt(graph); });
}

}  // namespace

void CapturedGraph::Refuse(std::string_view action) {
  TORCH_CHECK(current == nullptr,
              "CUDA error: operation not permitted when stream is capturing: ",
              action, " cannot be part of a graph");
}

CapturedGraph::~CapturedGraph() {
  if (current == this) current = nullptr;
}

void CapturedGraph::Begin() {
  Refuse("another capture");
  current = this;
}

void CapturedGraph::End() {
  TORCH_CHECK(current == this,
              "A capture must end on the thread on which it began");
  current = nullptr;
}

CapturedGraph::View CapturedGraph::Use(const Operand& operand, bool is_output) {
  const auto& [tensor, view] = operand;
  const c10::Storage& storage = tensor->storage();
  // A slot's weak reference keeps any other storage from taking the address.
  const auto [entry, is_new] =
      slot_of_.try_emplace(storage.unsafeGetStorageImpl(), slots_.size());
  if (is_new) {
    const bool is_overwritten =
        is_output && tensor->nbytes() == storage.nbytes();
    slots_.push_back({.storage = storage.getWeakStorageImpl(),
                      .kept = is_overwritten ? c10::Storage() : storage});
  }
  Slot& slot = slots_[entry->second];
  slot.bytes = std::max(slot.bytes, storage.nbytes());
  slot.last_step = steps_.size();
  return {.slot = entry->second,
          .dtype = view.dtype,
          .sizes = {view.sizes, view.sizes + view.rank},
          .strides = {view.strides, view.strides + view.rank},
          .offset = view.offset};
}

void CapturedGraph::AddCall(std::shared_ptr<tarry_function> function,
                            c10::ArrayRef<Operand> inputs,
                            std::function<Scalars()> scalars,
                            c10::ArrayRef<Operand> outputs) {
  Call call = {.function = std::move(function), .scalars = std::move(scalars)};
  for (const Operand& input : inputs) call.inputs.push_back(Use(input, false));
  for (const Operand& output : outputs) {
    call.outputs.push_back(Use(output, true));
  }
  steps_.emplace_back(std::move(call));
}

void CapturedGraph::AddAction(std::function<void()> action) {
  steps_.emplace_back(std::move(action));
}

void CapturedGraph::Replay() const {
  Refuse("a replay");
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  std::vector<c10::Storage> alive;
  alive.reserve(slots_.size());
  for (const Slot& slot : slots_) alive.emplace_back(slot.storage.lock());
  std::vector<Temporary> temporaries(slots_.size());

  const auto storage_in = [&](size_t slot) {
    if (alive[slot]) return StorageOf(alive[slot]);
    if (!temporaries[slot]) {
      temporaries[slot].reset(
          tarry_storage_create(static_cast<int64_t>(slots_[slot].bytes)));
    }
    return temporaries[slot].get();
  };
  const auto resolve = [&](const std::vector<View>& views) {
    c10::SmallVector<tarry_view, 8> resolved;
    for (const View& view : views) {
      resolved.push_back({storage_in(view.slot), view.dtype,
                          static_cast<int32_t>(view.sizes.size()),
                          view.sizes.data(), view.strides.data(), view.offset});
    }
    return resolved;
  };

  for (size_t step = 0; step < steps_.size(); ++step) {
    const Call* call = std::get_if<Call>(&steps_[step]);
    if (call == nullptr) {
      std::get<std::function<void()>>(steps_[step])();
      continue;
    }
    Check(tarry_record(call->function.get(), resolve(call->inputs).data(),
                       call->scalars().data(), resolve(call->outputs).data()));
    // A cut computes whatever is alive, so a temporary goes as soon as it can.
    for (const auto* views : {&call->inputs, &call->outputs}) {
      for (const View& view : *views) {
        if (slots_[view.slot].last_step == step) temporaries[view.slot].reset();
      }
    }
  }
}

}  // namespace tarry::pytorch
