// Starts a repeated tape on the device while it is still being recorded.
//
// Each tape that runs leaves a pattern. When the open tape begins as a pattern
// does, the launcher guesses that it will end so too, and launches the stages
// of that pattern's executable as their inputs are recorded. The tape is cut
// and looked up as ever. If the guess was right, its execution goes on from
// those stages; if not, they are dropped, having changed nothing.

#ifndef TARRY_FRONTEND_EXECUTE_EARLY_LAUNCHER_H_
#define TARRY_FRONTEND_EXECUTE_EARLY_LAUNCHER_H_

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "frontend/api/launch_api.h"
#include "frontend/execute/coordinator.h"
#include "frontend/execute/launch_plan.h"
#include "frontend/execute/read_policy.h"
#include "frontend/execute/tape_pattern.h"
#include "runtime/client/early_launch.h"

namespace tarry::frontend {

class EarlyLauncher {
 public:
  // Forgets all patterns. With null, the launcher only counts.
  void SetRuntime(runtime::EarlyLaunch* runtime);
  tarry_launch_metrics& counters() { return counters_; }

  // --- While a tape is open. ---

  // Whether to call `HasStageFor`. It is asked after every op.
  bool IsDue(const Tape& tape) const {
    return std::ssize(tape.nodes()) >= due_position_ || tape.id() != tape_id_;
  }
  // Whether a further stage could be launched. If it is not, it is offered
  // again a little later.
  bool HasStageFor(const Tape& tape);
  void LaunchStages(const Tape& tape);
  bool has_head_start() const { return guess_ && guess_->launched > 0; }
  // Drops the open tape's guess, and makes no other for it. The event, unless
  // it is null, ends when the guess's memory is free.
  std::shared_ptr<runtime::Event> GiveUp();

  // --- Reads. ---

  // As in `ReadPolicy`.
  bool SparesCut(const Tape& tape, const Value& value) {
    return reads_early() && read_policy_.SparesCut(tape, value);
  }
  // The download of `value` from the stages of the open tape, if they have one.
  std::optional<runtime::Client::Download> PreviewInStep(const Tape& tape,
                                                         const Value& value);
  // The same for a launched value. If it has none, its next execution will.
  std::optional<runtime::Client::Download> PreviewOf(const Value& value);
  // Only a program that waits for values leaves the device idle.
  void NoteRead() { ++reads_; }

  // --- When a tape is cut, and then launched. ---

  void NoteCut(const Tape& tape, CutReason reason);
  // Learns the pattern of `job`, and returns the stages to execute it in.
  std::shared_ptr<const runtime::Stages> Learn(
      const Job& job, const std::shared_ptr<runtime::LoadedExecutable>& loaded);
  // Follows every attempt to launch a job.
  void NoteLaunch(const Job& job, bool had_head_start);

 private:
  // What is known of the tapes that have had one graph.
  struct Entry {
    Fingerprint key;          // The graph's.
    Fingerprint predecessor;  // Of the graph that last came before it.
    TapePattern pattern;
    std::weak_ptr<runtime::LoadedExecutable> loaded;
    int64_t runs = 0;
    int64_t reads_before_run = 0;  // `reads_` at the latest.
    bool followed_read = false;  // Whether there was one since the run before.
    bool runs_alone = false;     // As in `Job`.
    bool is_fragment = false;
    std::vector<int32_t> read_results;

    std::shared_ptr<const runtime::Stages> stages;  // Null until planned.
    std::vector<LaunchPoint> points;
    bool needs_stages = true, needs_points = true;

    int64_t debt = 0;  // Wrong guesses raise it, and right ones lower it.
    int64_t not_before_tape = 0;
  };
  using EntryPtr = std::shared_ptr<Entry>;

  struct Guess {
    EntryPtr entry;
    TapeMatcher matcher;
    size_t launched = 0;  // How many of the entry's points.
    std::vector<std::shared_ptr<runtime::Array>> previewed;  // By read.
  };

  // On a CPU, a value that is read early would only leave the program waiting
  // for a core instead.
  bool reads_early() const {
    return runtime_ != nullptr && !runtime_->shares_cores();
  }
  void BeginTape(const Tape& tape);
  // Sets `guess_`, or else the position at which to try again.
  void MakeGuess(const Tape& tape);
  EntryPtr Likeliest(const Tape& tape) const;
  // Whether the device is likely to be idle while such a tape is recorded.
  bool WouldGain(const Entry& entry) const;
  static void Plan(Entry& entry, runtime::LoadedExecutable& loaded);
  const EntryPtr& Touch(const Fingerprint& key);
  // Returns false if an input has been lost since it was matched.
  bool TryToLaunchStages();
  void NoteWrongGuess(Entry& entry);
  void NoteFirstWork(const Tape& tape);

  runtime::EarlyLaunch* runtime_ = nullptr;
  ReadPolicy read_policy_;
  std::list<EntryPtr> entries_;  // The latest first.
  int64_t reads_ = 0;
  tarry_launch_metrics counters_ = {};

  // The open tape.
  int64_t tape_id_ = -1;
  int64_t due_position_ = 0;
  int64_t began_at_ = 0;  // In nanoseconds.
  std::optional<Guess> guess_;

  // The guess whose tape has been cut, but not yet launched.
  EntryPtr cut_guess_;
  int64_t launched_tape_ = 0;  // The id of the latest that was launched whole.
  int64_t working_tape_ = 0;   // And of the latest of which anything was.
  // The launch of the first entry, and its results that could be previewed.
  int64_t latest_launch_ = 0;
  std::vector<std::pair<const Value*, int32_t>> small_results_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_EARLY_LAUNCHER_H_
