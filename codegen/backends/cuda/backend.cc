// How a kernel's loops map to blocks and threads.

#include "codegen/backends/cuda/backend.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/backends/cuda/attention.h"
#include "codegen/backends/cuda/emitter.h"
#include "codegen/backends/cuda/rows.h"
#include "codegen/backends/cuda/vectors.h"
#include "codegen/kernel/ir/lanes.h"
#include "codegen/kernel/ir/pairs.h"
#include "codegen/kernel/ir/scatters.h"
#include "codegen/kernel/ir/transforms.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "support/math.h"
#include "support/routines.h"

namespace tarry {
namespace {

constexpr int64_t kBlock = CudaSchedule::kBlock;
constexpr int64_t kWarp = CudaSchedule::kWarp;
constexpr int64_t kBlocksPerCore = 4;
// For a long reduction. Whether registers let one, two, three or four blocks
// run on a core at once, twelve make whole waves.
constexpr int64_t kMostBlocksPerCore = 12;
// A reduction of fewer elements takes about as long as a second launch.
constexpr int64_t kLongReduction = 1 << 20;
constexpr int64_t kAtomicWidth = 4;
constexpr int64_t kMostRepeats = 4;
constexpr int64_t kFewestUpdatesPerPart = 256;
// Leaves room for several blocks on a multiprocessor.
constexpr int64_t kStagingBytes = 24 << 10;
// Peeling doubles a kernel's code, which a shorter loop does not repay.
constexpr int64_t kShortestPeeledLoop = 1 << 14;
// A block holds 32 columns in each thread.
constexpr int64_t kLongestResidentRow = 32 * kBlock;
// A kernel with column sums takes too many registers for more blocks.
constexpr int64_t kRowBlocksPerCore = 2;
// The additions in a row that keep a sum accurate: see summation.h.
constexpr int64_t kMostRowsPerTeam = 16;

int64_t PowerOfTwoAbove(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

int64_t WidestAlong(const Kernel& kernel, int lane) {
  const auto exprs = llvm::seq(static_cast<ExprId>(kernel.exprs.size()));
  return ChooseWidth(kernel, lane, llvm::to_vector(exprs), kernel.stores);
}

int64_t WidthAlong(const Kernel& kernel, int lane) {
  return std::gcd(WidestAlong(kernel, lane), kernel.extents[lane].value);
}

// Keeps the widest vectors along a long loop that they do not divide.
void PlanVectors(const Kernel& kernel, const ScheduleOptions& options,
                 CudaSchedule& schedule) {
  const int lane = schedule.lane;
  const int64_t widest = WidestAlong(kernel, lane);
  schedule.width = WidthAlong(kernel, lane);
  schedule.peels = options.target.hardware().padding() &&
                   schedule.width < widest &&
                   kernel.extents[lane].value >= kShortestPeeledLoop &&
                   (kernel.inner == 0 || (kernel.inner & SetOf(lane)) != 0) &&
                   AreVectorsAligned(kernel, lane, widest);
  if (schedule.peels) schedule.width = widest;
}

int64_t WantedThreads(const ScheduleOptions& options) {
  return options.target.hardware().core_count() * kBlocksPerCore * kBlock;
}

int64_t CountTeams(const Kernel& kernel, const CudaSchedule& schedule) {
  int64_t teams = 1;
  for (int loop : schedule.order) {
    teams *= CeilDiv(kernel.extents[loop].value, schedule.StepOf(loop));
  }
  return teams;
}

int64_t CountBlocks(const Kernel& kernel, const CudaSchedule& schedule) {
  if (schedule.block_loop != kNoLoop)
    return kernel.extents[schedule.block_loop].value;
  const int64_t teams = CountTeams(kernel, schedule);
  if (schedule.transpose || schedule.column != kNoLoop) return teams;
  return CeilDiv(teams, kBlock / schedule.team);
}

void FormTeams(const Kernel& kernel, const ScheduleOptions& options,
               CudaSchedule& schedule) {
  const int64_t teams = CountTeams(kernel, schedule);
  const int64_t wanted_threads = WantedThreads(options);
  if ((kernel.inner & SetOf(schedule.lane)) != 0) {
    schedule.spread = schedule.lane;
    const int64_t steps = kernel.extents[schedule.lane].value / schedule.width;
    if (options.generic) {
      schedule.team = steps < 4 * kBlock ? kWarp : kBlock;
      return;
    }
    // A warp for a row, or more if the row is long or the rows are few.
    const int64_t wanted = std::max({kWarp, steps / 8, wanted_threads / teams});
    schedule.team = PowerOfTwoAbove(std::min({steps, wanted, kBlock}));
    return;
  }
  schedule.spread = kernel.LongestOf(kernel.inner);
  if (options.generic) {
    schedule.team = kBlock / kWarp;
  } else if (teams < wanted_threads &&
             kernel.extents[schedule.spread].value >= 32) {
    schedule.team = kBlock / std::min(kWarp, PowerOfTwoAbove(teams));
  }
}

// Computing addresses is most of a scatter's work, so a thread moves several
// elements for each address that it computes.
void PlanScatter(const Kernel& kernel, const ScheduleOptions& options,
                 CudaSchedule& schedule) {
  const Store& store = kernel.stores.front();
  const int64_t width = WidthAlong(kernel, schedule.lane);
  schedule.vector_atomics =
      options.target.hardware().vector_atomics() &&
      store.combiner == Combiner::kAdd &&
      kernel.exprs[store.value].type == proto::F32 &&
      AlignmentOf(kernel, store.index, SetOf(schedule.lane), width) >=
          kAtomicWidth;
  if (schedule.vector_atomics) schedule.width = kAtomicWidth;
  if (store.combiner == Combiner::kReplace) schedule.width = width;

  for (int loop : LoopsIn(kernel.kept & ~SetOf(schedule.lane))) {
    if (!kernel.StrideOf(store.index, loop)) continue;
    const int64_t spare = CountTeams(kernel, schedule) / WantedThreads(options);
    schedule.repeats = std::clamp<int64_t>(
        std::min(spare, kernel.extents[loop].value), 1, kMostRepeats);
    if (schedule.repeats > 1) schedule.repeated = loop;
    return;
  }
}

// Whether the order of updates that collide affects the rounding.
bool IsOrderSensitive(const Kernel& kernel) {
  return llvm::any_of(kernel.stores, [&](const Store& store) {
    return store.kind == Store::Kind::kScatter &&
           IsFloat(kernel.exprs[store.value].type) &&
           (store.combiner == Combiner::kAdd ||
            store.combiner == Combiner::kMul);
  });
}

CudaSchedule Plan(const Kernel& kernel, const ScheduleOptions& options) {
  // One thread walks the inner loops in order.
  const bool is_serial =
      kernel.Has(Store::Kind::kScan) ||
      (options.target.options().deterministic() && IsOrderSensitive(kernel));
  // Any other scatter leaves its collisions to atomics.
  const bool scatters = kernel.Has(Store::Kind::kScatter) && !is_serial;
  CudaSchedule schedule{
      .architecture = options.target.hardware().architecture(),
      .lane = ChooseLane(
          kernel, kernel.kept | (is_serial ? 0 : kernel.inner),
          {.lanes = kWarp, .packs = true, .generic = options.generic}),
      .order = LoopsIn(kernel.kept | (scatters ? kernel.inner : 0))};
  if (schedule.lane == kNoLoop) return schedule;
  if (llvm::is_contained(schedule.order, schedule.lane)) {
    llvm::erase(schedule.order, schedule.lane);
    schedule.order.push_back(schedule.lane);
  }
  if (scatters && !options.generic) PlanScatter(kernel, options, schedule);
  if (scatters || is_serial) return schedule;

  if (kernel.inner == 0) {
    schedule.transpose = PlanTranspose(kernel, schedule.lane, options.generic);
    if (schedule.transpose) return schedule;
  }
  if (!options.generic) PlanVectors(kernel, options, schedule);
  if (kernel.inner != 0) FormTeams(kernel, options, schedule);
  return schedule;
}

// An ordered scatter has only a thread for each column, unless its destination
// is dealt out. A thread then skips most updates, and reads only their indices.
void PartitionOrderedScatter(Kernel& kernel, const ScheduleOptions& options,
                             CudaSchedule& schedule) {
  const int64_t threads = options.target.hardware().core_count() * kBlock;
  const int64_t parts =
      std::min(threads / CountTeams(kernel, schedule),
               kernel.Volume(kernel.inner) / kFewestUpdatesPerPart);
  if (parts <= 1) return;
  schedule.order.insert(schedule.order.begin(),
                        PartitionScatter(kernel, parts, /*run_bits=*/0));
}

// Schedules the second kernel of a split reduction. Its inputs are few and
// cached, so only latency counts: a block is one sector wide, and deep.
CudaSchedule PlanTotals(const Kernel& kernel, const ScheduleOptions& options) {
  CudaSchedule schedule = Plan(kernel, options);
  if (options.generic || schedule.team == 1 ||
      schedule.spread == schedule.lane) {
    return schedule;
  }
  const int64_t deepest = kBlock / (schedule.width > 1 ? 2 : 8);
  const int64_t chunks = kernel.extents[schedule.spread].value;
  schedule.team =
      std::max(schedule.team, std::min(deepest, PowerOfTwoAbove(chunks) / 2));
  return schedule;
}

CudaSchedule PlanPairs(const Kernel& kernel, Pairs pairs,
                       const ScheduleOptions& options) {
  return {.architecture = options.target.hardware().architecture(),
          .lane = pairs.row,
          .order = LoopsIn(kernel.kept),
          .column = pairs.column};
}

// Must run after splitting, which renumbers the kernel's expressions.
void ChooseStaging(const Kernel& kernel, CudaSchedule& schedule) {
  schedule.staged = ColumnInputs(kernel, {schedule.lane, schedule.column});
  int64_t bytes = 0;
  for (ExprId id : schedule.staged) bytes += BytesOf(kernel.exprs[id].type);
  schedule.tile = kBlock;
  while (schedule.tile * bytes > kStagingBytes) schedule.tile /= 2;
}

std::string Describe(const CudaSchedule& schedule) {
  std::string text = absl::StrCat(
      schedule.architecture, ": teams of ", schedule.team, " over (",
      absl::StrJoin(schedule.order, " "), ") spread along loop ",
      schedule.spread, ", ", schedule.width, " lanes along loop ",
      schedule.lane, ", pairs with loop ", schedule.column, ", sums in ",
      schedule.sum_tiling.ToString(),
      schedule.vector_atomics ? ", vector atomics" : "",
      schedule.peels ? ", peeled" : "", schedule.wide ? ", wide" : "");
  if (schedule.turns > 0) {
    absl::StrAppend(&text, ", ", schedule.turns, " turns keep (",
                    absl::StrJoin(schedule.resident, " "), ")");
  }
  if (schedule.repeated != kNoLoop) {
    absl::StrAppend(&text, ", ", schedule.repeats, " repeats along loop ",
                    schedule.repeated);
  }
  if (schedule.transpose) {
    absl::StrAppend(&text, ", ", schedule.transpose->ToString());
  }
  return text;
}

void Finish(Kernel kernel, CudaSchedule schedule,
            const ScheduleOptions& options,
            std::vector<ScheduledKernel>& scheduled) {
  const bool is_pairs = schedule.column != kNoLoop;
  if (is_pairs) ChooseStaging(kernel, schedule);
  if (schedule.turns == 0) {
    schedule.sum_tiling =
        ChooseSumTiling(kernel, {.lane = schedule.spread,
                                 .points_per_step = schedule.PointsPerTurn(),
                                 .generic = options.generic});
  }
  if (options.generic) (is_pairs ? GeneralizeSizes : Generalize)(kernel);
  const int64_t blocks = CountBlocks(kernel, schedule);
  schedule.wide = blocks * kBlock > std::numeric_limits<int32_t>::max();
  const std::optional<SharedMemoryTranspose>& transpose = schedule.transpose;
  scheduled.push_back(
      {.kernel = std::move(kernel),
       .schedule = Describe(schedule),
       .alignment =
           transpose ? std::max(transpose->fetch.width, transpose->finish.width)
                     : schedule.width,
       .tasks = blocks,
       .threads = kBlock,
       .fewest_threads = options.generic ? 0 : schedule.FewestThreads(),
       .compile = [schedule](const KernelRequest& request) {
         return CompileForCuda(request, schedule);
       }});
}

// Whether the kernel writes results from passes along its one inner loop.
bool WalksRows(const Kernel& kernel, const CudaSchedule& schedule) {
  return schedule.lane != kNoLoop && schedule.spread == schedule.lane &&
         kernel.inner == SetOf(schedule.lane) && !schedule.peels;
}

// Each block sums the columns of its rows, and a second kernel adds those up.
void ScheduleColumnSums(Kernel kernel, const ScheduleOptions& options,
                        std::vector<ScheduledKernel>& scheduled) {
  JoinInnerLoops(kernel, /*spared=*/kNoLoop);
  const int lane = kernel.LongestOf(kernel.inner);
  CudaSchedule schedule{
      .architecture = options.target.hardware().architecture(),
      .lane = lane,
      .width = WidthAlong(kernel, lane),
      .order = LoopsIn(kernel.kept)};
  FormTeams(kernel, options, schedule);
  PlanResidentRow(kernel, schedule);
  const int64_t batches = CountBlocks(kernel, schedule);
  const int64_t rows_per_team =
      std::min(kMostRowsPerTeam,
               CeilDiv(batches, options.target.hardware().core_count() *
                                    kRowBlocksPerCore));
  Kernel rest =
      SplitColumnSums(kernel, CeilDiv(batches, rows_per_team), options.scratch);
  schedule.block_loop = static_cast<int>(kernel.extents.size()) - 1;
  // Splitting has renumbered the expressions.
  if (!schedule.resident.empty()) schedule.resident = ResidentValues(kernel);
  Finish(std::move(kernel), schedule, options, scheduled);
  schedule = PlanTotals(rest, options);
  Finish(std::move(rest), schedule, options, scheduled);
}

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(const proto::Target& target)
      : Backend(target, {.buffer_alignment = 256,
                         .launches_after_fault = true,
                         .fuses_horizontally = true}) {}

  DeviceModel Model() const override {
    return {
        .speeds = {.flops_per_second = 3e13,
                   .memory_bytes_per_second = 1.5e12,
                   .collective_bytes_per_second =
                       target().topology().hosts() > 1 ? 2e10 : 1e11,
                   .tf32_flops_per_second = 1.5e14,
                   .f16_flops_per_second = 3e14,
                   .bf16_flops_per_second = 3e14,
                   .f64_flops_per_second = 1e13},
        .bytes_per_instruction = 0.1,
        .rows_to_fill = 64,
        .longest_resident_row =
            target().hardware().resident_rows() ? kLongestResidentRow : 0,
        .scatters_race = true,
        .launches_early = target().topology().hosts() == 1 &&
                          target().topology().devices_per_host() == 1,
        .overlaps_collectives = true,
        .needs_contiguous_parts = true,
        .attention = target().hardware().fused_attention()
                         ? AttentionKernelModel()
                         : AttentionModel{.dtypes = {}},
        .row_alignment_bytes = target().hardware().padding() ? kVectorBytes : 1,
        .channels_last_filters = true};
  }

  void Schedule(Kernel kernel, const ScheduleOptions& options,
                std::vector<ScheduledKernel>& scheduled) const override {
    if (kernel.Has(Store::Kind::kColumnSum))
      return ScheduleColumnSums(std::move(kernel), options, scheduled);
    const std::optional<Pairs> pairs = PrepareReduction(kernel);
    // No one dimension of a batch of images is long enough to fill a GPU.
    if (!pairs && !options.generic && kernel.Has(Store::Kind::kWrite) &&
        kernel.Volume(kernel.kept) < WantedThreads(options)) {
      JoinInnerLoops(kernel, Plan(kernel, options).lane);
    }
    CudaSchedule schedule =
        pairs ? PlanPairs(kernel, *pairs, options) : Plan(kernel, options);
    if (options.target.options().deterministic() && IsOrderSensitive(kernel))
      PartitionOrderedScatter(kernel, options, schedule);
    const bool is_long =
        !options.generic &&
        kernel.Volume(kernel.kept | kernel.inner) >= kLongReduction;
    const int64_t wanted_blocks =
        options.target.hardware().core_count() *
        (is_long ? kMostBlocksPerCore : kBlocksPerCore);
    const std::optional<Cut> cut = ChooseCut(
        kernel,
        {.lane = schedule.spread,
         .points_per_step = schedule.PointsPerTurn(),
         .wanted_chunks = wanted_blocks / CountBlocks(kernel, schedule),
         .least_steps = pairs     ? kBlock
                        : is_long ? 8
                                  : 16,
         .always = options.generic &&
                   (kernel.kept == 0 || schedule.spread != schedule.lane)});
    if (!cut) {
      if (options.target.hardware().resident_rows() && !options.generic &&
          WalksRows(kernel, schedule)) {
        PlanResidentRow(kernel, schedule);
      }
      return Finish(std::move(kernel), schedule, options, scheduled);
    }

    Kernel rest = SplitReductions(kernel, *cut, options.scratch);
    schedule.order.insert(schedule.order.begin(), kernel.split->chunk_loop);
    Finish(std::move(kernel), schedule, options, scheduled);
    schedule = PlanTotals(rest, options);
    Finish(std::move(rest), schedule, options, scheduled);
  }

  bool Generates(std::string_view routine) const override {
    return FamilyOf(routine) == kAttention;
  }

  proto::Launch Generate(const proto::Step& call,
                         AddKernel add_kernel) const override {
    return LaunchAttention(call, add_kernel);
  }
};

}  // namespace

std::unique_ptr<Backend> CreateCudaBackend(const proto::Target& target) {
  return std::make_unique<CudaBackend>(target);
}

}  // namespace tarry
