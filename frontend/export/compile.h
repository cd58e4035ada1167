// From a captured call or from MLIR text to a file.

#ifndef TARRY_FRONTEND_EXPORT_COMPILE_H_
#define TARRY_FRONTEND_EXPORT_COMPILE_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "frontend/export/capture.h"
#include "frontend/export/repetition.h"
#include "frontend/export/shape_range.h"
#include "runtime/format/executable.pb.h"

namespace tarry::frontend {

struct Destination {
  proto::Target target;
  std::string structure;
  std::string path;
};

// As `tarry_export_recordings`, or with a `range` as `tarry_export_range`.
absl::Status ExportCalls(const CapturedGraph& first,
                         const CapturedGraph& second, Fetcher fetch,
                         const Destination& destination,
                         const ShapeRange* range = nullptr);
// As `tarry_export_text`.
absl::Status ExportText(std::string_view text, const std::string& name,
                        const Destination& destination);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXPORT_COMPILE_H_
