#include "runtime/cuda/driver/tuner.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/format/validate.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// Below this, any algorithm takes about as long as its launch.
constexpr double kLeastTunedFlops = 1 << 27;
constexpr size_t kMostTimedCandidates = 16;
constexpr int kRepeats = 3;
// How often each launch shape is timed.
constexpr size_t kRounds = 2;
// The speedup needed to replace the first candidate, so noise does not decide.
constexpr double kLeastGain = 1.03;
constexpr int64_t kFailed = INT64_MAX;

template <typename T>
std::vector<std::string> NamesOf(const std::vector<T>& candidates) {
  std::vector<std::string> names(candidates.size());
  std::ranges::transform(candidates, names.begin(), &T::name);
  return names;
}

}  // namespace

std::optional<size_t> Tuner::Recall(const std::string& key,
                                    std::span<const std::string> names) const {
  const auto found = std::ranges::find(
      names, cache_.Find(absl::StrCat(context_->model(), key)));
  if (found == names.end()) return std::nullopt;
  return found - names.begin();
}

// The measurements that launches with one key share. Those launches may differ
// in their sizes, so each brings its own thunks. Used on the device's thread
// alone.
class Tuner::ShapeTrials {
 public:
  ShapeTrials(const Tuner& tuner, std::string key,
              std::vector<std::string> names)
      : tuner_(tuner),
        key_(std::move(key)),
        names_(std::move(names)),
        winner_(tuner.Recall(key_, names_)) {}

  absl::Status Run(std::span<const Candidate> candidates, Pointers pointers,
                   std::byte* workspace) {
    // The first launch is cold, and is not timed.
    if (!IsOpen() || std::exchange(is_cold_, false)) {
      return candidates[winner_.value_or(0)].thunk.run(pointers, workspace);
    }
    if (!stopwatch_) stopwatch_ = EventStopwatch(*tuner_.context_);
    const Thunk& thunk = candidates[trials_++ % candidates.size()].thunk;
    timing_.Update(stopwatch_->Mark());
    const absl::Status status = thunk.run(pointers, workspace);
    timing_.Update(stopwatch_->Mark());
    return status;
  }

  // May block on the last trial, so call it only at the start of an execution.
  bool IsTuning() {
    if (winner_ || IsOpen()) return !winner_;
    const auto marks = std::exchange(stopwatch_, nullptr)->Read();
    winner_ = 0;
    if (!timing_.ok() || !marks.ok()) return false;
    std::vector<int64_t> times(names_.size(), kFailed);
    for (size_t trial = 0; trial < trials_; ++trial) {
      int64_t& least = times[trial % times.size()];
      least = std::min(least, (*marks)[2 * trial + 1] - (*marks)[2 * trial]);
    }
    winner_ = tuner_.Decide(key_, names_, times);
    return false;
  }

 private:
  bool IsOpen() const { return !winner_ && trials_ < kRounds * names_.size(); }

  const Tuner& tuner_;
  const std::string key_;
  const std::vector<std::string> names_;
  std::optional<size_t> winner_;
  bool is_cold_ = true;
  size_t trials_ = 0;
  std::unique_ptr<Stopwatch> stopwatch_;
  absl::Status timing_;
};

Thunk Tuner::ChooseAlgorithm(const std::string& key,
                             std::vector<Candidate> candidates,
                             const LibraryCall& call) {
  std::vector<LazyCandidate> lazy;
  lazy.reserve(candidates.size());
  for (Candidate& each : candidates)
    lazy.push_back({each.name, [&each] { return std::move(each.thunk); }});
  return *ChooseLazily(key, std::move(lazy), call);
}

