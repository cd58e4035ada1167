// What the engine does differently while it captures a call for a file.

#include <cstring>
#include <utility>

#include "frontend/engine.h"
#include "frontend/lockstep/aside.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

absl::Status CheckViews(std::span<const tarry_named_view> views,
                        Access access) {
  for (const auto& [name, view] : views) {
    if (name == nullptr) return absl::InvalidArgumentError("a name is null");
    RETURN_IF_ERROR(CheckView(view, access));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Engine::BeginCapture(Session& session,
                                  std::span<const tarry_named_view> inputs,
                                  std::span<const tarry_named_view> state) {
  if (membership_.mesh() != nullptr) {
    return absl::FailedPreconditionError(
        "a process of a mesh cannot export; save a checkpoint, and export it "
        "from a process that runs alone");
  }
  RETURN_IF_ERROR(CheckViews(inputs, Access::kWrite));
  RETURN_IF_ERROR(CheckViews(state, Access::kRead));
  RETURN_IF_ERROR(Start(session));
  // Other threads may record during a wait.
  do {
    if (capture_) {
      return absl::FailedPreconditionError("another export is under way");
    }
    for (const auto& [name, view] : state) Capture::Normalize(tape_, view);
    RETURN_IF_ERROR(Sync(session, /*wait=*/true));
  } while (tape_.size() > 0 || capture_);
  capture_ = std::make_unique<Capture>(tape_, inputs, state);
  return absl::OkStatus();
}

absl::StatusOr<Recording> Engine::EndCapture(
    std::span<const tarry_named_view> outputs) {
  if (!capture_) return absl::FailedPreconditionError("nothing is captured");
  const absl::Status sound = CheckViews(outputs, Access::kRead);
  absl::StatusOr<Recording> recording =
      sound.ok() ? capture_->Finish(outputs) : sound;
  Tape tape = AbandonCapture();
  if (recording.ok()) recording->tape = std::move(tape);
  return recording;
}

Tape Engine::AbandonCapture() {
  if (!capture_) return {};
  const auto fault = std::make_shared<Fault>(
      absl::FailedPreconditionError(
          "it was made by a call that was exported, not run; whatever one call "
          "leaves for the next must exist before the export"),
      /*completed_steps=*/-1, /*reported=*/true);
  executor_->Expect(fault);
  std::exchange(capture_, nullptr)->Undo(fault);
  tape_.ForgetOverwrites();
  cut_policy_.NoteCut(CutReason::kSync);
  return tape_.Cut();
}

absl::Status Engine::DownloadCaptured(Session& session, const tarry_view& view,
                                      void* data) {
  CutSite site = {CutReason::kRead, session.SourceLine()};
  if (!capture_) return Download(session, view, data);
  ASSIGN_OR_RETURN(const ValuePtr value,
                   capture_->NoteReadBack(view, site.source_line));
  Value* const wanted[] = {value.get()};
  Tape aside;
  const Hold twin(
      lockstep::Duplicate(PartialGraph(tape_, wanted), tape_, aside));
  executor_->Submit(std::move(aside), std::move(site), steps_);
  RETURN_IF_ERROR(executor_->Drain(session));
  if (twin->fault) {
    twin->fault->reported = true;
    return twin->fault->status;
  }
  ASSIGN_OR_RETURN(const Bytes bytes, FetchArray(session, *twin.get()));
  std::memcpy(data, bytes.get(), BytesOf(value->type));
  return absl::OkStatus();
}

absl::StatusOr<Engine::Bytes> Engine::FetchArray(Session& session,
                                                 const Value& value) {
  const runtime::Client::Download download =
      client_->StartDownload(value.array);
  RETURN_IF_ERROR(session.Wait(download.event));
  RETURN_IF_ERROR(download.event->status());
  return download.data;
}

}  // namespace tarry::frontend
