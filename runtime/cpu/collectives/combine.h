// The arithmetic of an all-reduce or a reduce-scatter.

#ifndef TARRY_RUNTIME_CPU_COLLECTIVES_COMBINE_H_
#define TARRY_RUNTIME_CPU_COLLECTIVES_COMBINE_H_

#include <cstdint>

#include "runtime/device/thunk.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime::cpu {

// Elements that are combined at once; their sums stay in the first-level cache.
inline constexpr int64_t kBlock = 1024;

// Combines at most a block of elements from each of `from`, in that order, and
// writes the result to each of `to`, which may be among them. A copy from one
// place may be of any size.
using BlockCombiner = void (*)(Pointers from, Pointers to, int64_t count);

BlockCombiner CombinerFor(const proto::Step& collective);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_COLLECTIVES_COMBINE_H_
