// How much a kernel has to move and compute, whatever its schedule.

#ifndef TARRY_CODEGEN_KERNEL_WORK_H_
#define TARRY_CODEGEN_KERNEL_WORK_H_

#include <cstdint>

#include "codegen/kernel/kernel.h"

namespace tarry {

struct Work {
  // Read and written. An element that is read repeatedly counts once.
  int64_t bytes = 0;
  // Scalar functions and combinations, each as one, but for conversions and
  // those that only compute addresses.
  int64_t operations = 0;
};

Work WorkOf(const Kernel& kernel);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_WORK_H_
