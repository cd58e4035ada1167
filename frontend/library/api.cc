#include "frontend/api/api.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "frontend/api/dlpack.h"
#include "frontend/api/status.h"
#include "frontend/compile/to_mlir.h"
#include "frontend/execute/engine.h"
#include "frontend/library/process.h"
#include "frontend/record/function.h"
#include "frontend/record/tape.h"
#include "frontend/record/view.h"
#include "frontend/session/session.h"
#include "runtime/distributed/topology.h"
#include "support/status.h"

namespace frontend = ::tarry::frontend;
using frontend::Engine;
using frontend::Export;
using frontend::Process;
using frontend::Session;
using frontend::Storage;
using frontend::ThisProcess;
using frontend::WithProcess;

// NOLINTNEXTLINE(readability-identifier-naming): this is a name of C.
struct tarry_function {
  frontend::FunctionPtr function;
};

namespace {

template <auto kMethod, typename... Arguments>
tarry_status* CallEngine(const Arguments&... arguments) {
  return WithProcess([&](Process& process, Session& session) {
    return (process.engine.*kMethod)(session, arguments...);
  });
}

template <typename Body>
tarry_status* WithMesh(Body body) {
  return WithProcess([&](Process& process, Session& session) {
    tarry::runtime::Mesh* mesh = process.membership.mesh();
    return mesh != nullptr ? body(*mesh, session)
                           : absl::FailedPreconditionError("there is no mesh");
  });
}

absl::Status Read(Process& process, Session& session, const tarry_view& view,
                  void* data) {
  RETURN_IF_ERROR(process.engine.Download(session, view, data));
  RETURN_IF_ERROR(process.NoteUse(session, {&view, 1}));
  return process.importer.NoteRead(session, frontend::View(view).storage);
}

absl::StatusOr<frontend::FunctionPtr> CreateFunction(
    const tarry_definition& source) {
  ASSIGN_OR_RETURN(auto definition, frontend::CopyDefinition(source));
  const Session session;
  RETURN_IF_ERROR(session.status());
  RETURN_IF_ERROR(frontend::Verify(definition));
  return std::make_shared<frontend::Function>(std::move(definition));
}

}  // namespace

void tarry_set_host(const tarry_host* host) {
  Session().SetHost(host != nullptr ? *host : tarry_host{});
}

tarry_storage* tarry_storage_create(int64_t bytes) {
  auto storage = std::make_shared<Storage>(std::max<int64_t>(bytes, 0));
  storage->self = storage;
  return reinterpret_cast<tarry_storage*>(storage.get());
}

void tarry_storage_release(tarry_storage* handle) {
  const Session session;
  // Without the devices' threads, their memory cannot be given back.
  if (handle == nullptr || !session.status().ok()) return;
  const auto storage = std::move(reinterpret_cast<Storage*>(handle)->self);
  ThisProcess().lender.Forget(*storage);
  storage->content = {};
  storage->restored = {};
}

tarry_status* tarry_storage_resize(tarry_storage* handle, int64_t bytes) {
  return WithProcess([&](Process& process, Session&) {
    Storage& storage = *reinterpret_cast<Storage*>(handle);
    const int64_t before = storage.bytes;
    const absl::Status status = process.engine.Resize(storage, bytes);
    if (storage.bytes != before) process.lender.Forget(storage);
    return status;
  });
}

tarry_status* tarry_write(const tarry_view* view, const void* data) {
  return WithProcess([&](Process& process, Session& session) {
    RETURN_IF_ERROR(process.placer.Overwrite(session, {view, 1}, [&] {
      return process.engine.Upload(session, *view, data, std::nullopt);
    }));
    return process.NoteUse(session, {view, 1});
  });
}

tarry_status* tarry_read(const tarry_view* view, void* data) {
  return WithProcess([&](Process& process, Session& session) {
    return Read(process, session, *view, data);
  });
}

tarry_status* tarry_write_dlpack(const tarry_view* view,
                                 const DLTensor* tensor) {
  const auto dense =
      frontend::dlpack::Densify(tensor, {view->dtype, view->rank, view->sizes});
  return dense.ok() ? tarry_write(view, dense->get()) : Export(dense.status());
}

