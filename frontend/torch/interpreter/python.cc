#include "frontend/torch/interpreter/python.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <torch/library.h>

#include <utility>

#include "frontend/torch/interpreter/cpython.h"
#include "frontend/torch/interpreter/exit.h"
#include "frontend/torch/interpreter/host.h"

namespace tarry::pytorch {
namespace {

// The package implements these as operators, so that PyTorch carries their
// exceptions through the C++ frames in between.
TORCH_LIBRARY_FRAGMENT(tarry, library) {
  library.def("raise_status(int status) -> ()");
  library.def("trace(str op, Any arguments) -> (int[], str[])");
  library.def(
      "count_fallback(str op, str reason, str route, float seconds) -> ()");
  library.def("is_in_optimizer_step() -> bool");
}

// While it lives, `torch.profiler` sees none of this thread's ops and Python
// calls. Tracing one rule makes thousands, and they are not the program's.
class HiddenFromProfiler {
 public:
  HiddenFromProfiler() {
    if (thread_ != nullptr) PyThreadState_EnterTracing(thread_);
  }
  HiddenFromProfiler(const HiddenFromProfiler&) = delete;
  HiddenFromProfiler& operator=(const HiddenFromProfiler&) = delete;
  ~HiddenFromProfiler() {
    if (thread_ != nullptr) PyThreadState_LeaveTracing(thread_);
  }

 private:
  // Without a profiler, debuggers and coverage go on seeing the calls.
  PyThreadState* const thread_ =
      at::hasCallbacks() && PyThreadState_EnterTracing != nullptr
          ? PyGILState_GetThisThreadState()
          : nullptr;
  const at::DisableRecordFunctionGuard without_ops_;
};

torch::jit::Stack CallPackage(const char* name, torch::jit::Stack stack) {
  const PythonCall call;
  const HiddenFromProfiler hidden;
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").redispatchBoxed(
      c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  return stack;
}

}  // namespace

void Check(tarry_status* status) {
  if (status == nullptr) return;
  CallPackage("tarry::raise_status", {reinterpret_cast<int64_t>(status)});
}

Encoding Trace(const std::string& op, c10::IValue arguments) {
  RECORD_FUNCTION("tarry::trace", c10::ArrayRef<const c10::IValue>());
  const torch::jit::Stack results =
      CallPackage("tarry::trace", {op, std::move(arguments)});
  return {.integers = results[0].toIntVector(),
          .texts = results[1].to<std::vector<std::string>>()};
}

void CountFallback(const std::string& op, const std::string& reason,
                   const std::string& route) {
  CallPackage("tarry::count_fallback",
              {op, reason, route, FallbackScope::SecondsSinceEnd()});
}

bool IsInOptimizerStep() {
  return CallPackage("tarry::is_in_optimizer_step", {})[0].toBool();
}

}  // namespace tarry::pytorch
