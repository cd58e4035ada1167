// What TARRY_DUMP_DIR and TARRY_VERIFY do between the stages of a compilation.

#ifndef TARRY_CODEGEN_TRACE_H_
#define TARRY_CODEGEN_TRACE_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/executable.pb.h"

namespace tarry {

class Trace {
 public:
  // Writes numbered files into `directory`, unless it is empty. Dumping
  // verifies too.
  Trace(std::filesystem::path directory, bool verify)
      : directory_(std::move(directory)), verify_(verify) {}

  // Dumps and verifies what `stage` has left.
  absl::Status After(std::string_view stage, mlir::func::FuncOp function);
  // Calls `text` only when dumping.
  absl::Status Dump(std::string_view name,
                    absl::FunctionRef<std::string()> text);

  // A trace into a subdirectory.
  Trace Within(std::string_view name) const;

 private:
  std::filesystem::path directory_;
  bool verify_;
  int files_ = 0;
};

// Creates the directories above `path` too.
absl::Status WriteDump(const std::filesystem::path& path,
                       std::string_view text);

// A line for each step of each device.
std::string ListSteps(const proto::Executable& executable);

}  // namespace tarry

#endif  // TARRY_CODEGEN_TRACE_H_
