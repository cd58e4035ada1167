#include "codegen/kernel/transforms.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"
#include "support/recompute.h"

namespace tarry {
namespace {

using Kind = Node::Kind;

// Copies what the stores need, in the order that they need it.
class Pruner {
 public:
  explicit Pruner(Kernel& kernel)
      : kernel_(kernel),
        nodes_(std::exchange(kernel.nodes, {})),
        buffers_(std::exchange(kernel.buffers, {})),
        new_ids_(nodes_.size(), kNoNode) {}

  void Run() {
    for (Store& store : kernel_.stores) {
      for (NodeId* id : {&store.value, &store.index, &store.valid}) Keep(*id);
      KeepBuffer(store.buffer);
    }
  }

 private:
  void Keep(NodeId& id) {
    if (id == kNoNode) return;
    if (new_ids_[id] == kNoNode) {
      Node node = std::move(nodes_[id]);
      node.free = node.kind == Kind::kLoop ? SetOf(node.id) : 0;
      for (NodeId& operand : node.operands) {
        Keep(operand);
        node.free |= kernel_.nodes[operand].free & ~node.reduced;
      }
      // Reductions happen at each kept point, whether or not they differ.
      if (kernel_.IsInnerReduction(node)) node.free |= kernel_.kept;
      if (node.kind == Kind::kLoad) KeepBuffer(node.id);
      new_ids_[id] = static_cast<NodeId>(kernel_.nodes.size());
      kernel_.nodes.push_back(std::move(node));
    }
    id = new_ids_[id];
  }

  void KeepBuffer(int32_t& id) {
    std::vector<BufferRef>& kept = kernel_.buffers;
    const BufferRef buffer = buffers_[id];
    id = static_cast<int32_t>(llvm::find(kept, buffer) - kept.begin());
    if (id == std::ssize(kept)) kept.push_back(buffer);
  }

