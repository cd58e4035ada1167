// What the executor does differently in per-rank mode. A collective runs once:
// its place in the order is lost if it fails, and with that the mesh.

#include <algorithm>
#include <memory>

#include "frontend/executor.h"
#include "runtime/topology.h"

namespace tarry::frontend {

bool Executor::OwesCollectives() const {
  const auto has_some = [](const Piece& piece) {
    return !piece.clearances.empty();
  };
  return std::ranges::any_of(launched_, has_some) ||
         std::ranges::any_of(waiting_, has_some);
}

bool Executor::VetCollectives(Piece& piece) {
  if (piece.clearances.empty()) return false;
  // This rank's own cause says more than the mesh's account of it.
  absl::Status failure;
  if (lost_collective_) failure = lost_collective_->status;
  for (const Node& node : piece.tape->nodes()) {
    if (!node.function->is_collective) continue;
    const Value& output = *piece.tape->OutputsOf(node)[0];
    if (output.fault) failure.Update(output.fault->status);
  }
  failure.Update(rank_of_->status());
  if (failure.ok()) return false;
  DropCollectives(piece, failure);
  return true;
}

void Executor::DropCollectives(Piece& piece, const absl::Status& failure) {
  runtime::Blame(*rank_of_, failure).IgnoreError();
  piece.clearances.clear();
  lost_collective_ = NewFault(failure);
  for (const Node& node : piece.tape->nodes()) {
    if (!node.function->is_collective) continue;
    Value& output = *piece.tape->OutputsOf(node)[0];
    if (output.pending()) output.fault = lost_collective_;
  }
}

}  // namespace tarry::frontend
