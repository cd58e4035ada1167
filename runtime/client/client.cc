#include "runtime/client/client.h"

#include <utility>

#include "runtime/client/local/local_client.h"
#include "runtime/client/platforms.h"
#include "runtime/distributed/topology.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

absl::StatusOr<std::unique_ptr<Client>> Open(const ClientOptions& options) {
  const std::vector<std::string> names = DeviceNames(options);
  const int first =
      options.mesh ? options.mesh->index() * options.device_count : 0;
  ASSIGN_OR_RETURN(OpenDevices open,
                   PlatformOf(options.kind)
                       .Open(options, std::span(names).subspan(
                                          first, options.device_count)));
  proto::Target target;
  *target.mutable_hardware() = std::move(open.hardware);
  target.mutable_topology()->set_hosts(1);
  target.mutable_topology()->set_devices_per_host(options.device_count);
  target.mutable_topology()->set_mixed(open.mixed);
  if (options.mesh) {
    ASSIGN_OR_RETURN(target, AgreeOnTarget(*options.mesh, std::move(target)));
  }
  auto client = std::make_unique<LocalClient>(std::move(target),
                                              std::move(open.devices), options);
  RETURN_IF_ERROR(client->Configure());
  return client;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> Client::Create(
    const ClientOptions& options) {
  if (options.device_count < 1) {
    return absl::InvalidArgumentError("a client needs at least one device");
  }
  auto client = Open(options);
  if (client.ok() || !options.mesh) return client;
  return FailMesh(*options.mesh, client.status());
}

}  // namespace tarry::runtime
