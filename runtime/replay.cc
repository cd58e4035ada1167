#include "runtime/replay.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "runtime/cuda/warning.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// A step's results are still alive when the next is issued, so steps take turns
// with two or three sets of memory. Models may take turns too.
constexpr size_t kMostTakes = 6;
constexpr int64_t kRelayAlignment = 256;
// A relay costs a launch and some memory. Beyond these allowances, relays must
// stay small beside the program's own steps and arena.
constexpr int64_t kFreeRelays = 8;
constexpr int64_t kFreeRelayBytes = 1 << 20;
constexpr int64_t kStepsPerRelay = 32;
constexpr int64_t kRelayShare = 4;
// So many replays repay a recording.
constexpr int64_t kHitsPerRecording = 16;
// With more than so many unpaid, each further one waits twice as long.
constexpr int64_t kFreeRecordings = 8;
// So many recordings in a row must be interrupted before the user is told.
constexpr int64_t kQuietInterruptions = 12;
// A result of one element is likely to be a loss, and to be kept.
constexpr int64_t kElementBytes = 8;

}  // namespace

Replay::Replay(Device& device, const Program& program,
               std::vector<int64_t> bytes, std::span<const int32_t> donors,
               bool alone)
    : device_(device),
      bytes_(std::move(bytes)),
      parameter_count_(bytes_.size() - donors.size()),
      donors_(donors.begin(), donors.end()),
      program_(program),
      alone_(alone) {}

bool Replay::Take::Fits(std::span<std::byte* const> addresses) const {
  return std::equal(
      addresses.begin(), addresses.end(), tensors.begin(),
      [](std::byte* a, std::byte* b) { return !a || !b || a == b; });
}

void Replay::BringToFront(const std::deque<Take>::iterator& take) {
  std::rotate(takes_.begin(), take, take + 1);
}

std::vector<Buffer> Replay::Reserve(std::span<std::byte* const> arguments) {
  std::vector<Buffer> reserved(bytes_.size());
  // Gives the number of tensors that cannot be at their homes.
  const auto reserve = [&](const std::vector<std::byte*>& homes) {
    std::ranges::fill(reserved, nullptr);
    int64_t homeless = 0;
    for (size_t i = 0; i < homes.size(); ++i) {
      if (homes[i] == nullptr) continue;
      if (i < parameter_count_ && arguments[i] != nullptr) {
        homeless += arguments[i] != homes[i];
      } else if (i < parameter_count_ || donors_[i - parameter_count_] < 0) {
        reserved[i] = device_.allocator().Reclaim(homes[i], bytes_[i]);
        homeless += reserved[i] == nullptr;
      }
    }
    return homeless;
  };
  auto best = takes_.begin();
  int64_t least = INT64_MAX;
  for (auto take = takes_.begin(); take != takes_.end() && least > 0; ++take) {
    const int64_t homeless = reserve(take->tensors);
    if (homeless < least) best = take, least = homeless;
  }
  if (!takes_.empty()) BringToFront(best);
  if (least > 0) reserve(takes_.empty() ? current_ : takes_[0].tensors);
  return reserved;
}

absl::StatusOr<Buffer> Replay::Bind(Frame& frame, bool step_by_step) {
  previous_ = std::exchange(current_, frame.tensors);
  if (step_by_step || previous_.empty() || is_refused_) {
    return AllocateScratch(program_.scratch_bytes(), frame);
  }

  const auto found = std::ranges::find_if(
      takes_, [&](const Take& take) { return take.Fits(current_); });
  const bool fits = found != takes_.end();
  if (fits) BringToFront(found);
  const bool is_due =
      (misses_ + 1) >> std::max<int64_t>(unpaid_ - kFreeRecordings, 0) > 0;
  std::optional<Take> draft;
  if (!fits && is_due) draft = Draft();
  const Take* take = fits ? &takes_[0] : draft ? &*draft : nullptr;
  if (fits) last_scratch_ = take->scratch;
  absl::StatusOr<Buffer> scratch = AllocateScratch(
      take ? take->scratch_bytes : program_.scratch_bytes(), frame);
  if (!scratch.ok() && take != nullptr) {
    return AllocateScratch(program_.scratch_bytes(), frame);
  }
  RETURN_IF_ERROR(scratch.status());

  // The driver may have put another allocation at the address of a freed one.
  if (const int64_t frees = device_.allocator().frees();
      std::exchange(frees_, frees) != frees) {
    for (Take& stale : takes_) stale.scratch = nullptr;
  }
  if (fits && take->scratch == frame.scratch) {
    if (++hits_ % kHitsPerRecording == 0 && unpaid_ > 0) --unpaid_;
  } else if (!is_due) {
    ++misses_;
    return scratch;
  } else if (!Record(*take, frame)) {
    return scratch;
  }

  const Take& chosen = takes_[0];
  Redirect(chosen, frame);
  for (size_t i = 0; i < parameter_count_; ++i) {
    if (chosen.tensors[i] != nullptr) continue;
    RETURN_IF_ERROR(device_.Copy(current_[i], frame.tensors[i], bytes_[i]));
  }
  frame.recordings = &chosen.recordings;
  return scratch;
}

