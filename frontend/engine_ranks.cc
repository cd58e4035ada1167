// What the engine does differently in per-rank mode: see ranks/agenda.h.

#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "frontend/engine.h"
#include "frontend/ranks/collective.h"
#include "runtime/threads.h"
#include "support/status.h"

namespace tarry::frontend {

absl::Status Engine::BecomeRank(Session& session) {
  runtime::Mesh* mesh = membership_.mesh();
  if (mesh == nullptr || agenda_) return absl::OkStatus();
  const auto refuse = [&](std::string_view why) {
    return mesh->Abort(absl::StrCat(
        mesh->NameOf(mesh->index()), " cannot become a rank: ", why,
        "; make the process group before the first use of the device"));
  };
  if (!executor_) {
    membership_.KeepOneDevice();
    device_names_.clear();
  } else if (membership_.options().device_count > 1) {
    return refuse("it is already working on several devices");
  }
  RETURN_IF_ERROR(Start(session));
  RETURN_IF_ERROR(executor_->Drain(session));
  RETURN_IF_ERROR(lockstep_->Leave(session));
  if (lockstep_->ForgetSplitValues()) {
    return refuse("it holds a tensor that is split over the processes");
  }
  agenda_ = std::make_unique<ranks::Agenda>(*mesh);
  executor_->WorkAsRank(*mesh);
  lockstep_.reset();
  runtime::StartThread("tarry ranks", [this] { Watch(); }).detach();
  return absl::OkStatus();
}

absl::Status Engine::RecordCollective(Session& session, std::string name,
                                      tarry_collective kind,
                                      const tarry_view& input,
                                      const tarry_view& output) {
  if (!agenda_) {
    return absl::FailedPreconditionError("collectives need per-rank mode");
  }
  runtime::Mesh& mesh = *membership_.mesh();
  ASSIGN_OR_RETURN(
      const FunctionPtr function,
      ranks::CollectiveOf(std::move(name), kind, input, mesh.count()));
  if (cut_policy_.CutBeforeCall(*function, tape_.size())) {
    RETURN_IF_ERROR(CutAndReport(session, CutReason::kLength));
  }
  std::string line = session.SourceLine();
  RETURN_IF_ERROR(session.status());
  RETURN_IF_ERROR(
      frontend::Record(tape_, function, &input, nullptr, &output, line));
  mesh.NoteProgress(steps_, line);
  agenda_->Announce(ranks::DescribeCall(*function, kind), std::move(line));
  return absl::OkStatus();
}

absl::Status Engine::LaunchCollectives(Session& session) {
  if (!agenda_) return absl::OkStatus();
  return agenda_->has_open() ? CutAndReport(session, CutReason::kRanks)
                             : executor_->Launch(session);
}

// Nothing else would launch a collective while the program waits outside tarry,
// or launch it again after an earlier execution has failed.
void Engine::Watch() {
  while (true) {
    absl::SleepFor(ranks::Agenda::kTick);
    Session session;
    if (!session.status().ok()) return;
    session.DoWithoutHost(agenda_->last_line());
    if (agenda_->IsOverdue(tape_.size())) {
      Cut(session, CutReason::kRanks).IgnoreError();
    } else if (executor_->OwesCollectives()) {
      executor_->Launch(session).IgnoreError();
    }
  }
}

}  // namespace tarry::frontend
