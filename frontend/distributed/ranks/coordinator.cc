#include "frontend/distributed/ranks/coordinator.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "frontend/record/view.h"
#include "runtime/distributed/topology.h"
#include "support/status.h"

namespace tarry::frontend::ranks {
namespace {

// In the order of `tarry_collective`.
constexpr const char* kCombiners[] = {"add", "mul", "min", "max"};
constexpr const char* kDescriptions[] = {"a sum",
                                         "a product",
                                         "a minimum",
                                         "a maximum",
                                         "a gather",
                                         "an all-to-all",
                                         "a scattered sum",
                                         "a scattered product",
                                         "a scattered minimum",
                                         "a scattered maximum"};

// As `tarry_record_collective` describes it, on an `input` of this rank.
absl::StatusOr<FunctionPtr> CollectiveOf(std::string name,
                                         tarry_collective kind,
                                         const tarry_view& input, int ranks) {
  RETURN_IF_ERROR(CheckView(input, Access::kRead));
  const Type type = View(input).type();
  if (kind < TARRY_SUM || kind > TARRY_SCATTERED_MAXIMUM ||
      BytesOf(type) == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is of no known kind, or has no elements"));
  }
  if (kind > TARRY_GATHER && (type.sizes.empty() || type.sizes[0] != ranks)) {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " needs a row for each of the ", ranks, " ranks"));
  }
  Definition definition = {.name = std::move(name), .inputs = {type}};
  const int64_t count = Product(type.sizes);
  const Attribute dim = {"dim", int64_t{0}}, unit = {"unit", int64_t{1}};
  // Between two reshapes, which give the collective the ranks as dimensions.
  const auto exchange = [&](Sizes from, PrimitiveOp op, Sizes to) {
    definition.ops = {{"reshape", {type.dtype, std::move(from)}, {0}},
                      std::move(op),
                      {"reshape", {type.dtype, std::move(to)}, {2}}};
  };
  if (kind < TARRY_GATHER) {
    definition.ops = {
        {"all_reduce", type, {0}, {{"combiner", kCombiners[kind]}}}};
  } else if (kind == TARRY_GATHER) {
    Sizes stacked = type.sizes;
    stacked.insert(stacked.begin(), ranks);
    exchange({1, count},
             {"all_gather", {type.dtype, {ranks, count}}, {1}, {dim, unit}},
             stacked);
  } else if (kind == TARRY_ALL_TO_ALL) {
    exchange({1, ranks, count / ranks},
             {"all_to_all",
              {type.dtype, {ranks, 1, count / ranks}},
              {1},
              {dim, unit, {"to_dim", int64_t{1}}, {"to_unit", int64_t{1}}}},
             type.sizes);
  } else {
    exchange(
        {ranks, count / ranks},
        {"reduce_scatter",
         {type.dtype, {1, count / ranks}},
         {1},
         {dim, unit, {"combiner", kCombiners[kind - TARRY_SCATTERED_SUM]}}},
        {type.sizes.begin() + 1, type.sizes.end()});
  }
  definition.outputs = {static_cast<int32_t>(definition.ops.size())};
  auto function = std::make_shared<Function>(std::move(definition));
  function->is_collective = true;
  return function;
}

// Such as "barrier (a sum of i32[1])": equal where collectives match.
std::string DescribeCall(const Function& collective, tarry_collective kind) {
  const Type& type = collective.inputs[0];
  return absl::StrCat(collective.name, " (", kDescriptions[kind], " of ",
                      ToString({type.dtype, {Product(type.sizes)}}), ")");
}

// One for each collective that the job is to run.
Permits& PermitsOf(Job& job) { return job.state<Permits>(); }

bool HasCollectives(Job& job) { return !PermitsOf(job).empty(); }

}  // namespace

absl::Status RankCoordinator::RecordCollective(Session& session,
                                               std::string name,
                                               tarry_collective kind,
                                               const tarry_view& input,
                                               const tarry_view& output) {
  if (!is_connected_) {
    return absl::FailedPreconditionError(
        "a collective needs each rank to have one device of its own");
  }
  Recorder& recorder = executor().recorder();
  ASSIGN_OR_RETURN(const FunctionPtr function,
                   CollectiveOf(std::move(name), kind, input, mesh_.count()));
  if (recorder.cut_policy.CutBeforeCall(*function, recorder.tape)) {
    RETURN_IF_ERROR(executor().CutAndReport(session, CutReason::kLength));
  }
  std::string line = session.SourceLine();
  RETURN_IF_ERROR(session.status());
  RETURN_IF_ERROR(
      Record(recorder.tape, function, &input, nullptr, &output, line));
  mesh_.NoteProgress(executor().recovery().steps(), line);
  matcher_.Announce(DescribeCall(*function, kind), std::move(line));
  return absl::OkStatus();
}

absl::Status RankCoordinator::LaunchCollectives(Session& session) {
  return matcher_.has_open()
             ? executor().CutAndReport(session, CutReason::kRanks)
             : executor().Launch(session);
}

void RankCoordinator::LaunchOverdueCollectives(Session& session) {
  session.DoWithoutHost(matcher_.last_line());
  if (matcher_.IsOverdue(executor().recorder().tape.size())) {
    executor().recorder().Cut(session, CutReason::kRanks).IgnoreError();
  } else if (executor().AnyJob(HasCollectives)) {
    executor().Launch(session).IgnoreError();
  }
}

absl::StatusOr<bool> RankCoordinator::ApproveCut(Session&, Job& job) {
  PermitsOf(job) = matcher_.TakePermits();
  return true;
}

Coordinator::Readiness RankCoordinator::Prepare(Job& job) {
  job.context.is_in_mesh = true;
  if (!HasCollectives(job)) return AloneCoordinator::Prepare(job);
  // This rank's own error says more than the mesh's account of it.
  absl::Status failure;
  if (lost_collective_) failure = lost_collective_->status;
  for (const TapeNode& node : job.tape->nodes()) {
    if (!node.function->is_collective) continue;
    const Value& output = *job.tape->OutputsOf(node)[0];
    if (output.fault) failure.Update(output.fault->status);
  }
  failure.Update(mesh_.status());
  if (failure.ok()) return AloneCoordinator::Prepare(job);
  FailCollectives(job, failure);
  return Readiness::kFaultsMarked;
}

absl::StatusOr<runtime::Execution> RankCoordinator::Execute(Session& session,
                                                            Job& job) {
  return Run(session, job, {.permits = PermitsOf(job)});
}

bool RankCoordinator::FailCollectives(Job& job, const absl::Status& failure) {
  if (!HasCollectives(job)) return false;
  runtime::FailMesh(mesh_, failure).IgnoreError();
  PermitsOf(job).clear();
  lost_collective_ = executor().recovery().NewFault(job, failure);
  for (const TapeNode& node : job.tape->nodes()) {
    if (!node.function->is_collective) continue;
    Value& output = *job.tape->OutputsOf(node)[0];
    if (output.pending()) output.fault = lost_collective_;
  }
  return true;
}

}  // namespace tarry::frontend::ranks
