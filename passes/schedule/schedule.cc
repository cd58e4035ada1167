// A list scheduler. It follows the program's own order, with two exceptions:
// an op that frees as much as it allocates runs as soon as it can, while its
// operands are in cache, and one that reads only arguments runs as late as it
// can. A donation is a set of extra edges, which are dropped if they close a
// cycle.

#include "passes/schedule/schedule.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <tuple>
#include <utility>
#include <vector>

#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "passes/analysis/read_point.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

constexpr int kNone = -1;

struct Edge {
  int vertex;
  // The result whose donation needs this edge, or kNone for a true dependence.
  int donation = kNone;
};

struct Vertex {
  Operation* op = nullptr;
  llvm::SmallVector<Edge, 4> predecessors, successors;
  llvm::SmallVector<Value, 4> reads;  // Distinct stored values.
  int waiting = 0;                    // Unsatisfied incoming edges.
  int rank = 0;                       // Its place in the program's order.
  int hurried_rank = 0;
  // The bytes of temporaries that the op allocates, less those that it frees.
  double growth = 0;
  bool precedes_commit = false;
  bool precedes_read = false;  // See read_point.h.
  // The op reads a large collective: running it late overlaps more work.
  bool awaits_collective = false;
  bool placed = false;
};

struct Storage {
  llvm::SmallVector<int, 2> readers;
  int readers_left = 0;
  bool temporary = false;  // Neither an argument nor returned.
};

class Scheduler {
 public:
  explicit Scheduler(mlir::func::FuncOp function)
      : function_(function),
        return_(function.front().getTerminator()),
        granted_(function.getNumResults()) {
    for (Operation& op : function.front().without_terminator()) {
      if (!IsView(&op)) AddVertex(&op);
    }
    for (Value result : return_->getOperands()) {
      storages_[StorageOf(result)].temporary = false;
    }
    for (const auto& [value, storage] : storages_) {
      if (!storage.temporary || storage.readers.empty()) continue;
      vertices_[vertex_of_.lookup(value.getDefiningOp())].growth +=
          Bytes(value);
      if (storage.readers_left == 1) {
        vertices_[storage.readers[0]].growth -= Bytes(value);
      }
    }
    RankVertices();
  }

  void GrantDonations(MayShare may_share) {
    llvm::DenseSet<Value> taken;
    for (int result = 0; result < std::ssize(granted_); ++result) {
      const std::optional<int> index = DonorOf(function_, result);
      if (!index) continue;
      const Value donor = function_.getArgument(*index);
      const Value value = StorageOf(return_->getOperand(result));
      if (taken.contains(donor) || taken.contains(value)) continue;
      if (BytesOf(value) == 0 || BytesOf(value) != BytesOf(donor)) continue;
      if (value != donor) {
        if (!value.getDefiningOp<FusionOp>()) continue;
        const int writer = vertex_of_.lookup(value.getDefiningOp());
        if (vertices_[writer].precedes_commit ||
            !may_share(FirstWriteFor(value), donor)) {
          continue;
        }
        vertices_[writer].precedes_read = false;
        if (last_barrier_ != kNone) AddEdge(last_barrier_, writer, result);
        for (int reader : storages_[donor].readers) {
          if (reader != writer) AddEdge(reader, writer, result);
        }
      }
      granted_[result] = true;
      taken.insert(donor);
      taken.insert(value);
    }
  }

  // An update waits for every check and collective. If other work waits for the
  // update in turn, they inherit its place in the order. Otherwise all the work
  // in between would run ahead, and hold its results.
  void HurryBarriers() {
    int first = INT_MAX;
    for (const Vertex& vertex : vertices_) {
      const auto is_true = [](const Edge& x) { return x.donation == kNone; };
      if (!llvm::all_of(vertex.predecessors, is_true) &&
          llvm::any_of(vertex.successors, is_true)) {
        first = std::min(first, vertex.rank);
      }
    }
    for (Vertex& vertex : vertices_)
      vertex.hurried_rank =
          vertex.precedes_commit ? std::min(vertex.rank, first) : vertex.rank;
  }

  void Reorder() {
    const int count = static_cast<int>(vertices_.size());
    for (int index = 0; index < count; ++index) Enqueue(index);
    for (int first = 0; first < count;) {
      if (vertices_[first].placed) {
        ++first;
      } else if (ready_.empty()) {
        BreakCycle(first);
      } else {
        const int next = std::get<4>(ready_.top());
        ready_.pop();
        if (!vertices_[next].placed) Place(next);
      }
    }
  }

