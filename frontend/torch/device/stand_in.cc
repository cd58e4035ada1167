// Devices are translated in the dispatcher, so Python, TorchScript and C++ are
// served alike. Most factories end in `empty`, whose CUDA kernel is replaced:
//
//   zeros(3, device="cuda")  ->  empty(3, device="cuda")     composite kernel
//                            ->  empty(3, device="tarry:0")  `Translator`
//
// An op on tarry's tensors never meets it, and so costs no more to record.

#include "frontend/torch/device/stand_in.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/to_native.h>
#include <c10/macros/Export.h>
#include <c10/util/Exception.h>
#include <c10/util/Synchronized.h>
#include <torch/csrc/jit/runtime/operator.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "frontend/torch/device/storage.h"

namespace tarry::pytorch {
namespace {

using c10::DispatchKey;

std::atomic<bool> is_on = false;
thread_local bool is_cuda_real = false;
std::atomic<int64_t> translations = 0;
auto& python_cuda_kernels =
    *new c10::Synchronized<std::unordered_set<std::string>>;

// PyTorch turns a bare index N into "tarry:N", which is the one device too.
c10::Device Translate(c10::Device device) {
  if (device.is_cuda() && !is_cuda_real) {
    translations.fetch_add(1, std::memory_order_relaxed);
    return TheDevice();
  }
  return device.type() == kDeviceType ? TheDevice() : device;
}

// Returns whether the call is now for tarry's device.
bool TranslateArguments(const c10::FunctionSchema& schema,
                        torch::jit::Stack& stack) {
  bool is_for_tarry = false;
  for (c10::IValue& argument :
       std::span(stack).last(schema.arguments().size())) {
    if (!argument.isDevice()) continue;
    argument = Translate(argument.toDevice());
    is_for_tarry = argument.toDevice().type() == kDeviceType;
  }
  return is_for_tarry;
}

// Stands in front of the kernel that an op had for one dispatch key.
class Translator final : public c10::OperatorKernel {
 public:
  Translator(const c10::OperatorHandle& op, DispatchKey key) : key_(key) {
    // A build of PyTorch without CUDA has no kernel to replace.
    if (op.hasComputedKernelForDispatchKey(key)) {
      original_ = op.getComputedKernelForDispatchKey(key);
    }
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    if (TranslateArguments(op.schema(), *stack) &&
        key_ != DispatchKey::Python) {
      // The highest backend in a set decides, and that is now tarry.
      return op.redispatchBoxed(
          keys | c10::DispatchKeySet(c10::BackendComponent::PrivateUse1Bit),
          stack);
    }
    TORCH_CHECK_NOT_IMPLEMENTED(original_, op.operator_name(),
                                " has no kernel for ", key_);
    original_->callBoxed(op, keys, stack);
  }

