#include "frontend/execute/early_launcher.h"

#include <algorithm>
#include <utility>

namespace tarry::frontend {
namespace {

constexpr size_t kMostEntries = 64;
// A shorter tape is recorded before a device could get far with it.
constexpr int64_t kLeastCalls = 12;
// A CPU ends a smaller graph before handing its stages over has paid.
constexpr double kLeastBytesOnCpu = 16 << 20;
// A tape this much shorter than the one before it is a fragment of its loop,
// such as a library's test of a mask.
constexpr int64_t kFragmentRatio = 8;
// Only a second run shows which scalars vary.
constexpr int64_t kLeastRuns = 2;
constexpr int64_t kCallsBetweenOffers = 32;
// After each wrong guess, a pattern sits out twice as many tapes. It takes this
// many right guesses to halve that again.
constexpr int64_t kDebtPerWrongGuess = 4;
constexpr int64_t kMostDoublings = 12;
// A preview holds up the device's stream, so it is for a few numbers only.
constexpr int64_t kMostPreviewBytes = 1024;
constexpr size_t kMostPreviews = 3;
constexpr int64_t kNever = INT64_MAX;

}  // namespace

void EarlyLauncher::SetRuntime(runtime::EarlyLaunch* runtime) {
  guess_.reset();
  cut_guess_ = nullptr;
  entries_.clear();
  small_results_.clear();
  runtime_ = runtime;
}

// --- While a tape is open. ---

void EarlyLauncher::BeginTape(const Tape& tape) {
  if (tape.id() == tape_id_) return;
  GiveUp();
  tape_id_ = tape.id();
  due_position_ = 1;
  began_at_ = runtime::NowNanoseconds();
}

bool EarlyLauncher::HasStageFor(const Tape& tape) {
  BeginTape(tape);
  const int64_t size = std::ssize(tape.nodes());
  if (!guess_ && size >= due_position_) MakeGuess(tape);
  if (!guess_) return false;
  Entry& entry = *guess_->entry;
  if (!guess_->matcher.Follow(tape)) {
    if (has_head_start()) NoteWrongGuess(entry);
    GiveUp();
    return false;
  }
  if (guess_->launched == entry.points.size()) {
    // A tape that outgrows its pattern should not hold the guess's memory.
    due_position_ = entry.pattern.size() + 1;
    return false;
  }
  const int32_t needed = entry.points[guess_->launched].position;
  due_position_ = size < needed ? needed : size + kCallsBetweenOffers;
  return guess_->matcher.position() >= needed;
}

void EarlyLauncher::MakeGuess(const Tape& tape) {
  const int64_t size = std::ssize(tape.nodes());
  // An earlier tape that is still to be launched would change the entries.
  const bool is_next = launched_tape_ + 1 >= tape.id();
  EntryPtr entry = Likeliest(tape);
  due_position_ = entry ? size + std::max<int64_t>(size / 4, 1) : kNever;
  if (!entry || !is_next || entry->runs < kLeastRuns || entry->runs_alone ||
      tape.id() < entry->not_before_tape || !WouldGain(*entry)) {
    return;
  }
  const auto loaded = entry->loaded.lock();
  if (!loaded) return;
  Plan(*entry, *loaded);
  if (entry->points.empty()) return;
  due_position_ = entry->points[0].position;
  if (size >= due_position_) guess_.emplace(entry, TapeMatcher(entry->pattern));
}

// Tapes may differ only at their ends, as in gradient accumulation. So the one
// that followed the latest graph before is preferred.
EarlyLauncher::EntryPtr EarlyLauncher::Likeliest(const Tape& tape) const {
  EntryPtr latest;
  for (const EntryPtr& entry : entries_) {
    if (!entry->pattern.StartsWith(tape)) continue;
    if (entry->predecessor == entries_.front()->key) return entry;
    if (!latest) latest = entry;
  }
  return latest;
}

bool EarlyLauncher::WouldGain(const Entry& entry) const {
  // A single read, as for a checkpoint, says nothing of the loop.
  const bool reads_each_turn =
      entry.followed_read && reads_ > entry.reads_before_run;
  return !entry.is_fragment &&
         (reads_each_turn || !entry.pattern.reads.empty());
}

void EarlyLauncher::Plan(Entry& entry, runtime::LoadedExecutable& loaded) {
  if (!entry.needs_stages && !entry.needs_points) return;
  const LaunchPlanner planner(entry.pattern, runtime::UsesOf(loaded));
  if (entry.needs_stages) {
    entry.stages = std::make_shared<runtime::Stages>(
        planner.ChooseStages(entry.read_results));
  }
  entry.points = planner.PointsOf(*entry.stages);
  entry.needs_stages = entry.needs_points = false;
}

void EarlyLauncher::LaunchStages(const Tape& tape) {
  if (TryToLaunchStages()) return NoteFirstWork(tape);
  GiveUp();
}

bool EarlyLauncher::TryToLaunchStages() {
  const Entry& entry = *guess_->entry;
  runtime::ExecutionInputs inputs = {.loaded = entry.loaded.lock(),
                                     .stages = entry.stages,
                                     .scalars = guess_->matcher.scalars()};
  if (!inputs.loaded) return false;
  inputs.arguments.reserve(guess_->matcher.arguments().size());
  for (const Value* argument : guess_->matcher.arguments()) {
    if (!argument->array || argument->fault) return false;
    inputs.arguments.push_back(argument->array);
  }
  const auto next = std::ranges::upper_bound(
      entry.points, guess_->matcher.position(), {}, &LaunchPoint::position);
  guess_->launched = next - entry.points.begin();
  const auto results =
      runtime_->Advance(std::move(inputs), std::prev(next)->step);
  if (!results.ok()) return false;
  guess_->previewed.clear();
  for (const TapePattern::Read& read : entry.pattern.reads)
    guess_->previewed.push_back((*results)[read.result]);
  due_position_ =
      next != entry.points.end() ? next->position : entry.pattern.size() + 1;
  return true;
}

std::shared_ptr<runtime::Event> EarlyLauncher::GiveUp() {
  const bool has_memory = has_head_start();
  guess_.reset();
  due_position_ = kNever;
  return has_memory ? runtime_->Abandon() : nullptr;
}

void EarlyLauncher::NoteWrongGuess(Entry& entry) {
  ++counters_.wrong_guesses;
  const int64_t doublings = entry.debt / kDebtPerWrongGuess;
  entry.not_before_tape = tape_id_ + (int64_t{1} << doublings);
  if (doublings < kMostDoublings) entry.debt += kDebtPerWrongGuess;
}

void EarlyLauncher::NoteFirstWork(const Tape& tape) {
  if (std::exchange(working_tape_, tape.id()) == tape.id()) return;
  counters_.ops_before_launch += std::ssize(tape.nodes());
  if (tape.id() != tape_id_) return;
  counters_.nanoseconds_before_launch += runtime::NowNanoseconds() - began_at_;
}

// --- Reads. ---

std::optional<runtime::Client::Download> EarlyLauncher::PreviewInStep(
    const Tape& tape, const Value& value) {
  std::optional<runtime::Client::Download> preview;
  // Stages that have assumed a scalar wrongly are launched again.
  if (has_head_start() &&
      guess_->matcher.position() == std::ssize(tape.nodes()) &&
      TryToLaunchStages()) {
    if (const auto read = guess_->matcher.ReadOf(value))
      preview = runtime_->PreviewOf(*guess_->previewed[*read]);
  }
  if (!preview) read_policy_.NoteSideRead();
  return preview;
}

std::optional<runtime::Client::Download> EarlyLauncher::PreviewOf(
    const Value& value) {
  if (!reads_early()) return std::nullopt;
  if (auto preview = runtime_->PreviewOf(*value.array)) return preview;
  if (value.launch != latest_launch_) return std::nullopt;
  for (const auto& [small, result] : small_results_) {
    Entry& entry = *entries_.front();
    if (small != &value || entry.read_results.size() == kMostPreviews ||
        std::ranges::count(entry.read_results, result) > 0) {
      continue;
    }
    entry.read_results.push_back(result);
    entry.needs_stages = true;
  }
  return std::nullopt;
}

// --- When a tape is cut, and then launched. ---

void EarlyLauncher::NoteCut(const Tape& tape, CutReason reason) {
  BeginTape(tape);
  counters_.recorded_ops += std::ssize(tape.nodes());
  read_policy_.NoteCut(tape, reason);
  if (has_head_start()) cut_guess_ = guess_->entry;
  guess_.reset();
}

std::shared_ptr<const runtime::Stages> EarlyLauncher::Learn(
    const Job& job, const std::shared_ptr<runtime::LoadedExecutable>& loaded) {
  const Tape& tape = *job.tape;
  const Graph& graph = job.graph;
  if (runtime_ == nullptr || tape.id() <= launched_tape_) return nullptr;
  const bool is_guess = cut_guess_ && cut_guess_->loaded.lock() == loaded;
  if (!is_guess) runtime_->Abandon();
  if (std::ssize(tape.nodes()) < kLeastCalls ||
      (runtime_->shares_cores() && graph.cost.bytes < kLeastBytesOnCpu)) {
    return nullptr;
  }

  const EntryPtr previous = entries_.empty() ? nullptr : entries_.front();
  Entry& entry = *Touch(graph.key);
  entry.predecessor = previous ? previous->key : Fingerprint();
  entry.is_fragment = previous && kFragmentRatio * std::ssize(tape.nodes()) <
                                      previous->pattern.size();
  const TapePattern::Changes changes = entry.pattern.Update(tape, graph);
  entry.needs_points |= changes.positions;
  entry.needs_stages |= changes.scalars;
  if (entry.loaded.lock() != loaded) {
    entry.loaded = loaded;
    entry.pattern.FixOffsets();
    entry.stages = nullptr;
    entry.needs_stages = true;
  }
  // A head start goes on only with the stages that it began with.
  if (!is_guess && entry.runs > 0 && WouldGain(entry)) Plan(entry, *loaded);
  entry.followed_read = entry.runs++ == 0 || reads_ > entry.reads_before_run;
  entry.reads_before_run = reads_;
  entry.runs_alone = job.runs_alone();

  latest_launch_ = job.launch;
  small_results_.clear();
  for (int32_t i = 0; i < std::ssize(graph.results); ++i) {
    const Value& value = *graph.results[i].value;
    if (BytesOf(value.type) <= kMostPreviewBytes)
      small_results_.emplace_back(&value, i);
  }
  return entry.stages;
}

const EarlyLauncher::EntryPtr& EarlyLauncher::Touch(const Fingerprint& key) {
  const auto found = std::ranges::find(
      entries_, key, [](const EntryPtr& entry) { return entry->key; });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    if (entries_.size() == kMostEntries) entries_.pop_back();
    entries_.push_front(std::make_shared<Entry>(key));
  }
  return entries_.front();
}

void EarlyLauncher::NoteLaunch(const Job& job, bool had_head_start) {
  // A part of a tape has the id 0, and a job may be launched again.
  if (job.tape->id() <= launched_tape_) return;
  launched_tape_ = job.tape->id();
  NoteFirstWork(*job.tape);
  const EntryPtr guessed = std::exchange(cut_guess_, nullptr);
  if (!guessed) return;
  runtime_->Abandon();
  if (!had_head_start) return NoteWrongGuess(*guessed);
  ++counters_.early_launches;
  guessed->debt = std::max<int64_t>(guessed->debt - 1, 0);
  read_policy_.NoteRightGuess();
}

}  // namespace tarry::frontend
