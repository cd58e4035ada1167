#include "frontend/execute/read_policy.h"

#include <algorithm>
#include <utility>

namespace tarry::frontend {
namespace {

// The reads of a step follow each other closely, as `isnan` and `isinf` do.
constexpr size_t kMostReads = 4;
constexpr int64_t kMostCallsBetweenReads = 32;
// A cut that splits less than this off a step does it no harm.
constexpr double kLeastShareOfStep = 1.0 / 8;
// Two steps miss in any case, before their graph can be guessed.
constexpr int64_t kMostMisses = 5;
constexpr int64_t kRetryFactor = 8;

// After a wrong guess the value is computed again, and its last bits may then
// differ. That is harmless for a loss or a flag, but not for a size or an
// index.
bool IsLossOrFlag(const Type& type) {
  return Product(type.sizes) == 1 &&
         (IsFloat(type.dtype) || type.dtype == proto::BOOL);
}

}  // namespace

bool ReadPolicy::SparesCut(const Tape& tape, const Value& value) {
  // In deterministic mode, graphs must not depend on earlier steps.
  if (value.tape != tape.id() || !IsLossOrFlag(value.type) ||
      tape.deterministic()) {
    return false;
  }
  if (const auto reads = tape.reads(); !reads.empty()) {
    return reads.size() < kMostReads &&
           std::ssize(tape.nodes()) - reads.back().position <=
               kMostCallsBetweenReads;
  }
  ReadPoint* const point = expects_read_ ? points_.Find(tape.hash()) : nullptr;
  if (point == nullptr || steps_ < point->retry_at_step) {
    sparable_tape_ = tape.id();
    return false;
  }
  if (++point->misses == kMostMisses) {
    *point = {.retry_at_step = kRetryFactor * steps_};
  }
  expects_read_ = read_on_side_ = false;
  spared_ = tape.hash();
  return true;
}

void ReadPolicy::NoteCut(const Tape& tape, CutReason reason) {
  if (tape.reads().empty()) spared_.reset();
  if (reason == CutReason::kStep) NoteStep(tape);
  if (reason != CutReason::kRead || sparable_tape_ != tape.id()) {
    return cuts_.clear();
  }
  if (cuts_.size() == kMostReads) cuts_.erase(cuts_.begin());
  cuts_.push_back({tape.hash(), tape.bytes()});
}

void ReadPolicy::NoteStep(const Tape& tape) {
  ++steps_;
  double bytes = tape.bytes();
  for (const ReadCut& cut : cuts_) bytes += cut.bytes;
  const auto first = std::ranges::find_if(cuts_, [&](const ReadCut& cut) {
    return cut.bytes >= kLeastShareOfStep * bytes;
  });
  if (first != cuts_.end()) points_[first->hash];
  expects_read_ = first != cuts_.end() || spared_;
}

void ReadPolicy::NoteRightGuess() {
  if (spared_ && !read_on_side_) points_[*spared_] = {};
}

}  // namespace tarry::frontend
