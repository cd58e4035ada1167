// Dumps and verifies IR between stages: TARRY_DUMP_DIR and TARRY_VERIFY.

#ifndef TARRY_CODEGEN_PROGRAM_DUMP_H_
#define TARRY_CODEGEN_PROGRAM_DUMP_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/format/executable.pb.h"

namespace tarry {

// On a dumped function: its `proto::Target` in protobuf's text format, so that
// `tarry-opt` can repeat the compilation.
inline constexpr llvm::StringLiteral kTargetAttr = "tarry.target";

class Dumper {
 public:
  // Writes numbered files into `directory`, unless it is empty. Dumping
  // verifies too.
  Dumper(std::filesystem::path directory, bool verify)
      : directory_(std::move(directory)), verify_(verify) {}

  // Dumps and verifies `function` after `stage`.
  absl::Status After(std::string_view stage, mlir::func::FuncOp function);
  // Calls `text` only when dumping.
  absl::Status Dump(std::string_view name,
                    absl::FunctionRef<std::string()> text);

  // A dumper into a subdirectory, for a new `target` if one is given.
  Dumper Within(std::string_view name,
                const proto::Target* target = nullptr) const;

 private:
  std::filesystem::path directory_;
  bool verify_;
  std::string target_;
  int files_ = 0;
};

// Creates the directories above `path` too.
absl::Status WriteDump(const std::filesystem::path& path,
                       std::string_view text);

// A line for each step of each device.
std::string ListSteps(const proto::Executable& executable);

}  // namespace tarry

#endif  // TARRY_CODEGEN_PROGRAM_DUMP_H_
