// Undoes the writes in place that an eager program would never have reached.
//
// An eager program raises at the faulty call. A lazy one records on, and may
// update its weights several times before the fault is found. So once a fault
// would spoil a tensor, the writes that its thread has made since the faulty
// call are undone:
//
//     total += 1                   kept: it comes before the fault
//     loss = f(weights, label)     fails
//     count += 1                   undone
//     weights -= gradient(loss)    undone
//
// Another thread's writes are kept, until that thread too would spoil a tensor.

#ifndef TARRY_FRONTEND_EXECUTE_ROLLBACK_H_
#define TARRY_FRONTEND_EXECUTE_ROLLBACK_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frontend/record/tape.h"

namespace tarry::frontend {

// The calls that end a training step, such as those of an optimizer.
struct Update {
  bool Covers(ProgramPoint point) const {
    return point.thread == thread && begin <= point.position &&
           point.position <= end;
  }

  int64_t begin = 0, end = 0;  // Positions, both included.
  ThreadId thread = 0;
};

// Those that a failure could still undo.
using OpenUpdates = std::span<const Update>;

// Lasts from the tape that began it until its fault is reported. Meanwhile the
// storages that it will restore read as the fault, so it cannot pass unnoticed.
class Rollback {
 public:
  // The first call of one thread whose writes are undone, and why they are.
  struct Start {
    ProgramPoint point;
    std::shared_ptr<Fault> fault;
  };

  // The starts that the faults on `tape` call for.
  static std::vector<Start> StartsIn(const Tape& tape, OpenUpdates updates);

  // Takes over the writes of `tape` that are to be undone, and returns whether
  // there were any. The faults of `tape` must have been spread.
  bool Revoke(Tape& tape, OpenUpdates updates);
  // Gives the storages their earlier values back.
  void Restore();
  // Whether memory ran out only for tensors that the program has since deleted,
  // such as those of a model that it gave up. Nothing is then left to undo.
  bool IsObsolete() const;

  // One for each thread that is affected. Not empty after the first `Revoke`.
  const std::vector<Start>& starts() const { return starts_; }
  // Null for a thread that is not affected.
  const Start* StartOf(ThreadId thread) const;
  // This thread's fault, or else the first.
  const std::shared_ptr<Fault>& fault() const;

 private:
  void Extend(Start start);
  bool RevokeWrites(Tape& tape, OpenUpdates updates);

  std::vector<Start> starts_;
  // The position of each storage's earliest write that is undone.
  absl::flat_hash_map<std::shared_ptr<Storage>, int64_t> storages_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_ROLLBACK_H_
