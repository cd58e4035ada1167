#include "codegen/kernel/pairs.h"

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/kernel/transforms.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "support/recompute.h"

namespace tarry {
namespace {

using Kind = Node::Kind;

// Fewer pairs are not worth a kernel of their own.
constexpr int64_t kLeastPairs = 1 << 18;
// Bounds the compile time.
constexpr size_t kMostNodes = 2048;

// Writes out the points of one loop.
class Unroller {
 public:
  Unroller(Kernel& kernel, int loop)
      : kernel_(kernel),
        loop_(loop),
        extent_(kernel.extents[loop].value),
        old_(std::exchange(kernel.nodes, {})) {}

  void Run() {
    for (const Node& node : old_) copies_.push_back(CopiesOf(node));
    const bool is_kept = (kernel_.kept & SetOf(loop_)) != 0;
    for (Store store : std::exchange(kernel_.stores, {})) {
      const NodeId index = store.index, value = store.value;
      for (int64_t point = 0; point < (is_kept ? extent_ : 1); ++point) {
        store.index = At(index, point);
        store.value = At(value, point);
        kernel_.stores.push_back(store);
      }
    }
    kernel_.kept &= ~SetOf(loop_);
    kernel_.inner &= ~SetOf(loop_);
    Canonicalize(kernel_);
  }

 private:
  // One for each point, one for all, or none for the loop's own counter.
  using Copies = llvm::SmallVector<NodeId, 1>;

  NodeId At(NodeId old, int64_t point) const {
    return copies_[old][copies_[old].size() == 1 ? 0 : point];
  }

  NodeId Intern(Node node) {
    node.free = 0;
    const auto [entry, is_new] =
        known_.try_emplace(node, static_cast<NodeId>(kernel_.nodes.size()));
    if (is_new) kernel_.nodes.push_back(std::move(node));
    return entry->second;
  }

  Copies CopiesOf(const Node& node) {
    if (node.kind == Kind::kLoop && node.id == loop_) return {};
    if ((node.reduced & SetOf(loop_)) != 0) return {Fold(node)};
    const bool varies = llvm::any_of(
        node.operands, [&](NodeId id) { return copies_[id].size() != 1; });
    Copies copies;
    for (int64_t point = 0; point < (varies ? extent_ : 1); ++point) {
      Node copy = node;
      for (int64_t i = std::ssize(node.operands) - 1; i >= 0; --i) {
        if (!copies_[node.operands[i]].empty()) {
          copy.operands[i] = At(node.operands[i], point);
          continue;
        }
        copy.number.value += point * node.coefficients[i].value;
        copy.operands.erase(copy.operands.begin() + i);
        copy.coefficients.erase(copy.coefficients.begin() + i);
      }
      copies.push_back(Intern(std::move(copy)));
    }
    return copies;
  }

  // In the order, and with the contractions, that the loop would have had.
  NodeId Fold(Node reduction) {
    const NodeId term = reduction.operands[0];
    NodeId total = At(term, 0);
    for (int64_t point = 1; point < extent_; ++point) {
      Node next{.kind = Kind::kApply,
                .type = reduction.type,
                .operands = {total, At(term, point)},
                .function = FunctionOf(reduction.combiner)};
      if (IsDotProduct(reduction, old_[term])) {
        next.function = ScalarFunction::kFma;
        next.operands = {At(old_[term].operands[0], point),
                         At(old_[term].operands[1], point), total};
      }
      total = Intern(std::move(next));
    }
    reduction.reduced &= ~SetOf(loop_);
    reduction.operands = {total};
    return reduction.reduced == 0 ? total : Intern(std::move(reduction));
  }

