#include "passes/fusion/groups.h"

#include <cstdint>
#include <utility>

#include "ir/graph.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "passes/analysis/read_point.h"
#include "passes/fusion/access.h"
#include "passes/fusion/ordered_dag.h"

namespace tarry {
namespace {

// Bound a kernel's compile time, registers and arguments.
constexpr size_t kMostRoots = 12;
constexpr size_t kMostReads = 64;
constexpr size_t kMostColumnSums = 3;
// A domain this small stays in cache, however a kernel walks it.
constexpr int64_t kSmallDomain = 16384;
// Columns are summed beside rows of whole vectors, and not of just one or two.
constexpr int64_t kVectorLength = 8;
constexpr int64_t kFewestColumns = 32;
// A merge can enable one that was refused before it.
constexpr int kRounds = 3;
// How many earlier readers of a value each reader is tried with.
constexpr size_t kSiblingWindow = 4;
// With `short_lives`, the farthest apart that two merged roots may be.
constexpr int kNeighbourhood = 4;

struct Read {
  mlir::Value value;
  Access access;  // Over the reading root's own domain.
  bool operator==(const Read&) const = default;
};

struct Root {
  mlir::Operation* op;
  Role role;
  llvm::SmallVector<Read> reads;

  // The number of points in its own domain.
  int64_t count() const {
    return CountOf(role == Role::kReduction ? op->getOperand(0)
                                            : op->getResult(0));
  }
};

struct Candidate {
  int a, b;
  int64_t bytes_saved;
};

// Whether a kernel can afford a second pass over the input of `op`: each row
// must stay in cache, and there must be enough rows to fill the device.
bool MayRevisitInput(ReduceOp op, const DeviceModel& device) {
  const int64_t count = CountOf(op.getInput()), rows = CountOf(op);
  if (count <= kSmallDomain || count / rows <= 64) return true;
  const bool by_rows = KeptAccess(op) == Access({{rows, count / rows}});
  return by_rows && count / rows <= 65536 && rows >= device.rows_to_fill;
}

// Whether `sum` adds up the columns of the rows that `reduction` reduces, and a
// kernel can do both at once, as it must for the gradients of a norm.
bool MaySumColumns(ReduceOp sum, ReduceOp reduction,
                   const DeviceModel& device) {
  const int64_t count = CountOf(sum.getInput());
  const int64_t columns = CountOf(sum), rows = CountOf(reduction);
  return columns <= device.longest_resident_row && columns >= kFewestColumns &&
         columns % kVectorLength == 0 && rows >= device.rows_to_fill &&
         count > kSmallDomain && count == rows * columns &&
         count == CountOf(reduction.getInput()) &&
         sum.getCombiner() == Combiner::kAdd && ElementOf(sum).isF32() &&
         KeptAccess(sum) == InOrder(columns) &&
         KeptAccess(reduction) == Access({{rows, columns}});
}

class Grouping {
 public:
  Grouping(mlir::Block& block, const Roots& roots, const FusionOptions& options)
      : roots_(roots),
        device_(options.device),
        short_lives_(options.short_lives) {
    if (device_.launches_early) FindUpdates(block);
    for (mlir::Operation& op : block.without_terminator()) {
      const Role role = roots.RoleOf(&op);
      if (role != Role::kInlined && role != Role::kView) Add(&op, role);
    }
  }

  void Merge() {
    std::vector<Candidate> candidates = Candidates();
    llvm::erase_if(candidates, [&](const Candidate& candidate) {
      return PrecedesRead(all_[candidate.a].op) !=
             PrecedesRead(all_[candidate.b].op);
    });
    if (short_lives_) {
      llvm::erase_if(candidates, [&](const Candidate& candidate) {
        return !AreNeighbours(candidate.a, candidate.b);
      });
    }
    llvm::stable_sort(candidates, [](const Candidate& x, const Candidate& y) {
      return x.bytes_saved > y.bytes_saved;
    });
    for (int round = 0; round < kRounds; ++round) {
      llvm::erase_if(candidates, [&](const Candidate& candidate) {
        return TryMerge(dag_.Find(candidate.a), dag_.Find(candidate.b));
      });
    }
  }

