#include "frontend/execute/activation_policy.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "frontend/execute/executor.h"
#include "support/recompute.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

// Memory is counted in this many shares, so that a little more or less in use
// does not change a loop's graphs. Less than one share is not worth deferring.
constexpr int64_t kShares = 32;
// A backward pass works on about this many values of the largest size at once.
constexpr int64_t kWorkingValues = 3;
// Of a split weight, each device holds the whole and its gradient for a while.
// A weight for which that takes over an eighth of the memory is used in parts.
constexpr int64_t kWholeCopies = 2;
constexpr int64_t kMostSharesForWholeCopies = kShares / 8;
// A weight's gradient and Adam's two moments.
constexpr int64_t kCopiesInFirstStep = 3;
// Enough for the optimizers of one loop.
constexpr size_t kMostStepTapes = 16;
constexpr size_t kMostCutsInPass = 1 << 14;

// Whether a forward pass may go on after such a cut.
bool IsInPass(CutReason reason) {
  return reason != CutReason::kStep && reason != CutReason::kRound;
}

bool IsHeld(const std::weak_ptr<Value>& weak) {
  const ValuePtr value = weak.lock();
  return value && value->holders > 0;
}

int64_t Times(int64_t bytes, double factor) {
  return static_cast<int64_t>(static_cast<double>(bytes) * factor);
}

double Ratio(int64_t a, int64_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

int64_t DevicesSharingWork(Executor& executor) {
  const proto::Target& target = executor.devices().client->target();
  return executor.coordinator().memory().storable_bytes /
         std::max<int64_t>(StorableBytes(target.hardware().memory_bytes()), 1);
}

int64_t LargestSplitWeightBytes(const Tape& tape) {
  // A run that resumes must decide as the first did, however its weights lie.
  if (tape.deterministic()) return 0;
  int64_t bytes = 0;
  for (const TapeNode& node : tape.nodes()) {
    for (const ValuePtr& input : tape.InputsOf(node)) {
      if (input && input->array && !input->is_activation &&
          !input->array->sharding().value_or(Sharding()).replicated())
        bytes = std::max(bytes, BytesOf(input->type));
    }
  }
  return bytes;
}

}  // namespace

Tape& ActivationPolicy::tape() const { return executor_.recorder().tape; }

ActivationPolicy::Survey ActivationPolicy::Examine() const {
  Survey survey;
  std::vector<const ValuePtr*> activations;
  for (const TapeNode& node : tape().nodes()) {
    for (const ValuePtr& output : tape().OutputsOf(node)) {
      if (!output || output->holders == 0 || !output->pending() ||
          output->kept_as) {
        continue;
      }
      const int64_t bytes = BytesOf(output->type);
      if (!output->is_activation) {
        survey.other_bytes += bytes;
        continue;
      }
      activations.push_back(&output);
      survey.activation_bytes += bytes;
      survey.largest_bytes = std::max(survey.largest_bytes, bytes);
      if (IsFloat(output->type.dtype))
        survey.ends_in_loss = Product(output->type.sizes) == 1;
    }
  }
  if (!activations.empty())
    survey.witness = *activations[activations.size() / 2];
  for (const Overwrite& overwrite : tape().overwrites())
    survey.other_bytes -= BytesOf(overwrite.before->type);
  survey.other_bytes = std::max<int64_t>(survey.other_bytes, 0);
  return survey;
}

ActivationPolicy::Memory ActivationPolicy::Measure() const {
  const runtime::Client& client = *executor_.devices().client;
  const int64_t devices = DevicesSharingWork(executor_);
  const runtime::Client::Memory memory = client.memory();
  // What is in use, here or by other programs, differs from run to run.
  const bool is_fixed = tape().deterministic();
  const auto [bytes, margin] = is_fixed ? memory.total : memory.limit;
  return {
      .capacity = devices * (bytes - margin),
      .resident = is_fixed ? stored_bytes_ : devices * memory.resident_bytes};
}

