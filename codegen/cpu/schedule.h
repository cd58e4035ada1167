// How a kernel's loops map to vectors and threads.

#ifndef TARRY_CODEGEN_CPU_SCHEDULE_H_
#define TARRY_CODEGEN_CPU_SCHEDULE_H_

#include <vector>

#include "codegen/kernel/backend.h"

namespace tarry {

// Appends one kernel, or two for a long reduction.
void ScheduleForCpu(Kernel kernel, const ScheduleOptions& options,
                    std::vector<ScheduledKernel>& scheduled);

}  // namespace tarry

#endif  // TARRY_CODEGEN_CPU_SCHEDULE_H_
