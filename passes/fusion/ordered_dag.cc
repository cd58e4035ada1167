#include "passes/fusion/ordered_dag.h"

#include <iterator>
#include <utility>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"

namespace tarry {
namespace {

constexpr int64_t kLabelGap = int64_t{1} << 36;
constexpr size_t kLongestSearch = 64;

}  // namespace

int OrderedDag::Add(llvm::SmallVector<int> predecessors) {
  const int vertex = static_cast<int>(vertices_.size());
  vertices_.push_back({.parent = vertex,
                       .label = (vertex + 1) * kLabelGap,
                       .position = order_.insert(order_.end(), vertex),
                       .predecessors = std::move(predecessors)});
  return vertex;
}

int OrderedDag::Find(int vertex) {
  while (vertices_[vertex].parent != vertex) {
    int& parent = vertices_[vertex].parent;
    vertex = parent = vertices_[parent].parent;
  }
  return vertex;
}

bool OrderedDag::TryMerge(int a, int b) {
  if (vertices_[a].label > vertices_[b].label) std::swap(a, b);
  // `b` and those of its ancestors that come after `a`.
  llvm::SmallSetVector<int, 16> between;
  between.insert(b);
  for (size_t i = 0; i < between.size(); ++i) {
    if (i == kLongestSearch) return false;
    for (int predecessor : vertices_[between[i]].predecessors) {
      predecessor = Find(predecessor);
      if (predecessor == a && i > 0) return false;
      if (vertices_[predecessor].label > vertices_[a].label) {
        between.insert(predecessor);
      }
    }
  }
  auto ancestors = llvm::to_vector(llvm::drop_begin(between));
  llvm::sort(ancestors, [&](int x, int y) {
    return vertices_[x].label < vertices_[y].label;
  });
  MoveBefore(ancestors, a);
  order_.erase(vertices_[b].position);
  vertices_[b].parent = a;
  vertices_[a].predecessors.append(vertices_[b].predecessors);
  return true;
}

void OrderedDag::MoveBefore(llvm::ArrayRef<int> moved, int target) {
  const auto position = vertices_[target].position;
  int64_t label =
      position == order_.begin() ? 0 : vertices_[*std::prev(position)].label;
  const int64_t step =
      (vertices_[target].label - label) / (std::ssize(moved) + 1);
  for (int vertex : moved) {
    order_.splice(position, order_, vertices_[vertex].position);
    vertices_[vertex].label = label += step;
  }
  if (step > 0) return;
  label = 0;
  for (int vertex : order_) vertices_[vertex].label = label += kLabelGap;
}

}  // namespace tarry
