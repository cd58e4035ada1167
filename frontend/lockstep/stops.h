// Where the processes stand, and what each of them should therefore do. All
// reach the same conclusions, since they draw them from the same stops.

#ifndef TARRY_FRONTEND_LOCKSTEP_STOPS_H_
#define TARRY_FRONTEND_LOCKSTEP_STOPS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frontend/journal.h"
#include "frontend/lockstep/lineage.h"
#include "frontend/lockstep/stop.pb.h"
#include "frontend/tape.h"

namespace tarry::frontend::lockstep {

Stop StopAt(const CutSite& site, const Tape& tape);

enum class Move : uint8_t {
  kTogether,
  kRepeat,   // Another process has to move first.
  kCollect,  // All hand over their parts of a tensor.
  kAlone,    // Do without the others.
  kAhead,    // The same, but they may come by later, and must then do likewise.
  kPostpone,  // They will cut a little further on.
  kMismatch,
};

// Adds `stop` to the lists of `path`, if `move` leaves it without the others.
void NoteMove(const Stop& stop, Move move, Stop& path);

class Stops {
 public:
  // One for each process, or a single one that is true of them all.
  explicit Stops(std::vector<Stop> stops);

  const Stop& of(int process) const {
    return stops_[stops_.size() == 1 ? 0 : process];
  }
  bool has_absence() const;
  // Whether all have the very same values, and would make one graph of them.
  bool alike() const;

  Move MoveOf(int process) const;
  // For `Move::kCollect`: whose wish is served.
  int collector() const;
  // For `Move::kPostpone`: about how many values the process is behind.
  int64_t LagOf(int process) const;

  // How many values of this name every tape has.
  int Shared(Name name) const;
  bool AllTake(Name argument) const;

 private:
  bool AreTogether() const;
  // How another process has left `stop` by itself, or else `Move::kRepeat`.
  Move PrecedentFor(const Stop& stop) const;
  // Whether it may be its process's own affair, among these stops.
  bool CanYield(const Stop& stop) const;
  // Its values but for those that it alone has, and has read.
  int64_t ProgressOf(const Stop& stop) const;
  bool IsMostlyShared(const Stop& stop) const;

  std::vector<Stop> stops_;
  absl::flat_hash_map<Name, int> shared_;
};

// What a process at `stop` does that not all do, as the end of a sentence about
// it. `wanted` are the values of `tape` that it needs.
std::string Explain(const Stop& stop, const Stops& stops, const Tape* tape,
                    std::span<Value* const> wanted);

}  // namespace tarry::frontend::lockstep

#endif  // TARRY_FRONTEND_LOCKSTEP_STOPS_H_
