// When to cut a tape that nobody has asked to run.

#ifndef TARRY_FRONTEND_CUT_POLICY_H_
#define TARRY_FRONTEND_CUT_POLICY_H_

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frontend/function.h"
#include "frontend/journal.h"
#include "frontend/types.h"

namespace tarry::frontend {

// Decides from the stream of calls alone, never from timing or free memory, and
// prefers points that a loop comes back to, so that its pieces are equal.
class CutPolicy {
 public:
  // Longer than a training step usually is.
  static constexpr int64_t kLongestTape = 8192;

  // The bytes that a device has in all.
  void SetMemory(int64_t bytes);

  // If so, where a step is cut does not depend on earlier steps.
  void SetDeterministic(bool on) { deterministic_ = on; }

  bool CutBeforeCall(const Function& function, int64_t tape_size);
  bool CutBeforeUpload(const Type& type, int64_t tape_size);
  bool CutAfterRound();

  // Follows every cut.
  void NoteCut(CutReason reason);
  void NoteUpload(const Type& type, int64_t tape_size);

 private:
  // Uploads of one type with work between them: the batches of a loop.
  struct Batches {
    int64_t count = 0;
    int64_t tape_size = 0;  // At the latest.
  };

  uint64_t recent_calls_ = 0;  // A rolling hash.
  // Its values where a tape has been cut for being too long.
  absl::flat_hash_set<uint64_t> anchors_;
  bool in_long_run_ = false;
  bool deterministic_ = false;

  absl::flat_hash_map<Fingerprint, Batches> batches_;
  int64_t uploaded_bytes_ = 0;
  int64_t most_uploaded_bytes_ = int64_t{256} << 20;
  int64_t rounds_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_CUT_POLICY_H_
