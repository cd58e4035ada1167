// Executions whose collectives the program itself has called.
//
// Ranks run the same collectives in the same order, but in executions that may
// begin and end at different points, so there is nothing to vote on. Each
// collective waits for its own clearance instead. One that has run cannot be
// taken back or repeated, so any failure after binding ends the mesh.

#include <algorithm>
#include <utility>

#include "runtime/topology.h"
#include "runtime/worker.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

bool MayFailCheck(const proto::Step& step) {
  return std::ranges::any_of(AddressesOf(step), [](const proto::Address* at) {
    return at->space() == proto::Address::FAULT;
  });
}

}  // namespace

Outcome Worker::RunAsRank(const Invocation& invocation) {
  Frame frame;
  Buffer scratch;
  if (absl::Status bound = Bind(invocation, frame, scratch); !bound.ok()) {
    return {std::move(bound)};
  }
  const Loaded& loaded = *invocation.loaded;
  const Program& program = *loaded.programs[index_];
  Mesh& mesh = *quorum_.mesh();

  int reached = 0;
  Outcome outcome = ComputeAsRank(invocation, frame, reached);
  if (!outcome.status.ok()) {
    Blame(mesh, outcome.status).IgnoreError();
    // The collectives that are under way must let go of the frame's memory.
    program.JoinBefore(reached, frame).IgnoreError();
    Settle(/*read_fault=*/false).IgnoreError();
    return outcome;
  }
  // A collective that was cut short has left garbage.
  if (absl::Status failure = mesh.status(); !failure.ok()) return {failure};
  const absl::Status committed = Commit(invocation, frame);
  return {committed.ok() ? committed : Blame(mesh, committed)};
}

Outcome Worker::ComputeAsRank(const Invocation& invocation, const Frame& frame,
                              int& reached) {
  const Loaded& loaded = *invocation.loaded;
  const Program& program = *loaded.programs[index_];
  const proto::Program& source = loaded.executable.programs(0);
  auto clearance = invocation.clearances.begin();
  bool checked = false;
  for (int step = 0;; ++step) {
    const bool last = step == source.first_commit_step();
    if (!last && !IsCollective(source.steps(step))) {
      checked |= loaded.has_checks && MayFailCheck(source.steps(step));
      continue;
    }
    absl::Status status =
        program.Run(std::exchange(reached, step), step, frame);
    // What follows a failed check must not reach the other ranks.
    if (status.ok() && (checked || last)) {
      const absl::StatusOr<FaultRecord> fault =
          Settle(std::exchange(checked, false));
      if (fault.ok() && fault->failed != 0) {
        return Interpret(*fault, loaded, index_);
      }
      status = fault.status();
    }
    if (status.ok() && !last) {
      status = AwaitClearance(**clearance++, program, frame, step);
    }
    if (last || !status.ok()) return {std::move(status)};
  }
}

absl::Status Worker::AwaitClearance(Event& clearance, const Program& program,
                                    const Frame& frame, int step) {
  if (!clearance.Wait(absl::ZeroDuration())) {
    // Another rank may need the earlier collectives to get as far as this one.
    RETURN_IF_ERROR(program.JoinBefore(step, frame));
    RETURN_IF_ERROR(Settle(/*read_fault=*/false).status());
  }
  RETURN_IF_ERROR(clearance.Await());
  return quorum_.mesh()->status();
}

}  // namespace tarry::runtime
