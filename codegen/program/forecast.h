// What the compiler predicts of one execution, on the busiest device.

#ifndef TARRY_CODEGEN_PROGRAM_FORECAST_H_
#define TARRY_CODEGEN_PROGRAM_FORECAST_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "support/dtype.h"
#include "support/sharding.h"

namespace tarry {

// A tensor, or a device's part of one, that holds memory at the peak.
struct HeldTensor {
  enum Place : uint8_t { kParameter, kResult, kTemporary };

  Place place = kTemporary;
  // The number of the parameter or result. For a temporary, that of the one
  // parameter from which it is gathered or converted, or else -1.
  int32_t index = -1;
  int32_t origin = -1;  // The call that makes a temporary, if it is known.
  int64_t bytes = 0;
  DType dtype = {};
  absl::InlinedVector<int64_t, 4> sizes;
};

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
  // The rest of `peak_bytes` is scratch memory, and gaps in the arena.
  std::vector<HeldTensor> held;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_PROGRAM_FORECAST_H_
