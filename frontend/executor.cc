#include "frontend/executor.h"

#include <algorithm>
#include <cstdio>
#include <iterator>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "frontend/profile.h"
#include "support/recompute.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

// One runs while the next is queued and a third is being recorded.
constexpr size_t kMaxLaunched = 2;
// Each costs two compilations, and halves the suspects.
constexpr int64_t kMaxSplits = 24;

// Large values early in a chain are mostly fused away, so this is the last of
// those that are about the largest.
const Node& LikeliestToOverflow(const Graph& graph) {
  const auto bytes = [](const Node* node) {
    int64_t most = 0;
    for (const Type& type : node->function->output_types) {
      most = std::max(most, BytesOf(type));
    }
    return most;
  };
  const Node* largest = *std::ranges::max_element(
      graph.nodes, {},
      [](const Node* node) { return node->function->cost.largest_bytes; });
  if (!graph.cost.expands) return *largest;
  for (const Node* node : std::views::reverse(graph.nodes)) {
    if (bytes(node) >= graph.cost.largest_bytes / kLongestUnrolledLoop)
      return *node;
  }
  return *largest;
}

}  // namespace

void Executor::Submit(Tape tape, CutSite site, int64_t step, bool alone,
                      ranks::Clearances clearances) {
  waiting_.push_back({.tape = std::make_shared<Tape>(std::move(tape)),
                      .occasion = {.site = std::move(site), .step = step},
                      .alone = alone,
                      .clearances = std::move(clearances)});
}

absl::Status Executor::Await(Session& session, int64_t launch) {
  // Starts afresh after each wait, during which other threads may have been
  // here.
  while (true) {
    if (lockstep_ && lockstep_->busy()) {
      RETURN_IF_ERROR(session.Wait(lockstep_->busy()));
      continue;
    }
    Retire();
    if (waiting_.empty()) {
      if (launched_.empty() || launched_.front().launch > launch) break;
    } else if (HasRoom() && TryToLaunchNext(session)) {
      continue;
    } else if (launched_.empty()) {
      RETURN_IF_ERROR(Negotiate(session));
      continue;
    }
    awaited_ = launched_.front().launch;
    RETURN_IF_ERROR(session.Wait(launched_.front().event));
  }
  return absl::OkStatus();
}

void Executor::Retire() {
  for (; !launched_.empty(); launched_.pop_front()) {
    const auto& event = launched_.front().event;
    if (!event) continue;
    if (!event->Wait(absl::ZeroDuration())) return;
    if (!event->status().ok()) break;
    if (lockstep_ && !launched_.front().alone) {
      lockstep_->NoteCommitted(launched_.front().graph);
    }
  }
  if (launched_.empty()) return;

  const std::shared_ptr<runtime::Event> failed = launched_.front().event;
  const bool disputed = runtime::IsOutOfStep(failed->status());
  // All processes must come upon a fault at the same point of their program.
  if (lockstep_ && !disputed && lockstep_->mesh().status().ok() &&
      awaited_ < launched_.front().launch) {
    return;
  }
  client_.Recover();
  if (!disputed) ++setbacks_;
  for (; !launched_.empty(); launched_.pop_back()) {
    Piece& piece = launched_.back();
    for (const Graph::Result& result : piece.graph.results) {
      result.value->array = nullptr;
    }
    piece.event = nullptr;
    waiting_.push_front(std::move(piece));
  }
  if (lockstep_ && Reconsider(failed->status())) return;
  if (const std::optional<int64_t> origin = failed->failed_check()) {
    BlameCheck(failed->status(), *origin);
  } else {
    Isolate(failed->status());
  }
}

bool Executor::HasRoom() const {
  // A tape that was cut to bound memory runs alone, or two would hold theirs.
  const auto is_heavy = [](const Piece& piece) {
    const CutReason reason = piece.occasion.site.reason;
    return reason == CutReason::kUploads || reason == CutReason::kRound;
  };
  return launched_.empty() ||
         (launched_.size() < kMaxLaunched && !is_heavy(launched_.back()) &&
          !is_heavy(waiting_.front()));
}

