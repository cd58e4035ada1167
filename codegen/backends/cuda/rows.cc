#include "codegen/backends/cuda/rows.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "codegen/kernel/ir/sweeps.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry {
namespace {

// Of a thread's 255 registers. The rest are for addresses and temporaries.
constexpr int64_t kMostRegisters = 128;
// Bounds the compile time.
constexpr int64_t kMostTurns = 8;

// A bit for each pass that evaluates an expression. Pass 0 fetches the row.
using PassSet = uint64_t;
constexpr PassSet kFetch = 1;

PassSet Only(int pass) { return PassSet{1} << std::min(pass, 63); }

// By expression: the passes in which a reduction or a store takes it.
std::vector<PassSet> FinalUses(const Kernel& kernel, const Sweeps& sweeps) {
  std::vector<PassSet> uses(kernel.exprs.size());
  for (auto [expr, stage] : llvm::zip(kernel.exprs, sweeps.stages)) {
    if (!NeedsPass(kernel, expr)) continue;
    const Expr& term = kernel.exprs[expr.operands[0]];
    for (ExprId id : IsDotProduct(expr, term) ? term.operands : expr.operands)
      uses[id] |= Only(stage);
  }
  for (const Store& store : kernel.stores) {
    if (store.inner) uses[store.value] |= Only(sweeps.count);
  }
  return uses;
}

// By expression: whether it is computed from memory that is read along the row.
std::vector<bool> ReadsRow(const Kernel& kernel) {
  std::vector<bool> reads;
  reads.reserve(kernel.exprs.size());
  for (const Expr& expr : kernel.exprs) {
    reads.push_back((expr.free & kernel.inner) != 0 &&
                    (expr.kind == Expr::Kind::kLoad ||
                     llvm::any_of(expr.operands, [&](ExprId id) -> bool {
                       return reads[id];
                     })));
  }
  return reads;
}

int64_t RegistersPerColumn(const Kernel& kernel,
                           llvm::ArrayRef<ExprId> resident) {
  int64_t registers = llvm::count_if(kernel.stores, [](const Store& store) {
    return store.kind == Store::Kind::kColumnSum;
  });
  for (ExprId id : resident)
    registers += CeilDiv(BytesOf(kernel.exprs[id].type), int64_t{4});
  return registers;
}

}  // namespace

llvm::SmallVector<ExprId> ResidentValues(const Kernel& kernel) {
  const Sweeps sweeps(kernel);
  const std::vector<bool> reads_row = ReadsRow(kernel);
  std::vector<PassSet> uses = FinalUses(kernel, sweeps);
  llvm::SmallVector<ExprId> resident;
  bool is_reused = false;
  for (auto id = static_cast<ExprId>(uses.size()); id-- > 0;) {
    const Expr& expr = kernel.exprs[id];
    if (!reads_row[id]) continue;
    PassSet passes = uses[id];
    const bool is_repeated = std::popcount(passes) > 1;
    // A pass would wait for such a load in each of its turns.
    const bool is_late = expr.kind == Expr::Kind::kLoad && passes > kFetch &&
                         (expr.free & kernel.kept) != 0;
    if ((is_repeated || is_late) && sweeps.stages[id] == 0 &&
        (expr.free & ~(kernel.kept | kernel.inner)) == 0) {
      resident.push_back(id);
      is_reused = is_reused || is_repeated;
      passes = kFetch;
    }
    for (ExprId operand : expr.operands) uses[operand] |= passes;
  }
  if (!is_reused) return {};
  std::ranges::reverse(resident);
  return resident;
}

void PlanResidentRow(const Kernel& kernel, CudaSchedule& schedule) {
  const int64_t vectors = kernel.extents[schedule.lane].value / schedule.width;
  llvm::SmallVector<ExprId> resident = ResidentValues(kernel);
  const int64_t registers = RegistersPerColumn(kernel, resident);
  if (registers == 0) return;
  for (int64_t team = schedule.team; team <= CudaSchedule::kBlock; team *= 2) {
    const int64_t turns = CeilDiv(vectors, team);
    if (turns <= kMostTurns &&
        turns * schedule.width * registers <= kMostRegisters) {
      schedule.team = team;
      schedule.turns = turns;
      schedule.resident = std::move(resident);
      return;
    }
  }
  if (!kernel.Has(Store::Kind::kColumnSum)) return;
  schedule.team =
      std::min<int64_t>(CudaSchedule::kBlock, std::bit_ceil<uint64_t>(vectors));
  schedule.turns = CeilDiv(vectors, schedule.team);
}

}  // namespace tarry
