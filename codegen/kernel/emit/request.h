// The request that an emitter receives, and the handle of an uncompiled kernel.

#ifndef TARRY_CODEGEN_KERNEL_EMIT_REQUEST_H_
#define TARRY_CODEGEN_KERNEL_EMIT_REQUEST_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "codegen/kernel/ir/kernel.h"
#include "llvm/ADT/StringRef.h"

namespace tarry {

// If set, called with a file extension and the text of each stage.
using DumpStage = std::function<void(llvm::StringRef, llvm::StringRef)>;

struct KernelRequest {
  const Kernel& kernel;
  std::string name;
  bool gated;  // Must do nothing after a fault.
  DumpStage dump;
  // More than 1 in a horizontal fusion, where one launch runs the kernel for
  // every member. The arguments are all members' buffers, and then each
  // member's integers and first task.
  int64_t members = 1;
};

// A kernel that has not been through LLVM.
struct KernelSource {
  // A hash of all that the code depends on, except tarry's own version.
  std::string name;
  // Gives `proto::Kernel::code`, on any thread.
  std::function<absl::StatusOr<std::string>(const DumpStage& dump)> compile;
};

// Adds a kernel to the executable, and gives its index there.
using AddKernel = absl::FunctionRef<int(KernelSource)>;

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_EMIT_REQUEST_H_
