// Errors, as the C API hands them out.

#ifndef TARRY_FRONTEND_API_STATUS_H_
#define TARRY_FRONTEND_API_STATUS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "frontend/api/api.h"

namespace tarry::frontend {

// For an error that an execution met: how many steps had committed before it.
absl::Status WithSteps(absl::Status status, int64_t steps);

// Null for a success.
tarry_status* Export(const absl::Status& status);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_API_STATUS_H_
