// When to rematerialise a large value instead of storing it. The tape decides
// between graphs and the passes within one, both with these thresholds.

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

// Lower threshold for a value that exceeds the memory limit.
constexpr bool IsExpansion(int64_t count, int64_t sources,
                           int64_t storable_bytes) {
  return IsExpansion(count, count > storable_bytes / 4 ? sources / 4 : sources);
}

// A dot up to this long is fused: computing it is as fast as loading it.
inline constexpr int64_t kLongestFusedDot = 16;
// The longest loop that a kernel unrolls, such as one over features or over the
// columns of a product.
inline constexpr int64_t kLongestUnrolledLoop = 64;
// Up to this many instructions, recomputing costs no more than a memory read.
inline constexpr double kCheapInstructions = 64;

// The cost of one element of a dot. One too long to fuse counts as expensive.
constexpr double InstructionsOfDot(int64_t length) {
  return static_cast<double>(length) +
         (length > kLongestFusedDot ? kCheapInstructions : 0);
}

// Whether to store a value of `instructions` per element, read `sweeps` times.
constexpr bool PaysToStore(double instructions, int64_t element_bytes,
                           double sweeps) {
  // Doubles take twice the bytes, but also twice the time to compute.
  const double read = kCheapInstructions *
                      std::min(static_cast<double>(element_bytes) / 4, 1.0);
  return instructions > kCheapInstructions &&
         (sweeps - 1) * instructions > (sweeps + 2) * read;
}

// The largest value worth storing on a device with `memory_bytes` (0 if
// unlimited). It leaves room for an operand and a gradient of the same size.
constexpr int64_t StorableBytes(int64_t memory_bytes) {
  return memory_bytes > 0 ? memory_bytes / 3
                          : std::numeric_limits<int64_t>::max();
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_RECOMPUTE_H_
