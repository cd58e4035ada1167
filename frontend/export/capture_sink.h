// The sink that takes the executor's place during an export. It keeps the
// recorded work instead of running it.

#ifndef TARRY_FRONTEND_EXPORT_CAPTURE_SINK_H_
#define TARRY_FRONTEND_EXPORT_CAPTURE_SINK_H_

#include <optional>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/api/export_api.h"
#include "frontend/execute/engine.h"
#include "frontend/execute/sink.h"
#include "frontend/export/capture.h"

namespace tarry::frontend {

// The sink outlives each capture, since a capture may end while another thread
// is inside one of its methods.
class CaptureSink final : public Sink {
 public:
  explicit CaptureSink(Engine& engine)
      : engine_(engine),
        executor_(engine.executor()),
        recorder_(executor_.recorder()) {
    observes_calls_ = true;
  }

  // As `tarry_capture_begin`, `tarry_capture_end` and `tarry_capture_abandon`.
  absl::Status Begin(Session& session, std::span<const tarry_named_view> inputs,
                     std::span<const tarry_named_view> state);
  absl::StatusOr<CapturedGraph> End(std::span<const tarry_named_view> outputs);
  void Abandon() override {
    if (capture_) Detach();
  }

  bool WantsSourceLine(const Function&) override { return true; }
  absl::Status NoteCall(const Function& function, const tarry_view* inputs,
                        const tarry_view* outputs,
                        std::string_view source_line) override {
    return capture_->NoteCall(function, inputs, outputs, source_line);
  }
  absl::Status NoteResize(Storage& storage) override {
    return capture_->NoteWrite(storage, "");
  }
  absl::Status NoteUpload(Session& session, const tarry_view& target,
                          const ValuePtr& value, const void* data,
                          std::optional<int64_t> part_dim) override;
  absl::Status Cut(Session&, CutReason) override { return absl::OkStatus(); }
  absl::Status EndStep(Session&, int64_t) override { return absl::OkStatus(); }
  // Runs a copy of the calls that the view depends on.
  absl::Status Read(Session& session, const tarry_view& view,
                    void* data) override;

 private:
  // Undoes the captured call, makes the executor the sink again, and returns
  // the tape.
  Tape Detach();

  Engine& engine_;
  Executor& executor_;
  Recorder& recorder_;
  std::optional<Capture> capture_;
};

// Reads a pending value of the open tape by running a copy of its calls.
absl::Status ReadCopy(Session& session, Executor& executor, Value& value,
                      CutSite site, void* data);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXPORT_CAPTURE_SINK_H_
