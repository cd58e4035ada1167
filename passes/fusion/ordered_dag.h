// A directed acyclic graph whose vertices can be merged.

#ifndef TARRY_PASSES_FUSION_ORDERED_DAG_H_
#define TARRY_PASSES_FUSION_ORDERED_DAG_H_

#include <cstdint>
#include <list>
#include <vector>

#include "llvm/ADT/SmallVector.h"

namespace tarry {

// Keeps a topological order, so that the search for a cycle looks only between
// the two vertices.
class OrderedDag {
 public:
  // Vertices are numbered from 0 as they are added.
  int Add(llvm::SmallVector<int> predecessors);

  // The representative of the merged vertex that contains `vertex`.
  int Find(int vertex);

  // Merges two distinct representatives into one. Returns false if that would
  // make a cycle, or if the search is too long to keep compilation linear.
  bool TryMerge(int a, int b);

  const std::list<int>& order() const { return order_; }

 private:
  struct Vertex {
    int parent;
    int64_t label;  // Ascends along `order_`.
    std::list<int>::iterator position;
    llvm::SmallVector<int> predecessors;
  };

  void MoveBefore(llvm::ArrayRef<int> moved, int target);

  std::vector<Vertex> vertices_;
  std::list<int> order_;
};

}  // namespace tarry

#endif  // TARRY_PASSES_FUSION_ORDERED_DAG_H_