tarry_status* tarry_read_dlpack(const tarry_view* view,
                                DLManagedTensorVersioned** tensor) {
  *tensor = nullptr;
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    RETURN_IF_ERROR(CheckView(*view, frontend::Access::kRead));
    ASSIGN_OR_RETURN(auto copy, frontend::dlpack::Allocate(
                                    {view->dtype, view->rank, view->sizes}));
    RETURN_IF_ERROR(Read(process, session, *view, copy->dl_tensor.data));
    *tensor = copy.release();
    return absl::OkStatus();
  });
}

tarry_status* tarry_dlpack_type(const DLTensor* tensor, tarry_type* type) {
  const auto found = frontend::dlpack::TypeOf(tensor);
  if (found.ok()) *type = *found;
  return Export(found.status());
}

tarry_status* tarry_function_create(const tarry_definition* definition,
                                    tarry_function** function) {
  auto created = CreateFunction(*definition);
  if (created.ok()) {
    *function = new tarry_function{*std::move(created)};
    return nullptr;
  }
  *function = nullptr;
  if (!absl::IsInvalidArgument(created.status()))
    return Export(created.status());
  return Export(absl::InvalidArgumentError(absl::StrCat(
      "invalid function '", absl::NullSafeStringView(definition->name),
      "': ", created.status().message())));
}

void tarry_function_release(tarry_function* function) { delete function; }

tarry_status* tarry_record(tarry_function* function, const tarry_view* inputs,
                           const tarry_scalar* scalars,
                           const tarry_view* outputs) {
  return WithProcess([&](Process& process, Session& session) {
    const frontend::FunctionPtr& called = function->function;
    if (called->is_layer) {
      RETURN_IF_ERROR(
          process.placer.BeforeLayer(session, {inputs, called->inputs.size()}));
    }
    const auto record = [&] {
      return process.engine.Record(session, called, inputs, scalars, outputs);
    };
    RETURN_IF_ERROR(
        called->forwards
            ? process.placer.Overwrite(
                  session, {outputs, called->outputs.size()}, record)
            : record());
    if (!process.lender.has_homes()) return absl::OkStatus();
    RETURN_IF_ERROR(process.NoteUse(session, {inputs, called->inputs.size()}));
    return process.NoteUse(session, {outputs, called->outputs.size()});
  });
}

tarry_status* tarry_mesh_join(const char* version, tarry_place* place) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    RETURN_IF_ERROR(
        process.membership.Join(session, process.executor, version));
    *place = process.membership.place();
    return absl::OkStatus();
  });
}

tarry_status* tarry_mesh_leave(const char* cause) {
  return WithProcess([&](Process& process, Session& session) {
    return process.membership.Leave(session, process.executor, cause);
  });
}

tarry_status* tarry_mesh_put(const char* key, const void* value, int64_t size) {
  return WithMesh([&](tarry::runtime::Mesh& mesh, Session&) {
    mesh.Put(key, std::string(static_cast<const char*>(value), size));
    return mesh.status();
  });
}

tarry_status* tarry_mesh_get(const char* key, void* value, int64_t* size) {
  return WithMesh([&](tarry::runtime::Mesh& mesh, Session& session) {
    const auto reply = mesh.Get(key);
    RETURN_IF_ERROR(session.Wait(reply));
    RETURN_IF_ERROR(reply->status());
    reply->answer().copy(static_cast<char*>(value), *size);
    *size = std::ssize(reply->answer());
    return absl::OkStatus();
  });
}

void tarry_mesh_set_network(const tarry_network* network) {
  const Session session;
  ThisProcess().membership.SetNetwork(*network);
}

void tarry_mesh_set_all_to_all(tarry_all_to_all all_to_all) {
  const Session session;
  ThisProcess().membership.SetAllToAll(all_to_all);
}

tarry_status* tarry_write_part(const tarry_view* view, int32_t dim,
                               const void* data) {
  return WithMesh([&](tarry::runtime::Mesh&, Session& session) {
    return ThisProcess().engine.Upload(session, *view, data, dim);
  });
}

