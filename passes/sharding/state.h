// Gives the tensors that outlive a graph a home: a sharding in which they are
// stored and updated, whatever the ops that use them want.
//
//   y  = dot x, w          split along the batch, so w is gathered for it
//   g  = dot x', dy        a partial sum, so it is reduce-scattered
//   m2 = map add m, g      w, g, m, m2 and w2 are a family: ops pair their
//   w2 = map sub w, m2     elements one to one, so they share a home

#ifndef TARRY_PASSES_SHARDING_STATE_H_
#define TARRY_PASSES_SHARDING_STATE_H_

#include <cstdint>
#include <vector>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/DenseMap.h"
#include "passes/sharding/axes.h"
#include "passes/sharding/plan.h"

namespace tarry::sharding {

// Which tensors get a home, besides the arguments that arrive split.
struct StateCriteria {
  enum Scope : uint8_t {
    kArrivals,  // No others.
    kUpdated,   // Those that are updated in place.
    kAll,       // All arguments and results.
  };

  Scope scope = kArrivals;
  AxisSet mesh_axes = kAllAxes;  // The most that a new home is split over.
  int64_t least_bytes = 0;       // A smaller tensor stays whole.
  // Whether the selected axes split all that they run through, however
  // unevenly. Weights then travel, and activations never do.
  bool keeps_axes = false;
};

struct Homes {
  struct Home {
    Sharding sharding;
    size_t family = 0;
  };

  // The number of times that the graph applies the weight with this home, such
  // as the steps of a recurrent network. They share its collectives.
  double ApplicationsOf(const Home& home) const;

  llvm::DenseMap<mlir::Value, Home> of_value;
  // The ops within families, and the reductions of their members. With
  // `keeps_axes`, also the ops between families that a selected axis splits.
  llvm::DenseMap<mlir::Operation*, OpSplit> of_op;
  // For each family, the contractions and lookups that read or give a member.
  std::vector<int64_t> contractions;
};

// Whether `op` relates tensors of different families: it is a contraction, a
// call or a lookup in a table, or the gradient of that.
bool JoinsFamilies(mlir::Operation* op);

// Whether the compiler may choose how `argument` is sharded.
bool IsPlaceable(mlir::BlockArgument argument);

// A new home follows one of the `selected` axes where it can, so that the
// tensor is used where it lies. That is tensor parallelism.
Homes FindHomes(const AxisGraph& graph, llvm::ArrayRef<int64_t> selected,
                StateCriteria criteria);

}  // namespace tarry::sharding

#endif  // TARRY_PASSES_SHARDING_STATE_H_
