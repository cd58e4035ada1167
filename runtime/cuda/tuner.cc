#include "runtime/cuda/tuner.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/region.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// Below this, any algorithm takes about as long as its launch.
constexpr double kLeastTunedFlops = 1 << 27;
constexpr int kRepeats = 3;
// How often each launch shape is timed.
constexpr size_t kRounds = 2;
// What another candidate must gain on the first, lest noise decide.
constexpr double kLeastGain = 1.03;
constexpr size_t kMostContests = 4096;
constexpr int64_t kFailed = INT64_MAX;

int64_t SpanBytes(const proto::Operand& operand, proto::DType dtype) {
  int64_t last = 0;
  for (int d = 0; d < operand.sizes_size(); ++d) {
    last += (operand.sizes(d) - 1) * operand.strides(d);
  }
  return (last + 1) * ElementBytes(dtype);
}

}  // namespace

// Used on the device's thread alone.
class Tuner::Contest {
 public:
  Contest(const Tuner& tuner, std::string key,
          std::vector<Candidate> candidates)
      : tuner_(tuner),
        key_(std::move(key)),
        candidates_(std::move(candidates)),
        winner_(tuner.Recall(key_, candidates_)) {}

  absl::Status Run(Pointers pointers, std::byte* workspace) {
    // The first launch is cold, and is not timed.
    if (!IsOpen() || std::exchange(is_cold_, false)) {
      return candidates_[winner_.value_or(0)].routine.run(pointers, workspace);
    }
    if (!stopwatch_) stopwatch_ = EventStopwatch(*tuner_.context_);
    const Routine& routine =
        candidates_[trials_++ % candidates_.size()].routine;
    timing_.Update(stopwatch_->Mark());
    const absl::Status status = routine.run(pointers, workspace);
    timing_.Update(stopwatch_->Mark());
    return status;
  }

  // Waits for the last trial, which only a new execution's start may do.
  bool IsOnTrial() {
    if (winner_ || IsOpen()) return !winner_;
    const auto marks = std::exchange(stopwatch_, nullptr)->Read();
    winner_ = 0;
    if (!timing_.ok() || !marks.ok()) return false;
    std::vector<int64_t> times(candidates_.size(), kFailed);
    for (size_t trial = 0; trial < trials_; ++trial) {
      int64_t& least = times[trial % times.size()];
      least = std::min(least, (*marks)[2 * trial + 1] - (*marks)[2 * trial]);
    }
    winner_ = tuner_.Decide(key_, candidates_, times);
    return false;
  }

 private:
  bool IsOpen() const {
    return !winner_ && trials_ < kRounds * candidates_.size();
  }

  const Tuner& tuner_;
  const std::string key_;
  const std::vector<Candidate> candidates_;
  std::optional<size_t> winner_;
  bool is_cold_ = true;
  size_t trials_ = 0;
  std::unique_ptr<Stopwatch> stopwatch_;
  absl::Status timing_;
};

Routine Tuner::ChooseAlgorithm(const std::string& key,
                               std::vector<Candidate> candidates,
                               const LibraryCall& call) {
  size_t winner = 0;
  if (enabled_ && call.tunable && call.flops >= kLeastTunedFlops &&
      candidates.size() > 1) {
    if (const std::optional<size_t> known = Recall(key, candidates)) {
      winner = *known;
    } else if (auto times = Rehearse(candidates, call, kRepeats); times.ok()) {
      return std::move(candidates[Decide(key, candidates, *times)].routine);
    }
  }
  // A library loads its kernels when they first run, and loading can deadlock
  // with a collective that is under way.
  if (has_peers_) {
    Rehearse(std::span(candidates).subspan(winner, 1), call, 0).IgnoreError();
  }
  return std::move(candidates[winner].routine);
}

Routine Tuner::ChooseShape(const std::string& key,
                           std::vector<Candidate> candidates) {
  if (!enabled_ || candidates.size() == 1) return candidates[0].routine;
  if (contests_.size() >= kMostContests) contests_.clear();
  std::shared_ptr<Contest> contest = contests_[key].lock();
  if (!contest) {
    contests_[key] = contest =
        std::make_shared<Contest>(*this, key, std::move(candidates));
  }
  return {.run = std::bind_front(&Contest::Run, contest),
          .on_trial = std::bind_front(&Contest::IsOnTrial, contest)};
}

std::optional<size_t> Tuner::Recall(
    const std::string& key, std::span<const Candidate> candidates) const {
  const auto name = choices_.Find(absl::StrCat(context_->model(), key));
  const auto found = std::ranges::find_if(
      candidates, [&](const Candidate& each) { return each.name == name; });
  if (found == candidates.end()) return std::nullopt;
  return found - candidates.begin();
}

size_t Tuner::Decide(const std::string& key,
                     std::span<const Candidate> candidates,
                     std::span<const int64_t> times) const {
  size_t winner = std::ranges::min_element(times) - times.begin();
  if (kLeastGain * static_cast<double>(times[winner]) >=
      static_cast<double>(times[0])) {
    winner = 0;
  }
  choices_.Keep(absl::StrCat(context_->model(), key), candidates[winner].name);
  return winner;
}

absl::StatusOr<std::vector<int64_t>> Tuner::Rehearse(
    std::span<const Candidate> candidates, const LibraryCall& call,
    int repeats) const {
  // Apart from the device's, so that neither its peak nor its cache changes.
  const auto allocator =
      std::make_shared<Allocator>("a rehearsal", DeviceMemory(context_));
  std::vector<Buffer> buffers;
  std::vector<std::byte*> pointers;
  for (const auto& [operand, dtype] : call.operands) {
    // An operand that is as aligned as a call may assume starts a buffer as a
    // rule, and is faster there than 16 bytes further on.
    const int64_t offset = Alignment(operand->address()) % kGreatestAlignment;
    const int64_t bytes = offset + SpanBytes(*operand, dtype);
    ASSIGN_OR_RETURN(buffers.emplace_back(), allocator->Allocate(bytes));
    RETURN_IF_ERROR(context_->driver().cuMemsetD8Async(
        DevicePointer(buffers.back().get()), 0, bytes, context_->stream()));
    pointers.push_back(buffers.back().get() + offset);
  }

  std::vector<int64_t> times;
  for (const auto& [name, routine] : candidates) {
    const auto time = [&]() -> absl::StatusOr<int64_t> {
      ASSIGN_OR_RETURN(const Buffer workspace,
                       allocator->Allocate(routine.workspace_bytes,
                                           Allocator::Lifetime::kBrief));
      RETURN_IF_ERROR(routine.run(pointers, workspace.get()));
      const std::unique_ptr<Stopwatch> stopwatch = EventStopwatch(*context_);
      RETURN_IF_ERROR(stopwatch->Mark());
      for (int i = 0; i < repeats; ++i) {
        RETURN_IF_ERROR(routine.run(pointers, workspace.get()));
      }
      RETURN_IF_ERROR(stopwatch->Mark());
      ASSIGN_OR_RETURN(const std::vector<int64_t> marks, stopwatch->Read());
      return marks.back();
    };
    times.push_back(time().value_or(kFailed));
  }
  return times;
}

}  // namespace tarry::runtime::cuda
