// The family "linalg" on a GPU. If its libraries are missing, switched off or
// refuse a call, the call goes through the host's LAPACK.

#include <memory>
#include <utility>

#include "runtime/cuda/library/libraries.h"
#include "runtime/cuda/library/linalg_libraries.h"
#include "runtime/cuda/library/through_host.h"
#include "runtime/device/warning.h"
#include "runtime/linalg/host.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

void WarnOfHost(const absl::Status& cause) {
  WarnOnce("a factorisation or solve runs on the host's CPU, which is slow",
           cause.message());
}

// Any error but that of a library's call is a `Refusal`.
absl::StatusOr<Thunk> PrepareOnGpu(const linalg::Call& call,
                                   Libraries& libraries) {
  if (!libraries.switches.solvers) return Refusal("`solvers` is switched off");
  const auto solvers = libraries.Get<Solvers>();
  if (!solvers.ok()) return Refusal(solvers.status().message());
  return PrepareInSolvers(**solvers, call);
}

}  // namespace

absl::StatusOr<Thunk> PrepareLinalg(const proto::Step& step,
                                    Libraries& libraries) {
  ASSIGN_OR_RETURN(const linalg::Call call, linalg::Call::Parse(step));
  if (call.batch == 0) {
    return Thunk{[](Pointers, std::byte*) { return absl::OkStatus(); }};
  }
  Thunk on_host = ThroughHost(step, linalg::PrepareOnHost, libraries.context);
  absl::StatusOr<Thunk> thunk = PrepareOnGpu(call, libraries);
  if (IsRefusal(thunk.status())) {
    WarnOfHost(thunk.status());
    return on_host;
  }
  RETURN_IF_ERROR(thunk.status());

  // Until a library has taken the call, a capture could meet the host's path.
  const auto is_accepted = std::make_shared<bool>(false);
  if (thunk->capturable) thunk->is_tuning = [=] { return !*is_accepted; };
  thunk->run = [=, on_gpu = std::move(thunk->run)](Pointers pointers,
                                                   std::byte* workspace) {
    absl::Status status = on_gpu(pointers, workspace);
    *is_accepted = status.ok();
    if (!IsRefusal(status)) return status;
    WarnOfHost(status);
    return on_host.run(pointers, workspace);
  };
  return thunk;
}

}  // namespace tarry::runtime::cuda
