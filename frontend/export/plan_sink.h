// The sink that takes the executor's place while a program is being planned. It
// cuts the tape as the executor would between steps and micro-batches, and
// gives each graph's results arrays that have no data. So the first step
// creates the optimizer's state as usual, and the second is the steady one.

#ifndef TARRY_FRONTEND_EXPORT_PLAN_SINK_H_
#define TARRY_FRONTEND_EXPORT_PLAN_SINK_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/execute/engine.h"
#include "frontend/execute/sink.h"
#include "frontend/record/graph.h"
#include "runtime/format/executable.pb.h"

namespace tarry::frontend {

struct UnrunGraph {
  std::unique_ptr<Tape> tape;
  Graph graph;
  // Of the tensors that were alive meanwhile and unused, over all devices.
  int64_t other_bytes = 0;
};

struct UnrunWork {
  proto::Target target;
  std::vector<UnrunGraph> graphs;
  std::vector<std::string> guessed_reads;  // Their source lines.
};

// As with `CaptureSink`, the sink outlives each plan.
class PlanSink final : public Sink {
 public:
  explicit PlanSink(Engine& engine)
      : engine_(engine),
        executor_(engine.executor()),
        recorder_(executor_.recorder()) {
    observes_calls_ = true;
  }

  // As `tarry_plan_begin`, `tarry_plan_placeholder` and `tarry_plan_end`.
  absl::Status Begin(Session& session, proto::Target target);
  absl::Status AddPlaceholder(const tarry_view& target);
  void Abandon() override;
  // The work since the last call, up to the end of the open tape.
  absl::StatusOr<UnrunWork> TakeWork();

  bool WantsSourceLine(const Function&) override { return true; }
  absl::Status NoteCall(const Function& function, const tarry_view* inputs,
                        const tarry_view* outputs,
                        std::string_view source_line) override;
  absl::Status NoteResize(Storage& storage) override;
  absl::Status NoteUpload(Session& session, const tarry_view& target,
                          const ValuePtr& value, const void* data,
                          std::optional<int64_t> part_dim) override;
  absl::Status Cut(Session& session, CutReason reason) override;
  absl::Status EndStep(Session& session, int64_t update) override;
  // Computes a value that depends on real data alone. Any other reads as zeros.
  absl::Status Read(Session& session, const tarry_view& view,
                    void* data) override;

 private:
  absl::Status CheckIsPlanning() const;
  void SaveContent(Storage& storage);
  void GiveEmptyArray(const ValuePtr& value);
  void CutGraph();

  Engine& engine_;
  Executor& executor_;
  Recorder& recorder_;
  UnrunWork work_;
  // The values whose arrays have no data.
  std::vector<std::weak_ptr<Value>> empty_values_;
  std::vector<Hold> read_values_;  // Those of the open tape.
  // The contents that storages had before the plan wrote to them.
  absl::flat_hash_map<std::shared_ptr<Storage>, Hold> saved_;
  int64_t begin_ = 0;  // The position at which the plan began.
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXPORT_PLAN_SINK_H_
