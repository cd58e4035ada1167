// How a kernel's loops map to vectors and threads.

#include "codegen/backends/cpu/backend.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/backends/cpu/edges.h"
#include "codegen/backends/cpu/emitter.h"
#include "codegen/backends/cpu/stacks.h"
#include "codegen/kernel/ir/lanes.h"
#include "codegen/kernel/ir/pairs.h"
#include "codegen/kernel/ir/scatters.h"
#include "codegen/kernel/ir/transforms.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry {
namespace {

// The elements in a task of a plain loop.
constexpr int64_t kSpan = 2048;
// Scalar instructions that are worth waking a thread for.
constexpr double kWorkPerThread = 1 << 17;
// A generic reduction of fewer elements is not split across threads.
constexpr int64_t kLeastSplitVolume = 1 << 17;
constexpr int64_t kWantedTasks = 64;
// Each part of a scatter searches all updates for its own. It must have this
// much work to do for each update that it searches.
constexpr double kLeastWorkPerSearch = 32;
// A costlier update is worth computing in vectors, however it is stored.
constexpr int64_t kMostCostInScalars = 50;
// A part owns runs of this many elements, so threads seldom share a cache line.
constexpr int kOwnedRunBits = 10;
// A pairwise kernel has no registers left for its totals, so each carry goes
// through memory.
constexpr int64_t kPairStepsPerTile = 64;

// Vectors several registers wide hide the latency of a reduction's additions,
// as far as register pressure and code size allow.
int64_t WidestVector(const Kernel& kernel, int64_t lanes, bool generic) {
  const int64_t cost = CostOfPoint(kernel);
  if (generic || cost > 100) return lanes;
  return lanes * (kernel.inner != 0 && cost <= 50 ? 4 : 2);
}

void MoveLast(llvm::SmallVector<int>& order, int loop) {
  llvm::erase(order, loop);
  order.push_back(loop);
}

void Stack(CpuSchedule& schedule, const std::optional<Stacking>& stacking) {
  if (!stacking) return;
  schedule.width = stacking->width;
  schedule.stacked = stacking->loop;
  schedule.height = stacking->height;
}

// A scatter whose lanes all go to different places is scalar code anyway, and
// would walk several rows at once, which suits the cache less than one.
bool IsFasterInScalars(const Kernel& kernel, int lane) {
  return kernel.Has(Store::Kind::kScatter) && kernel.inner != 0 &&
         kernel.StrideOf(kernel.stores.front().index, lane) != Number{1} &&
         CostOfPoint(kernel) <= kMostCostInScalars;
}

CpuSchedule Plan(const Kernel& kernel, const Processor& cpu, bool generic) {
  CpuSchedule schedule{.processor = &cpu, .order = LoopsIn(kernel.kept)};
  LoopSet candidates = kernel.kept;
  if (kernel.Has(Store::Kind::kWrite)) candidates |= kernel.inner;
  if (candidates == 0) return schedule;

  const int64_t widest = WidestVector(kernel, cpu.lanes, generic);
  const StackOptions stacks{.lanes = cpu.lanes, .widest = widest};
  const std::optional<Stacking> rows =
      !generic && kernel.Has(Store::Kind::kWrite)
          ? StackShortRows(kernel, stacks)
          : std::nullopt;
  const std::optional<Stacking> reductions =
      generic ? std::nullopt : StackShortReductions(kernel, stacks);
  schedule.lane = rows ? rows->lane
                       : ChooseLane(kernel, candidates,
                                    {.lanes = cpu.lanes, .generic = generic});
  if (reductions && !AreRowsContiguous(kernel, schedule.lane))
    schedule.lane = reductions->lane;
  if (IsFasterInScalars(kernel, schedule.lane)) {
    schedule.lane = kNoLoop;
    return schedule;
  }
  const int64_t extent = kernel.extents[schedule.lane].value;
  schedule.width = widest;
  if ((kernel.inner & SetOf(schedule.lane)) != 0) {
    // A short row is not worth a long horizontal reduction.
    while (!generic && schedule.width > cpu.lanes &&
           extent < 4 * schedule.width) {
      schedule.width /= 2;
    }
    Stack(schedule, reductions);
    return schedule;
  }
  MoveLast(schedule.order, schedule.lane);
  schedule.span = kernel.inner != 0 ? schedule.width : kSpan;
  Stack(schedule, rows);
  // Consecutive tasks then gather from the same few cache lines.
  const int across = FindTransposition(kernel, schedule.lane).loop;
  if (rows || across == kNoLoop) return schedule;
  if (!generic) Stack(schedule, StackSquares(kernel, schedule.lane, across));
  if (generic || extent > 64) {
    MoveLast(schedule.order, across);
    schedule.span = 64;
  }
  return schedule;
}

// Vectorises over rows, and broadcasts each column's values. A formula is one
// long dependence chain, so several vectors at once pay even when they spill.
CpuSchedule PlanPairs(const Kernel& kernel, const Processor& cpu, Pairs pairs) {
  const bool has_doubles = llvm::any_of(
      kernel.exprs, [](const Expr& expr) { return expr.type == proto::F64; });
  // Rows are read and written lane by lane, which LLVM is slow to compile.
  constexpr int64_t kMostLaneAccesses = 1024;
  const int64_t accesses = std::ssize(kernel.stores) +
                           llvm::count_if(kernel.exprs, [&](const Expr& expr) {
                             return expr.kind == Expr::Kind::kLoad &&
                                    (expr.free & SetOf(pairs.row)) != 0;
                           });
  int64_t width = (kernel.inner != 0 ? 64 : 32) / (has_doubles ? 2 : 1);
  while (width > cpu.lanes && width * accesses > kMostLaneAccesses) width /= 2;
  CpuSchedule schedule{.processor = &cpu,
                       .lane = pairs.row,
                       .width = width,
                       .order = LoopsIn(kernel.kept & ~SetOf(pairs.row)),
                       .column = pairs.column};
  schedule.order.push_back(pairs.row);
  schedule.span = kernel.inner != 0 ? schedule.width : kSpan;
  return schedule;
}

// Whether a column reduction's rows are wider than a vector; see `streams`.
bool ShouldStream(const Kernel& kernel, const CpuSchedule& schedule,
                  bool generic) {
  if ((kernel.kept & SetOf(schedule.lane)) == 0 ||
      (!generic && kernel.extents[schedule.lane].value <= schedule.width)) {
    return false;
  }
  return llvm::any_of(kernel.exprs, [&](const Expr& expr) {
    return expr.kind == Expr::Kind::kLoad && (expr.free & kernel.inner) != 0 &&
           kernel.StrideOf(expr.operands[0], schedule.lane) == Number{1};
  });
}

int64_t CountTasks(const Kernel& kernel, const CpuSchedule& schedule) {
  int64_t tasks = 1;
  for (int loop : schedule.order) {
    tasks *= CeilDiv(kernel.extents[loop].value, schedule.StepOf(loop));
  }
  return tasks;
}

int64_t CountThreads(double work, const ScheduleOptions& options) {
  return std::max<int64_t>(
      1, static_cast<int64_t>(std::min<double>(
             work / kWorkPerThread, options.target.hardware().core_count())));
}

// If a scatter updates whole rows, walks each row inside the loop over the
// updates. Where that leaves too few tasks, each thread takes a part of the
// destination.
std::optional<CpuSchedule> PlanScatter(Kernel& kernel, const Processor& cpu,
                                       const ScheduleOptions& options) {
  if (!kernel.Has(Store::Kind::kScatter) || kernel.inner == 0)
    return std::nullopt;
  const LoopSet row = RowLoopsOf(kernel);
  if (row == 0) return std::nullopt;
  const int64_t widest = WidestVector(kernel, cpu.lanes, options.generic);
  CpuSchedule schedule{
      .processor = &cpu,
      .lane = ChooseLane(kernel, row,
                         {.lanes = cpu.lanes, .generic = options.generic}),
      .width = widest,
      .order = LoopsIn(kernel.kept & ~row),
      .span = kSpan,
      .row_loops = row};
  if (!options.generic) {
    const std::optional<Stacking> rows =
        StackShortRows(kernel, {.lanes = cpu.lanes, .widest = widest});
    // Each stack of a row is a task, so only one that is the whole row pays.
    if (rows && rows->lane == schedule.lane && (row & SetOf(rows->loop)) != 0 &&
        rows->height == kernel.extents[rows->loop].value) {
      Stack(schedule, rows);
      schedule.order.push_back(rows->loop);
    }
  }
  schedule.order.push_back(schedule.lane);

  const double work = EstimateWork(kernel);
  const int64_t tasks = CountTasks(kernel, schedule);
  const auto updates = static_cast<double>(tasks * kernel.Volume(kernel.inner));
  const int64_t parts =
      std::min(CeilDiv(CountThreads(work, options), tasks),
               static_cast<int64_t>(work / updates / kLeastWorkPerSearch));
  if (parts > 1) {
    schedule.order.insert(schedule.order.begin(),
                          PartitionScatter(kernel, parts, kOwnedRunBits));
  }
  return schedule;
}

void Finish(Kernel kernel, CpuSchedule schedule, const ScheduleOptions& options,
            std::vector<ScheduledKernel>& scheduled) {
  SumOptions sums{.lane = schedule.lane,
                  .points_per_step = schedule.width,
                  .generic = options.generic};
  if (schedule.column != kNoLoop) sums.steps_per_tile = kPairStepsPerTile;
  schedule.sum_tiling = ChooseSumTiling(kernel, sums);
  if (options.generic) {
    (schedule.column == kNoLoop ? Generalize : GeneralizeSizes)(kernel);
  }
  const int64_t tasks = CountTasks(kernel, schedule);
  const int64_t threads = CountThreads(EstimateWork(kernel), options);
  scheduled.push_back(
      {.kernel = std::move(kernel),
       .schedule = absl::StrCat(
           schedule.processor->name, " ", schedule.processor->id,
           ": tasks over (", absl::StrJoin(schedule.order, " "), "), span ",
           schedule.span, ", ", schedule.width, " lanes along loop ",
           schedule.lane, ", ", schedule.height, " high along loop ",
           schedule.stacked, ", rows of (",
           absl::StrJoin(LoopsIn(schedule.row_loops), " "), ")",
           schedule.streams ? ", streaming" : "", ", pairs with loop ",
           schedule.column, ", sums in ", schedule.sum_tiling.ToString()),
       .tasks = tasks,
       .threads = static_cast<int32_t>(threads),
       .compile = [schedule](const KernelRequest& request) {
         return CompileForCpu(request, schedule);
       }});
}

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const proto::Target& target)
      : Backend(target, {.buffer_alignment = 64}) {}

  DeviceModel Model() const override {
    DeviceModel model = {.fuses_epilogues = true,
                         .packs_operands = true,
                         .streams_matrices = true};
    if (target().topology().hosts() > 1) {
      model.speeds = {.collective_bytes_per_second = 1e9,
                      .collective_latency_seconds = 2e-4};
    }
    return model;
  }

  void Schedule(Kernel kernel, const ScheduleOptions& options,
                std::vector<ScheduledKernel>& scheduled) const override {
    const Processor& cpu =
        Processor::Named(options.target.hardware().architecture());
    if (!options.generic) {
      UnclampLoads(kernel);
      JoinTestedLoops(kernel, cpu.lanes);
      NarrowPositions(kernel);
    }
    if (const auto scatter = PlanScatter(kernel, cpu, options))
      return Finish(std::move(kernel), *scatter, options, scheduled);
    const std::optional<Pairs> pairs =
        kernel.inner != 0 ? PrepareReduction(kernel) : PrepareMap(kernel);
    CpuSchedule schedule = pairs ? PlanPairs(kernel, cpu, *pairs)
                                 : Plan(kernel, cpu, options.generic);
    const bool by_rows = (kernel.inner & SetOf(schedule.lane)) != 0;
    CpuSchedule split = schedule;
    split.streams = ShouldStream(kernel, schedule, options.generic);
    if (split.streams) split.span = kSpan;
    const bool is_large =
        options.generic
            ? kernel.Volume(kernel.kept | kernel.inner) >= kLeastSplitVolume
            : EstimateWork(kernel) >= 2 * kWorkPerThread;
    const int64_t wanted = std::max<int64_t>(
        kWantedTasks / CountTasks(kernel, split), split.streams ? 2 : 1);
    const std::optional<Cut> cut = ChooseCut(
        kernel,
        {.lane = schedule.lane,
         .points_per_step = by_rows ? schedule.width : 1,
         .wanted_chunks = is_large ? wanted : 1,
         .least_steps = 32,
         .always = options.generic && (kernel.kept == 0 || split.streams)});
    if (!cut) return Finish(std::move(kernel), schedule, options, scheduled);

    Kernel rest = SplitReductions(kernel, *cut, options.scratch);
    if (split.streams) AccumulateInMemory(kernel);
    split.order.insert(split.order.begin(), kernel.split->chunk_loop);
    Finish(std::move(kernel), split, options, scheduled);
    schedule = Plan(rest, cpu, options.generic);
    Finish(std::move(rest), schedule, options, scheduled);
  }
};

}  // namespace

std::unique_ptr<Backend> CreateCpuBackend(const proto::Target& target) {
  return std::make_unique<CpuBackend>(target);
}

}  // namespace tarry
