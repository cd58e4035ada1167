// What executions have cost.

#ifndef TARRY_RUNTIME_EXECUTE_COUNTERS_H_
#define TARRY_RUNTIME_EXECUTE_COUNTERS_H_

#include <cstdint>

namespace tarry::runtime {

struct Counters {
  int64_t executions = 0;
  int64_t kernel_launches = 0;
  int64_t library_calls = 0;
  int64_t collectives = 0;
  int64_t peak_bytes = 0;  // On the fullest device.
  // What the executables' plans and the other arrays add up to, at most.
  int64_t planned_peak_bytes = 0;
  int64_t dot_flops = 0;  // On the busiest device.
  // How often the first device has had to compute a `proto::Derived`, and the
  // bytes of those that it holds now.
  int64_t derivations = 0;
  int64_t derived_bytes = 0;
  // Of the device that is fullest now.
  int64_t used_bytes = 0;
  int64_t limit_bytes = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_COUNTERS_H_
