// What the executor does differently in a mesh: see lockstep/lockstep.h.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "frontend/executor.h"
#include "frontend/lockstep/aside.h"
#include "frontend/lockstep/lineage.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

// A vote that fails on a graph just agreed shows that the processes compiled it
// differently, which one more try mends.
constexpr int kMostStrikes = 2;

}  // namespace

Executor::Alignment Executor::Align(Piece& piece) {
  piece.remainder = {};
  if (piece.alone) return AlignAlone(piece);
  runtime::Mesh& mesh = lockstep_->mesh();
  if (piece.strikes > kMostStrikes ||
      (piece.disputed && !piece.trial.empty())) {
    mesh.Abort(absl::StrCat(mesh.NameOf(mesh.index()),
                            " cannot agree with the others on the graph at ",
                            piece.occasion.site.source_line))
        .IgnoreError();
  }
  if (const absl::Status failure = mesh.status(); !failure.ok()) {
    const std::shared_ptr<Fault> fault = NewFault(failure);
    for (const Graph::Result& result : piece.graph.results) {
      result.value->fault = fault;
    }
    piece.alone = piece.graph.results.empty();
    return Alignment::kChanged;
  }
  if (!piece.trial.empty()) return Alignment::kReady;
  if (piece.disputed) return Alignment::kUnknown;
  auto remainder = lockstep_->Adopt(*piece.tape, piece.graph);
  if (!remainder) return Alignment::kUnknown;
  piece.remainder = *std::move(remainder);
  return Alignment::kReady;
}

// A process cannot compute by itself from what it has only a part of. That is
// no error unless the result is read.
Executor::Alignment Executor::AlignAlone(Piece& piece) {
  const auto is_partial = [](const Value* value) {
    return lockstep::IsSplit(*value) && !value->lineage.whole;
  };
  if (std::ranges::none_of(piece.graph.arguments, is_partial)) {
    return Alignment::kReady;
  }
  runtime::Mesh& mesh = lockstep_->mesh();
  const Tape& tape = *piece.tape;
  for (const Node* node : piece.graph.nodes) {
    if (std::ranges::none_of(tape.InputsOf(*node), [&](const ValuePtr& input) {
          return input && is_partial(input.get());
        })) {
      continue;
    }
    const std::shared_ptr<Fault> fault =
        NewFault(absl::FailedPreconditionError(absl::StrCat(
            mesh.NameOf(mesh.index()), " alone ran ", tape.Describe(*node),
            " on a tensor that is split over the processes, and did not read "
            "the result before ",
            piece.occasion.site.source_line, "; run it in all of them")));
    fault->reported = true;
    for (const ValuePtr& output : tape.OutputsOf(*node)) {
      if (output && output->pending()) output->fault = fault;
    }
  }
  return Alignment::kChanged;
}

absl::Status Executor::Negotiate(Session& session) {
  // Other threads may add pieces meanwhile, but take none away.
  Piece& piece = waiting_.front();
  const absl::StatusOr<lockstep::Move> move = lockstep_->Negotiate(
      session, *piece.tape, piece.occasion.site, piece.graph);
  if (absl::IsCancelled(move.status())) return move.status();
  piece.disputed = false;
  piece.negotiated = true;
  piece.alone = move.ok() && *move != lockstep::Move::kTogether;
  if (!move.ok() || *move != lockstep::Move::kAhead) return absl::OkStatus();
  // After a failure, `AlignAlone` marks what cannot be computed.
  const absl::Status status = lockstep_->MakeWhole(
      session, piece.graph.arguments, piece.occasion.site.source_line);
  return absl::IsCancelled(status) ? status : absl::OkStatus();
}

absl::StatusOr<runtime::Execution> Executor::ExecuteInMesh(Session& session,
                                                           Piece& piece) {
  Graph& graph = piece.graph;
  if (graph.results.empty()) return lockstep_->Idle();
  std::vector<std::shared_ptr<runtime::Array>> arguments;
  arguments.reserve(graph.arguments.size());
  for (Value* argument : graph.arguments) {
    arguments.push_back(argument->array);
    if (!piece.alone) continue;
    ASSIGN_OR_RETURN(arguments.back(),
                     lockstep::WholeArray(client_, *argument));
  }
  ExecutableCache& cache = piece.alone ? *own_cache_ : cache_;
  // Those who follow must get the same bits, whatever their caches have seen.
  piece.occasion.disputed =
      piece.strikes > 0 || (piece.alone && lockstep_->is_ahead());
  ASSIGN_OR_RETURN(auto executable,
                   cache.Get(session, client_, graph, piece.occasion));
  runtime::ExecuteOptions options = {.preserved = piece.remainder.preserved,
                                     .timing = TimingOf(session, piece)};
  if (!piece.alone) {
    options.fingerprint = lockstep::FingerprintOf(graph) + cache.last_choice();
  }
  return client_.Execute(std::move(executable), std::move(arguments),
                         std::move(graph.scalars), options);
}

bool Executor::Reconsider(const absl::Status& failure) {
  // The extras of a piece that is to run again will follow it again.
  for (size_t i = waiting_.size(); i-- > 1;) {
    if (waiting_[i].alone && !waiting_[i - 1].alone &&
        waiting_[i].tape == waiting_[i - 1].tape) {
      waiting_.erase(waiting_.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  Piece& piece = waiting_.front();
  piece.disputed = runtime::IsOutOfStep(failure);
  if (std::exchange(piece.negotiated, false) && piece.disputed) ++piece.strikes;
  return piece.disputed || (!piece.alone && !lockstep_->mesh().status().ok());
}

}  // namespace tarry::frontend
