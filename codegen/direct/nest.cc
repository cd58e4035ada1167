#include "codegen/direct/nest.h"

#include <utility>

#include "codegen/kernel/kernel.h"
#include "codegen/kernel/transforms.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::direct {
namespace {

constexpr size_t kMaxCodes = 2048;

// Nothing is folded or shared, so that sizes which happen to be equal, or
// small, give the same kernel as any others.
class KernelBuilder {
 public:
  explicit KernelBuilder(const Nest& nest)
      : nest_(nest),
        result_(static_cast<int32_t>(nest.walks.size()) - 1),
        operands_(result_ - static_cast<int32_t>(nest.jumps.size())) {}

  Kernel Build() && {
    kernel_.nodes.reserve(nest_.extents.size() + 3 * nest_.walks.size());
    for (int loop = 0; loop < std::ssize(nest_.extents); ++loop) {
      kernel_.extents.push_back({nest_.extents[loop]});
      (loop < nest_.kept ? kernel_.kept : kernel_.inner) |= SetOf(loop);
      Add({.kind = Node::Kind::kLoop, .id = loop});
    }
    for (int32_t i = 0; i <= result_; ++i) {
      kernel_.buffers.push_back({.index = i});
    }
    kernel_.stores.push_back(StoreOfResult());
    Canonicalize(kernel_);
    return std::move(kernel_);
  }

 private:
  Store StoreOfResult() {
    Store store{.buffer = result_, .index = Position(result_)};
    const proto::DType type = nest_.walks.back().type;
    switch (nest_.kind) {
      using enum Nest::Kind;
      case kMap:
        store.value = Function(type, /*widen=*/false);
        break;
      case kReduce:
        store.value =
            Convert(Add({.kind = Node::Kind::kReduce,
                         .type = Widened(type),
                         .operands = {Function(Widened(type), /*widen=*/true)},
                         .combiner = nest_.combiner,
                         .reduced = kernel_.inner}),
                    type);
        break;
      case kScan:
      case kScatter:
        store.kind =
            nest_.kind == kScan ? Store::Kind::kScan : Store::Kind::kScatter;
        store.combiner = nest_.combiner;
        store.inner = true;
        store.value = Element(0);
        break;
      case kCheck:
        store.value = Element(0);
        store.valid = Element(1);
        break;
    }
    return store;
  }

  NodeId Function(proto::DType type, bool widen) {
    if (nest_.function == ScalarFunction::kConvert) {
      return Convert(Element(0), type);
    }
    llvm::SmallVector<NodeId, 3> operands;
    for (int32_t i = 0; i < operands_; ++i) {
      operands.push_back(widen ? Convert(Element(i), type) : Element(i));
    }
    return Apply(nest_.function, type, operands);
  }

  NodeId Element(int32_t index) {
    const Nest::Walk& walk = nest_.walks[index];
    if (walk.source == Source::kConstant) {
      return Constant(walk.type, walk.number);
    }
    const NodeId position = Position(index);
    if (walk.source == Source::kPosition) return position;
    return Add({.kind = Node::Kind::kLoad,
                .type = walk.type,
                .id = index,
                .operands = {position}});
  }

  NodeId Position(int32_t index) {
    const Nest::Walk& walk = nest_.walks[index];
    Node sum{.kind = Node::Kind::kAffine, .number = {walk.number}};
    const auto add = [&](NodeId term, int64_t stride) {
      sum.operands.push_back(term);
      sum.coefficients.push_back({stride});
    };
    for (NodeId loop = 0; loop < std::ssize(walk.strides); ++loop) {
      if (walk.strides[loop] != 0) add(loop, walk.strides[loop]);
    }
    if (index == (nest_.result_jumps ? result_ : 0)) {
      int32_t next = operands_;
      for (const Nest::Jump& jump : nest_.jumps) {
        add(Clamped(Element(next++), jump), jump.stride);
      }
    }
    return Add(std::move(sum));
  }

  NodeId Clamped(NodeId index, const Nest::Jump& jump) {
    using enum ScalarFunction;
    const auto with = [&](ScalarFunction function, int64_t number) {
      index =
          Apply(function, proto::I64, {index, Constant(proto::I64, number)});
    };
    if (jump.bias != 0) with(kAdd, jump.bias);
    with(kMax, 0);
    with(kMin, jump.size - 1);
    return index;
  }

  NodeId Constant(proto::DType type, int64_t bits) {
    return Add({.kind = Node::Kind::kConstant, .type = type, .number = {bits}});
  }

  NodeId Convert(NodeId value, proto::DType type) {
    if (kernel_.nodes[value].type == type) return value;
    return Apply(ScalarFunction::kConvert, type, value);
  }

  NodeId Apply(ScalarFunction function, proto::DType type,
               llvm::ArrayRef<NodeId> operands) {
    return Add({.kind = Node::Kind::kApply,
                .type = type,
                .operands = {operands.begin(), operands.end()},
                .function = function});
  }

  NodeId Add(Node node) {
    kernel_.nodes.push_back(std::move(node));
    return static_cast<NodeId>(kernel_.nodes.size() - 1);
  }

  const Nest& nest_;
  const int32_t result_, operands_;
  Kernel kernel_;
};

}  // namespace

FusionCode NestCache::CodeOf(const Nest& nest) {
  if (const auto found = codes_.find(nest); found != codes_.end()) {
    return found->second;
  }
  if (codes_.size() == kMaxCodes) codes_.clear();
  const int operands = static_cast<int>(nest.walks.size()) - 1;
  return codes_[nest] = FusionCode::Generic(KernelBuilder(nest).Build(),
                                            operands, target_);
}

}  // namespace tarry::direct