  Kernel& kernel_;
  std::vector<Node> nodes_;
  std::vector<BufferRef> buffers_;
  std::vector<NodeId> new_ids_;
};

// The place of `loop` among the terms of `sum`, or their number.
size_t FindTerm(const Kernel& kernel, const Node& sum, int loop) {
  return llvm::find_if(sum.operands,
                       [&](NodeId term) {
                         return kernel.nodes[term].kind == Kind::kLoop &&
                                kernel.nodes[term].id == loop;
                       }) -
         sum.operands.begin();
}

bool CanJoin(const Kernel& kernel, int outer, int inner) {
  const LoopSet both = SetOf(outer) | SetOf(inner);
  const auto separates = [&](LoopSet loops) {
    return (loops & both) != 0 && (loops & both) != both;
  };
  if (separates(kernel.kept) || separates(kernel.inner)) return false;
  for (NodeId id = 0; id < std::ssize(kernel.nodes); ++id) {
    if (separates(kernel.nodes[id].reduced) ||
        !kernel.WalksAsOne(id, outer, inner)) {
      return false;
    }
  }
  return true;
}

// Takes `loop` out of every index and nest, and renumbers those after it.
void RemoveLoop(Kernel& kernel, int loop) {
  const auto remove = [&](LoopSet& loops) {
    const LoopSet before = SetOf(loop) - 1;
    loops = (loops & before) | ((loops >> 1) & ~before);
  };
  for (Node& node : kernel.nodes) {
    remove(node.reduced);
    const size_t term = FindTerm(kernel, node, loop);
    if (term == node.operands.size()) continue;
    node.operands.erase(node.operands.begin() + term);
    node.coefficients.erase(node.coefficients.begin() + term);
  }
  for (Node& node : kernel.nodes) {
    if (node.kind == Kind::kLoop && node.id >= loop) --node.id;
  }
  remove(kernel.kept);
  remove(kernel.inner);
  kernel.extents.erase(kernel.extents.begin() + loop);
}

void JoinLoops(Kernel& kernel, int outer, int inner) {
  kernel.extents[inner].value *= kernel.extents[outer].value;
  RemoveLoop(kernel, outer);
}

NodeId Append(Kernel& kernel, Node node) {
  kernel.nodes.push_back(std::move(node));
  return static_cast<NodeId>(kernel.nodes.size() - 1);
}

// The row-major position in `loops`.
NodeId AppendPosition(Kernel& kernel, llvm::ArrayRef<int> loops) {
  Node sum{.kind = Kind::kAffine};
  int64_t stride = 1;
  for (int loop : llvm::reverse(loops)) {
    sum.operands.insert(sum.operands.begin(),
                        Append(kernel, {.kind = Kind::kLoop, .id = loop}));
    sum.coefficients.insert(sum.coefficients.begin(), {stride});
    stride *= kernel.extents[loop].value;
  }
  return Append(kernel, std::move(sum));
}

// Makes the indices that tell `outer` and `inner` apart find both in the
// counter that `inner` will have once they are joined.
void DivideCounter(Kernel& kernel, int outer, int inner) {
  const auto count = static_cast<NodeId>(kernel.nodes.size());
  const NodeId counter = AppendPosition(kernel, inner);
  const NodeId extent =
      Append(kernel, {.kind = Kind::kAffine, .number = kernel.extents[inner]});
  const auto digit = [&](ScalarFunction function) {
    return Append(kernel, {.kind = Kind::kApply,
                           .operands = {counter, extent},
                           .function = function});
  };
  const NodeId high = digit(ScalarFunction::kDiv);
  const NodeId low = digit(ScalarFunction::kRem);
  for (NodeId id = 0; id < count; ++id) {
    if (kernel.WalksAsOne(id, outer, inner)) continue;
    for (NodeId& term : kernel.nodes[id].operands) {
      const Node& node = kernel.nodes[term];
      if (node.kind != Kind::kLoop) continue;
      if (node.id == outer || node.id == inner) {
        term = node.id == outer ? high : low;
      }
    }
  }
}

// Whether the inner loops only feed reductions that do not feed them in turn.
bool CanSplitReductions(const Kernel& kernel) {
  std::vector<bool> needs_reduction;
  for (const Node& node : kernel.nodes) {
    const bool needs = llvm::any_of(
        node.operands, [&](NodeId id) -> bool { return needs_reduction[id]; });
    const bool reduces = kernel.IsInnerReduction(node);
    if (reduces && (needs || (node.free & ~kernel.kept) != 0)) return false;
    needs_reduction.push_back(needs || reduces);
  }
  return llvm::is_contained(needs_reduction, true) &&
         llvm::none_of(kernel.stores, [&](const Store& store) {
           return store.inner && needs_reduction[store.value];
         });
}

void MakeArgument(Kernel& kernel, Number& number) {
  number.slot = static_cast<int32_t>(kernel.integers.size());
  kernel.integers.push_back(number.value);
}

void GeneralizeLoops(Kernel& kernel) {
  for (Number& extent : kernel.extents) MakeArgument(kernel, extent);
  if (kernel.split) MakeArgument(kernel, kernel.split->chunk_size);
}

}  // namespace

void Canonicalize(Kernel& kernel) {
  Pruner(kernel).Run();
  LoopSet used = kernel.kept | kernel.inner;
  for (const Node& node : kernel.nodes) used |= node.reduced;
  const size_t count = kernel.extents.size();
  for (int loop = static_cast<int>(count) - 1; loop >= 0; --loop) {
    if ((used & SetOf(loop)) == 0) {
      RemoveLoop(kernel, loop);
    } else if (loop + 1 < std::ssize(kernel.extents) &&
               CanJoin(kernel, loop, loop + 1)) {
      JoinLoops(kernel, loop, loop + 1);
    }
  }
  if (kernel.extents.size() != count) Pruner(kernel).Run();
}

void JoinInnerLoops(Kernel& kernel, int spared) {
  llvm::SmallVector<int> loops = LoopsIn(kernel.inner & ~SetOf(spared));
  // Each join renumbers the loops after its outer one.
  for (int i = 0; i + 1 < std::ssize(loops); ++i) {
    const int outer = loops[i] - i, inner = loops[i + 1] - i;
    DivideCounter(kernel, outer, inner);
    JoinLoops(kernel, outer, inner);
    Pruner(kernel).Run();
  }
}

void GeneralizeSizes(Kernel& kernel) {
  GeneralizeLoops(kernel);
  absl::flat_hash_map<int64_t, Number> known;
  const auto generalize = [&](Number& number) {
    if (std::abs(number.value) <= kLongestUnrolledLoop) return;
    auto [entry, is_new] = known.try_emplace(number.value, number);
    if (is_new) MakeArgument(kernel, entry->second);
    number = entry->second;
  };
  for (Node& node : kernel.nodes) {
    if (node.kind != Kind::kAffine) continue;
    generalize(node.number);
    llvm::for_each(node.coefficients, generalize);
  }
}

void Generalize(Kernel& kernel) {
  const auto generalize = [&](Number& number) { MakeArgument(kernel, number); };
  GeneralizeLoops(kernel);
  for (Node& node : kernel.nodes) {
    if (node.kind == Kind::kConstant || node.number.value != 0) {
      generalize(node.number);
    }
    for (Number& coefficient : node.coefficients) {
      if (coefficient.value != 1) generalize(coefficient);
    }
  }
}

std::optional<Cut> ChooseCut(const Kernel& kernel, const CutOptions& options) {
  if (!CanSplitReductions(kernel) || kernel.Volume(kernel.inner) == 0)
    return std::nullopt;
  const int loop = kernel.LongestOf(kernel.inner);
  const int64_t steps =
      CeilDiv(kernel.Volume(kernel.inner), options.points_per_step);
  const int64_t chunks =
      std::min(options.wanted_chunks, steps / options.least_steps);
  const int64_t extent = kernel.extents[loop].value;
  const int64_t size =
      RoundUp(CeilDiv(extent, std::max<int64_t>(chunks, 1)),
              loop == options.lane ? options.points_per_step : 1);
  if (size >= extent && !options.always) return std::nullopt;
  return Cut{loop, size};
}

Kernel SplitReductions(Kernel& kernel, const Cut& cut, BufferRef& scratch) {
  const auto [loop, chunk_size] = cut;
  const int chunk_loop = static_cast<int>(kernel.extents.size());
  kernel.extents.push_back({CeilDiv(kernel.extents[loop].value, chunk_size)});
  llvm::SmallVector<int> loops = LoopsIn(kernel.kept);
  loops.insert(loops.begin(), chunk_loop);
  const NodeId count = static_cast<NodeId>(kernel.nodes.size());
  const NodeId position = AppendPosition(kernel, loops);

  Kernel rest = kernel;
  llvm::erase_if(kernel.stores,
                 [](const Store& store) { return !store.inner; });
  llvm::erase_if(rest.stores, [](const Store& store) { return store.inner; });
  for (NodeId id = 0; id < count; ++id) {
    if (!kernel.IsInnerReduction(kernel.nodes[id])) continue;
    const proto::DType type = kernel.nodes[id].type;
    const auto buffer = static_cast<int32_t>(kernel.buffers.size());
    kernel.buffers.push_back(scratch);
    scratch.offset += RoundUp(
        BytesOf(type) * kernel.Volume(kernel.kept | SetOf(chunk_loop)), 64);
    kernel.stores.push_back({.buffer = buffer, .index = position, .value = id});
    const NodeId part = Append(rest, {.kind = Kind::kLoad,
                                      .type = type,
                                      .id = buffer,
                                      .operands = {position}});
    rest.nodes[id].operands = {part};
    rest.nodes[id].reduced = SetOf(chunk_loop);
  }
  rest.buffers = kernel.buffers;
  rest.inner = SetOf(chunk_loop);
  Canonicalize(rest);

  kernel.kept |= SetOf(chunk_loop);
  kernel.split = {loop, chunk_loop, {chunk_size}};
  Pruner(kernel).Run();
  return rest;
}

void AccumulateInMemory(Kernel& kernel) {
  for (Store& store : kernel.stores) {
    if (store.inner) continue;
    const Node& reduction = kernel.nodes[store.value];
    store.kind = Store::Kind::kScatter;
    store.combiner = reduction.combiner;
    store.inner = true;
    store.value = reduction.operands[0];
  }
  Pruner(kernel).Run();
}

}  // namespace tarry
