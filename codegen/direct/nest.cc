#include "codegen/direct/nest.h"

#include <utility>

#include "codegen/kernel/ir/kernel.h"
#include "codegen/kernel/ir/transforms.h"

namespace tarry::direct {
namespace {

// Nothing is folded or shared, so that sizes which happen to be equal, or
// small, give the same kernel as any others.
class KernelBuilder {
 public:
  explicit KernelBuilder(const Nest& nest)
      : nest_(nest),
        result_(static_cast<int32_t>(nest.walks.size()) - 1),
        operands_(result_ - static_cast<int32_t>(nest.jumps.size())) {}

  Kernel Build() && {
    kernel_.exprs.reserve(nest_.extents.size() + 3 * nest_.walks.size());
    for (int loop = 0; loop < std::ssize(nest_.extents); ++loop) {
      kernel_.extents.push_back({nest_.extents[loop]});
      (loop < nest_.kept ? kernel_.kept : kernel_.inner) |= SetOf(loop);
      kernel_.Append({.kind = Expr::Kind::kLoop, .id = loop});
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
      case kReduce: {
        const ExprId term = Function(Widened(type), /*widen=*/true);
        const ExprId total = kernel_.Append({.kind = Expr::Kind::kReduce,
                                             .type = Widened(type),
                                             .operands = {term},
                                             .combiner = nest_.combiner,
                                             .reduced = kernel_.inner});
        store.value = Convert(total, type);
        break;
      }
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

  ExprId Function(proto::DType type, bool widen) {
    if (nest_.function == ScalarFunction::kConvert) {
      return Convert(Element(0), type);
    }
    llvm::SmallVector<ExprId, 3> operands;
    for (int32_t i = 0; i < operands_; ++i) {
      operands.push_back(widen ? Convert(Element(i), type) : Element(i));
    }
    return Apply(nest_.function, type, operands);
  }

  ExprId Element(int32_t index) {
    const Nest::Walk& walk = nest_.walks[index];
    if (walk.source == Source::kConstant) {
      return Constant(walk.type, walk.number);
    }
    const ExprId position = Position(index);
    if (walk.source == Source::kPosition) return position;
    return kernel_.Append({.kind = Expr::Kind::kLoad,
                           .type = walk.type,
                           .id = index,
                           .operands = {position}});
  }

  ExprId Position(int32_t index) {
    const Nest::Walk& walk = nest_.walks[index];
    Expr sum{.kind = Expr::Kind::kAffine, .number = {walk.number}};
    const auto add = [&](ExprId term, int64_t stride) {
      sum.operands.push_back(term);
      sum.coefficients.push_back({stride});
    };
    for (ExprId loop = 0; loop < std::ssize(walk.strides); ++loop) {
      if (walk.strides[loop] != 0) add(loop, walk.strides[loop]);
    }
    if (index == (nest_.result_jumps ? result_ : 0)) {
      int32_t next = operands_;
      for (const Nest::Jump& jump : nest_.jumps) {
        add(Clamped(Element(next++), jump), jump.stride);
      }
    }
    return kernel_.Append(std::move(sum));
  }

  ExprId Clamped(ExprId index, const Nest::Jump& jump) {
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

  ExprId Constant(proto::DType type, int64_t bits) {
    return kernel_.Append(
        {.kind = Expr::Kind::kConstant, .type = type, .number = {bits}});
  }

  ExprId Convert(ExprId value, proto::DType type) {
    if (kernel_.exprs[value].type == type) return value;
    return Apply(ScalarFunction::kConvert, type, value);
  }

  ExprId Apply(ScalarFunction function, proto::DType type,
               llvm::ArrayRef<ExprId> operands) {
    return kernel_.Append({.kind = Expr::Kind::kApply,
                           .type = type,
                           .operands = {operands.begin(), operands.end()},
                           .function = function});
  }

  const Nest& nest_;
  const int32_t result_, operands_;
  Kernel kernel_;
};

}  // namespace

FusionCode NestCache::CodeOf(const Nest& nest) {
  if (const FusionCode* code = codes_.Find(nest)) return *code;
  const int operands = static_cast<int>(nest.walks.size()) - 1;
  const bool is_pointwise = nest.kind == Nest::Kind::kMap && nest.jumps.empty();
  uint64_t overwritable = 0;
  for (int i = 0; is_pointwise && i < operands; ++i) {
    if (nest.walks[i] == nest.walks.back()) overwritable |= uint64_t{1} << i;
  }
  return codes_[nest] = FusionCode::Generic(KernelBuilder(nest).Build(),
                                            operands, overwritable, *backend_);
}

}  // namespace tarry::direct
