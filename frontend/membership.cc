#include "frontend/membership.h"

#include <dlfcn.h>

#include <cstdlib>
#include <optional>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "mesh/cluster.h"
#include "mesh/member.h"
#include "runtime/topology.h"
#include "support/build_id.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

constexpr std::string_view kStartChannel = "start";

// Adapts the embedding program's table.
class HostNetwork final : public runtime::Network {
 public:
  explicit HostNetwork(const tarry_network& table) : table_(table) {}

  std::shared_ptr<runtime::Event> Sum(std::byte* data, int64_t count,
                                      proto::DType dtype) override {
    auto event = std::make_shared<runtime::Latch<>>();
    table_.sum(data, count, static_cast<tarry_dtype>(dtype), End,
               new Ticket(event));
    return event;
  }

  std::shared_ptr<runtime::Event> Gather(std::byte* slots,
                                         int64_t bytes) override {
    auto event = std::make_shared<runtime::Latch<>>();
    table_.gather(slots, bytes, End, new Ticket(event));
    return event;
  }

 private:
  using Ticket = std::shared_ptr<runtime::Latch<>>;

  static void End(void* context, const char* error) {
    const std::unique_ptr<Ticket> ticket(static_cast<Ticket*>(context));
    (*ticket)->End(error != nullptr ? absl::UnavailableError(error)
                                    : absl::OkStatus());
  }

  const tarry_network table_;
};

// It lies beside this library, and is never closed.
absl::StatusOr<mesh::JoinFunction> OpenMeshLibrary() {
  void* library = dlopen(mesh::kLibrary, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library ? dlsym(library, mesh::kJoinSymbol) : nullptr;
  if (symbol != nullptr) return *static_cast<mesh::JoinFunction*>(symbol);
  return absl::UnavailableError(
      absl::StrCat("cannot open the mesh's library: ", dlerror()));
}

absl::StatusOr<runtime::ClientOptions> Settle(
    Session& session, const std::shared_ptr<runtime::Mesh>& mesh,
    int hostmates) {
  RETURN_IF_ERROR(session.Wait(mesh->joined()));
  RETURN_IF_ERROR(mesh->joined()->status());
  for (const char* name : {"TARRY_SHARDING", "TARRY_OPTIMIZE"}) {
    const char* value = std::getenv(name);
    RETURN_IF_ERROR(
        runtime::RequireSame(*mesh, name, value && *value ? value : "auto"));
  }
  return runtime::ClientOptions::FromEnvironment(mesh, hostmates);
}

}  // namespace

absl::Status Membership::Join(Session& session, std::string_view version) {
  ASSIGN_OR_RETURN(const std::optional<mesh::Cluster> cluster,
                   mesh::FindCluster());
  if (!cluster || mesh()) return absl::OkStatus();
  if (session.devices_started()) {
    return absl::FailedPreconditionError(
        "this process has used the device on its own, and cannot join others "
        "any more; make the process group first");
  }
  session.AllowBlocking();
  ASSIGN_OR_RETURN(const mesh::JoinFunction join, OpenMeshLibrary());
  const std::string build = absl::BytesToHexString(BuildId());
  ASSIGN_OR_RETURN(const std::shared_ptr<mesh::Member> joining,
                   join(*cluster, absl::StrCat(version, ", build ", build)));
  mesh::MarkJoined(*cluster);
  session.NoteDevicesStarted();

  auto options = Settle(session, joining, cluster->hostmates);
  if (!options.ok()) {
    runtime::Blame(*joining, options.status()).IgnoreError();
    session.Wait(joining->Leave()).IgnoreError();
    return options.status();
  }
  member_ = joining;
  options_ = *std::move(options);
  service_ = cluster->service.ToString();
  address_ = joining->address();
  const int last = options_.device_count - 1;
  joining->NoteDevices(absl::StrCat(options_.NameOf(0), last > 0 ? "-" : "",
                                    last > 0 ? options_.NameOf(last) : ""));
  return absl::OkStatus();
}

tarry_place Membership::place() const {
  if (mesh() == nullptr) return {.count = 1};
  return {.index = mesh()->index(),
          .count = mesh()->count(),
          .device_count = options_.device_count,
          .needs_network = options_.kind == proto::Target::CPU,
          .service = service_.c_str(),
          .address = address_.c_str()};
}

void Membership::SetNetwork(const tarry_network& network) {
  options_.network = std::make_shared<HostNetwork>(network);
}

void Membership::KeepOneDevice() {
  options_.first_gpu /= std::exchange(options_.device_count, 1);
  options_.measures_speeds = false;
  is_rank_ = true;
  mesh()->NoteDevices(options_.NameOf(0));
}

void Membership::SummonToStart() {
  if (!is_rank_) mesh()->Summon(kStartChannel, 0);
}

bool Membership::IsSummonedToStart() const {
  return mesh()->IsSummoned(kStartChannel, 0);
}

absl::Status Membership::AwaitOthers(Session& session) {
  if (!all_starting_) {
    all_starting_ = mesh()->Offer(kStartChannel, is_rank_ ? "rank" : "");
  }
  RETURN_IF_ERROR(session.Wait(all_starting_));
  RETURN_IF_ERROR(all_starting_->status());
  for (int process = 0; !all_starting_->unanimous(); ++process) {
    if (!all_starting_->answer(process).empty()) continue;
    return mesh()->Abort(absl::StrCat(
        mesh()->NameOf(process),
        " uses the device before making the process group, and others do not"));
  }
  return absl::OkStatus();
}

}  // namespace tarry::frontend
