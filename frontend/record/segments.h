// Divides a forward pass into segments that are recomputed one at a time.
//
// The values that pass from one segment to another are stored, and a backward
// pass holds all of those and the saved values of one segment. So the divisions
// go where few bytes pass, such as between residual blocks, and a chain of n
// equal layers gets about sqrt(n) of them.

#ifndef TARRY_FRONTEND_RECORD_SEGMENTS_H_
#define TARRY_FRONTEND_RECORD_SEGMENTS_H_

#include <cstdint>
#include <span>
#include <vector>

namespace tarry::frontend {

// Of a value, in the calls that compute it and that read it last.
struct Lifetime {
  int32_t first_call = 0, last_call = 0;
  int64_t bytes = 0;
};

// Returns the indices of the `values` to store for the lowest peak. Each call
// saves its `saved_bytes`, and the whole pass is `repeats` times these calls.
std::vector<int32_t> ChooseCheckpoints(std::span<const int64_t> saved_bytes,
                                       std::span<const Lifetime> values,
                                       double repeats);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_SEGMENTS_H_
