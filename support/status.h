// Builds errors, and returns early from absl::Status and absl::StatusOr.

#ifndef TARRY_SUPPORT_STATUS_H_
#define TARRY_SUPPORT_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace tarry {

// An error whose message is the concatenation of `parts`.
template <typename... Parts>
absl::Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Puts `parts` before the message of an error. An OK status stays as it is.
template <typename... Parts>
absl::Status WithPrefix(const absl::Status& status, const Parts&... parts) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(parts..., status.message())};
}

}  // namespace tarry

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

#define TARRY_CONCAT_INNER(a, b) a##b
#define TARRY_CONCAT(a, b) TARRY_CONCAT_INNER(a, b)

#define TARRY_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                              \
  if (!(result).ok()) return std::move(result).status();   \
  target = *std::move(result)  // NOLINT(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, expression) \
  TARRY_ASSIGN_OR_RETURN(TARRY_CONCAT(result_, __LINE__), target, expression)

#endif  // TARRY_SUPPORT_STATUS_H_
