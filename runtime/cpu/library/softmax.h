// The passes of attention over one row of scores, in this processor's vectors.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_SOFTMAX_H_
#define TARRY_RUNTIME_CPU_LIBRARY_SOFTMAX_H_

#include <cstdint>

namespace tarry::runtime::cpu {

// Every row is padded to a multiple of this.
inline constexpr int64_t kRowLanes = 16;

// The dropout of one head, as support/routines.h defines it.
struct Dropout {
  uint64_t seed;
  float rate;
};

struct RowPasses {
  static const RowPasses& Get();

  // Ignores NaNs.
  float (*maximum)(const float* row, int64_t count);
  // Replaces each x with exp(x - offset), which must not overflow, and sums.
  float (*exponentiate)(float* row, int64_t count, float offset);
  // Replaces each x with (x - offset) times its weight.
  void (*weigh)(float* row, int64_t count, float offset, const float* weights);
  // Writes the factors of `dropout` for the keys from `first` on: those for
  // `query` to `upper`, and those for `query` + 8 to `lower`. `query` is in the
  // first half of 16, `first` is a multiple of 16, and `count` one of 32.
  void (*draw)(Dropout dropout, int64_t query, int64_t first, int64_t count,
               float* upper, float* lower);
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_SOFTMAX_H_