  std::vector<Group> Finish() && {
    std::vector<Group> groups;
    for (int vertex : dag_.order())
      groups.push_back(std::move(groups_[vertex]));
    return groups;
  }

 private:
  void FindUpdates(mlir::Block& block) {
    auto function = llvm::cast<mlir::func::FuncOp>(block.getParentOp());
    for (auto [index, result] :
         llvm::enumerate(block.getTerminator()->getOperands())) {
      if (DonorOf(function, index))
        updates_.insert(roots_.BaseOf(result).getDefiningOp());
    }
  }

  // Whether `root` updates an argument from the totals of `reduction`, as an
  // optimizer does a bias. In one kernel, the reduction could not start early.
  bool WouldDelay(const Root& root, ReduceOp reduction) const {
    return reduction && root.role == Role::kLoop &&
           updates_.contains(root.op) &&
           root.count() < CountOf(reduction.getInput());
  }

  void Add(mlir::Operation* op, Role role) {
    Root root{.op = op, .role = role};
    const bool mergeable = role == Role::kLoop || role == Role::kReduction;
    const Access own = mergeable ? InOrder(root.count()) : std::nullopt;
    llvm::SmallVector<Read> visited;
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      if (role == Role::kExternal) {
        root.reads.push_back({operand.get()});
      } else {
        Collect(operand,
                role == Role::kLoop ? AccessThrough(operand, own) : own,
                visited, root.reads);
      }
    }
    llvm::SmallVector<int> predecessors;
    for (const Read& read : root.reads) {
      if (int producer = ProducerOf(read); producer >= 0) {
        predecessors.push_back(producer);
      }
    }
    const bool collective = llvm::isa<CollectiveLike>(op);
    if (collective && last_collective_ >= 0) {
      predecessors.push_back(last_collective_);
    }
    const int vertex = ids_[op] = dag_.Add(std::move(predecessors));
    if (collective) last_collective_ = vertex;
    groups_.push_back({.roots = {op},
                       .reduction = role == Role::kReduction
                                        ? llvm::cast<ReduceOp>(op)
                                        : nullptr});
    all_.push_back(std::move(root));
  }

  void Collect(mlir::OpOperand& operand, const Access& access,
               llvm::SmallVector<Read>& visited,
               llvm::SmallVector<Read>& reads) const {
    const Read read{operand.get(), access};
    if (roots_.IsLoaded(operand)) {
      if (!llvm::is_contained(reads, read)) reads.push_back(read);
    } else if (!llvm::is_contained(visited, read)) {
      visited.push_back(read);
      for (mlir::OpOperand& next :
           read.value.getDefiningOp()->getOpOperands()) {
        Collect(next, AccessThrough(next, access), visited, reads);
      }
    }
  }

  // The vertex that produces the value, or -1 for an argument.
  int ProducerOf(const Read& read) const {
    return ids_.lookup_or(roots_.BaseOf(read.value).getDefiningOp(), -1);
  }

  bool IsMergeable(int id) const {
    return (all_[id].role == Role::kLoop ||
            all_[id].role == Role::kReduction) &&
           all_[id].count() > 0;
  }

  // Whether roots `a` < `b` are close in program order. Every value between
  // them may have to be live when their merged kernel runs.
  bool AreNeighbours(int a, int b) const {
    return b - a <= kNeighbourhood &&
           llvm::all_of(llvm::seq(a, b),
                        [&](int id) { return IsMergeable(id); });
  }

  // The pairs to try: each producer with its readers, and sibling readers.
  std::vector<Candidate> Candidates() const {
    std::vector<Candidate> candidates;
    llvm::DenseMap<mlir::Value, llvm::SmallVector<int>> readers;
    for (int id = 0; id < std::ssize(all_); ++id) {
      if (!IsMergeable(id)) continue;
      for (const Read& read : all_[id].reads) {
        if (!read.access) continue;
        const int producer = ProducerOf(read);
        if (producer >= 0 && IsMergeable(producer)) {
          candidates.push_back({producer, id, 2 * BytesOf(read.value)});
        }
        if (read.access != InOrder(all_[id].count())) continue;
        llvm::SmallVector<int>& earlier = readers[read.value];
        for (int sibling : llvm::ArrayRef(earlier).take_back(kSiblingWindow)) {
          candidates.push_back({sibling, id, BytesOf(read.value)});
        }
        earlier.push_back(id);
      }
    }
    return candidates;
  }

