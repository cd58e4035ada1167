#include "passes/sharding/bucketing.h"

#include <algorithm>
#include <utility>

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/cost.h"

namespace tarry::sharding {
namespace {

// Caps bucket size, so that even a small network sends most gradients early.
constexpr int64_t kBucketsInAGraph = 8;
constexpr int64_t kSmallestLimit = 1 << 20;

bool NeedsAllReduce(const Plan& plan, mlir::Value value) {
  if (!plan.yielded.lookup(value).partial) return false;
  const auto transfers = plan.TransfersOf(value);
  return !transfers.empty() && transfers[0].kind == Transfer::kAllReduce;
}

// Partial values collect in open buckets, and the ops that need them are held
// back. A bucket is sent when it is full, and its readers stay held, so that
// the all-reduce overlaps other work. When a split contraction or a partial op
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
      if (NeedsAllReduce(plan_, result)) Collect(result);
    }
  }

  bool IsBlocked(mlir::Operation* op) const {
    return llvm::any_of(op->getOpOperands(), [&](mlir::OpOperand& use) {
      return held_values_.contains(use.get()) ||
             (collected_.contains(use.get()) && plan_.Converts(use));
    });
  }

  Bucket& OpenBucketFor(mlir::Value value) {
    const Distribution from = plan_.yielded.lookup(value);
    const mlir::Type element = Widened(ElementOf(value));
    for (Bucket& bucket : open_) {
      if (bucket.combiner == from.partial && bucket.element == element &&
          bucket.axes == from.partial_axes)
        return bucket;
    }
    return open_.emplace_back(*from.partial, element, from.partial_axes);
  }

  void Collect(mlir::Value value) {
    Bucket& bucket = OpenBucketFor(value);
    const int64_t bytes = PartialBytes(value);
    if (bucket.bytes + bytes > byte_limit_) Send(bucket);
    bucket.values.push_back(value);
    bucket.bytes += bytes;
    collected_.insert(value);
    if (bucket.bytes >= byte_limit_) Send(bucket);
  }

  // Moves the `chosen` values out of `bucket` into a new all-reduce.
  void Send(
      Bucket& bucket, llvm::function_ref<bool(mlir::Value)> chosen =
                          [](mlir::Value) { return true; }) {
    Bucket sent = {bucket.combiner, bucket.element, bucket.axes};
    for (mlir::Value value : std::exchange(bucket.values, {})) {
      const bool goes = chosen(value);
      (goes ? sent : bucket).values.push_back(value);
      if (goes) sent.bytes += PartialBytes(value);
    }
    bucket.bytes -= sent.bytes;
    if (!sent.values.empty()) actions_.emplace_back(std::move(sent));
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
    for (Bucket& bucket : open_) {
      Send(bucket, [&](mlir::Value value) {
        const bool goes =
            awaited.contains(value) || PartialBytes(value) < kSmallBytes;
        if (goes) collected_.erase(value);
        return goes;
      });
    }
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
  std::vector<Bucket> open_;
  llvm::DenseSet<mlir::Value> collected_;  // In `open_`, or under way.
  std::vector<mlir::Operation*> held_;
  llvm::DenseSet<mlir::Value> held_values_;
};

}  // namespace

std::vector<Action> BucketAllReduces(const Plan& plan, int64_t byte_limit) {
  int64_t total = 0;
  for (mlir::Operation& op : plan.body().without_terminator()) {
    for (mlir::Value result : op.getResults()) {
      if (NeedsAllReduce(plan, result)) total += PartialBytes(result);
    }
  }
  const int64_t share = std::max(total / kBucketsInAGraph, kSmallestLimit);
  return Bucketer(plan, std::min(byte_limit, share)).Run();
}

}  // namespace tarry::sharding
