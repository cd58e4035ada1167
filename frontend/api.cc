#include "frontend/api.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "frontend/dlpack.h"
#include "frontend/engine.h"
#include "frontend/function.h"
#include "frontend/lowering.h"
#include "frontend/session.h"
#include "frontend/status.h"
#include "frontend/tape.h"
#include "frontend/the_engine.h"
#include "frontend/view.h"
#include "runtime/topology.h"
#include "support/status.h"

namespace frontend = ::tarry::frontend;
using frontend::Engine;
using frontend::Export;
using frontend::Session;
using frontend::Storage;
using frontend::TheEngine;
using frontend::WithEngine;

// NOLINTBEGIN(readability-identifier-naming): these are the names of C.
struct tarry_function {
  frontend::FunctionPtr function;
};
// NOLINTEND(readability-identifier-naming)

namespace {

template <typename Body>
tarry_status* WithMesh(Body body) {
  return WithEngine([&](Engine& engine, Session& session) {
    tarry::runtime::Mesh* mesh = engine.membership().mesh();
    return mesh != nullptr ? body(*mesh, session)
                           : absl::FailedPreconditionError("there is no mesh");
  });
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
  storage->content = {};
  storage->restored = {};
}

tarry_status* tarry_storage_resize(tarry_storage* storage, int64_t bytes) {
  return WithEngine([&](Engine& engine, Session&) {
    return engine.Resize(*reinterpret_cast<Storage*>(storage), bytes);
  });
}

tarry_status* tarry_write(const tarry_view* view, const void* data) {
  return WithEngine([&](Engine& engine, Session& session) {
    return engine.Upload(session, *view, data);
  });
}

tarry_status* tarry_read(const tarry_view* view, void* data) {
  return WithEngine([&](Engine& engine, Session& session) {
    return engine.Download(session, *view, data);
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
  return WithEngine([&](Engine& engine, Session& session) -> absl::Status {
    RETURN_IF_ERROR(CheckView(*view, frontend::Access::kRead));
    ASSIGN_OR_RETURN(auto copy, frontend::dlpack::Allocate(
                                    {view->dtype, view->rank, view->sizes}));
    RETURN_IF_ERROR(engine.Download(session, *view, copy->dl_tensor.data));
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
      "invalid function '", definition->name != nullptr ? definition->name : "",
      "': ", created.status().message())));
}

void tarry_function_release(tarry_function* function) { delete function; }

tarry_status* tarry_record(tarry_function* function, const tarry_view* inputs,
                           const tarry_scalar* scalars,
                           const tarry_view* outputs) {
  return WithEngine([&](Engine& engine, Session& session) {
    return engine.Record(session, function->function, inputs, scalars, outputs);
  });
}

tarry_status* tarry_mesh_join(const char* version, tarry_place* place) {
  return WithEngine([&](Engine& engine, Session& session) -> absl::Status {
    RETURN_IF_ERROR(engine.Join(session, version));
    *place = engine.membership().place();
    return absl::OkStatus();
  });
}

tarry_status* tarry_mesh_leave(const char* cause) {
  return WithEngine([&](Engine& engine, Session& session) {
    return engine.Leave(session, cause);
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
  TheEngine().membership().SetNetwork(*network);
}

tarry_status* tarry_write_part(const tarry_view* view, int32_t dim,
                               const void* data) {
  return WithMesh([&](tarry::runtime::Mesh&, Session& session) {
    return TheEngine().Upload(session, *view, data, dim);
  });
}

tarry_status* tarry_mesh_status(const char* link_error) {
  tarry::runtime::Mesh* mesh = nullptr;
  {
    const Session session;
    mesh = TheEngine().membership().mesh();
  }
  if (mesh == nullptr) return nullptr;
  if (link_error == nullptr) return Export(mesh->status());
  return Export(
      tarry::runtime::BlameLink(*mesh, absl::UnavailableError(link_error)));
}

tarry_status* tarry_mesh_become_rank() {
  return WithEngine([](Engine& engine, Session& session) {
    return engine.BecomeRank(session);
  });
}

tarry_status* tarry_record_collective(const char* name, tarry_collective kind,
                                      const tarry_view* input,
                                      const tarry_view* output) {
  return WithEngine([&](Engine& engine, Session& session) {
    return engine.RecordCollective(session, name, kind, *input, *output);
  });
}

tarry_status* tarry_launch_collectives() {
  return WithEngine([](Engine& engine, Session& session) {
    return engine.LaunchCollectives(session);
  });
}

tarry_status* tarry_sync(int wait) {
  return WithEngine([&](Engine& engine, Session& session) {
    return engine.Sync(session, wait != 0);
  });
}

tarry_status* tarry_mark_step() {
  return WithEngine([](Engine& engine, Session& session) {
    return engine.MarkStep(session, engine.Position());
  });
}

tarry_status* tarry_mark_update(int64_t update) {
  return WithEngine([&](Engine& engine, Session& session) {
    return engine.MarkStep(session, update);
  });
}

void tarry_set_deterministic(int32_t on) {
  const Session session;
  TheEngine().SetDeterministic(on != 0);
}

int64_t tarry_position() {
  const Session session;
  return TheEngine().Position();
}

tarry_status* tarry_query(int64_t position, int32_t* ended) {
  return WithEngine([&](Engine& engine, Session& session) -> absl::Status {
    ASSIGN_OR_RETURN(*ended, engine.Query(session, position));
    return absl::OkStatus();
  });
}

int64_t tarry_oldest_open_update() {
  const Session session;
  return TheEngine().OldestOpenUpdate();
}

int64_t tarry_take_undone_update() {
  const Session session;
  return TheEngine().TakeUndoneUpdate();
}

tarry_fate tarry_storage_fate(tarry_storage* storage) {
  const Session session;
  return TheEngine().FateOf(*reinterpret_cast<Storage*>(storage));
}

tarry_status* tarry_mark_round() {
  return WithEngine([](Engine& engine, Session& session) {
    return engine.MarkRound(session);
  });
}

tarry_status* tarry_device_count(int32_t* count) {
  Session session;
  const auto names = TheEngine().DeviceNames(session);
  *count = names.ok() ? static_cast<int32_t>(names->size()) : 0;
  return Export(names.status());
}

const char* tarry_device_name(int32_t index) {
  Session session;
  const auto names = TheEngine().DeviceNames(session);
  if (!names.ok() || index < 0 || index >= std::ssize(*names)) return "";
  return (*names)[index].c_str();
}

tarry_status* tarry_get_metrics(tarry_metrics* metrics) {
  return WithEngine([&](Engine& engine, Session& session) -> absl::Status {
    ASSIGN_OR_RETURN(*metrics, engine.Metrics(session));
    return absl::OkStatus();
  });
}

tarry_status* tarry_reset_metrics() {
  return WithEngine([](Engine& engine, Session& session) {
    return engine.ResetMetrics(session);
  });
}

tarry_status* tarry_reset_peak_bytes() {
  return WithEngine([](Engine& engine, Session& session) {
    return engine.ResetPeak(session);
  });
}

int64_t tarry_explain(char* text, int64_t capacity) {
  const Session session;
  return std::snprintf(text, std::max<int64_t>(capacity, 0), "%s",
                       TheEngine().Explain().c_str());
}

tarry_status* tarry_profile_start(void (*source_line)(char*, int64_t)) {
  return WithEngine([&](Engine&, Session& session) {
    if (session.profile()) {
      return absl::FailedPreconditionError("a profile is being taken already");
    }
    session.profile() = std::make_shared<frontend::Profile>(source_line);
    return absl::OkStatus();
  });
}

tarry_status* tarry_profile_stop(const char* path,
                                 void (*visit)(void*, const tarry_profile_row*),
                                 void* context) {
  std::vector<frontend::Profile::Row> rows;
  tarry_status* status =
      WithEngine([&](Engine& engine, Session& session) -> absl::Status {
        ASSIGN_OR_RETURN(rows, engine.StopProfile(session, path ? path : ""));
        return absl::OkStatus();
      });
  for (const auto& [device, what, calls, nanoseconds] : rows) {
    const tarry_profile_row row = {device.c_str(),
                                   what.kind.c_str(),
                                   what.name.c_str(),
                                   what.shapes.c_str(),
                                   what.kernel.c_str(),
                                   what.source.c_str(),
                                   calls,
                                   static_cast<double>(nanoseconds) / 1e9,
                                   what.bytes,
                                   what.operations};
    if (visit != nullptr) visit(context, &row);
  }
  return status;
}

void tarry_shutdown() {
  Session session;
  if (session.status().ok()) TheEngine().Shutdown(session);
}
