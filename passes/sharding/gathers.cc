#include "passes/sharding/gathers.h"

#include <algorithm>
#include <list>
#include <utility>
#include <variant>

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"

namespace tarry::sharding {
namespace {

using ::mlir::Operation;
using ::mlir::Value;

// The gathered values that a device keeps. The least recently used goes first.
class KeptValues {
 public:
  explicit KeptValues(int64_t capacity) : capacity_(capacity) {}

  // Returns whether `value` had been kept.
  bool Use(Value value, int64_t bytes) {
    if (const auto found = places_.find(value); found != places_.end()) {
      recent_.splice(recent_.begin(), recent_, found->second);
      return true;
    }
    places_[value] = recent_.emplace(recent_.begin(), value, bytes);
    for (bytes_ += bytes; bytes_ > capacity_ && recent_.size() > 1;
         recent_.pop_back()) {
      places_.erase(recent_.back().first);
      bytes_ -= recent_.back().second;
    }
    return false;
  }

 private:
  using List = std::list<std::pair<Value, int64_t>>;

  const int64_t capacity_;
  int64_t bytes_ = 0;
  List recent_;
  llvm::DenseMap<Value, List::iterator> places_;
};

class GatherScheduler {
 public:
  GatherScheduler(const Plan& plan, llvm::ArrayRef<Action> actions)
      : plan_(plan), actions_(actions) {
    for (Value argument : plan.body().getArguments()) NoteEarly(argument);
    for (Operation& op : plan.body().without_terminator()) Classify(&op);
  }

  GatherSchedule Run(GatherLimits limits) && {
    limits.bucket_bytes =
        BucketLimit(schedule_.distinct_bytes, limits.bucket_bytes);
    std::vector<Fetch> fetches = FindFetches(limits);
    if (limits.ahead_bytes > 0) Prefetch(fetches, limits.ahead_bytes);
    auto next = fetches.begin();
    for (const size_t time : llvm::seq(actions_.size() + 1)) {
      for (; next != fetches.end() && next->time == time; ++next) Emit(*next);
      Operation* op = ReaderAt(time);
      if (op) {
        for (Value operand : op->getOperands()) EmitViews(operand);
      }
      if (time == actions_.size()) break;
      if (std::holds_alternative<Bucket>(actions_[time]) ||
          (op && emitted_.insert(op).second))
        schedule_.actions.push_back(actions_[time]);
    }
    return std::move(schedule_);
  }

 private:
  struct Gathered {
    Transfer transfer;
    int64_t bytes = 0;
    int64_t fetches = 0;  // So far.
  };
  // Views of gathered values are made again after each gather.
  struct View {
    Value source;
    int64_t fetch = 0;  // The `fetches` of its source when it was last made.
  };
  // Values that are gathered together, before the action at `time`.
  struct Fetch {
    size_t time = 0;
    std::vector<Value> values;
    int64_t bytes = 0;
  };

  void NoteEarly(Value value) {
    early_.insert(value);
    const auto transfers = plan_.TransfersOf(value);
    if (transfers.size() != 1 || transfers[0].kind != Transfer::kAllGather)
      return;
    const auto bytes = static_cast<int64_t>(
        static_cast<double>(BytesOf(value)) *
        plan_.ShareOf(value, transfers[0].after, kBusiest));
    gathered_.insert({value, {transfers[0], bytes}});
    schedule_.distinct_bytes += bytes;
  }

  void Classify(Operation* op) {
    if (!llvm::isa<MovementLike, MapOp, PlaceOp>(op)) return;
    const Value result = op->getResult(0);
    const auto is_at_hand = [&](mlir::OpOperand& use) {
      return early_.contains(use.get()) &&
             (!plan_.Converts(use) || plan_.TransfersOf(use.get()).empty());
    };
    if (llvm::all_of(op->getOpOperands(), is_at_hand)) return NoteEarly(result);
    if (op->getNumOperands() != 1 || !plan_.TransfersOf(result).empty()) return;
    if (const Value source = SourceOf(op->getOpOperand(0)))
      views_[result] = {source};
  }

  // The gathered value that `use` reads, perhaps through views; or null.
  Value SourceOf(mlir::OpOperand& use) const {
    if (gathered_.contains(use.get()))
      return plan_.Converts(use) ? use.get() : nullptr;
    return views_.lookup(use.get()).source;
  }

