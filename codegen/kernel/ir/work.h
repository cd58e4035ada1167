// How much a kernel has to move and compute, whatever its schedule.

#ifndef TARRY_CODEGEN_KERNEL_IR_WORK_H_
#define TARRY_CODEGEN_KERNEL_IR_WORK_H_

#include <cstdint>

#include "codegen/kernel/ir/kernel.h"

namespace tarry {

struct Work {
  // Bytes read and written. An element that is read repeatedly counts once.
  int64_t bytes = 0;
  // Scalar functions and reduction steps, one each. Conversions and address
  // arithmetic do not count.
  int64_t operations = 0;
};

Work WorkOf(const Kernel& kernel);

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_IR_WORK_H_
