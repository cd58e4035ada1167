// The passes of attention over one row of scores, in this processor's vectors.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_SOFTMAX_H_
#define TARRY_RUNTIME_CPU_LIBRARY_SOFTMAX_H_

#include <cstdint>

namespace tarry::runtime::cpu {

// Every row has room for a multiple of this. Each `count` below is a multiple
// of `ActiveLanes()`.
inline constexpr int64_t kRowLanes = 16;

// The dropout of one head, as support/routines.h defines it.
struct Dropout {
  uint64_t seed;
  float rate;
};

// The `i`th term is at `data[i * stride]`. There are none if `data` is null.
struct RowBias {
  const float* data;
  int64_t stride;
};

// Scales the first `seen` scores and adds the bias. The rest become minus
// infinity. Returns the largest score that is not NaN.
float FinishScores(float* row, int64_t seen, int64_t count, float scale,
                   RowBias bias);

// Replaces each x with exp(x - offset), which is at most 1, times any factor.
// Returns the sum without the factors.
float Exponentiate(float* row, int64_t count, float offset,
                   const float* factors);

// What the gradient needs to know of a row. Its weights are
// exp(score - offset) * correction.
struct RowStatistics {
  float offset, correction;
  float delta;  // As in support/routines.h.
};

// Replaces the scores with the weights after any dropout, and the gradient of
// those weights with that of the scores before `scale`.
void DifferentiateRow(float* row, float* gradient, int64_t count,
                      RowStatistics statistics, float scale,
                      const float* factors);

// Multiplies a row that need not be padded.
void ScaleRow(float* row, int64_t count, float factor);

// Writes the factors of `dropout` for the keys from `first` on: those for
// `query` to `upper`, and those for `query` + 8 to `lower`. `query` is in the
// first half of 16, `first` is a multiple of 16, and `count` one of 32.
void DrawDropout(Dropout dropout, int64_t query, int64_t first, int64_t count,
                 float* upper, float* lower);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_SOFTMAX_H_
