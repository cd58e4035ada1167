// The passes of attention over one row of scores, in this processor's vectors.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_SOFTMAX_H_
#define TARRY_RUNTIME_CPU_LIBRARY_SOFTMAX_H_

#include <cstdint>

namespace tarry::runtime::cpu {

// Every row is padded to a multiple of this.
inline constexpr int64_t kRowLanes = 16;

struct RowPasses {
  static const RowPasses& Get();

  // Ignores NaNs.
  float (*maximum)(const float* row, int64_t count);
  // Replaces each x with exp(x - offset), which must not overflow, and sums.
  float (*exponentiate)(float* row, int64_t count, float offset);
  // Replaces each x with (x - offset) times its weight.
  void (*weigh)(float* row, int64_t count, float offset, const float* weights);
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_SOFTMAX_H_
