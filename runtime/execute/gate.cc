#include "runtime/execute/gate.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "runtime/distributed/topology.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// The devices of a process on its own. The host never waits for a device: after
// a failed check, the device itself skips the commit.
class ProcessGate final : public Gate, GateContext {
 public:
  explicit ProcessGate(const GateContext& context) : GateContext(context) {}

  absl::Status Admit(absl::FunctionRef<absl::Status()> bind) override {
    if (!invocation.copies_originals) return Agree(bind());
    // The others may read the first device's arguments once it has bound them.
    absl::Status bound = index == 0 ? bind() : absl::OkStatus();
    if (index == 0) bound.Update(Synchronize(device).status());
    RETURN_IF_ERROR(Agree(std::move(bound)));
    return Agree(index == 0 ? absl::OkStatus() : bind());
  }

  Outcome BeforeCollective(int, const absl::Status&) override { return {}; }

  Outcome BeforeCommit(absl::Status so_far) override {
    if (invocation.loaded->has_checks) so_far.Update(device.GuardCommit());
    // This also keeps a device from allocating for the next execution, which
    // may stall the driver, until all have issued this one's collectives.
    return {Agree(std::move(so_far))};
  }

  absl::Status AfterCommit(absl::Status committed) override {
    return committed;
  }

 private:
  absl::Status Agree(absl::Status status) {
    return invocation.loaded->first_device_only
               ? status
               : quorum.Agree(std::move(status));
  }
};

// A process of a mesh. If the execution has a fingerprint, all processes vote
// on it. Here the host decides on the commit, since a collective that was cut
// short leaves no sign of that on the device.
class MeshGate final : public Gate, GateContext {
 public:
  explicit MeshGate(const GateContext& context) : GateContext(context) {}

  absl::Status Admit(absl::FunctionRef<absl::Status()> bind) override {
    const absl::Status bound = bind();
    // The other processes also skip this execution, or have not queued it.
    if (skipped) return SkippedError();
    absl::Status ready = quorum.Agree(bound);
    if (invocation.fingerprint) {
      ballot_ = quorum.Cast(index, *invocation.fingerprint, has_checks_, bound);
    }
    // The first steps run while the votes travel.
    if (!ready.ok()) RETURN_IF_ERROR(CountVotes());
    return ready;
  }

  Outcome BeforeCollective(int, const absl::Status&) override {
    return {CountVotes()};
  }

  Outcome BeforeCommit(absl::Status status) override {
    if (absl::Status votes = CountVotes(); !votes.ok())
      return {std::move(votes)};
    const bool voted = invocation.fingerprint.has_value();
    if (voted && has_checks_) status.Update(ShareFault());
    absl::StatusOr<FaultRecord> fault = FaultRecord();
    if (has_checks_ || invocation.loaded->counts.collectives > 0)
      fault = Synchronize(device, has_checks_);
    status.Update(fault.status());
    Mesh& mesh = *quorum.mesh();
    if (voted) status = status.ok() ? mesh.status() : FailMesh(mesh, status);
    status = quorum.Agree(status);
    if (!status.ok()) return {status};
    // Without a vote the flag is not shared, and may be raised on one device.
    if (!voted && has_checks_) {
      status = quorum.Agree(fault->failed == 0 ? status : SkippedError());
    }
    if (fault->failed == 0) return {status};
    Outcome outcome =
        OutcomeOfFault(*fault, invocation.loaded->ProgramOf(index));
    return voted ? quorum.FindCause(index, std::move(outcome)) : outcome;
  }

  absl::Status AfterCommit(absl::Status committed) override {
    return quorum.Agree(std::move(committed));
  }

 private:
  absl::Status CountVotes() {
    if (!ballot_) return absl::OkStatus();
    ASSIGN_OR_RETURN(has_checks_,
                     quorum.Count(*std::exchange(ballot_, std::nullopt)));
    return absl::OkStatus();
  }

  // Raises the fault flag on every device if it is raised on any.
  absl::Status ShareFault() {
    proto::Step step;
    step.mutable_collective()->set_axes(kAllAxes.to_ulong());
    step.mutable_collective()->set_combiner(proto::Collective::MAX);
    *step.add_operands() = *step.add_results() = DenseOperand(proto::I64, {});
    ASSIGN_OR_RETURN(const Thunk maximum, device.PrepareCollective(step));
    std::byte* flag = device.fault_record();
    return maximum.RunAndJoin({{flag, flag}}, nullptr);
  }

