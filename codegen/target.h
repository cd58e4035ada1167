// Selects the backend and the pass options for a target.

#ifndef TARRY_CODEGEN_TARGET_H_
#define TARRY_CODEGEN_TARGET_H_

#include <memory>

#include "codegen/backends/backend.h"
#include "passes/analysis/options.h"

namespace tarry {

std::unique_ptr<Backend> BackendFor(const proto::Target& target);

PassOptions PassOptionsFor(const Backend& backend);

}  // namespace tarry

#endif  // TARRY_CODEGEN_TARGET_H_
