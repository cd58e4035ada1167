// Tensors in device memory, for the stand-ins that compute on the host. They
// compute in double precision and round once.

#ifndef TARRY_TESTS_SIMGPU_TENSOR_H_
#define TARRY_TESTS_SIMGPU_TENSOR_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tarry::simgpu {

enum class Element : uint8_t { kF16, kBF16, kF32, kF64 };

int64_t SizeOf(Element element);
const char* NameOf(Element element);

// `alpha` and `beta` are doubles for double tensors, and otherwise floats.
double ReadScale(Element element, const void* scale);

struct Tensor {
  Element element = Element::kF32;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  const void* data = nullptr;

  int64_t SpanBytes() const;
  bool Overlaps(const Tensor& other) const;

  // The values in row-major order.
  absl::StatusOr<std::vector<double>> Read(int device, bool as_tf32) const;

  // Stores alpha * values + beta * what was there.
  absl::Status Write(int device, const std::vector<double>& values,
                     double alpha, double beta) const;
};

// Leaves garbage behind, as a library would.
absl::Status UseWorkspace(int device, void* workspace, uint64_t bytes);

// y += a * x
inline void AddScaled(double a, const double* x, double* __restrict y,
                      int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] += a * x[i];
}

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_TENSOR_H_
