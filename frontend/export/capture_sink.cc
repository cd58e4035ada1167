#include "frontend/export/capture_sink.h"

#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "frontend/record/view.h"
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

absl::Status CaptureSink::Begin(Session& session,
                                std::span<const tarry_named_view> inputs,
                                std::span<const tarry_named_view> state) {
  RETURN_IF_ERROR(CheckViews(inputs, Access::kWrite));
  RETURN_IF_ERROR(CheckViews(state, Access::kRead));
  RETURN_IF_ERROR(executor_.Start(session));
  // Other threads may record during a wait.
  do {
    if (recorder_.sink != &executor_)
      return absl::FailedPreconditionError("another export is under way");
    for (const auto& [name, view] : state)
      Capture::Normalize(recorder_.tape, view);
    executor_.activations().StoreAll();
    RETURN_IF_ERROR(engine_.Sync(session, /*wait=*/true));
  } while (recorder_.tape.size() > 0 || recorder_.sink != &executor_);
  capture_.emplace(recorder_.tape, inputs, state);
  recorder_.sink = this;
  return absl::OkStatus();
}

absl::StatusOr<CapturedGraph> CaptureSink::End(
    std::span<const tarry_named_view> outputs) {
  if (!capture_) return absl::FailedPreconditionError("nothing is captured");
  const absl::Status valid = CheckViews(outputs, Access::kRead);
  absl::StatusOr<CapturedGraph> captured =
      valid.ok() ? capture_->Finish(outputs) : valid;
  Tape tape = Detach();
  if (captured.ok()) captured->tape = std::move(tape);
  return captured;
}

Tape CaptureSink::Detach() {
  const auto fault = std::make_shared<Fault>(
      absl::FailedPreconditionError(
          "it was made by a call that was exported, not run; whatever one call "
          "leaves for the next must exist before the export"),
      /*completed_steps=*/-1, /*reported=*/true);
  executor_.recovery().Track(fault);
  capture_->Undo(fault);
  capture_.reset();
  recorder_.sink = &executor_;
  recorder_.tape.ForgetOverwrites();
  recorder_.cut_policy.NoteCut(CutReason::kSync);
  return recorder_.tape.Cut();
}

absl::Status CaptureSink::NoteUpload(Session& session, const tarry_view& target,
                                     const ValuePtr& value, const void*,
                                     std::optional<int64_t>) {
  const std::string line = session.SourceLine();
  return capture_ ? capture_->NoteUpload(target, value, line)
                  : absl::OkStatus();
}

absl::Status CaptureSink::Read(Session& session, const tarry_view& view,
                               void* data) {
  CutSite site = {CutReason::kRead, session.SourceLine()};
  if (!capture_) return executor_.Read(session, view, data);
  ASSIGN_OR_RETURN(const ValuePtr value,
                   capture_->NoteReadBack(view, site.source_line));
  return ReadCopy(session, executor_, *value, std::move(site), data);
}

absl::Status ReadCopy(Session& session, Executor& executor, Value& value,
                      CutSite site, void* data) {
  const Tape& tape = executor.recorder().tape;
  Value* const wanted[] = {&value};
  Tape copy;
  const Hold clone(CloneGraph(PartialGraph(tape, wanted), tape, copy));
  executor.Submit(std::move(copy), {.context = {std::move(site)}});
  RETURN_IF_ERROR(executor.Drain(session));
  if (clone->fault) {
    clone->fault->reported = true;
    return clone->fault->status;
  }
  ASSIGN_OR_RETURN(const HostBytes bytes,
                   executor.Download(session, *clone.get()));
  std::memcpy(data, bytes.get(), BytesOf(clone->type));
  return absl::OkStatus();
}

}  // namespace tarry::frontend
