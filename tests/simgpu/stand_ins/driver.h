// The checks with which the driver's entry points begin.

#ifndef TARRY_TESTS_SIMGPU_STAND_INS_DRIVER_H_
#define TARRY_TESTS_SIMGPU_STAND_INS_DRIVER_H_

#include <source_location>

#include "cuda.h"

#define RETURN_IF_FAILED(expression) \
  if (const CUresult result = (expression)) return result

namespace tarry::simgpu {

using Where = std::source_location;

CUresult CheckContext(Where where = Where::current());
CUresult CheckStream(CUstream stream, Where where = Where::current());

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_STAND_INS_DRIVER_H_