absl::Status Replay::Deliver(const Frame& frame) {
  for (size_t i = parameter_count_; i < current_.size(); ++i) {
    if (frame.tensors[i] == current_[i]) continue;
    RETURN_IF_ERROR(device_.Copy(frame.tensors[i], current_[i], bytes_[i]));
  }
  return absl::OkStatus();
}

Replay::Take Replay::Draft() const {
  const std::vector<std::byte*>& known =
      takes_.empty() ? previous_ : takes_[0].tensors;
  Take relaying{.tensors = current_}, fresh{.tensors = current_};
  int64_t guesses = takes_.empty() ? kFreeRelays / 2 : 0;
  for (size_t i = 0; i < known.size(); ++i) {
    const bool may_be_kept = i >= parameter_count_ &&
                             donors_[i - parameter_count_] < 0 &&
                             bytes_[i] <= kElementBytes && guesses-- > 0;
    if (known[i] == nullptr || may_be_kept) fresh.tensors[i] = nullptr;
    if (known[i] != current_[i] || may_be_kept) relaying.tensors[i] = nullptr;
  }
  PlaceRelays(relaying);
  const int64_t own_bytes = program_.scratch_bytes();
  if (std::ranges::count(relaying.tensors, nullptr) <=
          kFreeRelays + program_.step_count() / kStepsPerRelay &&
      relaying.scratch_bytes - own_bytes <=
          kFreeRelayBytes + own_bytes / kRelayShare) {
    return relaying;
  }
  PlaceRelays(fresh);
  return fresh;
}

void Replay::PlaceRelays(Take& take) const {
  take.offsets.resize(take.tensors.size());
  int64_t& end = take.scratch_bytes = program_.scratch_bytes();
  for (size_t i = 0; i < take.tensors.size(); ++i) {
    if (take.tensors[i] != nullptr) continue;
    // A result lies where its donor does, so the two move together.
    const int donor = i < parameter_count_ ? -1 : donors_[i - parameter_count_];
    take.offsets[i] =
        donor >= 0 ? take.offsets[donor] : RoundUp(end, kRelayAlignment);
    end = std::max(end, take.offsets[i] + bytes_[i]);
  }
}

absl::StatusOr<Buffer> Replay::AllocateScratch(int64_t bytes, Frame& frame) {
  constexpr auto kBrief = Allocator::Lifetime::kBrief;
  Buffer scratch = device_.allocator().Reclaim(last_scratch_, bytes, kBrief);
  if (scratch == nullptr) {
    ASSIGN_OR_RETURN(scratch, device_.allocator().Allocate(bytes, kBrief));
  }
  last_scratch_ = frame.scratch = scratch.get();
  return scratch;
}

void Replay::Redirect(const Take& take, Frame& frame) const {
  for (size_t i = 0; i < take.tensors.size(); ++i) {
    if (take.tensors[i] != nullptr) continue;
    frame.tensors[i] = frame.scratch + take.offsets[i];
  }
}

bool Replay::Record(Take take, Frame frame) {
  Redirect(take, frame);
  auto recordings = program_.Record(device_, frame, alone_);
  misses_ = 0;
  ++unpaid_;
  // Nothing has run, so after an error the execution can still go step by step.
  if (!recordings.ok()) {
    is_refused_ = !absl::IsUnavailable(recordings.status());
    if (is_refused_) takes_.clear();
    if (is_refused_ || ++interruptions_ == kQuietInterruptions) {
      cuda::WarnOnce("a GPU cannot replay a graph, and is slower",
                     recordings.status().message());
    }
    return false;
  }
  interruptions_ = 0;
  take.scratch = frame.scratch;
  take.recordings = *std::move(recordings);
  std::erase_if(takes_,
                [&](const Take& old) { return take.Fits(old.tensors); });
  takes_.push_front(std::move(take));
  if (takes_.size() > kMostTakes) takes_.pop_back();
  return true;
}

}  // namespace tarry::runtime
