// Checks that two consecutive calls did the same work, since every run of a
// file does.

#ifndef TARRY_FRONTEND_EXPORT_REPETITION_H_
#define TARRY_FRONTEND_EXPORT_REPETITION_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "frontend/export/capture.h"

namespace tarry::frontend {

// Gives the bytes of a value that has an array.
using Fetcher =
    absl::FunctionRef<absl::StatusOr<std::shared_ptr<const std::byte>>(
        const Value&)>;

// Returns how much each scalar of the graph grows with each call. Only a scalar
// that chooses a stream of random numbers may grow. Any other difference is
// refused with its source line.
absl::StatusOr<std::vector<int64_t>> CompareCalls(const CapturedGraph& first,
                                                  const CapturedGraph& second,
                                                  Fetcher fetch);

// The same for calls at different sizes, which may differ in their scalars and
// in the numbers of frontend/bounds/outline.h.
absl::Status CompareAtOtherSizes(const CapturedGraph& first,
                                 const CapturedGraph& second, Fetcher fetch);

// The source line of node `index`. A view has none, so this looks at the later
// nodes first, and then at the earlier ones.
std::string_view SourceLineNear(const CapturedGraph& captured, size_t index);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXPORT_REPETITION_H_
