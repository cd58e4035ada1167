#include "frontend/execute/alone.h"

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "support/status.h"

namespace tarry::frontend {

Coordinator::Memory AloneCoordinator::memory() const {
  return {
      cache_.StorableBytesOn(client_.target()),
      client_.counters().used_bytes * cache_.DeviceCountOn(client_.target())};
}

bool AloneCoordinator::IsShortOfMemory(int64_t upload_bytes) const {
  const runtime::Counters memory = client_.counters();
  return memory.peak_bytes + memory.used_bytes + upload_bytes >
         memory.limit_bytes;
}

absl::StatusOr<HostBytes> AloneCoordinator::Fetch(Session& session,
                                                  Value& value) {
  const Recovery& recovery = executor_.recovery();
  const int64_t invalidations = recovery.invalidations();
  if (value.pending()) RETURN_IF_ERROR(LaunchDependencies(session, value));
  if (value.pending() || recovery.is_rolling_back()) {
    RETURN_IF_ERROR(executor_.recorder().Cut(session, CutReason::kRead));
  }
  if (value.fault) return executor_.Report(session, value.fault);
  if (recovery.invalidations() != invalidations) return nullptr;
  // Queued behind the execution, so that one wait serves for both.
  const runtime::Client::Download download = client_.StartDownload(value.array);
  RETURN_IF_ERROR(session.Wait(download.event));
  RETURN_IF_ERROR(executor_.Await(session, value.launch));
  if (recovery.invalidations() != invalidations) return nullptr;
  RETURN_IF_ERROR(download.event->status());
  return download.data;
}

absl::Status AloneCoordinator::LaunchDependencies(Session& session,
                                                  const Value& value) {
  std::optional<Tape> subgraph =
      executor_.recorder().tape.SmallSubgraphFor(value);
  if (!subgraph) return absl::OkStatus();
  CutSite site = {CutReason::kRead, session.SourceLine()};
  executor_.journal().NoteCut(site);
  executor_.Submit(*std::move(subgraph), {.context = {std::move(site)}});
  return executor_.Launch(session);
}

absl::StatusOr<runtime::Execution> AloneCoordinator::Run(
    Session& session, Job& job, runtime::ExecuteOptions options) {
  Graph& graph = job.graph;
  if (graph.nodes.empty()) return runtime::Execution();
  ASSIGN_OR_RETURN(auto executable,
                   cache_.Get(session, client_, graph, job.context));
  std::vector<std::shared_ptr<runtime::Array>> arguments;
  arguments.reserve(graph.arguments.size());
  for (const Value* argument : graph.arguments)
    arguments.push_back(argument->array);
  options.timing = TimingOf(session, job);
  return client_.Execute(std::move(executable), std::move(arguments),
                         std::move(graph.scalars), options);
}

}  // namespace tarry::frontend