absl::StatusOr<Thunk> Tuner::ChooseLazily(const std::string& key,
                                          std::vector<LazyCandidate> candidates,
                                          const LibraryCall& call) {
  size_t wanted = 1;
  if (enabled_ && call.tunable && call.flops >= kLeastTunedFlops &&
      candidates.size() > 1) {
    if (const std::optional<size_t> known = Recall(key, NamesOf(candidates))) {
      const auto winner = candidates.begin() + *known;
      std::rotate(candidates.begin(), winner, winner + 1);
    } else {
      wanted = kMostTimedCandidates;
    }
  }
  std::vector<Candidate> prepared;
  absl::Status refusal = Refusal("it has no algorithm for these sizes");
  for (const auto& [name, prepare] : candidates) {
    if (prepared.size() == wanted) break;
    absl::StatusOr<Thunk> thunk = prepare();
    if (thunk.ok()) {
      prepared.push_back({name, *std::move(thunk)});
      continue;
    }
    // Devices that must agree all meet a refusal, but not all another failure.
    if (!call.tunable && !IsRefusal(thunk.status())) return thunk;
    refusal = Refusal(thunk.status().message());
  }
  if (prepared.empty()) return refusal;
  if (prepared.size() > 1) {
    if (auto times = Benchmark(prepared, call, kRepeats); times.ok())
      return std::move(prepared[Decide(key, NamesOf(prepared), *times)].thunk);
  }
  // A library loads its kernels when they first run, and loading can deadlock
  // with a collective that is under way.
  if (has_peers_)
    Benchmark(std::span(prepared).first(1), call, 0).IgnoreError();
  return std::move(prepared[0].thunk);
}

Thunk Tuner::ChooseShape(const std::string& key,
                         std::vector<Candidate> candidates) {
  if (!enabled_ || candidates.size() == 1) return candidates[0].thunk;

  std::shared_ptr<ShapeTrials> trials = trials_by_key_[key].lock();
  if (!trials) {
    trials_by_key_[key] = trials =
        std::make_shared<ShapeTrials>(*this, key, NamesOf(candidates));
  }
  return {
      .run = std::bind_front(&ShapeTrials::Run, trials, std::move(candidates)),
      .is_tuning = std::bind_front(&ShapeTrials::IsTuning, trials)};
}

size_t Tuner::Decide(const std::string& key, std::span<const std::string> names,
                     std::span<const int64_t> times) const {
  size_t winner = std::ranges::min_element(times) - times.begin();
  if (kLeastGain * static_cast<double>(times[winner]) >=
      static_cast<double>(times[0])) {
    winner = 0;
  }
  if (times[winner] != kFailed)
    cache_.Keep(absl::StrCat(context_->model(), key), names[winner]);
  return winner;
}

absl::StatusOr<std::vector<int64_t>> Tuner::Benchmark(
    std::span<const Candidate> candidates, const LibraryCall& call,
    int repeats) const {
  // A separate allocator, so that the device's peak and cache do not change.
  const auto allocator =
      std::make_shared<Allocator>("a benchmark", DeviceMemory(context_));
  std::vector<Buffer> buffers;
  std::vector<std::byte*> pointers;
  for (const proto::Operand* operand : call.operands) {
    // A 16-byte-aligned operand usually starts a buffer, where it is faster
    // than at offset 16. So it is timed at offset 0.
    const int64_t offset = Alignment(operand->address()) % kGreatestAlignment;
    const int64_t bytes = offset + SpannedBytes(*operand);
    ASSIGN_OR_RETURN(buffers.emplace_back(), allocator->Allocate(bytes));
    RETURN_IF_ERROR(context_->driver().cuMemsetD8Async(
        DevicePointer(buffers.back().get()), 0, bytes, context_->stream()));
    pointers.push_back(buffers.back().get() + offset);
  }

  std::vector<int64_t> times;
  for (const auto& [name, thunk] : candidates) {
    const auto time = [&]() -> absl::StatusOr<int64_t> {
      ASSIGN_OR_RETURN(const Buffer workspace,
                       allocator->Allocate(thunk.workspace_bytes,
                                           Allocator::Lifetime::kBrief));
      RETURN_IF_ERROR(thunk.run(pointers, workspace.get()));
      const std::unique_ptr<Stopwatch> stopwatch = EventStopwatch(*context_);
      RETURN_IF_ERROR(stopwatch->Mark());
      for (int i = 0; i < repeats; ++i) {
        RETURN_IF_ERROR(thunk.run(pointers, workspace.get()));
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
