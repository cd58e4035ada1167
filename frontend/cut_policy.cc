#include "frontend/cut_policy.h"

#include <algorithm>

namespace tarry::frontend {
namespace {

constexpr int64_t kShortestPiece = 1024;
constexpr size_t kMaxAnchors = 4096;

constexpr int64_t kBatchesInAPiece = 2;
// Smaller batches, or less work between them, are not worth a cut.
constexpr int64_t kLeastBatchBytes = int64_t{64} << 10;
constexpr int64_t kLeastBatchWork = 8;

Fingerprint KeyOf(const Type& type) { return Hasher().Add(type).Finish(); }

}  // namespace

// The uploads of one tape wait while those of the tape before it are in use,
// and the work on them needs room too.
void CutPolicy::SetMemory(int64_t bytes) {
  most_uploaded_bytes_ = std::min(most_uploaded_bytes_, bytes / 4 + 1);
}

bool CutPolicy::CutBeforeCall(const Function& function, int64_t tape_size) {
  // Shifts out all but the last 32 calls.
  recent_calls_ = (recent_calls_ << 2) + function.fingerprint.first;
  if (tape_size < kLongestTape) {
    return in_long_run_ && tape_size >= kShortestPiece &&
           anchors_.contains(recent_calls_);
  }
  if (anchors_.size() >= kMaxAnchors) anchors_.clear();
  anchors_.insert(recent_calls_);
  return true;
}

bool CutPolicy::CutBeforeUpload(const Type& type, int64_t tape_size) {
  if (tape_size >= kLongestTape || uploaded_bytes_ >= most_uploaded_bytes_) {
    return true;
  }
  const auto found = batches_.find(KeyOf(type));
  if (found == batches_.end()) return false;
  const Batches& batches = found->second;
  return batches.count >= kBatchesInAPiece &&
         batches.count * BytesOf(type) >= kLeastBatchBytes &&
         tape_size >= batches.tape_size + kLeastBatchWork;
}

// Fusion would otherwise sum many rounds' gradients at once, and hold them all.
bool CutPolicy::CutAfterRound() { return ++rounds_ >= kBatchesInAPiece; }

void CutPolicy::NoteCut(CutReason reason) {
  in_long_run_ = reason == CutReason::kLength;
  if (deterministic_ && !in_long_run_) anchors_.clear();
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
