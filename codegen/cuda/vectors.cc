#include "codegen/cuda/vectors.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "llvm/ADT/STLExtras.h"

namespace tarry {
namespace {

using Kind = Node::Kind;

constexpr int64_t kVectorBytes = 16;

// Narrows `width` until no vector along `loop` straddles a change of
// `condition`, such as the seam of a concatenation.
int64_t SteadyWidth(const Kernel& kernel, NodeId condition, int loop,
                    int64_t width) {
  using enum ScalarFunction;
  const Node& node = kernel.nodes[condition];
  if ((node.free & SetOf(loop)) == 0) return width;
  if (node.kind != Kind::kApply) return 1;
  if (node.function == kAnd) {
    return SteadyWidth(kernel, node.operands[0], loop,
                       SteadyWidth(kernel, node.operands[1], loop, width));
  }
  if (node.function != kLt && node.function != kLe) return 1;
  // The index is below a bound, or a bound is at most the index.
  const NodeId index = node.operands[node.function == kLt ? 0 : 1];
  for (NodeId side : node.operands) {
    if (kernel.nodes[side].kind != Kind::kAffine ||
        kernel.StrideOf(side, loop) != Number{side == index ? 1 : 0}) {
      return 1;
    }
    width = AlignmentOf(kernel, side, SetOf(loop), width);
  }
  return width;
}

}  // namespace

int64_t ChooseWidth(const Kernel& kernel, int loop,
                    llvm::ArrayRef<NodeId> nodes,
                    llvm::ArrayRef<Store> stores) {
  int64_t narrowest = 8, steady = kVectorBytes;
  const auto is_contiguous = [&](NodeId index, proto::DType type,
                                 bool may_stand_still) {
    const std::optional<Number> stride = kernel.StrideOf(index, loop);
    if (stride != Number{1}) return may_stand_still && stride == Number{0};
    if (BytesOf(type) > 1) narrowest = std::min(narrowest, BytesOf(type));
    return true;
  };
  for (NodeId id : nodes) {
    const Node& node = kernel.nodes[id];
    if (node.kind != Kind::kLoad) continue;
    if (!is_contiguous(node.operands[0], node.type, true)) return 1;
    if (node.operands.size() == 1) continue;
    steady = SteadyWidth(kernel, node.operands[1], loop, steady);
  }
  for (const Store& store : stores) {
    if (store.valid != kNoNode ||
        !is_contiguous(store.index, kernel.nodes[store.value].type,
                       store.kind == Store::Kind::kWrite)) {
      return 1;
    }
  }
  return std::min(kVectorBytes / narrowest, steady);
}

int64_t AlignmentOf(const Kernel& kernel, NodeId index, LoopSet along,
                    int64_t width) {
  const Node& sum = kernel.nodes[index];
  width = std::gcd(width, sum.number.value);
  for (auto [term, coefficient] : llvm::zip(sum.operands, sum.coefficients)) {
    if ((kernel.nodes[term].free & along) == 0) {
      width = std::gcd(width, coefficient.value);
    }
  }
  return width;
}

}  // namespace tarry
