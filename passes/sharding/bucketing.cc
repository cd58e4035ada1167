#include "passes/sharding/bucketing.h"

#include <utility>

#include "ir/iteration_space.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

namespace tarry::sharding {
namespace {

// Partial values collect in open buckets, and the ops that need them are held
// back. The buckets go out when one is full, or when the devices' real work
// cannot go on without them. So no member of a bucket depends on another, and
// independent stretches of a program are not interleaved at a cost in memory.
class Bucketer {
 public:
  Bucketer(const Plan& plan, int64_t byte_limit)
      : plan_(plan), byte_limit_(byte_limit) {}

  std::vector<Step> Run() && {
    for (mlir::Operation& op : plan_.body().without_terminator()) Add(&op);
    Flush();
    return std::move(steps_);
  }

 private:
  void Add(mlir::Operation* op) {
    const mlir::Value result = op->getResult(0);
    const std::optional<Combiner> partial =
        plan_.yielded.lookup(result).partial;
    if (IsBlocked(op)) {
      if (!partial && !(DotFlops(op) > 0 && plan_.IsSplit(op))) {
        held_.push_back(op);
        held_values_.insert(result);
        return;
      }
      Flush();
    }
    steps_.emplace_back(op);
    if (partial && llvm::any_of(result.getUses(), [&](mlir::OpOperand& use) {
          return plan_.NeedsAllReduce(use);
        })) {
      Collect(result, *partial);
    }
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
    const mlir::Type element = PartialElement(ElementOf(value));
    const int64_t bytes = CountOf(value) * BytesOf(element);
    if (OpenBucket(combiner, element).bytes + bytes > byte_limit_) Flush();
    Bucket& bucket = OpenBucket(combiner, element);
    bucket.values.push_back(value);
    bucket.bytes += bytes;
    collected_.insert(value);
    if (bucket.bytes >= byte_limit_) Flush();
  }

  void Flush() {
    for (Bucket& bucket : std::exchange(open_, {})) {
      if (!bucket.values.empty()) steps_.emplace_back(std::move(bucket));
    }
    llvm::append_range(steps_, std::exchange(held_, {}));
    collected_.clear();
    held_values_.clear();
  }

  const Plan& plan_;
  const int64_t byte_limit_;
  std::vector<Step> steps_;
  std::vector<Bucket> open_;
  llvm::DenseSet<mlir::Value> collected_;  // The values in `open_`.
  std::vector<mlir::Operation*> held_;
  llvm::DenseSet<mlir::Value> held_values_;
};

}  // namespace

std::vector<Step> BucketAllReduces(const Plan& plan, int64_t byte_limit) {
  return Bucketer(plan, byte_limit).Run();
}

}  // namespace tarry::sharding
