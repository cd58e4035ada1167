// What the engine does differently in a mesh: see lockstep/lockstep.h.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "frontend/engine.h"
#include "frontend/lockstep/aside.h"
#include "frontend/lockstep/lineage.h"
#include "runtime/threads.h"
#include "support/status.h"

namespace tarry::frontend {

namespace {

using lockstep::Move;

constexpr absl::Duration kStandInTick = absl::Milliseconds(250);
// A program that has recorded nothing for so long counts as absent.
constexpr absl::Duration kAbsence = absl::Seconds(1);

int64_t LargestBytes(const Tape& tape) {
  int64_t largest = 0;
  for (const Node& node : tape.nodes()) {
    largest = std::max(largest, node.function->cost.largest_bytes);
  }
  return largest;
}

}  // namespace

absl::Status Engine::Join(Session& session, std::string_view version) {
  if (membership_.mesh() != nullptr) return absl::OkStatus();
  RETURN_IF_ERROR(membership_.Join(session, version));
  if (membership_.mesh() != nullptr) {
    runtime::StartThread("tarry stand-in", [this] { StandIn(); }).detach();
  }
  return absl::OkStatus();
}

// An error here is the mesh's failure, which the program's next step raises.
void Engine::StandIn() {
  mesh::Member& member = *membership_.mesh();
  std::pair<int64_t, int64_t> seen;
  absl::Time moved = absl::Now();
  const auto standstill = [&] {
    const std::pair<int64_t, int64_t> now(
        tape_.size(), lockstep_ ? lockstep_->activity() : 0);
    if (std::exchange(seen, now) != now) moved = absl::Now();
    return absl::Now() - moved;
  };
  while (true) {
    member.AwaitSummons(kStandInTick);
    Session session;
    if (!session.status().ok() || !member.status().ok() || agenda_) return;
    session.DoWithoutHost("");
    if (!lockstep_) {
      if (!membership_.is_starting()) moved = absl::Now();
      if (standstill() >= lockstep::Lockstep::kPatience) {
        membership_.SummonToStart();
      }
      if (membership_.IsSummonedToStart()) Start(session).IgnoreError();
      continue;
    }
    lockstep_->SummonIfOverdue(standstill());
    const auto must_answer = [&] {
      return lockstep_ && lockstep_->IsSummoned() && standstill() >= kAbsence;
    };
    // Launched work may need negotiating, and may itself be the answer.
    if (must_answer() && executor_->Drain(session).ok() && must_answer()) {
      lockstep_->AnswerAbsent(session).IgnoreError();
    }
  }
}

absl::Status Engine::StartLockstep() {
  ASSIGN_OR_RETURN(own_cache_,
                   ExecutableCache::Create(journal_, /*alone=*/true));
  lockstep_ =
      std::make_unique<lockstep::Lockstep>(*membership_.mesh(), *client_);
  executor_->WorkInMesh(*lockstep_, *own_cache_);
  return absl::OkStatus();
}

absl::StatusOr<Engine::Course> Engine::Approach(Session& session,
                                                const CutSite& site) {
  const CutReason reason = site.reason;
  // A step is never taken alone, whatever its size.
  lockstep_->NoteArrival(steps_, site,
                         /*fits_alone=*/reason == CutReason::kStep ||
                             LargestBytes(tape_) <= own_cache_->StorableBytesOn(
                                                        client_->target()));
  if (reason == CutReason::kStep || executor_->rollback()) return Course::kCut;
  if (reason == CutReason::kFailure) return Course::kKeep;
  const bool asked_for =
      reason == CutReason::kRead || reason == CutReason::kSync;
  if (!lockstep_->mesh().status().ok()) {
    // The cut raises the failure. After that, what is left must stay readable.
    return asked_for && mesh_failure_reported_ ? Course::kKeep : Course::kCut;
  }
  if (reason == CutReason::kSync &&
      std::ranges::all_of(
          lockstep::PendingValues(tape_),
          [](const Value* value) { return value->lineage.glanced; })) {
    return Course::kKeep;
  }
  if (lockstep_->IsMeetingPlace(tape_, site)) return Course::kCut;

  RETURN_IF_ERROR(executor_->Drain(session));
  if (executor_->rollback()) return Course::kCut;
  const absl::StatusOr<Move> move = lockstep_->Meet(session, tape_, site);
  if (absl::IsCancelled(move.status())) return move.status();
  if (!move.ok() || *move == Move::kTogether) return Course::kCut;
  if (asked_for || *move == Move::kPostpone) return Course::kKeep;
  if (*move == Move::kAhead) {
    // After a failure, the executor marks what cannot be computed.
    absl::Status status = lockstep_->MakeWhole(
        session, LiveGraph(tape_, {}).arguments, site.source_line);
    if (absl::IsCancelled(status)) return status;
  }
  return Course::kCutAlone;
}

absl::StatusOr<Engine::Bytes> Engine::FetchInMesh(Session& session,
                                                  Value& value) {
  value.must_exist = true;
  const int64_t setbacks = executor_->setbacks();
  RETURN_IF_ERROR(executor_->Launch(session));
  Value* const wanted[] = {&value};
  const auto is_glance = [&] {
    return lockstep_->mesh().status().ok() &&
           lockstep::IsGlance(PartialGraph(tape_, wanted),
                              cache_->always_splits(),
                              client_->target().mixed());
  };
  if (executor_->rollback() || (value.pending() && !is_glance())) {
    RETURN_IF_ERROR(Cut(session, CutReason::kRead));
  }
  RETURN_IF_ERROR(executor_->Drain(session));
  if (value.pending()) tape_.SpreadFaults();
  if (!value.fault && executor_->setbacks() != setbacks) return nullptr;
  if (!value.pending()) return FetchSettled(session, value);

  value.must_exist = false;
  CutSite site = {CutReason::kRead, session.SourceLine()};
  RETURN_IF_ERROR(executor_->Drain(session));
  const absl::Status collected = lockstep_->MakeWhole(
      session, PartialGraph(tape_, wanted).arguments, site.source_line);
  if (absl::IsUnavailable(collected)) {
    return Report(session, std::make_shared<Fault>(collected, steps_));
  }
  RETURN_IF_ERROR(collected);
  Tape aside;
  const Hold twin(
      lockstep::Duplicate(PartialGraph(tape_, wanted), tape_, aside));
  executor_->Submit(std::move(aside), std::move(site), steps_, /*alone=*/true);
  RETURN_IF_ERROR(executor_->Drain(session));
  return FetchSettled(session, *twin.get());
}

absl::StatusOr<Engine::Bytes> Engine::FetchSettled(Session& session,
                                                   const Value& value) {
  if (value.fault) return Report(session, value.fault);
  if (lockstep::IsSplit(value)) {
    const std::string line = session.SourceLine();
    RETURN_IF_ERROR(executor_->Drain(session));
    absl::StatusOr<Bytes> bytes = lockstep_->Collect(session, value, line);
    if (!absl::IsUnavailable(bytes.status())) return bytes;
    return Report(session, std::make_shared<Fault>(bytes.status(), steps_));
  }
  const runtime::Client::Download download =
      client_->StartDownload(value.array);
  RETURN_IF_ERROR(session.Wait(download.event));
  RETURN_IF_ERROR(download.event->status());
  return download.data;
}

absl::Status Engine::Leave(Session& session, std::string_view cause) {
  runtime::Mesh* mesh = membership_.mesh();
  if (mesh == nullptr) return absl::OkStatus();
  if (!cause.empty()) {
    mesh->Abort(absl::StrCat(mesh->NameOf(mesh->index()), " ", cause))
        .IgnoreError();
  }
  absl::Status undone;
  // After an exception, nobody is left to want the launched work.
  if (executor_ && cause.empty()) {
    if (agenda_ && agenda_->has_open()) {
      RETURN_IF_ERROR(Cut(session, CutReason::kRanks));
    }
    RETURN_IF_ERROR(executor_->Drain(session));
    const std::shared_ptr<Fault> lost = executor_->LostCollective();
    if (executor_->rollback()) {
      undone = Report(session, executor_->rollback()->fault());
    } else if (lost && !mesh_failure_reported_ && !lost->reported) {
      undone = Report(session, lost);
    }
    // If the others cannot go on without this process, that is their error.
    (agenda_ ? session.Wait(agenda_->Leave()) : lockstep_->Leave(session))
        .IgnoreError();
  }
  RETURN_IF_ERROR(session.Wait(mesh->Leave()));
  return undone;
}

}  // namespace tarry::frontend
