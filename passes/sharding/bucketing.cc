#include "passes/sharding/bucketing.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/cost.h"

namespace tarry::sharding {
namespace {

// Caps bucket size, so that even a small network sends most gradients early.
constexpr int64_t kBucketsInAGraph = 8;
constexpr int64_t kSmallestLimit = 1 << 20;

bool NeedsReduction(const Plan& plan, mlir::Value value) {
  return plan.yielded.lookup(value).partial && !plan.TransfersOf(value).empty();
}

// Partial values that have yet to be sent.
struct OpenBucket {
  Combiner combiner;
  mlir::Type element;  // Widened.
  llvm::SmallVector<Transfer, 2> reductions;
  std::vector<mlir::Value> values;
  int64_t bytes = 0;
};

// Partial values collect in open buckets, and the ops that need them are held
// back. A bucket is sent when it is full, and its readers stay held, so that
// the collective overlaps other work. When a split contraction or a partial op
// is blocked, the values that it needs are sent, with all the small ones. So no
// member of a bucket depends on another, and independent parts of a program are
// not interleaved at a cost in memory.
class Bucketer {
 public:
  Bucketer(const Plan& plan, int64_t byte_limit)
      : plan_(plan), byte_limit_(byte_limit) {}

  std::vector<Action> Run() && {
    for (mlir::Operation& op : plan_.body().without_terminator()) Add(&op);
    Release(llvm::DenseSet<mlir::Value>(collected_));
    return std::move(actions_);
  }

 private:
  void Add(mlir::Operation* op) {
    const bool partial =
        plan_.yielded.lookup(op->getResult(0)).partial.has_value();
    if (IsBlocked(op)) {
      if (!partial && !(FlopsOf(op) > 0 && plan_.IsSplit(op))) {
        return Hold(op);
      }
      Release(AwaitedBy(op));
    }
    actions_.emplace_back(op);
    for (mlir::Value result : op->getResults()) {
      if (NeedsReduction(plan_, result)) Collect(result);
    }
  }

  bool IsBlocked(mlir::Operation* op) const {
    return llvm::any_of(op->getOpOperands(), [&](mlir::OpOperand& use) {
      return held_values_.contains(use.get()) ||
             (collected_.contains(use.get()) && plan_.Converts(use));
    });
  }

  OpenBucket& OpenBucketFor(mlir::Value value) {
    const Combiner combiner = *plan_.yielded.lookup(value).partial;
    const mlir::Type element = Widened(ElementOf(value));
    llvm::SmallVector<Transfer, 2> reductions = plan_.TransfersOf(value);
    llvm::erase_if(reductions, std::not_fn(&Transfer::reduces));
    for (OpenBucket& bucket : open_) {
      if (bucket.combiner == combiner && bucket.element == element &&
          std::ranges::equal(bucket.reductions, reductions, &Transfer::Matches))
        return bucket;
    }
    return open_.emplace_back(combiner, element, std::move(reductions));
  }

  void Collect(mlir::Value value) {
    OpenBucket& bucket = OpenBucketFor(value);
    const int64_t bytes = PartialBytes(value);
    if (bucket.bytes + bytes > byte_limit_) Send(bucket);
    bucket.values.push_back(value);
    bucket.bytes += bytes;
    collected_.insert(value);
    if (bucket.bytes >= byte_limit_) Send(bucket);
  }

  // Moves the `chosen` values out of `bucket` into a new collective.
  void Send(
      OpenBucket& bucket, llvm::function_ref<bool(mlir::Value)> chosen =
                              [](mlir::Value) { return true; }) {
    Bucket sent;
    for (mlir::Value value : std::exchange(bucket.values, {})) {
      const bool goes = chosen(value);
      (goes ? sent.values : bucket.values).push_back(value);
      if (goes) bucket.bytes -= PartialBytes(value);
    }
    if (sent.values.empty()) return;
    SendSecondStage();
    if (bucket.reductions.size() > 1) second_stage_ = {1, sent.values};
    actions_.emplace_back(std::move(sent));
  }

  void SendSecondStage() {
    if (!second_stage_.values.empty())
      actions_.emplace_back(std::exchange(second_stage_, {}));
  }

  // The values that `op` needs, directly or through held ops.
  llvm::DenseSet<mlir::Value> AwaitedBy(mlir::Operation* op) const {
    llvm::DenseSet<mlir::Value> awaited(op->operand_begin(), op->operand_end());
    for (mlir::Operation* held : llvm::reverse(held_)) {
      if (llvm::none_of(held->getResults(),
                        [&](mlir::Value x) { return awaited.contains(x); }))
        continue;
      awaited.insert(held->operand_begin(), held->operand_end());
    }
    return awaited;
  }

  void Release(const llvm::DenseSet<mlir::Value>& awaited) {
    const bool must_send = llvm::any_of(open_, [&](const OpenBucket& bucket) {
      return llvm::any_of(bucket.values, [&](mlir::Value value) {
        return awaited.contains(value);
      });
    });
    for (OpenBucket& bucket : open_) {
      Send(bucket, [&](mlir::Value value) {
        const bool goes = awaited.contains(value) ||
                          (must_send && PartialBytes(value) < kSmallBytes);
        if (goes) collected_.erase(value);
        return goes;
      });
    }
    SendSecondStage();
    for (mlir::Value value : awaited) collected_.erase(value);
    held_values_.clear();
    for (mlir::Operation* op : std::exchange(held_, {})) {
      if (IsBlocked(op)) {
        Hold(op);
      } else {
        actions_.emplace_back(op);
      }
    }
  }

  void Hold(mlir::Operation* op) {
    held_.push_back(op);
    held_values_.insert_range(op->getResults());
  }

  const Plan& plan_;
  const int64_t byte_limit_;
  std::vector<Action> actions_;
  std::vector<OpenBucket> open_;
  // The exchange between hosts that follows the latest reduce-scatter. It waits
  // for the next bucket, so that the reduce-scatter overlaps other work.
  Bucket second_stage_;
  llvm::DenseSet<mlir::Value> collected_;  // In `open_`, or under way.
  std::vector<mlir::Operation*> held_;
  llvm::DenseSet<mlir::Value> held_values_;
};

}  // namespace

int64_t BucketLimit(int64_t total_bytes, int64_t most_bytes) {
  return std::min(most_bytes,
                  std::max(total_bytes / kBucketsInAGraph, kSmallestLimit));
}

std::vector<Action> BucketReductions(const Plan& plan, int64_t byte_limit) {
  int64_t total = 0;
  for (mlir::Operation& op : plan.body().without_terminator()) {
    for (mlir::Value result : op.getResults()) {
      if (NeedsReduction(plan, result)) total += PartialBytes(result);
    }
  }
  return Bucketer(plan, BucketLimit(total, byte_limit)).Run();
}

}  // namespace tarry::sharding
