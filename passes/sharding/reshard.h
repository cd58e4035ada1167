// The collectives that take a value from one distribution to another.

#ifndef TARRY_PASSES_SHARDING_RESHARD_H_
#define TARRY_PASSES_SHARDING_RESHARD_H_

#include <cstdint>
#include <optional>

#include "ir/dialect.h"
#include "support/sharding.h"

namespace tarry::sharding {

struct Distribution {
  Sharding sharding;
  // If set, the devices along `partial_axes` each hold a term, and the value is
  // the combination of those terms.
  std::optional<Combiner> partial;
  AxisSet partial_axes = kAllAxes;
};

struct Transfer {
  enum Kind : uint8_t { kAllReduce, kReduceScatter, kAllGather, kAllToAll };

  bool reduces() const { return kind == kAllReduce || kind == kReduceScatter; }
  // Whether one collective can do both, for values of one element type.
  bool Matches(const Transfer& other) const {
    return kind == other.kind && axes == other.axes && joined == other.joined &&
           divided == other.divided;
  }

  Kind kind;
  AxisSet axes;
  Split joined, divided;  // The splits that it removes and adds.
  Sharding after;
};

// After these transfers each device holds at least its part under `to`, and can
// slice that out.
llvm::SmallVector<Transfer, 2> Reshard(const DeviceMesh& mesh,
                                       const Distribution& from,
                                       const Sharding& to);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_RESHARD_H_
