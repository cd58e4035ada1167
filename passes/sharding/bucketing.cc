#include "passes/sharding/bucketing.h"

#include <algorithm>
#include <utility>

#include "ir/iteration_space.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::sharding {
namespace {

// A value below this goes along with any all-reduce, at no cost to speak of.
constexpr int64_t kSmallBytes = 32 << 10;
// So that most of a small network's gradients too are sent before the end.
constexpr int64_t kBucketsInAGraph = 8;
constexpr int64_t kSmallestLimit = 1 << 20;

int64_t PartialBytes(mlir::Value value) {
  return CountOf(value) * BytesOf(PartialElement(ElementOf(value)));
}

bool NeedsAllReduce(const Plan& plan, mlir::Value value) {
  return llvm::any_of(value.getUses(), [&](mlir::OpOperand& use) {
    return plan.NeedsAllReduce(use);
  });
}

// Partial values collect in open buckets, and the ops that need them are held
// back. A bucket of large values goes out when it is full, and its readers stay
// held, so that it travels while the work goes on. When the devices' real work
// cannot go on, the values that it needs go out, with all the small ones. So no
// member of a bucket depends on another, and independent stretches of a program
// are not interleaved at a cost in memory.
class Bucketer {
 public:
  Bucketer(const Plan& plan, int64_t byte_limit)
      : plan_(plan), byte_limit_(byte_limit) {}

  std::vector<Step> Run() && {
    for (mlir::Operation& op : plan_.body().without_terminator()) Add(&op);
    Release(llvm::DenseSet<mlir::Value>(collected_));
    return std::move(steps_);
  }

 private:
  void Add(mlir::Operation* op) {
    const mlir::Value result = op->getResult(0);
    const std::optional<Combiner> partial =
        plan_.yielded.lookup(result).partial;
    if (IsBlocked(op)) {
      if (!partial && !(DotFlops(op) > 0 && plan_.IsSplit(op))) {
        return Hold(op);
      }
      Release(AwaitedBy(op));
    }
    steps_.emplace_back(op);
    if (partial && NeedsAllReduce(plan_, result)) Collect(result, *partial);
  }

  bool IsBlocked(mlir::Operation* op) const {
    return llvm::any_of(op->getOpOperands(), [&](mlir::OpOperand& use) {
      return held_values_.contains(use.get()) ||
             (collected_.contains(use.get()) && plan_.NeedsAllReduce(use));
    });
  }

  Bucket& OpenBucket(Combiner combiner, mlir::Type element) {
    for (Bucket& bucket : open_) {
      if (bucket.combiner == combiner && bucket.element == element) {
        return bucket;
      }
    }
    return open_.emplace_back(combiner, element);
  }

  void Collect(mlir::Value value, Combiner combiner) {
    Bucket& bucket = OpenBucket(combiner, PartialElement(ElementOf(value)));
    const int64_t bytes = PartialBytes(value);
    if (bucket.bytes + bytes > byte_limit_) Send(bucket);
    bucket.values.push_back(value);
    bucket.bytes += bytes;
    collected_.insert(value);
    if (bucket.bytes >= byte_limit_) Send(bucket);
  }

  // Takes the `chosen` values out of `bucket`, as a step.
  void Send(
      Bucket& bucket, llvm::function_ref<bool(mlir::Value)> chosen =
                          [](mlir::Value) { return true; }) {
    Bucket sent = {bucket.combiner, bucket.element};
    for (mlir::Value value : std::exchange(bucket.values, {})) {
      const bool goes = chosen(value);
      (goes ? sent : bucket).values.push_back(value);
      if (goes) sent.bytes += PartialBytes(value);
    }
    bucket.bytes -= sent.bytes;
    if (!sent.values.empty()) steps_.emplace_back(std::move(sent));
  }

  // Covers the collected values that `op` needs, through held ops or not.
  llvm::DenseSet<mlir::Value> AwaitedBy(mlir::Operation* op) const {
    llvm::DenseSet<mlir::Value> awaited(op->operand_begin(), op->operand_end());
    for (mlir::Operation* held : llvm::reverse(held_)) {
      if (!awaited.contains(held->getResult(0))) continue;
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
        steps_.emplace_back(op);
      }
    }
  }

  void Hold(mlir::Operation* op) {
    held_.push_back(op);
    held_values_.insert(op->getResult(0));
  }

  const Plan& plan_;
  const int64_t byte_limit_;
  std::vector<Step> steps_;
  std::vector<Bucket> open_;
  llvm::DenseSet<mlir::Value> collected_;  // In `open_`, or under way.
  std::vector<mlir::Operation*> held_;
  llvm::DenseSet<mlir::Value> held_values_;
};

}  // namespace

std::vector<Step> BucketAllReduces(const Plan& plan, int64_t byte_limit) {
  int64_t total = 0;
  for (mlir::Operation& op : plan.body().without_terminator()) {
    const mlir::Value result = op.getResult(0);
    if (NeedsAllReduce(plan, result)) total += PartialBytes(result);
  }
  const int64_t share = std::max(total / kBucketsInAGraph, kSmallestLimit);
  return Bucketer(plan, std::min(byte_limit, share)).Run();
}

}  // namespace tarry::sharding
