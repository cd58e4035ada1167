#include "frontend/execute/recovery.h"

#include <algorithm>
#include <cstdio>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "frontend/api/status.h"
#include "frontend/execute/device_context.h"
#include "frontend/planning/shortage.h"
#include "support/recompute.h"

namespace tarry::frontend {
namespace {

// Each bisection costs two compilations, and halves the suspects.
constexpr int64_t kMaxBisections = 24;
// Each round plans what is left of a graph once, and gives up more of it.
constexpr int64_t kMaxRounds = 4;
// A value that is smaller than this part of the memory is not worth naming.
constexpr int64_t kLeastNamedDivisor = 4096;

// Large values early in a chain are mostly fused away, so this picks the last
// call whose output is about the largest.
const TapeNode& LikeliestToOverflow(const Graph& graph) {
  const TapeNode* largest = *std::ranges::max_element(
      graph.nodes, {},
      [](const TapeNode* node) { return node->function->cost.largest_bytes; });
  if (!graph.cost.expands) return *largest;
  for (const TapeNode* node : std::views::reverse(graph.nodes)) {
    if (BytesOf(LargestOutput(*node)) >=
        graph.cost.largest_bytes / kLongestUnrolledLoop)
      return *node;
  }
  return *largest;
}

}  // namespace

void Recovery::SetDevices(const DeviceContext* devices) {
  devices_ = devices;
  if (devices == nullptr) return;
  const int64_t memory = devices->client->target().hardware().memory_bytes();
  least_named_bytes_ = memory > 0 ? memory / kLeastNamedDivisor : INT64_MAX;
}

void Recovery::Isolate(std::deque<Job>& waiting, Coordinator& coordinator,
                       const absl::Status& failure,
                       std::optional<int64_t> failed_check) {
  Job& job = waiting.front();
  const Graph& graph = job.graph;
  if (failed_check)
    return Blame(job, coordinator, *graph.nodes[*failed_check], failure);

  const bool out_of_memory = absl::IsResourceExhausted(failure);
  if (out_of_memory && !std::exchange(job.context.short_of_memory, true)) {
    return;  // Fused, it may fit.
  }
  if (coordinator.FailCollectives(job, failure)) return;
  if (job.subset.empty()) {
    bisections_left_ = kMaxBisections;
    journal_.NoteGraph(job.context.site,
                       absl::StrCat("A graph failed: ", failure.message()));
  }
  if (out_of_memory && FailByPlan(job, failure)) return;

  // Nothing says which value is at fault, so the results are bisected.
  const absl::Status& error = out_of_memory ? overflow_.status : failure;
  if (graph.results.size() == 1 && out_of_memory) {
    const TapeNode& node = LikeliestToOverflow(graph);
    const Type& type = LargestOutput(node);
    return Blame(job, coordinator, node,
                 AppendToHeadline(
                     error, absl::StrCat(", for a tensor ", ToString(type))));
  }
  if (graph.results.size() == 1 || bisections_left_ == 0)
    return FailResults(job, error);
  if (job.subset.empty() && !out_of_memory) {
    // The halves may well succeed, and hide a bug in tarry.
    std::fprintf(stderr, "tarry: trying a graph in parts after this: %s\n",
                 failure.ToString().c_str());
  }
  Bisect(waiting);
}

bool Recovery::FailByPlan(const Job& job, const absl::Status& failure) {
  if (overflow_.tape.lock() != job.tape) overflow_ = {job.tape, failure};
  if (devices_ == nullptr || !job.subset.empty() ||
      overflow_.rounds == kMaxRounds)
    return false;
  const Plan* shared =
      job.local ? nullptr : devices_->cache.LatestPlanOf(job.graph);
  const Plan* plan = shared != nullptr
                         ? shared
                         : devices_->local_cache.LatestPlanOf(job.graph);
  if (plan == nullptr) return false;
  const Shortage shortage = {job.graph, plan->forecast, plan->other_bytes,
                             plan->limit_bytes};
  if (overflow_.rounds++ == 0) {
    overflow_.status = ExplainShortage(
        shortage, failure, job.context.site,
        shared != nullptr ? &devices_->client->target() : nullptr);
  }
  // The parts of other work may fit one by one.
  if (!shortage.is_foreseen() && !job.tape->ends_step()) return false;
  FaultPtr fault = overflow_.fault.lock();
  if (!fault) overflow_.fault = fault = NewFault(job, overflow_.status);
  return FailWhatDoesNotFit(shortage, fault);
}

void Recovery::Bisect(std::deque<Job>& waiting) {
  --bisections_left_;
  const Job& job = waiting.front();
  const std::vector<Graph::Result>& results = job.graph.results;
  Job halves[2] = {{job.tape, job.context, {}, job.local},
                   {job.tape, job.context, {}, job.local}};
  for (size_t i = 0; i < results.size(); ++i) {
    halves[2 * i / results.size()].subset.push_back(results[i].value);
  }
  // The job of the whole tape stays, and runs after its subsets.
  if (!job.subset.empty()) waiting.pop_front();
  waiting.push_front(std::move(halves[1]));
  waiting.push_front(std::move(halves[0]));
}

void Recovery::Blame(Job& job, Coordinator& coordinator, const TapeNode& node,
                     const absl::Status& failure) {
  const FaultPtr fault = FailCall(
      job, node,
      AppendToHeadline(failure,
                       absl::StrCat(" (in ", job.tape->Describe(node), ")")));
  fault->origin = node.point;
  coordinator.FailCollectives(job, fault->status);
}

Recovery::FaultPtr Recovery::NewFault(const Job& job, absl::Status status) {
  std::erase_if(faults_, [](const auto& fault) { return fault.expired(); });
  auto fault = std::make_shared<Fault>(std::move(status), job.context.step);
  Track(fault);
  return fault;
}

Recovery::FaultPtr Recovery::FailCall(const Job& job, const TapeNode& node,
                                      absl::Status status) {
  FaultPtr fault = NewFault(job, std::move(status));
  for (const ValuePtr& output : job.tape->OutputsOf(node)) {
    if (output && output->pending()) output->fault = fault;
  }
  return fault;
}

void Recovery::FailResults(const Job& job, absl::Status status) {
  const FaultPtr fault = NewFault(job, std::move(status));
  for (const Graph::Result& result : job.graph.results)
    result.value->fault = fault;
}

bool Recovery::Prepare(const Job& job, bool has_launched_jobs) {
  if (faults_.empty()) return true;
  if (!is_rolling_back()) rollback_.reset();
  job.tape->SpreadFaults();
  if (!job.subset.empty()) return true;
  if (!rollback_ && !Rollback::StartsIn(*job.tape, open_updates_).empty()) {
    // An earlier execution may yet fail, and move the rollback's start.
    if (has_launched_jobs) return false;
    rollback_.emplace();
  }
  if (rollback_ && rollback_->Revoke(*job.tape, open_updates_))
    NoteInvalidation();
  return true;
}

Recovery::FaultPtr Recovery::OwnRollbackFault() const {
  return is_rolling_back() && rollback_->StartOf(ThisThread())
             ? rollback_->fault()
             : nullptr;
}

Recovery::FaultPtr Recovery::UnreportedFault() const {
  for (const std::weak_ptr<Fault>& weak : faults_) {
    if (auto fault = weak.lock(); fault && !fault->reported) return fault;
  }
  return nullptr;
}

void Recovery::NoteReported(const Fault& fault) {
  for (const std::weak_ptr<Fault>& weak : faults_) {
    const auto other = weak.lock();
    if (other && (!other->origin || !fault.origin ||
                  other->origin->thread == fault.origin->thread)) {
      other->reported = true;
    }
  }
}

absl::Status Recovery::Report(const Fault& fault, Tape& open) {
  if (!is_rolling_back()) rollback_.reset();
  if (rollback_) {
    // Other threads may have recorded more since the last cut.
    open.SpreadFaults();
    rollback_->Revoke(open, open_updates_);
  }
  failure_points_.clear();
  if (!fault.reported && fault.origin) failure_points_.push_back(*fault.origin);
  NoteReported(fault);
  reported_mesh_failure_ |= absl::IsUnavailable(fault.status);
  missed_errors_.erase(ThisThread());
  predictor_.NoteOutcome(/*failed=*/true);
  if (!rollback_) return WithSteps(fault.status, fault.completed_steps);

  Rollback rollback = *std::exchange(rollback_, std::nullopt);
  rollback.Restore();
  const int64_t undone_before = std::ssize(undone_updates_);
  for (const auto& [point, cause] : rollback.starts()) {
    NoteReported(*cause);
    std::erase_if(open_updates_, [&](const Update& update) {
      const bool undone =
          update.thread == point.thread && update.end >= point.position;
      if (undone) undone_updates_.push_back(update.begin);
      return undone;
    });
    failure_points_.push_back(point);
  }
  const int64_t undone = std::ssize(undone_updates_) - undone_before;
  steps_ -= undone;
  if (undone > 1) predictor_.NoteLateFailure();
  const auto error_of = [&](const Fault& cause) {
    return WithSteps(
        AppendToHeadline(cause.status,
                         "; tensors that were written in place since then have "
                         "their earlier values back"),
        steps_);
  };
  for (const auto& [point, cause] : rollback.starts()) {
    if (point.thread == ThisThread()) continue;
    missed_errors_[point.thread] = error_of(*cause);
  }
  return error_of(fault);
}

void Recovery::CommitUpdates(int64_t position) {
  std::erase_if(open_updates_, [&](const Update& update) {
    return update.end < position &&
           !(rollback_ && rollback_->StartOf(update.thread));
  });
}

int64_t Recovery::OldestOpenUpdate() const {
  int64_t oldest = INT64_MAX;
  for (const int64_t update : undone_updates_)
    oldest = std::min(oldest, update);
  for (const Update& update : open_updates_)
    oldest = std::min(oldest, update.begin);
  return oldest;
}

int64_t Recovery::TakeUndoneUpdate() {
  if (undone_updates_.empty()) return 0;
  const auto latest = std::ranges::max_element(undone_updates_);
  const int64_t update = *latest;
  undone_updates_.erase(latest);
  return update;
}

tarry_fate Recovery::FateOf(const Storage& storage) const {
  if (!storage.content) return TARRY_FATE_SOUND;
  if (const auto& fault = storage.content->fault; fault && fault->reported) {
    return TARRY_FATE_FAILED;
  }
  return std::ranges::any_of(
             failure_points_,
             [&](ProgramPoint failure) {
               return storage.created.thread == failure.thread &&
                      storage.created.position >= failure.position;
             })
             ? TARRY_FATE_AFTER_FAILURE
             : TARRY_FATE_SOUND;
}

absl::Status Recovery::TakeMissedError() {
  if (missed_errors_.empty()) return absl::OkStatus();
  auto missed = missed_errors_.extract(ThisThread());
  return missed ? std::move(missed.mapped()) : absl::OkStatus();
}

void Recovery::Shutdown() {
  devices_ = nullptr;
  rollback_.reset();
  open_updates_.clear();
}

}  // namespace tarry::frontend
