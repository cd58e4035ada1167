#include "codegen/kernel/work.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/bit.h"

namespace tarry {
namespace {

// Counts are doubles here, since a fused loop nest may outgrow an integer.
double PointsOf(const Kernel& kernel, LoopSet loops) {
  double points = 1;
  for (; loops != 0; loops &= loops - 1) {
    points *=
        static_cast<double>(kernel.extents[llvm::countr_zero(loops)].value);
  }
  return points;
}

// Overlapping windows visit fewer elements than they have points.
double ElementsAt(const Kernel& kernel, NodeId index) {
  const Node& node = kernel.nodes[index];
  const double points = PointsOf(kernel, node.free);
  if (node.kind != Node::Kind::kAffine) return points;
  double span = 1;
  for (auto [operand, step] : llvm::zip(node.operands, node.coefficients)) {
    const Node& term = kernel.nodes[operand];
    if (term.kind != Node::Kind::kLoop) return points;
    span += std::abs(static_cast<double>(step.value)) *
            (PointsOf(kernel, SetOf(term.id)) - 1);
  }
  return std::min(points, span);
}

int64_t Saturated(double count) {
  return static_cast<int64_t>(std::min(count, 0x1p62));
}

}  // namespace

Work WorkOf(const Kernel& kernel) {
  double bytes = 0, operations = 0;
  llvm::SmallVector<bool, 32> is_data(kernel.nodes.size());
  for (const Store& store : kernel.stores) {
    const Node& value = kernel.nodes[store.value];
    is_data[store.value] = true;
    bytes += ElementsAt(kernel, store.index) *
             static_cast<double>(BytesOf(value.type));
    if (store.kind != Store::Kind::kWrite) {
      operations += PointsOf(kernel, kernel.kept | kernel.inner);
    }
  }
  llvm::SmallVector<double, 8> bytes_read(kernel.buffers.size());
  for (size_t id = kernel.nodes.size(); id-- > 0;) {
    const Node& node = kernel.nodes[id];
    if (node.kind == Node::Kind::kLoad) {
      bytes_read[node.id] = std::max(
          bytes_read[node.id], ElementsAt(kernel, node.operands[0]) *
                                   static_cast<double>(BytesOf(node.type)));
    }
    const bool reduces = node.kind == Node::Kind::kReduce;
    if (!is_data[id] || (!reduces && node.kind != Node::Kind::kApply)) continue;
    for (const NodeId operand : node.operands) is_data[operand] = true;
    if (reduces || node.function != ScalarFunction::kConvert) {
      operations += PointsOf(kernel, node.free | node.reduced);
    }
  }
  for (const double read : bytes_read) bytes += read;
  return {Saturated(bytes), Saturated(operations)};
}

}  // namespace tarry
