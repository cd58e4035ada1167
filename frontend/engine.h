// The state behind the C API: the open tape, and the devices that run it.

#ifndef TARRY_FRONTEND_ENGINE_H_
#define TARRY_FRONTEND_ENGINE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/api.h"
#include "frontend/cache.h"
#include "frontend/cut_policy.h"
#include "frontend/executor.h"
#include "frontend/export/capture.h"
#include "frontend/forecast.h"
#include "frontend/function.h"
#include "frontend/journal.h"
#include "frontend/lockstep/lockstep.h"
#include "frontend/membership.h"
#include "frontend/profile.h"
#include "frontend/ranks/agenda.h"
#include "frontend/session.h"
#include "frontend/status.h"
#include "frontend/tape.h"
#include "frontend/view.h"
#include "runtime/client.h"

namespace tarry::frontend {

// The methods are those of frontend/api.h.
class Engine {
 public:
  using Bytes = std::shared_ptr<const std::byte>;

  absl::Status Record(Session& session, const FunctionPtr& function,
                      const tarry_view* inputs, const tarry_scalar* scalars,
                      const tarry_view* outputs);
  absl::Status Resize(Storage& storage, int64_t bytes);
  absl::Status Upload(Session& session, const tarry_view& view,
                      const void* data, std::optional<int64_t> part_dim = {});
  absl::Status Download(Session& session, const tarry_view& view, void* data);

  absl::Status Sync(Session& session, bool wait);
  absl::Status MarkStep(Session& session, int64_t update);
  absl::Status MarkRound(Session& session);

  void SetDeterministic(bool on) {
    tape_.SetDeterministic(on);
    cut_policy_.SetDeterministic(on);
  }
  int64_t Position() { return tape_.Advance(); }
  absl::StatusOr<bool> Query(Session& session, int64_t position);
  int64_t OldestOpenUpdate();
  int64_t TakeUndoneUpdate();
  tarry_fate FateOf(const Storage& storage) const;

  absl::StatusOr<std::span<const std::string>> DeviceNames(Session& session);
  absl::StatusOr<tarry_metrics> Metrics(Session& session);
  absl::Status ResetMetrics(Session& session);
  absl::Status ResetPeak(Session& session);
  std::string Explain() const { return journal_.Report(); }
  absl::StatusOr<std::vector<Profile::Row>> StopProfile(
      Session& session, const std::string& path);
  void Shutdown(Session& session);

  // In engine_export.cc, for frontend/export_api.h.
  absl::Status BeginCapture(Session& session,
                            std::span<const tarry_named_view> inputs,
                            std::span<const tarry_named_view> state);
  absl::StatusOr<Recording> EndCapture(
      std::span<const tarry_named_view> outputs);
  Tape AbandonCapture();
  // Of a value that has been computed.
  absl::StatusOr<Bytes> FetchArray(Session& session, const Value& value);

  Membership& membership() { return membership_; }
  absl::Status Join(Session& session, std::string_view version);
  absl::Status Leave(Session& session, std::string_view cause);

  // In engine_ranks.cc.
  absl::Status BecomeRank(Session& session);
  absl::Status RecordCollective(Session& session, std::string name,
                                tarry_collective kind, const tarry_view& input,
                                const tarry_view& output);
  absl::Status LaunchCollectives(Session& session);

 private:
  absl::Status Start(Session& session);
  int64_t Compiled(int64_t (ExecutableCache::*count)() const) const;

  // Uploads `data`. If it does not fit, lets earlier work free its memory
  // first.
  absl::StatusOr<std::shared_ptr<runtime::Array>> UploadArray(
      Session& session, const Type& type, const void* data,
      std::optional<int64_t> part_dim);

  // Launches only what `value` needs, if that spares it a wait for much else.
  absl::Status TryAside(Session& session, const Value& value);
  void KeepLargeValues(const CutSite& site);
  absl::Status Cut(Session& session, CutReason reason);
  // Also reports a rollback of this thread's writes, if one is known of by now.
  absl::Status CutAndReport(Session& session, CutReason reason);
  absl::Status Report(Session& session, std::shared_ptr<Fault> fault);
  absl::Status ReportOwnRollback(Session& session);
  // The error of a rollback that undid this thread's writes, but was reported
  // to another thread. It is returned once.
  absl::Status TakeMissedError();

  // The bytes of a held value, or null if a setback means starting over.
  absl::StatusOr<std::shared_ptr<const std::byte>> Fetch(Session& session,
                                                         Value& value);

  absl::Status DownloadCaptured(Session& session, const tarry_view& view,
                                void* data);

  // In engine_mesh.cc. A cut that only this process may want is first put to
  // the others, and what is read without a cut is evaluated aside.
  enum class Course : uint8_t { kCut, kCutAlone, kKeep };
  absl::Status StartLockstep();
  absl::StatusOr<Course> Approach(Session& session, const CutSite& site);
  absl::StatusOr<Bytes> FetchInMesh(Session& session, Value& value);
  absl::StatusOr<Bytes> FetchSettled(Session& session, const Value& value);
  void StandIn();  // The body of a thread: see lockstep/lockstep.h.

  void Watch();  // The body of a rank's thread.

  Membership membership_;
  bool mesh_failure_reported_ = false;
  Tape tape_;
  std::unique_ptr<Capture> capture_;  // While it is set, nothing is cut.
  CutPolicy cut_policy_;
  Journal journal_;
  int64_t steps_ = 0;
  FailureForecast forecast_;

  // Where each thread failed, by the latest report.
  std::vector<Point> failure_points_;
  std::vector<int64_t> undone_updates_;
  absl::flat_hash_map<ThreadId, absl::Status> missed_errors_;

  // Null until first needed.
  std::unique_ptr<runtime::Client> client_;
  std::unique_ptr<ExecutableCache> cache_;
  std::unique_ptr<Executor> executor_;
  // Only in a mesh. What a process runs alone must not sway the common cache.
  std::unique_ptr<lockstep::Lockstep> lockstep_;
  std::unique_ptr<ExecutableCache> own_cache_;
  // In per-rank mode, in the place of `lockstep_`.
  std::unique_ptr<ranks::Agenda> agenda_;
  std::vector<std::string> device_names_;
  int64_t graphs_at_reset_ = 0, kernels_at_reset_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_ENGINE_H_
