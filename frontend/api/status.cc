#include "frontend/api/status.h"

#include <string>
#include <string_view>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

struct tarry_status {
  tarry_code code;
  std::string message;
  int64_t completed_steps;
};

namespace tarry::frontend {
namespace {

constexpr std::string_view kCompletedSteps = "tarry/completed_steps";

tarry_code CodeOf(const absl::Status& status) {
  switch (status.code()) {
    using enum absl::StatusCode;
    case kInvalidArgument:
      return TARRY_INVALID_ARGUMENT;
    case kOutOfRange:
      return TARRY_CHECK_FAILED;
    case kResourceExhausted:
      return TARRY_OUT_OF_MEMORY;
    case kCancelled:
      return TARRY_INTERRUPTED;
    case kUnavailable:
    case kNotFound:
    case kFailedPrecondition:
      return TARRY_UNAVAILABLE;
    default:
      return TARRY_INTERNAL;
  }
}

// -1 unless `WithSteps` has set them.
int64_t CompletedSteps(const absl::Status& status) {
  const auto text = status.GetPayload(kCompletedSteps);
  int64_t steps = 0;
  return text && absl::SimpleAtoi(std::string(*text), &steps) ? steps : -1;
}

}  // namespace

absl::Status WithSteps(absl::Status status, int64_t steps) {
  const std::string text = absl::StrCat(steps);
  status.SetPayload(kCompletedSteps, absl::Cord(std::string_view(text)));
  return status;
}

tarry_status* Export(const absl::Status& status) {
  if (status.ok()) return nullptr;
  return new tarry_status{CodeOf(status), std::string(status.message()),
                          CompletedSteps(status)};
}

}  // namespace tarry::frontend

tarry_code tarry_status_code(const tarry_status* status) {
  return status->code;
}

const char* tarry_status_message(const tarry_status* status) {
  return status->message.c_str();
}

int64_t tarry_status_completed_steps(const tarry_status* status) {
  return status->completed_steps;
}

void tarry_status_free(tarry_status* status) { delete status; }

tarry_status* tarry_check_version(int32_t major, int32_t minor) {
  if (major == TARRY_API_MAJOR && 0 <= minor && minor <= TARRY_API_MINOR) {
    return nullptr;
  }
  return tarry::frontend::Export(absl::FailedPreconditionError(absl::StrFormat(
      "this program was compiled for version %d.%d of tarry's C API, but the "
      "library that it loaded has version %d.%d",
      major, minor, TARRY_API_MAJOR, TARRY_API_MINOR)));
}
