// What the compiler predicts of one execution, on the busiest device.

#ifndef TARRY_CODEGEN_PROGRAM_FORECAST_H_
#define TARRY_CODEGEN_PROGRAM_FORECAST_H_

#include <array>
#include <cstdint>

#include "support/sharding.h"

namespace tarry {

struct Forecast {
  // Its parameters, the results that have no donor, and its arena.
  int64_t peak_bytes = 0;
  // Estimated, with rematerialisation and collectives.
  double seconds = 0;
  // The part of `seconds` that rematerialisation adds.
  double recompute_seconds = 0;
  // What the fastest plan would take if memory had no limit.
  double unlimited_seconds = 0;
  // What one device sends along each axis of the mesh.
  std::array<double, kMeshAxes.size()> sent_bytes = {};
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_PROGRAM_FORECAST_H_
