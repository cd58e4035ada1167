// Which programs this library serves.

#ifndef TARRY_FRONTEND_VERSION_H_
#define TARRY_FRONTEND_VERSION_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "frontend/api.h"

namespace tarry::frontend {

inline absl::Status CheckVersion(int32_t major, int32_t minor) {
  if (major == TARRY_API_MAJOR && 0 <= minor && minor <= TARRY_API_MINOR) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "this program was compiled for version %d.%d of tarry's C API, but the "
      "library that it loaded has version %d.%d",
      major, minor, TARRY_API_MAJOR, TARRY_API_MINOR));
}

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_VERSION_H_
