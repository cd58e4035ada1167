// Decides whether a cut stores the activations that are alive, or defers them
// and stores checkpoints. See frontend/record/checkpoints.h.
//
// They are stored if the rest of the step still fits: the rest of the forward
// pass, the gradients, and in a model's first step its optimizer's state. A
// forward pass may be cut many times, so its size is guessed from the last one.

#ifndef TARRY_FRONTEND_EXECUTE_ACTIVATION_POLICY_H_
#define TARRY_FRONTEND_EXECUTE_ACTIVATION_POLICY_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "frontend/diagnostics/journal.h"
#include "frontend/execute/coordinator.h"
#include "frontend/record/checkpoints.h"
#include "frontend/record/tape.h"
#include "frontend/session/session.h"
#include "support/lru_cache.h"

namespace tarry::frontend {

class Executor;

class ActivationPolicy {
 public:
  explicit ActivationPolicy(Executor& executor) : executor_(executor) {}

  // Precedes each cut. If memory seems short, waits until earlier work has
  // freed its own.
  absl::Status Settle(Session& session, CutReason reason);
  // For the open tape, which is about to become that of `job`. Returns whether
  // it leaves values deferred. With `is_guessed`, its graph has begun to run.
  bool Defer(const Job& job, bool is_guessed);
  // Has the open tape compute all deferred values, and defer none.
  void StoreAll();

 private:
  // The live pending values of a tape.
  struct Survey {
    int64_t activation_bytes = 0, largest_bytes = 0;
    int64_t other_bytes = 0;  // Less the memory that they are donated.
    bool ends_in_loss = false;
    std::weak_ptr<Value> witness;  // An activation that is probably saved.
  };
  // In bytes, over all devices.
  struct Memory {
    int64_t capacity = 0, resident = 0;
  };
  // A tape of the current forward pass, whose `witness` is still alive.
  struct Part {
    std::weak_ptr<Value> witness;
    int64_t activation_bytes = 0;
    int64_t stored_bytes = 0;
  };

  Tape& tape() const;
  Survey Examine() const;
  Memory Measure() const;
  // What the step needs for its weights besides the memory that they have.
  int64_t TrainingBytes(double tapes, int64_t most_weight_bytes) const;
  // The activations of the forward pass that earlier tapes have not made.
  int64_t RemainingBytes(const Survey& survey, CutReason reason) const;
  // Nothing if all activations fit.
  std::optional<CheckpointBudget> BudgetFor(const Survey& survey,
                                            CutReason reason) const;
  // Forgets the parts that have died, and notes the end of a forward pass.
  void UpdatePass();
  void RecallAll();

  Executor& executor_;
  std::deque<Part> parts_;
  int64_t pass_bytes_ = 0, stored_bytes_ = 0;  // The sums over `parts_`.
  // `pass_bytes_` after each cut of this forward pass, and of the last.
  std::vector<int64_t> progress_, last_progress_;
  std::deque<int64_t> step_tapes_;  // The ids of the latest that ended a step.
  std::vector<std::weak_ptr<Value>> deferred_;  // Some have died since.
  size_t deferred_to_prune_ = 0;
  int64_t storing_tape_ = -1;  // The id of the last one for `StoreAll`.
  // The latest decision for each `Tape::hash`.
  LruCache<uint64_t, std::optional<CheckpointBudget>> budgets_{256};
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_ACTIVATION_POLICY_H_
