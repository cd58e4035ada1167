// What a target makes of a kernel.

#ifndef TARRY_CODEGEN_KERNEL_BACKEND_H_
#define TARRY_CODEGEN_KERNEL_BACKEND_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "codegen/kernel/kernel.h"
#include "llvm/ADT/StringRef.h"

namespace tarry {

// Unless empty, is handed a file extension and the text of each stage.
using DumpStage = std::function<void(llvm::StringRef, llvm::StringRef)>;

struct KernelRequest {
  const Kernel& kernel;
  std::string name;
  bool gated;  // Must do nothing after a fault.
  DumpStage dump;
  // With more, one launch does the kernel for them all at once. Its words are
  // all their buffers, and then each one's integers and first task.
  int64_t members = 1;
};

struct ScheduledKernel {
  Kernel kernel;
  // Whatever else the code depends on.
  std::string schedule;
  // It also depends on what each number in an index shares with this.
  int64_t alignment = 1;
  // As in `proto::Launch`.
  int64_t tasks;
  int32_t threads;
  int32_t fewest_threads = 0;
  std::function<absl::StatusOr<std::string>(const KernelRequest&)> compile;
};

struct ScheduleOptions {
  const proto::Target& target;
  bool generic;
  BufferRef& scratch;  // The first free byte, moved on by what is taken.
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_BACKEND_H_
