// The interface between the compiler and a kind of device; see cpu/ and cuda/.

#ifndef TARRY_CODEGEN_BACKENDS_BACKEND_H_
#define TARRY_CODEGEN_BACKENDS_BACKEND_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/kernel/emit/request.h"
#include "codegen/kernel/ir/kernel.h"
#include "passes/analysis/options.h"
#include "runtime/format/executable.pb.h"

namespace tarry {

// A kernel whose loops have been mapped to the device's threads.
struct ScheduledKernel {
  Kernel kernel;
  // The schedule as text, which is part of the kernel's cache key.
  std::string schedule;
  // The widest vector access, in elements. Its alignment depends on the numbers
  // in indices, so the cache key includes the gcd of each with this one.
  int64_t alignment = 1;
  // As in `proto::Launch`.
  int64_t tasks;
  int32_t threads;
  int32_t fewest_threads = 0;
  std::function<absl::StatusOr<std::string>(const KernelRequest&)> compile;
};

struct ScheduleOptions {
  const proto::Target& target;
  bool generic;  // Sizes and constants become arguments of the kernel.
  // The first free byte of scratch memory. A backend advances it to take some.
  BufferRef& scratch;
};

class Backend {
 public:
  struct Traits {
    int64_t buffer_alignment;
    // Whether kernels are still launched after a check has failed. Kernels that
    // overwrite a parameter must then test the fault record themselves.
    bool launches_after_fault = false;
    // Whether a launch costs so much that small kernels should share one.
    bool fuses_horizontally = false;
  };

  virtual ~Backend() = default;

  const proto::Target& target() const { return target_; }
  const Traits& traits() const { return traits_; }

  // What passes may assume of this kind of device. Its speeds are typical ones.
  virtual DeviceModel Model() const = 0;

  // Appends one kernel, or two for a long reduction.
  virtual void Schedule(Kernel kernel, const ScheduleOptions& options,
                        std::vector<ScheduledKernel>& scheduled) const = 0;

  // Whether the backend generates a kernel for `routine` instead of calling it.
  virtual bool Generates(std::string_view /*routine*/) const { return false; }
  // The launch that replaces a call of a generated routine.
  virtual proto::Launch Generate(const proto::Step& /*call*/,
                                 AddKernel /*add_kernel*/) const {
    return {};
  }

 protected:
  Backend(proto::Target target, Traits traits)
      : target_(std::move(target)), traits_(traits) {}

 private:
  proto::Target target_;
  Traits traits_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_BACKEND_H_
