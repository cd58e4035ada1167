// What the shim asks of the `tarry` package. Each call takes the interpreter's
// lock, so the caller must hold no lock of its own.

#ifndef TARRY_FRONTEND_TORCH_INTERPRETER_PYTHON_H_
#define TARRY_FRONTEND_TORCH_INTERPRETER_PYTHON_H_

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <string>
#include <vector>

#include "frontend/api/api.h"

namespace tarry::pytorch {

// Raises a failure as the Python exception that suits it.
void Check(tarry_status* status);

// A template, as lowering/template.py writes it.
struct Encoding {
  std::vector<int64_t> integers;
  std::vector<std::string> texts;
};

// Traces a call of `op`. Meta tensors stand in for those on the device.
Encoding Trace(const std::string& op, c10::IValue arguments);

// `route` is a key of `_ROUTES` in _core/fallbacks.py.
void CountFallback(const std::string& op, const std::string& reason,
                   const std::string& route);

// Whether this thread is inside the `step` of an optimizer.
bool IsInOptimizerStep();

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_INTERPRETER_PYTHON_H_