tarry_status* tarry_mesh_status(const char* link_error) {
  tarry::runtime::Mesh* mesh = nullptr;
  {
    const Session session;
    mesh = ThisProcess().membership.mesh();
  }
  if (mesh == nullptr) return nullptr;
  if (link_error == nullptr) return Export(mesh->status());
  return Export(tarry::runtime::FailMeshOnLink(
      *mesh, absl::UnavailableError(link_error)));
}

tarry_status* tarry_mesh_become_rank() {
  return WithProcess([](Process& process, Session& session) {
    return process.membership.BecomeRank(session, process.executor);
  });
}

tarry_status* tarry_record_collective(const char* name, tarry_collective kind,
                                      const tarry_view* input,
                                      const tarry_view* output) {
  return WithProcess([&](Process& process, Session& session) {
    auto* rank = process.membership.rank();
    if (rank == nullptr) {
      return absl::FailedPreconditionError("collectives need per-rank mode");
    }
    RETURN_IF_ERROR(
        rank->RecordCollective(session, name, kind, *input, *output));
    return process.NoteUse(session, {{*input, *output}});
  });
}

tarry_status* tarry_launch_collectives() {
  return WithProcess([](Process& process, Session& session) {
    auto* rank = process.membership.rank();
    return rank ? rank->LaunchCollectives(session) : absl::OkStatus();
  });
}

tarry_status* tarry_sync(int wait) {
  return WithProcess([&](Process& process, Session& session) {
    RETURN_IF_ERROR(process.engine.Sync(session, wait != 0));
    if (wait == 0) return absl::OkStatus();
    if (process.timestamps_reached)
      RETURN_IF_ERROR(session.Wait(process.timestamps_reached));
    RETURN_IF_ERROR(process.importer.NoteWait(session));
    return process.Refusal() == nullptr ? process.lender.RefreshAll(session)
                                        : absl::OkStatus();
  });
}

tarry_status* tarry_mark_step() {
  return WithProcess([](Process& process, Session& session) {
    return process.engine.MarkStep(session, process.engine.Position());
  });
}

tarry_status* tarry_mark_update(int64_t update) {
  return CallEngine<&Engine::MarkStep>(update);
}

void tarry_set_deterministic(int32_t on) {
  const Session session;
  ThisProcess().engine.SetDeterministic(on != 0);
}

int64_t tarry_position() {
  const Session session;
  return ThisProcess().engine.Position();
}

tarry_status* tarry_query(int64_t position, int32_t* ended) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    ASSIGN_OR_RETURN(*ended, process.engine.Query(session, position));
    return *ended != 0 ? process.importer.NoteWait(session, position)
                       : absl::OkStatus();
  });
}

int64_t tarry_oldest_open_update() {
  const Session session;
  return ThisProcess().executor.recovery().OldestOpenUpdate();
}

int64_t tarry_take_undone_update() {
  const Session session;
  return ThisProcess().executor.recovery().TakeUndoneUpdate();
}

tarry_fate tarry_storage_fate(tarry_storage* storage) {
  const Session session;
  return ThisProcess().executor.recovery().FateOf(
      *reinterpret_cast<Storage*>(storage));
}

tarry_status* tarry_mark_round() { return CallEngine<&Engine::MarkRound>(); }

tarry_status* tarry_device_count(int32_t* count) {
  Session session;
  const auto names =
      ThisProcess().membership.DeviceNames(session, ThisProcess().executor);
  *count = names.ok() ? static_cast<int32_t>(names->size()) : 0;
  return Export(names.status());
}

const char* tarry_device_name(int32_t index) {
  Session session;
  const auto names =
      ThisProcess().membership.DeviceNames(session, ThisProcess().executor);
  if (!names.ok() || index < 0 || index >= std::ssize(*names)) return "";
  return (*names)[index].c_str();
}

tarry_status* tarry_get_metrics(tarry_metrics* metrics) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    ASSIGN_OR_RETURN(*metrics, process.engine.Metrics(session));
    return absl::OkStatus();
  });
}

tarry_status* tarry_reset_metrics() {
  return CallEngine<&Engine::ResetMetrics>();
}

tarry_status* tarry_reset_peak_bytes() {
  return CallEngine<&Engine::ResetPeak>();
}

void tarry_shutdown() {
  Session session;
  if (session.status().ok()) ThisProcess().engine.Shutdown(session);
}
