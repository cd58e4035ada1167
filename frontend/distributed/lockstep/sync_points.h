// Decides what each process does next, given the sync points at which all have
// stopped. Every process sees the same points, so all decide alike.

#ifndef TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_SYNC_POINTS_H_
#define TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_SYNC_POINTS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/distributed/lockstep/messages.pb.h"
#include "frontend/distributed/lockstep/value_hash.h"
#include "frontend/record/tape.h"

namespace tarry::frontend::lockstep {

SyncPoint SyncPointAt(const CutSite& site, const Tape& tape);

enum class Decision : uint8_t {
  kTogether,  // All run one graph.
  kWait,      // Another process has to act first.
  kGather,    // All send their shards of a tensor.
  kAlone,     // Go on without the others.
  kAhead,     // Go on alone. If the others come here later, they do the same.
  kPostpone,  // Do not cut yet: the others will cut a little later.
  kMismatch,  // The programs have diverged.
};

// Adds `point` to `history` if `decision` leaves that point without the others.
void NoteDecision(const SyncPoint& point, Decision decision,
                  SyncPoint& history);

class SyncPoints {
 public:
  // One for each process, or a single one if all are equal.
  explicit SyncPoints(std::vector<SyncPoint> points);

  const SyncPoint& of(int process) const {
    return points_[points_.size() == 1 ? 0 : process];
  }
  // How many of the points are of `kind`.
  int64_t CountOf(SyncPoint::Kind kind) const;
  // Whether all have the very same values, and would make one graph of them.
  bool identical() const;

  Decision DecisionFor(int process) const;
  // For `Decision::kGather`: the process whose request is served.
  int gatherer() const;
  // For `Decision::kPostpone`: about how many values the process is behind.
  int64_t LagOf(int process) const;

  // How many values with this hash every tape has.
  int Shared(ValueHash hash) const;
  // Whether every tape reads a value with this hash that it does not compute.
  bool AllTake(ValueHash argument) const;

 private:
  bool AreTogether() const;
  // The decision with which another process has already left `point` alone, or
  // else `Decision::kWait`.
  Decision PrecedentFor(const SyncPoint& point) const;
  // Whether `point` may concern only its own process.
  bool MayBeLocal(const SyncPoint& point) const;
  // The number of values at `point`, not counting those that were read locally
  // and that some process lacks.
  int64_t ProgressOf(const SyncPoint& point) const;
  bool IsMostlyShared(const SyncPoint& point) const;

  std::vector<SyncPoint> points_;
  absl::flat_hash_map<ValueHash, int> shared_;
};

// What a process at `point` does that not all do, as the end of a sentence
// about it. `wanted` are the values of `tape` that it needs.
std::string Explain(const SyncPoint& point, const SyncPoints& points,
                    const Tape* tape, std::span<Value* const> wanted);

}  // namespace tarry::frontend::lockstep

#endif  // TARRY_FRONTEND_DISTRIBUTED_LOCKSTEP_SYNC_POINTS_H_
