// A PTX module loaded on a device.

#ifndef TARRY_TESTS_SIMGPU_MODULE_H_
#define TARRY_TESTS_SIMGPU_MODULE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tests/simgpu/ptx/kernel.h"

namespace tarry::simgpu {

class Module {
 public:
  // Also has the program that SIM_GPU_PTXAS names, if any, assemble the text.
  // SIM_GPU_CACHE_DIR remembers what has passed.
  static absl::StatusOr<std::shared_ptr<Module>> Load(std::string_view ptx,
                                                      int device);

  explicit Module(int device) : device_(device) {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  int device() const { return device_; }
  const std::map<std::string, Kernel>& kernels() const { return kernels_; }

 private:
  int device_;
  std::map<std::string, uint64_t> globals_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_MODULE_H_
