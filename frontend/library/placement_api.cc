#include "frontend/api/placement_api.h"

#include "absl/status/status.h"
#include "frontend/library/process.h"
#include "frontend/record/placement.h"
#include "support/status.h"

using ::tarry::frontend::Process;
using ::tarry::frontend::Session;
using ::tarry::frontend::Storage;
using ::tarry::frontend::ThisProcess;
using ::tarry::frontend::WithProcess;

namespace {

// After a fork or a shutdown, there are no devices to give advice on.
template <typename Body>
tarry_status* Advise(Body body) {
  Session session;
  if (!session.status().ok()) return nullptr;
  return tarry::frontend::Export(body(ThisProcess(), session));
}

}  // namespace

tarry_status* tarry_stage(const tarry_view* view, const void* data) {
  bool staged = false;
  tarry_status* status =
      WithProcess([&](Process& process, Session& session) -> absl::Status {
        // A storage with a value may have a place, or an address, to keep.
        const auto* storage = reinterpret_cast<Storage*>(view->storage);
        if (storage == nullptr || storage->content) return absl::OkStatus();
        ASSIGN_OR_RETURN(staged, process.placer.Stage(session, *view, data));
        return absl::OkStatus();
      });
  return status != nullptr || staged ? status : tarry_write(view, data);
}

tarry_status* tarry_retype(const tarry_view* view) {
  return Advise([&](Process& process, Session& session) {
    return process.placer.Retype(session, *view);
  });
}

tarry_status* tarry_place_like(tarry_storage* storage, tarry_storage* model) {
  return Advise([&](Process& process, Session& session) {
    if (storage == nullptr || model == nullptr)
      return absl::InvalidArgumentError("a storage is null");
    return process.placer.PlaceLike(session,
                                    *reinterpret_cast<Storage*>(storage),
                                    *reinterpret_cast<Storage*>(model));
  });
}

tarry_placement tarry_storage_placement(tarry_storage* storage) {
  const Session session;
  tarry::frontend::Executor& executor = ThisProcess().executor;
  const auto& content = reinterpret_cast<Storage*>(storage)->content;
  tarry::Sharding sharding;
  if (content && executor.started()) {
    sharding = tarry::frontend::Within(
        tarry::MeshOf(executor.devices().client->target()),
        content->sharding().value_or(sharding));
  }
  return {sharding.splits[tarry::kHostAxis].dim,
          sharding.splits[tarry::kDeviceAxis].dim};
}
