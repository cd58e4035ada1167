#include "frontend/export/plan_sink.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "frontend/export/capture_sink.h"
#include "frontend/record/view.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

// A read that would touch more than this is part of the model's own work.
constexpr double kMostBytesForRead = 1 << 28;

class EmptyArray final : public runtime::Array {
 public:
  explicit EmptyArray(Type type) : type_(std::move(type)) {}

  const Type& type() const override { return type_; }
  std::optional<Sharding> sharding() const override { return std::nullopt; }
  const runtime::Buffer& upload() const override { return no_data_; }
  int64_t resident_bytes() const override { return 0; }
  bool is_lent() const override { return false; }

 private:
  const Type type_;
  const runtime::Buffer no_data_;
};

bool HasData(const Value* value) {
  return value->array &&
         dynamic_cast<const EmptyArray*>(value->array.get()) == nullptr;
}

}  // namespace

absl::Status PlanSink::Begin(Session& session, proto::Target target) {
  // Other threads may record during a wait.
  do {
    if (recorder_.sink != &executor_) {
      return absl::FailedPreconditionError(
          "an export or another plan is under way");
    }
    executor_.activations().StoreAll();
    RETURN_IF_ERROR(engine_.Sync(session, /*wait=*/true));
  } while (recorder_.tape.size() > 0 || recorder_.sink != &executor_);
  work_ = {.target = std::move(target)};
  begin_ = recorder_.tape.Advance();
  recorder_.sink = this;
  return absl::OkStatus();
}

absl::Status PlanSink::CheckIsPlanning() const {
  return recorder_.sink == this
             ? absl::OkStatus()
             : absl::FailedPreconditionError("nothing is being planned");
}

absl::Status PlanSink::AddPlaceholder(const tarry_view& target) {
  RETURN_IF_ERROR(CheckIsPlanning());
  RETURN_IF_ERROR(CheckView(target, Access::kWrite));
  const View view(target);
  auto value = std::make_shared<Value>(view.type());
  GiveEmptyArray(value);
  SaveContent(view.storage);
  recorder_.tape.Advance();
  Write(recorder_.tape, view, std::move(value));
  return absl::OkStatus();
}

void PlanSink::GiveEmptyArray(const ValuePtr& value) {
  value->array = std::make_shared<EmptyArray>(value->type);
  empty_values_.push_back(value);
}

void PlanSink::SaveContent(Storage& storage) {
  if (storage.content && storage.created.position < begin_)
    saved_.try_emplace(storage.self, storage.content.get());
}

absl::Status PlanSink::NoteCall(const Function& function, const tarry_view*,
                                const tarry_view* outputs, std::string_view) {
  // The engine rejects a view without a storage.
  for (size_t i = 0; i < function.outputs.size(); ++i) {
    if (outputs[i].storage != nullptr)
      SaveContent(*reinterpret_cast<Storage*>(outputs[i].storage));
  }
  return absl::OkStatus();
}

absl::Status PlanSink::NoteResize(Storage& storage) {
  SaveContent(storage);
  return absl::OkStatus();
}

absl::Status PlanSink::NoteUpload(Session&, const tarry_view& target,
                                  const ValuePtr&, const void*,
                                  std::optional<int64_t>) {
  SaveContent(View(target).storage);
  return absl::OkStatus();
}

absl::Status PlanSink::Cut(Session&, CutReason reason) {
  if (reason == CutReason::kRound) CutGraph();
  return absl::OkStatus();
}

absl::Status PlanSink::EndStep(Session&, int64_t) {
  recorder_.tape.EndStep();
  CutGraph();
  return absl::OkStatus();
}

void PlanSink::CutGraph() {
  recorder_.cut_policy.NoteCut(CutReason::kStep);
  const std::vector<Hold> read_values = std::exchange(read_values_, {});
  UnrunGraph cut = {.tape = std::make_unique<Tape>(recorder_.tape.Cut())};
  cut.graph = LiveGraph(*cut.tape, {});
  if (cut.graph.results.empty()) return;

  const absl::flat_hash_set<const Value*> used(cut.graph.arguments.begin(),
                                               cut.graph.arguments.end());
  std::erase_if(empty_values_, [](const auto& weak) { return weak.expired(); });
  for (const std::weak_ptr<Value>& weak : empty_values_) {
    const ValuePtr value = weak.lock();
    if (value->holders > 0 && !used.contains(value.get()))
      cut.other_bytes += BytesOf(value->type);
  }
  for (const TapeNode* node : cut.graph.nodes) {
    for (const ValuePtr& output : cut.tape->OutputsOf(*node)) {
      if (output && output->holders > 0) GiveEmptyArray(output);
    }
  }
  work_.graphs.push_back(std::move(cut));
}

absl::StatusOr<UnrunWork> PlanSink::TakeWork() {
  RETURN_IF_ERROR(CheckIsPlanning());
  CutGraph();
  return std::exchange(work_, {.target = work_.target});
}

absl::Status PlanSink::Read(Session& session, const tarry_view& source,
                            void* data) {
  CutSite site = {CutReason::kRead, session.SourceLine()};
  RETURN_IF_ERROR(executor_.Start(session));
  if (recorder_.sink != this) return executor_.Read(session, source, data);
  Tape& tape = recorder_.tape;
  const View view(source);
  const ValuePtr value = tape.Rematerialize(frontend::Read(tape, view));
  if (value->fault) return value->fault->status;
  if (HasData(value.get())) {
    ASSIGN_OR_RETURN(const HostBytes bytes,
                     executor_.Download(session, *value));
    std::memcpy(data, bytes.get(), BytesOf(value->type));
    return absl::OkStatus();
  }
  if (value->pending()) {
    Value* const wanted[] = {value.get()};
    const Graph graph = PartialGraph(tape, wanted);
    if (graph.cost.bytes <= kMostBytesForRead &&
        std::ranges::all_of(graph.arguments, HasData))
      return ReadCopy(session, executor_, *value, std::move(site), data);
    // The program needs this value, even if it keeps no tensor that has it.
    read_values_.emplace_back(value);
  }
  std::vector<std::string>& lines = work_.guessed_reads;
  if (std::ranges::count(lines, site.source_line) == 0)
    lines.push_back(std::move(site.source_line));
  std::memset(data, 0, BytesOf(value->type));
  return absl::OkStatus();
}

void PlanSink::Abandon() {
  if (recorder_.sink != this) return;
  CutGraph();
  const auto fault = std::make_shared<Fault>(
      absl::FailedPreconditionError(
          "it was made by a call that was planned, not run"),
      /*completed_steps=*/-1, /*reported=*/true);
  executor_.recovery().Track(fault);
  for (const std::weak_ptr<Value>& weak : std::exchange(empty_values_, {})) {
    if (const ValuePtr value = weak.lock()) {
      value->array = nullptr;
      value->fault = fault;
    }
  }
  for (auto& [storage, content] : saved_) {
    if (storage->self) storage->content = std::move(content);
  }
  saved_.clear();
  work_ = {};
  recorder_.sink = &executor_;
}

}  // namespace tarry::frontend