  Kernel& kernel_;
  const int loop_;
  const int64_t extent_;
  const std::vector<Node> old_;
  std::vector<Copies> copies_;  // By old node.
  absl::flat_hash_map<Node, NodeId> known_;
};

bool DependsOnBoth(const Node& node, Pairs pairs) {
  const LoopSet both = SetOf(pairs.row) | SetOf(pairs.column);
  return (node.free & both) == both;
}

bool ArePairs(const Kernel& kernel, Pairs pairs) {
  const int64_t rows = kernel.extents[pairs.row].value;
  const int64_t columns = kernel.extents[pairs.column].value;
  return rows > kLongestUnrolledLoop && columns > kLongestUnrolledLoop &&
         rows * columns >= kLeastPairs &&
         llvm::none_of(kernel.nodes, [&](const Node& node) {
           return node.kind == Kind::kLoad && DependsOnBoth(node, pairs);
         });
}

bool OnlyWritesKeptPoints(const Kernel& kernel) {
  return !kernel.HasCheck() &&
         llvm::none_of(kernel.stores, [](const Store& s) { return s.inner; });
}

// A kept loop is worth unrolling only if its points share some work.
bool ShouldUnroll(const Kernel& kernel, int loop, Pairs pairs) {
  const int64_t extent = kernel.extents[loop].value;
  size_t nodes = 0;
  bool shares = false;
  for (const Node& node : kernel.nodes) {
    const bool varies = ((node.free | node.reduced) & SetOf(loop)) != 0;
    nodes += varies ? extent : 1;
    shares = shares || (!varies && DependsOnBoth(node, pairs));
  }
  return extent <= kLongestUnrolledLoop && nodes <= kMostNodes &&
         ((kernel.kept & SetOf(loop)) == 0 || (shares && kernel.inner != 0));
}

// Loops are numbered anew after each step, so `find` is asked again. If they
// have been joined so that it finds nothing, the kernel stays as it was.
std::optional<Pairs> UnrollShortLoops(
    Kernel& kernel,
    llvm::function_ref<std::optional<Pairs>(const Kernel&)> find) {
  std::optional<Pairs> pairs = find(kernel);
  for (int loop = static_cast<int>(kernel.extents.size()) - 1;
       pairs && loop >= 0; --loop) {
    if (loop >= std::ssize(kernel.extents) ||
        !ShouldUnroll(kernel, loop, *pairs)) {
      continue;
    }
    Kernel unrolled = kernel;
    Unroller(unrolled, loop).Run();
    if (const std::optional<Pairs> found = find(unrolled)) {
      kernel = std::move(unrolled);
      pairs = found;
    }
  }
  return pairs;
}

}  // namespace

std::optional<Pairs> PrepareReduction(Kernel& kernel) {
  if (!OnlyWritesKeptPoints(kernel)) return std::nullopt;
  return UnrollShortLoops(kernel, [](const Kernel& k) -> std::optional<Pairs> {
    if (k.kept == 0 || k.inner == 0) return std::nullopt;
    const Pairs pairs = {k.LongestOf(k.kept), k.LongestOf(k.inner)};
    return ArePairs(k, pairs) ? std::optional(pairs) : std::nullopt;
  });
}

std::optional<Pairs> PrepareMap(Kernel& kernel) {
  if (!OnlyWritesKeptPoints(kernel) || kernel.inner != 0) return std::nullopt;
  return UnrollShortLoops(kernel, [](const Kernel& k) -> std::optional<Pairs> {
    const llvm::SmallVector<int> loops = LoopsIn(k.kept);
    if (loops.size() < 2) return std::nullopt;
    const Pairs pairs = {loops.back(), loops.end()[-2]};
    const auto is_gathered = [&](const Node& node) {
      if (node.kind != Kind::kLoad) return false;
      const auto stride = k.StrideOf(node.operands[0], pairs.row);
      return !stride || (!stride->Is(0) && !stride->Is(1));
    };
    // Only a gathered row is dear enough to be worth keeping.
    return ArePairs(k, pairs) && llvm::any_of(k.nodes, is_gathered)
               ? std::optional(pairs)
               : std::nullopt;
  });
}

llvm::SmallVector<NodeId> ColumnInputs(const Kernel& kernel, Pairs pairs) {
  const LoopSet allowed =
      (kernel.kept & ~SetOf(pairs.row)) | SetOf(pairs.column);
  std::vector<bool> from_memory;
  llvm::SmallVector<NodeId> inputs;
  for (const Node& node : kernel.nodes) {
    bool loads = node.kind == Kind::kLoad;
    const bool is_for_rows =
        (node.free & ~allowed) != 0 || kernel.IsInnerReduction(node);
    for (NodeId id : node.operands) {
      const LoopSet free = kernel.nodes[id].free;
      loads = loads || from_memory[id];
      if (is_for_rows && from_memory[id] && (free & ~allowed) == 0 &&
          (free & SetOf(pairs.column)) != 0 &&
          !llvm::is_contained(inputs, id)) {
        inputs.push_back(id);
      }
    }
    from_memory.push_back(loads);
  }
  return inputs;
}

}  // namespace tarry
