// When to cut a tape that nobody has asked to run.

#ifndef TARRY_FRONTEND_EXECUTE_CUT_POLICY_H_
#define TARRY_FRONTEND_EXECUTE_CUT_POLICY_H_

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/record/function.h"
#include "frontend/record/tape.h"
#include "frontend/record/types.h"
#include "support/lru_cache.h"

namespace tarry::frontend {

// Decides from the stream of calls alone, never from timing or free memory, and
// prefers points that a loop comes back to, so that its tapes are equal.
class CutPolicy {
 public:
  // Longer than a training step usually is.
  static constexpr int64_t kLongestTape = 8192;
  // A tape may be this many times as long if it is part of a step whose state
  // may have to be split. Such a step needs least memory if it is planned
  // whole.
  static constexpr int64_t kStretch = 8;

  // `bytes` is what a device has in all. A graph runs on `devices`.
  void SetMemory(int64_t bytes, int64_t devices);

  // When on, where a step is cut does not depend on earlier steps.
  void SetDeterministic(bool on) { deterministic_ = on; }

  bool CutBeforeCall(const Function& function, const Tape& tape) {
    // Shifts out all but the last 32 calls.
    recent_calls_ = (recent_calls_ << 2) + function.fingerprint.first;
    const int64_t tape_size = tape.size();
    const bool cut =
        (in_long_run_ || tape_size >= kLongestTape) && IsCutPoint(tape);
    if (!postponed_until_) return cut;
    if (tape_size < *postponed_until_) return false;
    postponed_until_.reset();
    return true;
  }
  bool CutBeforeUpload(const Type& type, const Tape& tape);
  bool CutAfterRound();

  // Overrides `CutBeforeCall` once: it cuts at `tape_size`, and no earlier.
  void PostponeUntil(std::optional<int64_t> tape_size) {
    postponed_until_ = tape_size;
  }

  // Follows every cut.
  void NoteCut(CutReason reason);
  void NoteUpload(const Type& type, int64_t tape_size);

 private:
  // Uploads of one type with work between them: the batches of a loop.
  struct Batches {
    int64_t count = 0;
    int64_t tape_size = 0;  // At the latest such upload.
  };

  static constexpr size_t kMaxCutPoints = 4096;

  bool IsCutPoint(const Tape& tape);
  // Whether `tape` has reached `size`, or `kStretch` times that if it may.
  bool HasReached(const Tape& tape, int64_t size);

  uint64_t recent_calls_ = 0;  // A rolling hash.
  // The values of `recent_calls_` at which a tape was cut for its length.
  std::optional<LruCache<uint64_t, bool>> cut_points_{kMaxCutPoints};
  std::optional<int64_t> postponed_until_;
  bool in_long_run_ = false;
  bool deterministic_ = false;
  // Decided once for each tape, when it would first be cut for its length.
  std::optional<bool> is_stretched_;
  // With more weights than this, a step's state may have to be split.
  std::optional<int64_t> most_weight_bytes_;

  absl::flat_hash_map<Fingerprint, Batches> batches_;
  int64_t uploaded_bytes_ = 0;
  int64_t most_uploaded_bytes_ = int64_t{256} << 20;
  int64_t rounds_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_CUT_POLICY_H_