  // The op at `time`, unless it is a view. The return follows all actions.
  Operation* ReaderAt(size_t time) const {
    if (time == actions_.size()) return plan_.body().getTerminator();
    const auto* op = std::get_if<Operation*>(&actions_[time]);
    return op && !views_.contains((*op)->getResult(0)) ? *op : nullptr;
  }

  std::vector<Fetch> FindFetches(GatherLimits limits) {
    KeptValues kept(std::max(limits.kept_bytes, limits.bucket_bytes));
    std::vector<Fetch> fetches;
    llvm::DenseSet<Value> seen;
    for (const size_t time : llvm::seq(actions_.size() + 1)) {
      Operation* op = ReaderAt(time);
      if (!op) continue;
      llvm::SmallSetVector<Value, 4> sources;
      for (mlir::OpOperand& use : op->getOpOperands()) {
        if (const Value source = SourceOf(use)) sources.insert(source);
      }
      for (const Value source : sources) {
        const int64_t bytes = gathered_.at(source).bytes;
        if (kept.Use(source, bytes)) continue;
        if (!seen.insert(source).second) schedule_.repeated_bytes += bytes;
        if (fetches.empty() ||
            fetches.back().bytes + bytes > limits.bucket_bytes)
          fetches.push_back({time});
        fetches.back().values.push_back(source);
        fetches.back().bytes += bytes;
      }
    }
    return fetches;
  }

  // Moves each fetch to where an earlier one is first needed.
  static void Prefetch(std::vector<Fetch>& fetches, int64_t ahead_bytes) {
    for (size_t late = fetches.size(); late-- > 1;) {
      size_t early = late - 1;
      for (int64_t bytes = fetches[late].bytes + fetches[early].bytes;
           early > 0 && bytes <= ahead_bytes; bytes += fetches[early].bytes)
        --early;
      fetches[late].time = fetches[early].time;
    }
  }

  void Emit(const Fetch& fetch) {
    std::vector<Bucket> buckets;
    for (const Value value : fetch.values) {
      EmitProducers(value);
      auto bucket = llvm::find_if(buckets, [&](const Bucket& bucket) {
        const Value other = bucket.values.front();
        return ElementOf(other) == ElementOf(value) &&
               gathered_.at(other).transfer.Matches(
                   gathered_.at(value).transfer);
      });
      (bucket == buckets.end() ? buckets.emplace_back() : *bucket)
          .values.push_back(value);
      ++gathered_.find(value)->second.fetches;
    }
    llvm::append_range(schedule_.actions, buckets);
  }

  // Runs the ops that make `value` now, if they have yet to run.
  void EmitProducers(Value value) {
    llvm::SmallVector<Operation*> ops;
    for (llvm::SmallVector<Value> needed = {value}; !needed.empty();) {
      Operation* op = needed.pop_back_val().getDefiningOp();
      if (!op || !emitted_.insert(op).second) continue;
      ops.push_back(op);
      llvm::append_range(needed, op->getOperands());
    }
    llvm::sort(
        ops, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
    llvm::append_range(schedule_.actions, ops);
  }

  // Makes `value` from the latest gather, if it is a view of a gathered value.
  void EmitViews(Value value) {
    llvm::SmallVector<Operation*> stale;
    for (auto view = views_.find(value); view != views_.end();
         view = views_.find(stale.back()->getOperand(0))) {
      const int64_t latest = gathered_.at(view->second.source).fetches;
      if (std::exchange(view->second.fetch, latest) == latest) break;
      stale.push_back(view->first.getDefiningOp());
    }
    llvm::append_range(schedule_.actions, llvm::reverse(stale));
  }

  const Plan& plan_;
  const llvm::ArrayRef<Action> actions_;
  // The values that can be made at any time, with no collective.
  llvm::DenseSet<Value> early_;
  llvm::DenseMap<Value, Gathered> gathered_;
  llvm::DenseMap<Value, View> views_;
  llvm::DenseSet<Operation*> emitted_;
  GatherSchedule schedule_;
};

}  // namespace

GatherSchedule ScheduleGathers(const Plan& plan, llvm::ArrayRef<Action> actions,
                               GatherLimits limits) {
  return GatherScheduler(plan, actions).Run(limits);
}

}  // namespace tarry::sharding