// Every tensor of floats that the tape reads, and the program still holds, is
// taken for a weight unless it is an activation.
int64_t ActivationPolicy::TrainingBytes(double tapes,
                                        int64_t most_weight_bytes) const {
  absl::flat_hash_set<const Value*> seen;
  int64_t all = 0, trained = 0;
  for (const TapeNode& node : tape().nodes()) {
    for (const ValuePtr& input : tape().InputsOf(node)) {
      if (!input || input->is_activation || input->kept_as ||
          input->holders == 0 || !IsFloat(input->type.dtype) ||
          !seen.insert(input.get()).second) {
        continue;
      }
      all += BytesOf(input->type);
      if (std::ranges::count(step_tapes_, input->tape) > 0)
        trained += BytesOf(input->type);
    }
  }
  const auto of_pass = [&](int64_t bytes) {
    return std::min(Times(bytes, tapes), most_weight_bytes);
  };
  // A run that resumes from a checkpoint must decide as the first did.
  if (tape().deterministic())
    return (1 + kCopiesInFirstStep) * Times(all, tapes);
  // Until a step has updated some of them, any weight may be trained.
  return trained > 0 ? of_pass(trained) : kCopiesInFirstStep * of_pass(all);
}

int64_t ActivationPolicy::RemainingBytes(const Survey& survey,
                                         CutReason reason) const {
  const int64_t own = survey.activation_bytes, so_far = pass_bytes_ + own;
  if (!IsInPass(reason) || (survey.ends_in_loss && own >= pass_bytes_))
    return own;
  const size_t cut = progress_.size();
  // With nothing to go by, the pass is taken to be half done.
  const double growth = cut < last_progress_.size() && !tape().deterministic()
                            ? Ratio(last_progress_.back(), last_progress_[cut])
                            : 2;
  return own + Times(so_far, std::max(growth - 1, 0.0));
}

std::optional<CheckpointBudget> ActivationPolicy::BudgetFor(
    const Survey& survey, CutReason reason) const {
  const int64_t own = survey.activation_bytes;
  if (own == 0) return std::nullopt;
  const auto [capacity, resident] = Measure();
  const int64_t share = capacity / kShares;
  if (share <= 0) return std::nullopt;
  const int64_t remaining = RemainingBytes(survey, reason);
  if (pass_bytes_ + remaining < share) return std::nullopt;

  const int64_t taken = survey.other_bytes + resident;
  const int64_t training =
      TrainingBytes(Ratio(pass_bytes_ + remaining, own),
                    std::max<int64_t>(taken - stored_bytes_, 0));
  const int64_t room =
      std::max<int64_t>(capacity - taken - training, 0) / share * share;
  const int64_t gathered =
      std::min(kWholeCopies * DevicesSharingWork(executor_) *
                   LargestSplitWeightBytes(tape()),
               kMostSharesForWholeCopies * share);
  // The backward pass needs room to recompute what has already been deferred.
  const int64_t working =
      std::max(kWorkingValues * survey.largest_bytes + gathered + share,
               stored_bytes_ < pass_bytes_ ? room / 2 : 0);
  if (remaining + working <= room) return std::nullopt;
  const double tapes = Ratio(remaining, own);
  return CheckpointBudget{
      .bytes = Times(std::min(room / 2, room - working), 1 / tapes),
      .reuse_bytes = std::max(room / 2, 2 * share),
      .tapes = tapes};
}

void ActivationPolicy::UpdatePass() {
  const auto forget = [&](const Part& part) {
    pass_bytes_ -= part.activation_bytes;
    stored_bytes_ -= part.stored_bytes;
  };
  // A backward pass frees the latest parts first, and a loop without one the
  // earliest.
  for (; !parts_.empty() && !IsHeld(parts_.back().witness); parts_.pop_back())
    forget(parts_.back());
  while (!parts_.empty() &&
         (!IsHeld(parts_.front().witness) || parts_.size() > kMostCutsInPass)) {
    forget(parts_.front());
    parts_.pop_front();
  }
  if (progress_.size() > kMostCutsInPass) progress_.clear();
  if (!progress_.empty() && 2 * pass_bytes_ < progress_.back())
    last_progress_ = std::exchange(progress_, {});
}

