// When to cut a tape that nobody has asked to run.

#ifndef TARRY_FRONTEND_EXECUTE_CUT_POLICY_H_
#define TARRY_FRONTEND_EXECUTE_CUT_POLICY_H_

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/record/function.h"
#include "frontend/record/types.h"
#include "support/lru_cache.h"

namespace tarry::frontend {

// Decides from the stream of calls alone, never from timing or free memory, and
// prefers points that a loop comes back to, so that its tapes are equal.
class CutPolicy {
 public:
  // Longer than a training step usually is.
  static constexpr int64_t kLongestTape = 8192;

  // The bytes that a device has in all.
  void SetMemory(int64_t bytes);

  // When on, where a step is cut does not depend on earlier steps.
  void SetDeterministic(bool on) { deterministic_ = on; }

  bool CutBeforeCall(const Function& function, int64_t tape_size) {
    // Shifts out all but the last 32 calls.
    recent_calls_ = (recent_calls_ << 2) + function.fingerprint.first;
    const bool cut =
        (in_long_run_ || tape_size >= kLongestTape) && IsCutPoint(tape_size);
    if (!postponed_until_) return cut;
    if (tape_size < *postponed_until_) return false;
    postponed_until_.reset();
    return true;
  }
  bool CutBeforeUpload(const Type& type, int64_t tape_size);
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

  bool IsCutPoint(int64_t tape_size);

  uint64_t recent_calls_ = 0;  // A rolling hash.
  // The values of `recent_calls_` at which a tape was cut for its length.
  std::optional<LruCache<uint64_t, bool>> cut_points_{kMaxCutPoints};
  std::optional<int64_t> postponed_until_;
  bool in_long_run_ = false;
  bool deterministic_ = false;

  absl::flat_hash_map<Fingerprint, Batches> batches_;
  int64_t uploaded_bytes_ = 0;
  int64_t most_uploaded_bytes_ = int64_t{256} << 20;
  int64_t rounds_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_CUT_POLICY_H_
