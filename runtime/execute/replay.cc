#include "runtime/execute/replay.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "runtime/device/warning.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// A training step's results are still alive when the next is issued, so steps
// alternate between two or three sets of addresses. Models may alternate too.
constexpr size_t kMostGraphs = 6;
constexpr int64_t kStagingAlignment = 256;
// A staged tensor costs a launch and some memory. Beyond these allowances,
// staged tensors must stay small beside the program's own steps and arena.
constexpr int64_t kFreeStaged = 8;
constexpr int64_t kFreeStagedBytes = 1 << 20;
constexpr int64_t kStepsPerStaged = 32;
constexpr int64_t kStagedShare = 4;
// This many replays amortize the cost of one recording.
constexpr int64_t kHitsPerRecording = 16;
// Beyond this many unamortized recordings, each waits for twice as many misses.
constexpr int64_t kFreeRecordings = 8;
// The user is warned after this many interrupted captures in a row.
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

bool Replay::CapturedGraph::Fits(std::span<std::byte* const> addresses) const {
  return std::equal(
      addresses.begin(), addresses.end(), tensors.begin(),
      [](std::byte* a, std::byte* b) { return !a || !b || a == b; });
}

void Replay::BringToFront(const std::deque<CapturedGraph>::iterator& graph) {
  std::rotate(graphs_.begin(), graph, graph + 1);
}

std::vector<Buffer> Replay::Reserve(std::span<std::byte* const> arguments) {
  std::vector<Buffer> reserved(bytes_.size());
  // Reserves what it can of `addresses`, and returns how many tensors must lie
  // elsewhere.
  const auto reserve = [&](const std::vector<std::byte*>& addresses) {
    std::ranges::fill(reserved, nullptr);
    int64_t moved = 0;
    for (size_t i = 0; i < addresses.size(); ++i) {
      if (addresses[i] == nullptr) continue;
      if (i < parameter_count_ && arguments[i] != nullptr) {
        moved += arguments[i] != addresses[i];
      } else if (i < parameter_count_ || donors_[i - parameter_count_] < 0) {
        reserved[i] = device_.allocator().Reclaim(addresses[i], bytes_[i]);
        moved += reserved[i] == nullptr;
      }
    }
    return moved;
  };
  auto best = graphs_.begin();
  int64_t least = INT64_MAX;
  for (auto graph = graphs_.begin(); graph != graphs_.end() && least > 0;
       ++graph) {
    const int64_t moved = reserve(graph->tensors);
    if (moved < least) best = graph, least = moved;
  }
  if (!graphs_.empty()) BringToFront(best);
  if (least > 0) reserve(graphs_.empty() ? current_ : graphs_[0].tensors);
  return reserved;
}

absl::StatusOr<Buffer> Replay::Bind(Frame& frame, bool step_by_step) {
  previous_ = std::exchange(current_, frame.tensors);
  if (step_by_step || previous_.empty() || is_refused_) {
    return AllocateScratch(program_.scratch_bytes(), frame);
  }

  const auto found = std::ranges::find_if(
      graphs_,
      [&](const CapturedGraph& graph) { return graph.Fits(current_); });
  const bool fits = found != graphs_.end();
  if (fits) BringToFront(found);
  const bool is_due =
      (misses_ + 1) >> std::max<int64_t>(unamortized_ - kFreeRecordings, 0) > 0;
  std::optional<CapturedGraph> plan;
  if (!fits && is_due) plan = PlanGraph();
  const CapturedGraph* graph = fits ? &graphs_[0] : plan ? &*plan : nullptr;
  if (fits) last_scratch_ = graph->scratch;
  absl::StatusOr<Buffer> scratch = AllocateScratch(
      graph ? graph->scratch_bytes : program_.scratch_bytes(), frame);
  if (!scratch.ok() && graph != nullptr) {
    return AllocateScratch(program_.scratch_bytes(), frame);
  }
  RETURN_IF_ERROR(scratch.status());

  // The driver may have put another allocation at the address of a freed one.
  if (const int64_t frees = device_.allocator().frees();
      std::exchange(frees_, frees) != frees) {
    for (CapturedGraph& stale : graphs_) stale.scratch = nullptr;
  }
  if (fits && graph->scratch == frame.scratch) {
    if (++hits_ % kHitsPerRecording == 0 && unamortized_ > 0) --unamortized_;
  } else if (!is_due) {
    ++misses_;
    return scratch;
  } else if (!Record(*graph, frame)) {
    return scratch;
  }

  const CapturedGraph& chosen = graphs_[0];
  Redirect(chosen, frame);
  for (size_t i = 0; i < parameter_count_; ++i) {
    if (chosen.tensors[i] != nullptr) continue;
    RETURN_IF_ERROR(device_.Copy(current_[i], frame.tensors[i], bytes_[i]));
  }
  frame.recordings = &chosen.recordings;
  return scratch;
}

