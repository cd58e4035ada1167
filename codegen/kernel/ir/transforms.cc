#include "codegen/kernel/ir/transforms.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"
#include "support/recompute.h"

namespace tarry {
namespace {

using Kind = Expr::Kind;

// Copies what the stores need, in the order that they need it.
class Pruner {
 public:
  explicit Pruner(Kernel& kernel)
      : kernel_(kernel),
        exprs_(std::exchange(kernel.exprs, {})),
        buffers_(std::exchange(kernel.buffers, {})),
        new_ids_(exprs_.size(), kNoExpr) {}

  void Run() {
    for (Store& store : kernel_.stores) {
      for (ExprId* id :
           {&store.value, &store.index, &store.valid, &store.checked})
        Keep(*id);
      KeepBuffer(store.buffer);
    }
    Keep(kernel_.guard);
  }

 private:
  void Keep(ExprId& id) {
    if (id == kNoExpr) return;
    if (new_ids_[id] == kNoExpr) {
      Expr expr = std::move(exprs_[id]);
      expr.free = expr.kind == Kind::kLoop ? SetOf(expr.id) : 0;
      for (ExprId& operand : expr.operands) {
        Keep(operand);
        expr.free |= kernel_.exprs[operand].free & ~expr.reduced;
      }
      // Reductions happen at each kept point, whether or not they differ.
      if (kernel_.IsInnerReduction(expr)) expr.free |= kernel_.kept;
      if (expr.kind == Kind::kLoad) KeepBuffer(expr.id);
      new_ids_[id] = kernel_.Append(std::move(expr));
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
  std::vector<Expr> exprs_;
  std::vector<BufferRef> buffers_;
  std::vector<ExprId> new_ids_;
};

bool CanJoin(const Kernel& kernel, int outer, int inner) {
  const LoopSet both = SetOf(outer) | SetOf(inner);
  const auto separates = [&](LoopSet loops) {
    return (loops & both) != 0 && (loops & both) != both;
  };
  if (separates(kernel.kept) || separates(kernel.inner)) return false;
  for (ExprId id = 0; id < std::ssize(kernel.exprs); ++id) {
    if (separates(kernel.exprs[id].reduced) ||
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
  const auto is_counter = [&](ExprId id) {
    return kernel.exprs[id].kind == Kind::kLoop && kernel.exprs[id].id == loop;
  };
  for (Expr& expr : kernel.exprs) {
    remove(expr.reduced);
    const auto term = llvm::find_if(expr.operands, is_counter);
    if (term == expr.operands.end()) continue;
    const int64_t position = term - expr.operands.begin();
    expr.operands.erase(term);
    expr.coefficients.erase(expr.coefficients.begin() + position);
  }
  for (Expr& expr : kernel.exprs) {
    if (expr.kind == Kind::kLoop && expr.id >= loop) --expr.id;
  }
  remove(kernel.kept);
  remove(kernel.inner);
  kernel.extents.erase(kernel.extents.begin() + loop);
}

void JoinLoops(Kernel& kernel, int outer, int inner) {
  kernel.extents[inner].value *= kernel.extents[outer].value;
  RemoveLoop(kernel, outer);
}

// The row-major position in `loops`.
ExprId AppendPosition(Kernel& kernel, llvm::ArrayRef<int> loops) {
  Expr sum{.kind = Kind::kAffine};
  int64_t stride = 1;
  for (int loop : llvm::reverse(loops)) {
    sum.operands.insert(sum.operands.begin(),
                        kernel.Append({.kind = Kind::kLoop, .id = loop}));
    sum.coefficients.insert(sum.coefficients.begin(), {stride});
    stride *= kernel.extents[loop].value;
  }
  return kernel.Append(std::move(sum));
}

// Prepares to collapse `outer` and `inner`: indices that need the two counters
// separately get them by dividing the collapsed counter.
void DivideCounter(Kernel& kernel, int outer, int inner) {
  const auto count = static_cast<ExprId>(kernel.exprs.size());
  const ExprId counter = AppendPosition(kernel, inner);
  const ExprId extent =
      kernel.Append({.kind = Kind::kAffine, .number = kernel.extents[inner]});
  const auto digit = [&](ScalarFunction function) {
    return kernel.Append({.kind = Kind::kApply,
                          .operands = {counter, extent},
                          .function = function});
  };
  const ExprId high = digit(ScalarFunction::kDiv);
  const ExprId low = digit(ScalarFunction::kRem);
  for (ExprId id = 0; id < count; ++id) {
    if (kernel.WalksAsOne(id, outer, inner)) continue;
    for (ExprId& term : kernel.exprs[id].operands) {
      const Expr& expr = kernel.exprs[term];
      if (expr.kind != Kind::kLoop) continue;
      if (expr.id == outer || expr.id == inner) {
        term = expr.id == outer ? high : low;
      }
    }
  }
}

// Whether no inner reduction feeds another, or a store in the inner loops.
bool CanSplitReductions(const Kernel& kernel) {
  std::vector<bool> needs_reduction;
  for (const Expr& expr : kernel.exprs) {
    const bool needs = llvm::any_of(
        expr.operands, [&](ExprId id) -> bool { return needs_reduction[id]; });
    const bool reduces = kernel.IsInnerReduction(expr);
    if (reduces && (needs || (expr.free & ~kernel.kept) != 0)) return false;
    needs_reduction.push_back(needs || reduces);
  }
  return llvm::is_contained(needs_reduction, true) &&
         llvm::none_of(kernel.stores, [&](const Store& store) {
           return store.inner && needs_reduction[store.value];
         });
}

void GeneralizeLoops(Kernel& kernel) {
  for (Number& extent : kernel.extents) kernel.MakeArgument(extent);
  if (kernel.split) kernel.MakeArgument(kernel.split->chunk_size);
}

}  // namespace

void Prune(Kernel& kernel) { Pruner(kernel).Run(); }

void Canonicalize(Kernel& kernel) {
  Prune(kernel);
  LoopSet used = kernel.kept | kernel.inner;
  for (const Expr& expr : kernel.exprs) used |= expr.reduced;
  const size_t count = kernel.extents.size();
  for (int loop = static_cast<int>(count) - 1; loop >= 0; --loop) {
    if ((used & SetOf(loop)) == 0) {
      RemoveLoop(kernel, loop);
    } else if (loop + 1 < std::ssize(kernel.extents) &&
               CanJoin(kernel, loop, loop + 1)) {
      JoinLoops(kernel, loop, loop + 1);
    }
  }
  if (kernel.extents.size() != count) Prune(kernel);
}

void JoinInnerLoops(Kernel& kernel, int spared) {
  llvm::SmallVector<int> loops = LoopsIn(kernel.inner & ~SetOf(spared));
  // Each join renumbers the loops after its outer one.
  for (int i = 0; i + 1 < std::ssize(loops); ++i) {
    const int outer = loops[i] - i, inner = loops[i + 1] - i;
    DivideCounter(kernel, outer, inner);
    JoinLoops(kernel, outer, inner);
    Prune(kernel);
  }
}

void GeneralizeSizes(Kernel& kernel) {
  GeneralizeLoops(kernel);
  absl::flat_hash_map<int64_t, Number> known;
  const auto generalize = [&](Number& number) {
    if (std::abs(number.value) <= kLongestUnrolledLoop) return;
    auto [entry, is_new] = known.try_emplace(number.value, number);
    if (is_new) kernel.MakeArgument(entry->second);
    number = entry->second;
  };
  for (Expr& expr : kernel.exprs) {
    if (expr.kind != Kind::kAffine) continue;
    generalize(expr.number);
    llvm::for_each(expr.coefficients, generalize);
  }
}

void Generalize(Kernel& kernel) {
  GeneralizeLoops(kernel);
  for (Expr& expr : kernel.exprs) {
    if (expr.kind == Kind::kConstant || expr.number.value != 0) {
      kernel.MakeArgument(expr.number);
    }
    for (Number& coefficient : expr.coefficients) {
      if (coefficient.value != 1) kernel.MakeArgument(coefficient);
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
  const ExprId count = static_cast<ExprId>(kernel.exprs.size());
  const ExprId position = AppendPosition(kernel, loops);

  Kernel rest = kernel;
  llvm::erase_if(kernel.stores,
                 [](const Store& store) { return !store.inner; });
  llvm::erase_if(rest.stores, [](const Store& store) { return store.inner; });
  for (ExprId id = 0; id < count; ++id) {
    if (!kernel.IsInnerReduction(kernel.exprs[id])) continue;
    const proto::DType type = kernel.exprs[id].type;
    const auto buffer = static_cast<int32_t>(kernel.buffers.size());
    kernel.buffers.push_back(scratch);
    scratch.offset += RoundUp(
        BytesOf(type) * kernel.Volume(kernel.kept | SetOf(chunk_loop)), 64);
    kernel.stores.push_back({.buffer = buffer, .index = position, .value = id});
    const ExprId part = rest.Append({.kind = Kind::kLoad,
                                     .type = type,
                                     .id = buffer,
                                     .operands = {position}});
    rest.exprs[id].operands = {part};
    rest.exprs[id].reduced = SetOf(chunk_loop);
  }
  rest.buffers = kernel.buffers;
  rest.inner = SetOf(chunk_loop);
  Canonicalize(rest);

  kernel.kept |= SetOf(chunk_loop);
  kernel.split = {loop, chunk_loop, {chunk_size}};
  Prune(kernel);
  return rest;
}

Kernel SplitColumnSums(Kernel& kernel, int64_t blocks, BufferRef& scratch) {
  const int column_loop = kernel.LongestOf(kernel.inner);
  const int64_t columns = kernel.extents[column_loop].value;
  const int block_loop = static_cast<int>(kernel.extents.size());
  kernel.extents.push_back({blocks});
  const ExprId position = AppendPosition(kernel, {block_loop, column_loop});

  Kernel rest = {
      .extents = {{columns}, {blocks}}, .kept = SetOf(0), .inner = SetOf(1)};
  const ExprId column = AppendPosition(rest, 0);
  const ExprId part = AppendPosition(rest, {1, 0});
  for (Store& store : kernel.stores) {
    if (store.kind != Store::Kind::kColumnSum) continue;
    const auto parts = static_cast<int32_t>(kernel.buffers.size());
    kernel.buffers.push_back(scratch);
    scratch.offset += RoundUp(BytesOf(proto::F32) * blocks * columns, 64);
    const ExprId term = rest.Append({.kind = Kind::kLoad,
                                     .type = proto::F32,
                                     .id = parts,
                                     .operands = {part}});
    const ExprId total = rest.Append({.kind = Kind::kReduce,
                                      .type = proto::F32,
                                      .operands = {term},
                                      .reduced = rest.inner});
    rest.stores.push_back(
        {.buffer = store.buffer, .index = column, .value = total});
    store.buffer = parts;
    store.index = position;
  }
  rest.buffers = kernel.buffers;
  Prune(rest);
  Prune(kernel);
  return rest;
}

void AccumulateInMemory(Kernel& kernel) {
  for (Store& store : kernel.stores) {
    if (store.inner) continue;
    const Expr& reduction = kernel.exprs[store.value];
    store.kind = Store::Kind::kScatter;
    store.combiner = reduction.combiner;
    store.inner = true;
    store.value = reduction.operands[0];
  }
  Prune(kernel);
}

}  // namespace tarry
