#include "runtime/cuda/collectives/nccl.h"

#include <utility>

#include "runtime/cuda/collectives/exchange.h"
#include "support/status.h"

namespace tarry::runtime::cuda {

Collectives::Collectives(std::unique_ptr<Communicators> communicators,
                         const ClientOptions& options)
    : communicators_(std::move(communicators)),
      mesh_{{options.mesh ? options.mesh->count() : 1, options.device_count}},
      first_device_(options.mesh ? options.mesh->index() * options.device_count
                                 : 0),
      sides_(options.device_count) {}

absl::StatusOr<Thunk> Collectives::Prepare(const proto::Step& step, int device,
                                           Context& context) {
  ASSIGN_OR_RETURN(
      Exchange planned,
      Exchange::Plan(step, mesh_, first_device_ + device, context));
  const auto exchange = std::make_shared<const Exchange>(std::move(planned));
  const Send send = [this, device, exchange](Pointers bases, CUstream stream) {
    return communicators_->Issue(
        device, exchange->axes(),
        [&](const NcclApi& api, ncclComm_t communicator) {
          return exchange->Send(bases, api, communicator, stream);
        });
  };
  // The steps that it would overlap with may use the workspace too.
  if (exchange->workspace_bytes() == 0 &&
      step.collective().overlapped_steps() > 0) {
    return OnSideStream(send, device, context);
  }
  const auto run = [exchange, send, &side = sides_[device], &context](
                       Pointers pointers, std::byte* workspace) {
    std::vector<std::byte*> bases(pointers.begin(), pointers.end());
    bases.push_back(workspace);
    absl::Status status = exchange->Pack(bases);
    // A GPU's collectives must run in order, or they may deadlock, so the main
    // stream first waits for those on the side stream.
    if (std::exchange(side.is_ahead, false))
      status.Update(context.Order(side.stream, context.stream()));
    status.Update(send(bases, context.stream()));
    return status.ok() ? exchange->Unpack(bases) : status;
  };
  return Thunk{run, exchange->workspace_bytes()};
}

absl::Status Collectives::ShareFlag(std::byte* flag, int device,
                                    Context& context) {
  return communicators_->Issue(
      device, kAllAxes, [&](const NcclApi& api, ncclComm_t communicator) {
        return api.ncclAllReduce(flag, flag, 1, ncclUint64, ncclMax,
                                 communicator, context.stream());
      });
}

absl::StatusOr<Thunk> Collectives::OnSideStream(Send send, int device,
                                                Context& context) {
  SideStream& side = sides_[device];
  if (side.stream == nullptr) {
    // High priority, or a wide kernel would keep the collective from starting.
    ASSIGN_OR_RETURN(side.stream, context.NewStream(/*urgent=*/true));
  }
  // One event per collective, so that its readers do not wait for later ones.
  ASSIGN_OR_RETURN(const EventHandle done,
                   context.NewEvent(CU_EVENT_DISABLE_TIMING));
  const auto run = [&side, &context, done, send = std::move(send)](
                       Pointers pointers, std::byte*) {
    side.is_ahead = true;
    absl::Status status = context.Order(context.stream(), side.stream);
    status.Update(send(pointers, side.stream));
    status.Update(context.driver().cuEventRecord(done.get(), side.stream));
    return status;
  };
  const auto join = [&context, done](Pointers, std::byte*) {
    return context.driver().cuStreamWaitEvent(context.stream(), done.get(), 0);
  };
  return Thunk{.run = run, .join = join};
}

}  // namespace tarry::runtime::cuda