bool Executor::TryToLaunchNext(Session& session) {
  Piece& piece = waiting_.front();
  Tape& tape = *piece.tape;
  if (!faults_.empty()) {
    tape.SpreadFaults();
    if (piece.trial.empty() && !rollback_) {
      if (!Rollback::StartsIn(tape, steps_).empty()) {
        // An earlier execution may yet fail, and move the rollback's start.
        if (!launched_.empty()) return false;
        rollback_.emplace();
      }
    }
    if (piece.trial.empty() && rollback_ && rollback_->Revoke(tape, steps_)) {
      ++setbacks_;
    }
  }
  if (VetCollectives(piece)) return true;
  piece.graph = GraphOf(piece);
  if (const Alignment alignment = lockstep_ ? Align(piece) : Alignment::kReady;
      alignment != Alignment::kReady) {
    return alignment == Alignment::kChanged;
  }
  piece.launch = ++launches_;
  if (const absl::Status status = Execute(session, piece); !status.ok()) {
    Isolate(status);
    return true;
  }
  launched_.push_back(std::move(piece));
  waiting_.pop_front();
  if (const Piece& last = launched_.back(); !last.remainder.extras.empty()) {
    waiting_.push_front(
        {last.tape, last.occasion, last.remainder.extras, true});
  }
  return true;
}

Graph Executor::GraphOf(const Piece& piece) const {
  if (!piece.trial.empty()) return PartialGraph(*piece.tape, piece.trial);
  std::vector<const Tape*> later = {&open_};
  for (const Piece& next : waiting_ | std::views::drop(1)) {
    later.push_back(next.tape.get());
  }
  return LiveGraph(*piece.tape, later);
}

absl::Status Executor::Execute(Session& session, Piece& piece) {
  Graph& graph = piece.graph;
  if (graph.nodes.empty() && (!lockstep_ || piece.alone)) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(
      runtime::Execution execution,
      lockstep_ ? ExecuteInMesh(session, piece) : ExecuteOnOwn(session, piece));
  for (size_t i = 0; i < graph.results.size(); ++i) {
    graph.results[i].value->array = std::move(execution.results[i]);
    graph.results[i].value->launch = piece.launch;
  }
  piece.event = std::move(execution.event);
  return absl::OkStatus();
}

absl::StatusOr<runtime::Execution> Executor::ExecuteOnOwn(Session& session,
                                                          Piece& piece) {
  Graph& graph = piece.graph;
  ExecutableCache& cache = rank_of_ ? *own_cache_ : cache_;
  ASSIGN_OR_RETURN(auto executable,
                   cache.Get(session, client_, graph, piece.occasion));
  std::vector<std::shared_ptr<runtime::Array>> arguments;
  arguments.reserve(graph.arguments.size());
  for (const Value* argument : graph.arguments) {
    arguments.push_back(argument->array);
  }
  return client_.Execute(
      std::move(executable), std::move(arguments), std::move(graph.scalars),
      {.clearances = piece.clearances, .timing = TimingOf(session, piece)});
}

std::shared_ptr<runtime::Timing> Executor::TimingOf(Session& session,
                                                    const Piece& piece) {
  if (!session.profile()) return nullptr;
  return session.profile()->NoteExecution(*piece.tape, piece.graph);
}

void Executor::BlameCheck(const absl::Status& status, int64_t origin) {
  Blame(*waiting_.front().graph.nodes[origin], status);
}