  std::optional<Ballot> ballot_;  // Until the votes are counted.
  // Whether this process has checks; after the vote, whether any process has.
  bool has_checks_ = invocation.loaded->has_checks;
};

// A rank, whose program has called the collectives itself. Ranks run the same
// collectives in the same order, but in executions that may begin and end at
// different points, so there is nothing to vote on. Each collective waits for
// its own permit instead. One that has run cannot be taken back or repeated, so
// any failure after binding ends the mesh.
class RankGate final : public Gate, GateContext {
 public:
  explicit RankGate(const GateContext& context) : GateContext(context) {}

  absl::Status Admit(absl::FunctionRef<absl::Status()> bind) override {
    return bind();
  }

  Outcome BeforeCollective(int step, const absl::Status& so_far) override {
    Outcome outcome = Inspect(step, so_far, /*must_wait=*/false);
    if (outcome.status.ok()) outcome.status = AwaitPermit(step);
    return AbandonIfFailed(std::move(outcome));
  }

  Outcome BeforeCommit(absl::Status so_far) override {
    Outcome outcome = AbandonIfFailed(
        Inspect(program().first_commit_step(), so_far, /*must_wait=*/true));
    // A collective that was cut short has left garbage.
    outcome.status.Update(quorum.mesh()->status());
    return outcome;
  }

  absl::Status AfterCommit(absl::Status committed) override {
    return committed.ok() ? committed : FailMesh(*quorum.mesh(), committed);
  }

 private:
  const Program& program() const { return *invocation.loaded->programs[index]; }

  static bool MayFailCheck(const proto::Step& step) {
    return std::ranges::any_of(AddressesOf(step), [](const proto::Address* at) {
      return at->space() == proto::Address::FAULT;
    });
  }

  // Looks for a failed check before `step`, so that values computed after the
  // failure are never sent to other ranks.
  Outcome Inspect(int step, const absl::Status& so_far, bool must_wait) {
    const auto steps =
        invocation.loaded->executable.programs(0).steps().begin();
    const int first = std::exchange(reached_, step);
    const bool checked = invocation.loaded->has_checks &&
                         std::any_of(steps + first, steps + step, MayFailCheck);
    if (!so_far.ok() || !(checked || must_wait)) return {so_far};
    const absl::StatusOr<FaultRecord> fault = Synchronize(device, checked);
    if (!fault.ok() || fault->failed == 0) return {fault.status()};
    return OutcomeOfFault(*fault, invocation.loaded->ProgramOf(index));
  }

  absl::Status AwaitPermit(int step) {
    Event& permit = *invocation.permits[permits_used_++];
    if (!permit.Wait(absl::ZeroDuration())) {
      // Finish earlier collectives first: other ranks may be blocked on them.
      RETURN_IF_ERROR(program().JoinBefore(step, frame));
      RETURN_IF_ERROR(Synchronize(device).status());
    }
    RETURN_IF_ERROR(permit.Await());
    return quorum.mesh()->status();
  }

  Outcome AbandonIfFailed(Outcome outcome) {
    if (outcome.status.ok()) return outcome;
    FailMesh(*quorum.mesh(), outcome.status).IgnoreError();
    // Wait until the collectives in flight stop using the frame's memory.
    program().JoinBefore(reached_, frame).IgnoreError();
    Synchronize(device).IgnoreError();
    return outcome;
  }

  int reached_ = 0;  // The first step that has not been issued.
  size_t permits_used_ = 0;
};

}  // namespace

std::unique_ptr<Gate> GateFor(const GateContext& context) {
  if (context.quorum.mesh() == nullptr)
    return std::make_unique<ProcessGate>(context);
  if (context.invocation.permits.empty())
    return std::make_unique<MeshGate>(context);
  return std::make_unique<RankGate>(context);
}

Outcome OutcomeOfFault(const FaultRecord& fault,
                       const proto::Program& program) {
  if (fault.check < 0 || fault.check >= program.checks_size()) {
    return {SkippedError()};
  }
  const proto::Check& check = program.checks(static_cast<int>(fault.check));
  return {absl::OutOfRangeError(absl::StrReplaceAll(
              check.message(), {{"{}", absl::StrCat(fault.value)}})),
          check.origin()};
}

}  // namespace tarry::runtime