  void RemoveDeclinedDonors() {
    llvm::SmallVector<mlir::DictionaryAttr> attributes;
    function_.getAllResultAttrs(attributes);
    bool changed = false;
    for (auto [dictionary, granted] : llvm::zip(attributes, granted_)) {
      if (granted || !dictionary || !dictionary.contains(kDonorAttr)) continue;
      mlir::NamedAttrList rest(dictionary);
      rest.erase(kDonorAttr);
      dictionary = rest.getDictionary(function_.getContext());
      changed = true;
    }
    if (changed) function_.setAllResultAttrs(attributes);
  }

 private:
  // A double, so that sums cannot overflow.
  static double Bytes(Value value) {
    return static_cast<double>(BytesOf(value));
  }

  // `value`, or the provisional write that has its memory before it.
  static mlir::OpResult FirstWriteFor(Value value) {
    const auto target_of = [](Operation* op) {
      return op->getNumOperands() > 0 ? op->getOperands().back().getDefiningOp()
                                      : nullptr;
    };
    Operation* undo = target_of(value.getDefiningOp());
    return undo != nullptr && undo->hasAttr(kUndoesAttr)
               ? target_of(undo)->getResult(0)
               : llvm::cast<mlir::OpResult>(value);
  }

  // Keeps a provisional write, its readers and its undoing between the same two
  // barriers.
  void AddEdgesOfProvisionalWrites(int index) {
    Operation* op = vertices_[index].op;
    if (IsBarrier(op)) {
      for (const int undo : std::exchange(undos_, {}))
        AddEdge(undo, index, kNone);
    } else if (op->hasAttr(kProvisionalAttr)) {
      if (last_barrier_ != kNone) AddEdge(last_barrier_, index, kNone);
    } else if (op->hasAttr(kUndoesAttr)) {
      undos_.push_back(index);
    }
    if (!op->hasAttr(kProvisionalAttr) && !op->hasAttr(kUndoesAttr)) return;
    for (int reader : storages_[StorageOf(op->getOperands().back())].readers) {
      if (reader != index) AddEdge(reader, index, kNone);
    }
  }

  void AddVertex(Operation* op) {
    const int index = static_cast<int>(vertices_.size());
    vertices_.push_back({.op = op, .precedes_read = PrecedesRead(op)});
    vertex_of_[op] = index;
    for (Value operand : op->getOperands()) {
      const Value value = StorageOf(operand);
      Storage& storage = storages_[value];
      if (!storage.readers.empty() && storage.readers.back() == index) continue;
      storage.readers.push_back(index);
      ++storage.readers_left;
      vertices_[index].reads.push_back(value);
      if (Operation* producer = value.getDefiningOp()) {
        AddEdge(vertex_of_.lookup(producer), index, kNone);
        vertices_[index].awaits_collective |= overlapping_.contains(producer);
      }
    }
    for (Value result : op->getResults()) storages_[result].temporary = true;
    if (MayOverlap(op)) overlapping_.insert(op);
    AddEdgesOfProvisionalWrites(index);
    if (IsBarrier(op)) {
      if (last_barrier_ != kNone) AddEdge(last_barrier_, index, kNone);
      last_barrier_ = index;
    }
  }

  void AddEdge(int from, int to, int donation) {
    vertices_[from].successors.push_back({to, donation});
    vertices_[to].predecessors.push_back({from, donation});
    ++vertices_[to].waiting;
  }

  void RankVertices() {
    for (int index = static_cast<int>(vertices_.size()) - 1; index >= 0;
         --index) {
      Vertex& vertex = vertices_[index];
      const bool sinks =
          vertex.predecessors.empty() && !vertex.successors.empty();
      vertex.rank = sinks ? 2 * vertex.successors[0].vertex - 1 : 2 * index;
      vertex.precedes_commit =
          index == last_barrier_ ||
          (vertex.precedes_read && vertex.op->getNumResults() > 1) ||
          llvm::any_of(vertex.successors, [&](const Edge& edge) {
            return vertices_[edge.vertex].precedes_commit ||
                   vertices_[edge.vertex].precedes_read;
          });
    }
  }

  bool Holds(const Edge& edge) const {
    return edge.donation == kNone || granted_[edge.donation];
  }

  // Queues a ready vertex. Called again when its growth falls, to move it up.
  void Enqueue(int index) {
    const Vertex& vertex = vertices_[index];
    if (vertex.waiting > 0) return;
    const bool urgent = vertex.growth <= 0 && !vertex.awaits_collective;
    ready_.emplace(!vertex.precedes_read, urgent ? -placed_count_ : 1,
                   vertex.hurried_rank, vertex.rank, index);
  }