// Nothing says which value a lack of memory or a failed compilation is due to,
// so the results are tried again by halves.
void Executor::Isolate(const absl::Status& status) {
  Piece& piece = waiting_.front();
  const Graph& graph = piece.graph;
  const bool out_of_memory = absl::IsResourceExhausted(status);
  if (out_of_memory && !std::exchange(piece.occasion.short_of_memory, true)) {
    return;  // Fused, it may fit.
  }
  if (!piece.clearances.empty()) return DropCollectives(piece, status);
  if (piece.trial.empty()) {
    splits_left_ = kMaxSplits;
    journal_.NoteGraph(piece.occasion.site,
                       absl::StrCat("A graph failed: ", status.message()));
  }
  if (graph.results.size() == 1 && out_of_memory) {
    const Node& node = LikeliestToOverflow(graph);
    const Type& type =
        *std::ranges::max_element(node.function->output_types, {},
                                  [](const Type& t) { return BytesOf(t); });
    Blame(node,
          {status.code(),
           absl::StrCat(status.message(), ", for a tensor ", ToString(type))});
    return;
  }
  if (graph.results.size() == 1 || splits_left_ == 0) {
    const std::shared_ptr<Fault> fault = NewFault(status);
    for (const Graph::Result& result : graph.results) {
      result.value->fault = fault;
    }
    return;
  }
  if (piece.trial.empty() && !out_of_memory) {
    // The halves may well succeed, and hide a fault of tarry's own.
    std::fprintf(stderr, "tarry: trying a graph in parts after this: %s\n",
                 status.ToString().c_str());
  }
  --splits_left_;
  Piece halves[2] = {{piece.tape, piece.occasion, {}, piece.alone},
                     {piece.tape, piece.occasion, {}, piece.alone}};
  for (size_t i = 0; i < graph.results.size(); ++i) {
    halves[2 * i / graph.results.size()].trial.push_back(
        graph.results[i].value);
  }
  if (!piece.trial.empty()) waiting_.pop_front();
  waiting_.push_front(std::move(halves[1]));
  waiting_.push_front(std::move(halves[0]));
}

void Executor::Blame(const Node& node, const absl::Status& status) {
  const Tape& tape = *waiting_.front().tape;
  const std::shared_ptr<Fault> fault =
      NewFault({status.code(), absl::StrCat(status.message(), " (in ",
                                            tape.Describe(node), ")")});
  fault->origin = node.point;
  for (const ValuePtr& output : tape.OutputsOf(node)) {
    if (output && output->pending()) output->fault = fault;
  }
  if (!waiting_.front().clearances.empty()) {
    DropCollectives(waiting_.front(), fault->status);
  }
}

std::shared_ptr<Fault> Executor::NewFault(absl::Status status) {
  std::erase_if(faults_, [](const auto& fault) { return fault.expired(); });
  auto fault = std::make_shared<Fault>(std::move(status),
                                       waiting_.front().occasion.step);
  faults_.push_back(fault);
  return fault;
}

std::shared_ptr<Fault> Executor::UnreportedFault() {
  for (const std::weak_ptr<Fault>& weak : faults_) {
    if (auto fault = weak.lock(); fault && !fault->reported) return fault;
  }
  return nullptr;
}

void Executor::NoteReported(const Fault& fault) {
  for (const std::weak_ptr<Fault>& weak : faults_) {
    const auto other = weak.lock();
    if (other && (!other->origin || !fault.origin ||
                  other->origin->thread == fault.origin->thread)) {
      other->reported = true;
    }
  }
}

bool Executor::HasEnded(int64_t position) const {
  const auto is_due = [&](const Piece& piece) {
    const std::vector<Node>& nodes = piece.tape->nodes();
    return !nodes.empty() && nodes.front().point.position <= position;
  };
  return std::ranges::none_of(waiting_, is_due) &&
         std::ranges::none_of(launched_, [&](const Piece& piece) {
           return is_due(piece) && piece.event &&
                  !piece.event->Wait(absl::ZeroDuration());
         });
}

void Executor::CommitSteps() {
  int64_t oldest = open_.begin();
  for (const auto* pieces : {&launched_, &waiting_}) {
    for (const Piece& piece : *pieces) {
      oldest = std::min(oldest, piece.tape->begin());
    }
  }
  steps_.Forget([&](const StepLog::Update& update) {
    return update.end < oldest &&
           !(rollback_ && rollback_->StartOf(update.thread));
  });
}

}  // namespace tarry::frontend
