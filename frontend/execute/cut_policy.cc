#include "frontend/execute/cut_policy.h"

#include <algorithm>

namespace tarry::frontend {
namespace {

constexpr int64_t kShortestTape = 1024;

constexpr int64_t kBatchesPerTape = 2;
// Smaller batches, or less work between them, are not worth a cut.
constexpr int64_t kLeastBatchBytes = int64_t{64} << 10;
constexpr int64_t kLeastBatchWork = 8;

Fingerprint KeyOf(const Type& type) { return Hasher().Add(type).Finish(); }

}  // namespace

// A tape's uploads may take a quarter of the memory. Those of the tape before
// it are still in use, and the work on them needs room too.
void CutPolicy::SetMemory(int64_t bytes) {
  most_uploaded_bytes_ = std::min(most_uploaded_bytes_, bytes / 4 + 1);
}

bool CutPolicy::IsCutPoint(int64_t tape_size) {
  if (tape_size < kLongestTape) {
    return tape_size >= kShortestTape &&
           cut_points_->Find(recent_calls_) != nullptr;
  }
  (*cut_points_)[recent_calls_] = true;
  return true;
}

bool CutPolicy::CutBeforeUpload(const Type& type, int64_t tape_size) {
  if (tape_size >= kLongestTape || uploaded_bytes_ >= most_uploaded_bytes_) {
    return true;
  }
  const auto found = batches_.find(KeyOf(type));
  if (found == batches_.end()) return false;
  const Batches& batches = found->second;
  return batches.count >= kBatchesPerTape &&
         batches.count * BytesOf(type) >= kLeastBatchBytes &&
         tape_size >= batches.tape_size + kLeastBatchWork;
}

// Fusion would otherwise sum many rounds' gradients at once, and hold them all.
bool CutPolicy::CutAfterRound() { return ++rounds_ >= kBatchesPerTape; }

void CutPolicy::NoteCut(CutReason reason) {
  in_long_run_ = reason == CutReason::kLength;
  if (deterministic_ && !in_long_run_) cut_points_.emplace(kMaxCutPoints);
  postponed_until_.reset();
  batches_.clear();
  uploaded_bytes_ = rounds_ = 0;
}

void CutPolicy::NoteUpload(const Type& type, int64_t tape_size) {
  // What comes before any work is mostly weights, which stay in any case.
  if (tape_size > 0) uploaded_bytes_ += BytesOf(type);
  Batches& batches = batches_[KeyOf(type)];
  if (batches.count == 0 || tape_size >= batches.tape_size + kLeastBatchWork) {
    batches = {batches.count + 1, tape_size};
  }
}

}  // namespace tarry::frontend
