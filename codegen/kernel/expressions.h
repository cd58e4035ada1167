// Builds a kernel's nodes, once each, and simplifies index arithmetic with what
// it knows of each integer's range.

#ifndef TARRY_CODEGEN_KERNEL_EXPRESSIONS_H_
#define TARRY_CODEGEN_KERNEL_EXPRESSIONS_H_

#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/kernel/kernel.h"

namespace tarry {

class Expressions {
 public:
  struct Term {
    NodeId node;
    int64_t coefficient = 1;
  };
  // A division would vanish if `loop` were two, the inner of extent `factor`.
  struct Wish {
    int loop;
    int64_t factor;
  };

  explicit Expressions(Kernel& kernel) : kernel_(kernel) {}

  // Adds a loop, and gives its counter as a term for `Affine`.
  NodeId AddLoop(int64_t extent);
  NodeId Affine(llvm::ArrayRef<Term> terms, int64_t offset = 0);
  NodeId Integer(int64_t value) { return Affine({}, value); }
  NodeId Constant(proto::DType type, int64_t bits);
  NodeId Constant(mlir::TypedAttr value);
  NodeId Load(proto::DType type, int buffer, NodeId index, NodeId condition);
  NodeId Apply(ScalarFunction function, proto::DType type,
               llvm::ArrayRef<NodeId> operands);
  NodeId Reduce(Combiner combiner, LoopSet loops, NodeId operand);

  // The quotient and remainder, which are right wherever `index` is not
  // negative.
  std::pair<NodeId, NodeId> DivMod(NodeId index, int64_t divisor);
  // The nearest of [0, size).
  NodeId Clamp(NodeId index, int64_t size);
  // Whether `index` lies in [0, size).
  NodeId Within(NodeId index, int64_t size);
  NodeId And(NodeId a, NodeId b);
  NodeId True() { return Constant(proto::BOOL, 1); }

  const Node& node(NodeId id) const { return kernel_.nodes[id]; }
  const std::vector<Wish>& wishes() const { return wishes_; }

 private:
  struct Interval {
    int64_t low = std::numeric_limits<int64_t>::min();
    int64_t high = std::numeric_limits<int64_t>::max();

    // Small enough that sums and products with sizes stay exact.
    bool is_small() const;
  };
  using Terms = llvm::SmallVector<Term>;

  NodeId Intern(Node node, Interval range);
  std::optional<int64_t> ValueOf(NodeId id) const;
  void Expand(Term term, Terms& terms, int64_t& offset) const;
  bool Rejoin(Terms& terms, int64_t& offset) const;
  std::optional<NodeId> Fold(ScalarFunction function,
                             llvm::ArrayRef<NodeId> operands);
  Interval RangeOf(ScalarFunction function,
                   llvm::ArrayRef<NodeId> operands) const;

  Kernel& kernel_;
  std::vector<Interval> ranges_;  // By node.
  absl::flat_hash_map<Node, NodeId> interned_;
  std::vector<Wish> wishes_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_EXPRESSIONS_H_