absl::Status Replay::CopyStagedResults(const Frame& frame) {
  for (size_t i = parameter_count_; i < current_.size(); ++i) {
    if (frame.tensors[i] == current_[i]) continue;
    RETURN_IF_ERROR(device_.Copy(frame.tensors[i], current_[i], bytes_[i]));
  }
  return absl::OkStatus();
}

Replay::CapturedGraph Replay::PlanGraph() const {
  const std::vector<std::byte*>& known =
      graphs_.empty() ? previous_ : graphs_[0].tensors;
  CapturedGraph staging{.tensors = current_}, fresh{.tensors = current_};
  int64_t guesses = graphs_.empty() ? kFreeStaged / 2 : 0;
  for (size_t i = 0; i < known.size(); ++i) {
    const bool may_be_kept = i >= parameter_count_ &&
                             donors_[i - parameter_count_] < 0 &&
                             bytes_[i] <= kElementBytes && guesses-- > 0;
    if (known[i] == nullptr || may_be_kept) fresh.tensors[i] = nullptr;
    if (known[i] != current_[i] || may_be_kept) staging.tensors[i] = nullptr;
  }
  PlaceStaged(staging);
  const int64_t own_bytes = program_.scratch_bytes();
  if (std::ranges::count(staging.tensors, nullptr) <=
          kFreeStaged + program_.step_count() / kStepsPerStaged &&
      staging.scratch_bytes - own_bytes <=
          kFreeStagedBytes + own_bytes / kStagedShare) {
    return staging;
  }
  PlaceStaged(fresh);
  return fresh;
}

void Replay::PlaceStaged(CapturedGraph& graph) const {
  graph.offsets.resize(graph.tensors.size());
  int64_t& end = graph.scratch_bytes = program_.scratch_bytes();
  for (size_t i = 0; i < graph.tensors.size(); ++i) {
    if (graph.tensors[i] != nullptr) continue;
    // A result lies where its donor does, so the two move together.
    const int donor = i < parameter_count_ ? -1 : donors_[i - parameter_count_];
    graph.offsets[i] =
        donor >= 0 ? graph.offsets[donor] : RoundUp(end, kStagingAlignment);
    end = std::max(end, graph.offsets[i] + bytes_[i]);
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

void Replay::Redirect(const CapturedGraph& graph, Frame& frame) const {
  for (size_t i = 0; i < graph.tensors.size(); ++i) {
    if (graph.tensors[i] != nullptr) continue;
    frame.tensors[i] = frame.scratch + graph.offsets[i];
  }
}

bool Replay::Record(CapturedGraph graph, Frame frame) {
  Redirect(graph, frame);
  auto recordings = program_.Record(device_, frame, alone_);
  misses_ = 0;
  ++unamortized_;
  // Nothing has run, so after an error the execution can still go step by step.
  if (!recordings.ok()) {
    is_refused_ = !absl::IsUnavailable(recordings.status());
    if (is_refused_) graphs_.clear();
    if (is_refused_ || ++interruptions_ == kQuietInterruptions) {
      WarnOnce("a GPU cannot replay a graph, and is slower",
               recordings.status().message());
    }
    return false;
  }
  interruptions_ = 0;
  graph.scratch = frame.scratch;
  graph.recordings = *std::move(recordings);
  std::erase_if(graphs_, [&](const CapturedGraph& old) {
    return graph.Fits(old.tensors);
  });
  graphs_.push_front(std::move(graph));
  if (graphs_.size() > kMostGraphs) graphs_.pop_back();
  return true;
}

}  // namespace tarry::runtime