absl::Status ActivationPolicy::Settle(Session& session, CutReason reason) {
  // An idle rank must not wait for the others, and a guess has been decided.
  if (!tape().has_activations() || reason == CutReason::kRanks ||
      executor_.early_launcher().has_head_start() ||
      !executor_.AnyJob([](const Job&) { return true; })) {
    return absl::OkStatus();
  }
  UpdatePass();
  if (!BudgetFor(Examine(), reason)) return absl::OkStatus();
  // What is alive at the end of a step mostly has to be stored in any case.
  if (!IsInPass(reason) && CheckpointPlanner(tape()).DeferrableBytes() <
                               Measure().capacity / kShares) {
    return absl::OkStatus();
  }
  return executor_.Drain(session);
}

bool ActivationPolicy::Defer(const Job& job, bool is_guessed) {
  const CutSite& site = job.context.site;
  if (site.reason == CutReason::kStep) {
    if (step_tapes_.size() == kMostStepTapes) step_tapes_.pop_front();
    step_tapes_.push_back(tape().id());
  }
  if (site.reason == CutReason::kStep ||
      deferred_.size() > deferred_to_prune_) {
    std::erase_if(deferred_, [](const auto& value) { return !IsHeld(value); });
    deferred_to_prune_ = 2 * deferred_.size();
  }
  if (!deferred_.empty() && OverwritesCheckpoints(tape())) RecallAll();
  if (!tape().has_activations()) return false;
  UpdatePass();
  const Survey survey = Examine();
  const bool is_new = budgets_.Find(tape().hash()) == nullptr;
  std::optional<CheckpointBudget>& budget = budgets_[tape().hash()];
  // The memory in use would include what the guess has computed. But a new tape
  // only began like the one that was guessed, and has no budget yet.
  if (!is_guessed || is_new) budget = BudgetFor(survey, site.reason);

  CheckpointPlanner::Outcome outcome;
  // What one process of a mesh computes alone, the others may have to repeat.
  if (budget && !job.local && tape().id() != storing_tape_) {
    CheckpointPlanner planner(tape());
    if (IsInPass(site.reason) ||
        planner.DeferrableBytes() >= Measure().capacity / kShares)
      outcome = std::move(planner).Defer(*budget);
  }
  if (IsInPass(site.reason) && survey.activation_bytes > 0) {
    const Part& part =
        parts_.emplace_back(survey.witness, survey.activation_bytes,
                            survey.activation_bytes - outcome.deferred_bytes +
                                outcome.checkpoint_bytes);
    progress_.push_back(pass_bytes_ += part.activation_bytes);
    stored_bytes_ += part.stored_bytes;
  }
  if (outcome.deferred_bytes == 0) {
    if (!deferred_.empty()) StoreRecalledValues(tape());
    return false;
  }
  deferred_.insert(deferred_.end(), outcome.deferred.begin(),
                   outcome.deferred.end());
  executor_.journal().NoteGraph(
      site,
      absl::StrCat("For lack of memory, ",
                   InBytes(static_cast<double>(outcome.deferred_bytes)),
                   " of activations are recomputed where they are read, from ",
                   InBytes(static_cast<double>(outcome.checkpoint_bytes)),
                   " of checkpoints."));
  return true;
}

void ActivationPolicy::RecallAll() {
  for (const std::weak_ptr<Value>& value : deferred_) {
    if (IsHeld(value)) tape().Rematerialize(value.lock());
  }
}

void ActivationPolicy::StoreAll() {
  RecallAll();
  storing_tape_ = tape().id();
}

}  // namespace tarry::frontend
