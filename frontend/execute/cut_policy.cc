#include "frontend/execute/cut_policy.h"

#include <algorithm>
#include <span>

#include "absl/container/flat_hash_set.h"

namespace tarry::frontend {
namespace {

constexpr int64_t kShortestTape = 1024;

constexpr int64_t kBatchesPerTape = 2;
// Smaller batches, or less work between them, are not worth a cut.
constexpr int64_t kLeastBatchBytes = int64_t{64} << 10;
constexpr int64_t kLeastBatchWork = 8;

// Weights that take one part in this many of a device's memory fill half of it,
// with their gradients and Adam's two moments.
constexpr int64_t kShareOfWeights = 8;

Fingerprint KeyOf(const Type& type) { return Hasher().Add(type).Finish(); }

bool HasActivation(std::span<const ValuePtr> values) {
  return std::ranges::any_of(values, [](const ValuePtr& value) {
    return value && value->is_activation;
  });
}

// The bytes of the weights that `tape` reads, or 0 if it has no part of a
// forward or a backward pass. Floats other than activations are taken for
// weights if a forward pass reads them, or if they are older than the tape.
int64_t WeightBytesOfStep(const Tape& tape) {
  absl::flat_hash_set<const Value*> weights;
  int64_t bytes = 0;
  bool is_in_step = false;
  for (const TapeNode& node : tape.nodes()) {
    const bool is_forward = HasActivation(tape.OutputsOf(node));
    is_in_step |= is_forward || HasActivation(tape.InputsOf(node));
    for (const ValuePtr& input : tape.InputsOf(node)) {
      if (input && !input->is_activation && IsFloat(input->type.dtype) &&
          (is_forward || input->tape != tape.id()) &&
          weights.insert(input.get()).second) {
        bytes += BytesOf(input->type);
      }
    }
  }
  return is_in_step ? bytes : 0;
}

}  // namespace

// A tape's uploads may take a quarter of the memory. Those of the tape before
// it are still in use, and the work on them needs room too.
void CutPolicy::SetMemory(int64_t bytes, int64_t devices) {
  most_uploaded_bytes_ = std::min(most_uploaded_bytes_, bytes / 4 + 1);
  most_weight_bytes_.reset();
  if (devices > 1) most_weight_bytes_ = bytes / kShareOfWeights;
}

bool CutPolicy::HasReached(const Tape& tape, int64_t size) {
  if (tape.size() < size) return false;
  if (!is_stretched_) {
    is_stretched_ =
        most_weight_bytes_ && WeightBytesOfStep(tape) > *most_weight_bytes_;
  }
  return !*is_stretched_ || tape.size() >= kStretch * size;
}

bool CutPolicy::IsCutPoint(const Tape& tape) {
  if (!HasReached(tape, kLongestTape)) {
    return in_long_run_ && tape.size() >= kShortestTape &&
           cut_points_->Find(recent_calls_) != nullptr &&
           HasReached(tape, kShortestTape);
  }
  (*cut_points_)[recent_calls_] = true;
  return true;
}

bool CutPolicy::CutBeforeUpload(const Type& type, const Tape& tape) {
  if (HasReached(tape, kLongestTape) ||
      uploaded_bytes_ >= most_uploaded_bytes_) {
    return true;
  }
  const auto found = batches_.find(KeyOf(type));
  if (found == batches_.end()) return false;
  const Batches& batches = found->second;
  return batches.count >= kBatchesPerTape &&
         batches.count * BytesOf(type) >= kLeastBatchBytes &&
         tape.size() >= batches.tape_size + kLeastBatchWork;
}

// Fusion would otherwise sum many rounds' gradients at once, and hold them all.
bool CutPolicy::CutAfterRound() { return ++rounds_ >= kBatchesPerTape; }

void CutPolicy::NoteCut(CutReason reason) {
  in_long_run_ = reason == CutReason::kLength;
  if (deterministic_ && !in_long_run_) cut_points_.emplace(kMaxCutPoints);
  postponed_until_.reset();
  is_stretched_.reset();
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