 private:
  DispatchKey key_;
  std::optional<c10::SafeKernelFunction> original_;
};

// These compare the device with the tensor's own, or ask CUDA for a missing
// index, before they dispatch to anything.
at::Tensor ToDevice(const at::Tensor& self, c10::Device device,
                    c10::ScalarType type, bool non_blocking, bool copy,
                    std::optional<c10::MemoryFormat> format) {
  return at::native::to(self, Translate(device), type, non_blocking, copy,
                        format);
}

at::Tensor ToOptions(const at::Tensor& self,
                     std::optional<c10::ScalarType> type,
                     std::optional<c10::Layout> layout,
                     std::optional<c10::Device> device,
                     std::optional<bool> pinned, bool non_blocking, bool copy,
                     std::optional<c10::MemoryFormat> format) {
  if (device) device = Translate(*device);
  return at::native::to(self, type, layout, device, pinned, non_blocking, copy,
                        format);
}

at::Tensor ToCopy(const at::Tensor& self, std::optional<c10::ScalarType> type,
                  std::optional<c10::Layout> layout,
                  std::optional<c10::Device> device, std::optional<bool> pinned,
                  bool non_blocking, std::optional<c10::MemoryFormat> format) {
  if (device) device = Translate(*device);
  return at::native::_to_copy(self, type, layout, device, pinned, non_blocking,
                              format);
}

bool TakesDevice(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.arguments(), [](const c10::Argument& a) {
    return a.name() == "device";
  });
}

// The dispatch keys at which `op` may first act on a request for "cuda".
std::vector<DispatchKey> KeysToTranslate(const c10::OperatorHandle& op) {
  // A dispatch mode, such as that of fake tensors, comes before any backend.
  std::vector<DispatchKey> keys = {DispatchKey::Python};
  if (op.hasKernelForDispatchKey(DispatchKey::CPU) ||
      op.hasKernelForDispatchKey(DispatchKey::PrivateUse1)) {
    keys.push_back(DispatchKey::CUDA);
  }
  for (const auto& [cpu, cuda] :
       {std::pair(DispatchKey::SparseCPU, DispatchKey::SparseCUDA),
        std::pair(DispatchKey::SparseCsrCPU, DispatchKey::SparseCsrCUDA),
        std::pair(DispatchKey::QuantizedCPU, DispatchKey::QuantizedCUDA)}) {
    if (op.hasKernelForDispatchKey(cpu)) keys.push_back(cuda);
  }
  return keys;
}

// Drops the warning that PyTorch gives when a kernel is replaced.
class IgnoreWarnings final : public c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

void ReplaceKernels() {
  IgnoreWarnings handler;
  const c10::WarningUtils::WarningHandlerGuard quiet(&handler);
  static auto& library = *new torch::Library(torch::Library::IMPL, "aten",
                                             std::nullopt, __FILE__, __LINE__);
  // `vmap` has its own copy of the composite kernels.
  for (const DispatchKey key : {DispatchKey::CompositeImplicitAutograd,
                                DispatchKey::FuncTorchBatchedDecomposition}) {
    library.impl("to.device", torch::dispatch(key, TORCH_FN(ToDevice)));
    library.impl("to.dtype_layout", torch::dispatch(key, TORCH_FN(ToOptions)));
  }
  library.impl("_to_copy",
               torch::dispatch(DispatchKey::CompositeExplicitAutograd,
                               TORCH_FN(ToCopy)));

  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || !TakesDevice(op->schema())) {
      continue;
    }
    for (const DispatchKey key : KeysToTranslate(*op)) {
      library.impl(
          c10::toString(name).c_str(),
          torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(
                                   std::make_unique<Translator>(*op, key))));
    }
  }
}

// TorchScript has some ops of its own, which start CUDA when they see "cuda".
void ReplaceScriptOp(const c10::OperatorName& name) {
  const std::shared_ptr<torch::jit::Operator> original =
      torch::jit::findOperatorFor(name);
  if (!original) return;
  const c10::FunctionSchema& schema = original->schema();
  torch::jit::deregisterOperator(schema);
  torch::jit::registerOperator(torch::jit::Operator(
      schema.name(), schema.overload_name(), schema.arguments(),
      schema.returns(),
      [original](torch::jit::Stack& stack) {
        TranslateArguments(original->schema(), stack);
        original->getOperation()(stack);
      },
      original->aliasAnalysisKind()));
}

TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def("stand_in_for_cuda", [] {
    if (is_on.exchange(true)) return;
    ReplaceKernels();
    ReplaceScriptOp({"aten::to", "prim_Device"});
  });
  library.def("note_python_cuda_kernel", [](const std::string& op) {
    python_cuda_kernels.withLock([&](auto& ops) { ops.insert(op); });
  });
}

}  // namespace

bool StandsInForCuda() { return is_on; }

RealCudaScope::RealCudaScope(bool enabled)
    : was_real_(std::exchange(is_cuda_real, is_cuda_real || enabled)) {}

RealCudaScope::~RealCudaScope() { is_cuda_real = was_real_; }

bool HasPythonCudaKernel(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CUDA) &&
         python_cuda_kernels.withLock([&](const auto& ops) {
           return ops.contains(c10::toString(op.operator_name()));
         });
}

// The package calls these through ctypes.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

C10_EXPORT int tarry_torch_is_cuda_real() { return is_cuda_real ? 1 : 0; }

C10_EXPORT void tarry_torch_set_cuda_real(int is_real) {
  is_cuda_real = is_real != 0;
}

// Returns the number of devices that were translated since the last call.
C10_EXPORT int64_t tarry_torch_take_translations() {
  return translations.exchange(0);
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tarry::pytorch
