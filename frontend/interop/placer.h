// Keeps a tensor where it lies on the devices when its value is replaced.
//
//     w is split along dimension 0
//     w.copy_(host)     the upload will go to the devices split along 0
//     w.copy_(v)        if v lies otherwise, w gets a copy split along 0
//
// A value that is computed into a tensor follows it too: see `KeepSplits` in
// record/graph.cc.

#ifndef TARRY_FRONTEND_INTEROP_PLACER_H_
#define TARRY_FRONTEND_INTEROP_PLACER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/execute/executor.h"
#include "frontend/record/view.h"

namespace tarry::frontend {

class Placer {
 public:
  explicit Placer(Executor& executor) : executor_(executor) {}

  // Calls `write`, which may give the storages of `views` values that exist
  // already, such as uploads. Those are then placed like the values that they
  // replace.
  absl::Status Overwrite(Session& session, std::span<const tarry_view> views,
                         absl::FunctionRef<absl::Status()> write);

  // Must precede a call with `Function::is_layer`. A graph that overwrites a
  // weight and then uses it keeps the old value too, until it commits. So if
  // much has been overwritten, as by `nn.init`, that work is cut off first.
  absl::Status BeforeLayer(Session& session,
                           std::span<const tarry_view> inputs);

  // These are the functions of frontend/api/placement_api.h.
  absl::Status PlaceLike(Session& session, const Storage& storage,
                         const Storage& model);
  // Returns false if the data must be uploaded as usual.
  absl::StatusOr<bool> Stage(Session& session, const tarry_view& view,
                             const void* data);
  absl::Status Retype(Session& session, const tarry_view& view);

 private:
  runtime::Client& client() const { return *executor_.devices().client; }
  Tape& tape() const { return executor_.recorder().tape; }
  bool is_running() const {
    return executor_.started() && executor_.recorder().sink == &executor_;
  }
  DeviceMesh mesh() const { return MeshOf(client().target()); }

  // `value.sharding()`, once it is the same in all processes.
  absl::StatusOr<std::optional<Sharding>> SettledSharding(Session& session,
                                                          const Value& value);
  absl::Status Follow(Session& session, Storage& storage, const Value& old);
  // The open tape keeps replaced values for a rollback. This cuts it before
  // they add up to a second copy of a model.
  absl::Status NoteReplaced(Session& session, int64_t bytes);

  Executor& executor_;
  int64_t replaced_bytes_ = 0;
  int64_t replaced_in_ = -1;  // The tape that `replaced_bytes_` is for.
  // The bytes of the first `count` of a tape's overwrites.
  struct Overwritten {
    int64_t tape = -1;
    size_t count = 0;
    int64_t bytes = 0;
  } overwritten_;
  std::weak_ptr<Value> last_staged_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_INTEROP_PLACER_H_
