// When a large value is computed anew instead of stored. The tape decides that
// between graphs and the passes within one, both by these figures.

#ifndef TARRY_SUPPORT_RECOMPUTE_H_
#define TARRY_SUPPORT_RECOMPUTE_H_

#include <algorithm>
#include <cstdint>
#include <limits>

namespace tarry {

// Whether a value of `count` elements is too large for a cache, and far larger
// than the `sources` elements that it is made from.
constexpr bool IsExpansion(int64_t count, int64_t sources) {
  return count >= (int64_t{1} << 20) && sources <= count / 8;
}

// The same, but content with less for a value that could not be stored anyway.
constexpr bool IsExpansion(int64_t count, int64_t sources,
                           int64_t storable_bytes) {
  return IsExpansion(count, count > storable_bytes / 4 ? sources / 4 : sources);
}

// A kernel computes dots up to this long itself, as fast as it could load them.
inline constexpr int64_t kLongestFusedDot = 16;
// The longest loop that a kernel unrolls, such as one over features or over the
// columns of a product.
inline constexpr int64_t kLongestUnrolledLoop = 64;
// Up to this many instructions, an element is no dearer than a read of memory.
inline constexpr double kCheapInstructions = 64;

// For each element. Whatever needs a library is dear.
constexpr double InstructionsOfDot(int64_t length) {
  return static_cast<double>(length) +
         (length > kLongestFusedDot ? kCheapInstructions : 0);
}

// For a value that takes `instructions` an element, and is read `sweeps` times.
constexpr bool PaysToStore(double instructions, int64_t element_bytes,
                           double sweeps) {
  // Doubles take twice the bytes, but also twice the time to compute.
  const double read = kCheapInstructions *
                      std::min(static_cast<double>(element_bytes) / 4, 1.0);
  return instructions > kCheapInstructions &&
         (sweeps - 1) * instructions > (sweeps + 2) * read;
}

// The most that one value may take by choice, of a device's `memory_bytes` (0
// if unlimited). Its operand and its gradient may be as large.
constexpr int64_t StorableBytes(int64_t memory_bytes) {
  return memory_bytes > 0 ? memory_bytes / 3
                          : std::numeric_limits<int64_t>::max();
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_RECOMPUTE_H_