  void Place(int index) {
    Vertex& vertex = vertices_[index];
    vertex.placed = true;
    ++placed_count_;
    MoveToEnd(vertex.op);
    for (Value value : vertex.reads) {
      Storage& storage = storages_[value];
      if (--storage.readers_left != 1 || !storage.temporary) continue;
      const int last = *llvm::find_if(storage.readers, [&](int reader) {
        return !vertices_[reader].placed;
      });
      vertices_[last].growth -= Bytes(value);
      Enqueue(last);
    }
    for (const Edge& edge : vertex.successors) {
      if (!Holds(edge)) continue;
      --vertices_[edge.vertex].waiting;
      Enqueue(edge.vertex);
    }
  }

  // Nothing is ready, so walking back from any vertex leads into a cycle.
  // Declines the smallest donation on that cycle.
  void BreakCycle(int index) {
    llvm::DenseMap<int, Edge> waits_for;
    while (!waits_for.contains(index)) {
      const Edge edge =
          *llvm::find_if(vertices_[index].predecessors, [&](const Edge& edge) {
            return Holds(edge) && !vertices_[edge.vertex].placed;
          });
      waits_for.try_emplace(index, edge);
      index = edge.vertex;
    }
    std::vector<std::tuple<int64_t, int, int>> donations;
    const int start = index;
    do {
      const Edge edge = waits_for.at(index);
      if (edge.donation != kNone) {
        donations.emplace_back(BytesOf(return_->getOperand(edge.donation)),
                               edge.donation, index);
      }
      index = edge.vertex;
    } while (index != start);

    const auto [bytes, donation, writer] = std::ranges::min(donations);
    granted_[donation] = false;
    for (const Edge& edge : vertices_[writer].predecessors) {
      if (edge.donation == donation && !vertices_[edge.vertex].placed) {
        --vertices_[writer].waiting;
      }
    }
    Enqueue(writer);
  }

  mlir::func::FuncOp function_;
  Operation* return_;
  llvm::SmallVector<bool> granted_;  // For each result.
  std::vector<Vertex> vertices_;
  llvm::DenseMap<Operation*, int> vertex_of_;
  llvm::DenseMap<Value, Storage> storages_;
  llvm::DenseSet<Operation*> overlapping_;
  int last_barrier_ = kNone;
  std::vector<int> undos_;  // Those after the last barrier.
  int placed_count_ = 0;
  // Side of the read point, urgency, both ranks and vertex, the least first.
  using Ready = std::tuple<bool, int, int, int, int>;
  std::priority_queue<Ready, std::vector<Ready>, std::greater<>> ready_;
};

}  // namespace

void Schedule(mlir::func::FuncOp function, const DeviceModel& device,
              MayShare may_share) {
  Scheduler scheduler(function);
  scheduler.GrantDonations(may_share);
  scheduler.HurryBarriers();
  scheduler.Reorder();
  scheduler.RemoveDeclinedDonors();
  if (device.launches_early) DeferUpdates(function);
}

void DeferUpdates(mlir::func::FuncOp function) {
  llvm::DenseMap<Operation*, llvm::SmallVector<Value, 4>> overwritten;
  for (auto [number, result] :
       llvm::enumerate(function.front().back().getOperands())) {
    const std::optional<int> donor = DonorOf(function, number);
    Operation* writer = StorageOf(result).getDefiningOp();
    if (donor && writer != nullptr)
      overwritten[writer].push_back(function.getArgument(*donor));
  }
  // What the ops that stay, from this one on, read and overwrite.
  llvm::DenseSet<Value> read, written;
  std::vector<Operation*> deferred;
  for (Operation& op : llvm::reverse(function.front().without_terminator())) {
    if (IsView(&op)) continue;
    const auto operands = llvm::map_range(op.getOperands(), StorageOf);
    if (overwritten.contains(&op) &&
        llvm::none_of(op.getResults(),
                      [&](Value x) { return read.contains(x); }) &&
        llvm::none_of(operands, [&](Value x) { return written.contains(x); })) {
      deferred.push_back(&op);
    } else {
      read.insert_range(operands);
      written.insert_range(overwritten.lookup(&op));
    }
  }
  for (Operation* op : llvm::reverse(deferred)) MoveToEnd(op);
}

}  // namespace tarry
