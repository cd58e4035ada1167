// The devices of a process, and everything that depends on which they are.

#ifndef TARRY_FRONTEND_EXECUTE_DEVICE_CONTEXT_H_
#define TARRY_FRONTEND_EXECUTE_DEVICE_CONTEXT_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/compile/executable_cache.h"
#include "frontend/compile/splittable_arrays.h"
#include "frontend/execute/coordinator.h"
#include "frontend/session/session.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

class Executor;

// Tapes, jobs and the state of recovery refer to no member of it, so that it
// can be replaced as a whole.
struct DeviceContext {
  DeviceContext(std::unique_ptr<runtime::Client> opened,
                const Settings& settings, Journal& journal)
      : client(std::move(opened)),
        cache(settings, journal, ExecutableCache::Scope::kAllDevices),
        local_cache(settings, journal, ExecutableCache::Scope::kOneDevice),
        splittable(*client, settings) {}

  const std::unique_ptr<runtime::Client> client;
  ExecutableCache cache;
  // For the graphs that a process of a mesh runs by itself. They must not
  // affect `cache`, which decides alike in all processes.
  ExecutableCache local_cache;
  SplittableArrays splittable;
  std::unique_ptr<Coordinator> coordinator;
  // Kept because another thread may still be waiting in one of its methods.
  std::unique_ptr<Coordinator> previous_coordinator;
};

// Chooses the parts of a `DeviceContext`. The methods are called in this order.
class DeviceProvider {
 public:
  virtual ~DeviceProvider() = default;

  // Waits until the devices can be opened. Only this method may release the
  // lock.
  virtual absl::Status AwaitPeers(Session&) { return absl::OkStatus(); }
  virtual absl::StatusOr<std::unique_ptr<runtime::Client>> OpenClient(
      Session& session) = 0;
  virtual std::unique_ptr<Coordinator> MakeCoordinator(Executor& executor) = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_DEVICE_CONTEXT_H_