  // Whether `reader` reads each element of group `other` at the point where a
  // merged kernel computes it. If not, merging would compute it twice.
  bool IsAligned(const Root& reader, int other, ReduceOp reduction) {
    const int64_t count = reader.count();
    for (const Read& read : reader.reads) {
      const int producer = ProducerOf(read);
      if (producer < 0 || dag_.Find(producer) != other) continue;
      if (CountOf(read.value) == count) {
        if (read.access != InOrder(count)) return false;
      } else if (!reduction || count != CountOf(reduction.getInput()) ||
                 read.access != KeptAccess(reduction) ||
                 !MayRevisitInput(reduction, device_)) {
        return false;
      }
    }
    return true;
  }

  // Whether `root` fits the domain of `reduction` (if null, `count` points).
  static bool Fits(const Root& root, ReduceOp reduction, int64_t count) {
    if (!reduction) return root.count() == count;
    if (root.count() != CountOf(reduction.getInput())) {
      return root.role == Role::kLoop && root.count() == CountOf(reduction);
    }
    return root.role == Role::kLoop ||
           KeptAccess(llvm::cast<ReduceOp>(root.op)) == KeptAccess(reduction);
  }

  Group Union(const Group& a, const Group& b) const {
    Group merged = {.roots = a.roots, .reduction = a.reduction};
    merged.roots.append(b.roots);
    if (!a.reduction ||
        (b.reduction && MaySumColumns(a.reduction, b.reduction, device_))) {
      merged.reduction = b.reduction;
    }
    for (mlir::Operation* op : merged.roots) {
      if (roots_.RoleOf(op) == Role::kReduction &&
          MaySumColumns(llvm::cast<ReduceOp>(op), merged.reduction, device_)) {
        merged.column_sums.push_back(op);
      }
    }
    return merged;
  }

  // A column's sum is known only after the kernel has ended.
  bool ReadsColumnSum(const Root& root, const Group& group) const {
    return llvm::any_of(root.reads, [&](const Read& read) {
      return llvm::is_contained(group.column_sums,
                                roots_.BaseOf(read.value).getDefiningOp());
    });
  }

  bool TryMerge(int a, int b) {
    if (a == b) return true;
    Group merged = Union(groups_[a], groups_[b]);
    size_t reads = 0;
    llvm::SmallDenseSet<mlir::Value, 16> inputs;
    for (auto [group, other] : {std::pair(a, b), {b, a}}) {
      for (mlir::Operation* op : groups_[group].roots) {
        const Root& root = all_[ids_[op]];
        reads += root.reads.size();
        for (const Read& read : root.reads) inputs.insert(read.value);
        const bool fits = llvm::is_contained(merged.column_sums, op) ||
                          Fits(root, merged.reduction, all_[a].count());
        if (!fits || ReadsColumnSum(root, merged) ||
            WouldDelay(root, merged.reduction) ||
            !IsAligned(root, other, merged.reduction)) {
          return false;
        }
      }
    }
    // The many roots of a norm's backward pass share the row that they read.
    if (!merged.column_sums.empty()) reads = inputs.size();
    if (merged.roots.size() > kMostRoots || reads > kMostReads ||
        merged.column_sums.size() > kMostColumnSums || !dag_.TryMerge(a, b)) {
      return false;
    }
    groups_[dag_.Find(a)] = std::move(merged);
    return true;
  }

  const Roots& roots_;
  const DeviceModel& device_;
  const bool short_lives_;
  // Indexed by vertex. A group is valid only at a vertex that `Find` returns.
  std::vector<Root> all_;
  std::vector<Group> groups_;
  llvm::DenseMap<mlir::Operation*, int> ids_;
  llvm::DenseSet<mlir::Operation*> updates_;  // Roots of results with donors.
  OrderedDag dag_;
  int last_collective_ = -1;
};

}  // namespace

std::vector<Group> FormGroups(mlir::Block& block, const Roots& roots,
                              const FusionOptions& options) {
  Grouping grouping(block, roots, options);
  if (options.optimize) grouping.Merge();
  return std::move(grouping).Finish();
}

}  // namespace tarry
