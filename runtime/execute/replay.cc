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
      alone_(alone),
      was_upload_(parameter_count_) {}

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
      if (i < arguments.size() && arguments[i] != nullptr) {
        moved += arguments[i] != addresses[i];
      } else if (i < parameter_count_ ? i < arguments.size() || was_upload_[i]
                                      : donors_[i - parameter_count_] < 0) {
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
  for (size_t i = arguments.size(); i < parameter_count_; ++i) {
    if (!was_upload_[i] || reserved[i] != nullptr) continue;
    reserved[i] = device_.allocator().Allocate(bytes_[i]).value_or(nullptr);
  }
  return reserved;
}

absl::StatusOr<Buffer> Replay::Bind(Frame& frame,
                                    std::span<const Buffer> reserved,
                                    bool step_by_step, const Stages* stages) {
  std::vector<std::byte*> placed = frame.tensors;
  for (size_t i = 0; i < placed.size(); ++i) {
    if (placed[i] == nullptr) placed[i] = reserved[i].get();
  }
  previous_ = std::exchange(current_, placed);
  known_.assign(current_.size(), nullptr);
  offsets_.clear();
  missed_.clear();
  replays_ = false;
  const auto expect = [&](std::span<std::byte* const> addresses) {
    for (size_t i = 0; i < addresses.size(); ++i) {
      if (placed[i] == nullptr && addresses[i] != nullptr)
        current_[i] = addresses[i];
    }
  };
  expect(previous_);
  if (step_by_step || previous_.empty() || is_refused_) {
    return AllocateScratch(program_.scratch_bytes(), frame);
  }

  const auto found = std::ranges::find_if(
      graphs_, [&](const CapturedGraph& graph) { return graph.Fits(placed); });
  const bool fits = found != graphs_.end();
  if (fits) BringToFront(found);
  if (!graphs_.empty()) expect(graphs_[0].tensors);
  const bool is_due =
      (misses_ + 1) >> std::max<int64_t>(unamortized_ - kFreeRecordings, 0) > 0;
  std::optional<CapturedGraph> plan;
  if (!fits && is_due)
    plan = PlanGraph(graphs_.empty() ? previous_ : graphs_[0].tensors);
  const CapturedGraph* graph = fits ? &graphs_[0] : plan ? &*plan : nullptr;
  if (fits && graph->scratch != nullptr) last_scratch_ = graph->scratch;
  absl::StatusOr<Buffer> scratch = AllocateScratch(
      graph ? graph->scratch_bytes : program_.scratch_bytes(), frame);
  if (!scratch.ok() && graph != nullptr) {
    return AllocateScratch(program_.scratch_bytes(), frame);
  }
  RETURN_IF_ERROR(scratch.status());

  // The driver may have put another allocation at the address of a freed one.
  if (const int64_t frees = device_.allocator().frees();
      std::exchange(frees_, frees) != frees ||
      (stages != nullptr && stages->breaks != breaks_)) {
    for (CapturedGraph& stale : graphs_) stale.scratch = nullptr;
    if (stages != nullptr) breaks_ = stages->breaks;
  }
  if (fits && graph->scratch == frame.scratch) {
    if (++hits_ % kHitsPerRecording == 0 && unamortized_ > 0) --unamortized_;
  } else if (is_due) {
    Add(*graph, frame.scratch);
    misses_ = 0;
    ++unamortized_;
  } else {
    ++misses_;
    return scratch;
  }
  offsets_ = graphs_[0].offsets;
  replays_ = true;
  return scratch;
}

absl::Status Replay::BeginStage(Frame& frame, int begin, int end) {
  for (size_t i = 0; i < known_.size(); ++i) {
    if (known_[i] != nullptr || frame.tensors[i] == nullptr) continue;
    known_[i] = current_[i] = frame.tensors[i];
    if (offsets_.empty() || offsets_[i] < 0) continue;
    frame.tensors[i] = frame.scratch + offsets_[i];
    if (i >= parameter_count_) continue;
    RETURN_IF_ERROR(device_.Copy(current_[i], frame.tensors[i], bytes_[i]));
  }
  if (replays_ && !graphs_[0].Fits(known_)) replays_ = SwitchGraph(begin);
  if (replays_ && graphs_[0].recorded_steps < end)
    replays_ = Record(frame, end);
  frame.recordings = replays_ ? &graphs_[0].recordings : nullptr;
  return absl::OkStatus();
}

bool Replay::SwitchGraph(int begin) {
  const auto other =
      std::ranges::find_if(graphs_, [&](const CapturedGraph& graph) {
        return graph.scratch == graphs_[0].scratch &&
               graph.offsets == offsets_ && graph.recorded_steps >= begin &&
               graph.Fits(known_);
      });
  if (other != graphs_.end()) {
    BringToFront(other);
    return true;
  }
  if (graphs_[0].recorded_steps > begin) {
    missed_ = graphs_[0].tensors;
    if (unamortized_ >= kFreeRecordings) return false;
    // A copy keeps the stages that have run, and records the others again.
    graphs_.push_front(CapturedGraph(graphs_[0]));
    graphs_[0].recorded_steps = begin;
    if (graphs_.size() > kMostGraphs) graphs_.pop_back();
  }
  CapturedGraph& chosen = graphs_[0];
  for (size_t i = 0; i < known_.size(); ++i) {
    if (known_[i] != nullptr && chosen.tensors[i] != nullptr)
      chosen.tensors[i] = known_[i];
  }
  return true;
}

absl::Status Replay::Finish(const Frame& frame) {
  for (size_t i = parameter_count_; i < current_.size(); ++i) {
    if (frame.tensors[i] == current_[i]) continue;
    RETURN_IF_ERROR(device_.Copy(frame.tensors[i], current_[i], bytes_[i]));
  }
  // Only now is it known which tensors have moved.
  if (!missed_.empty()) Add(PlanGraph(missed_), /*scratch=*/nullptr);
  return absl::OkStatus();
}

Replay::CapturedGraph Replay::PlanGraph(
    const std::vector<std::byte*>& known) const {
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
  graph.offsets.assign(graph.tensors.size(), -1);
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

void Replay::Add(CapturedGraph graph, std::byte* scratch) {
  graph.scratch = scratch;
  graph.recordings.assign(program_.step_count(), nullptr);
  graph.recorded_steps = 0;
  std::erase_if(graphs_, [&](const CapturedGraph& old) {
    return graph.Fits(old.tensors);
  });
  graphs_.push_front(std::move(graph));
  if (graphs_.size() > kMostGraphs) graphs_.pop_back();
}

bool Replay::Record(const Frame& frame, int end) {
  CapturedGraph& graph = graphs_[0];
  const absl::Status recorded = program_.Record(
      device_, frame, alone_, breaks_, std::exchange(graph.recorded_steps, end),
      end, graph.recordings);
  if (recorded.ok()) {
    interruptions_ = 0;
    return true;
  }
  // A capture runs nothing, so the execution can still go on step by step.
  graphs_.pop_front();
  is_refused_ = !absl::IsUnavailable(recorded);
  if (is_refused_) graphs_.clear();
  if (is_refused_ || ++interruptions_ == kQuietInterruptions) {
    WarnOnce("a GPU cannot replay a graph, and is slower", recorded.message());
  }
  return false;
}

}  // namespace tarry::runtime
