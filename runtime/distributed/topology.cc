#include "runtime/distributed/topology.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "runtime/format/executable.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr std::string_view kChannel = "topology";
constexpr absl::Duration kTimeToNameCulprit = absl::Seconds(7);

using DTypes = google::protobuf::RepeatedField<int>;

void Intersect(DTypes& own, const std::vector<DType>& other) {
  const auto missing = [&](int type) { return !absl::c_contains(other, type); };
  own.erase(std::remove_if(own.begin(), own.end(), missing), own.end());
}

// "sm_90" comes before "sm_100", and "x86-64-v4" before "x86-64-v4+avx512bf16".
bool IsOlder(const std::string& a, const std::string& b) {
  return std::tuple(a.size(), a) < std::tuple(b.size(), b);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> AllOffers(Mesh& mesh,
                                                   std::string offer) {
  const std::shared_ptr<Reply> round = mesh.Offer(kChannel, std::move(offer));
  RETURN_IF_ERROR(round->Await());
  std::vector<std::string> offers;
  offers.reserve(mesh.count());
  for (int process = 0; process < mesh.count(); ++process) {
    offers.push_back(round->answer(process));
  }
  return offers;
}

absl::Status RequireSame(Mesh& mesh, std::string_view what, std::string value) {
  ASSIGN_OR_RETURN(const auto values, AllOffers(mesh, std::move(value)));
  for (int process = 1; process < mesh.count(); ++process) {
    if (values[process] == values[0]) continue;
    return mesh.Abort(absl::StrFormat(
        "all processes need the same %s, but %s has %s and %s has %s", what,
        mesh.NameOf(0), values[0], mesh.NameOf(process), values[process]));
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::Target> AgreeOnTarget(Mesh& mesh, proto::Target own) {
  ASSIGN_OR_RETURN(const auto offers, AllOffers(mesh, own.SerializeAsString()));
  const proto::Hardware offered = own.hardware();
  proto::Hardware& least = *own.mutable_hardware();
  proto::Topology& topology = *own.mutable_topology();
  for (int process = 0; process < mesh.count(); ++process) {
    proto::Target target;
    const bool parsed = target.ParseFromString(offers[process]);
    const proto::Hardware& other = target.hardware();
    if (!parsed || other.kind() != least.kind() ||
        target.topology().devices_per_host() != topology.devices_per_host()) {
      return mesh.Abort(absl::StrCat(mesh.NameOf(process),
                                     " has other devices than ",
                                     mesh.NameOf(mesh.index())));
    }
    // Libraries split sums by core count, so that changes their rounding too.
    topology.set_mixed(topology.mixed() || target.topology().mixed() ||
                       other.architecture() != offered.architecture() ||
                       other.core_count() != offered.core_count());
    least.set_architecture(
        std::min(least.architecture(), other.architecture(), IsOlder));
    least.set_core_count(std::min(least.core_count(), other.core_count()));
    least.set_memory_bytes(
        std::min(least.memory_bytes(), other.memory_bytes()));
    for (proto::Hardware::Library& library : *least.mutable_libraries()) {
      Intersect(*library.mutable_dtypes(),
                LibraryTypes(other, library.family()));
    }
    least.set_matmul_bias(least.matmul_bias() && other.matmul_bias());
    least.set_tf32(least.tf32() && other.tf32());
    least.set_fused_attention(least.fused_attention() &&
                              other.fused_attention());
    least.set_vector_atomics(least.vector_atomics() && other.vector_atomics());
  }
  topology.set_hosts(mesh.count());
  topology.set_host_index(mesh.index());
  return own;
}

absl::Status FailMesh(Mesh& mesh, const absl::Status& error) {
  return mesh.Abort(
      absl::StrCat(mesh.NameOf(mesh.index()), " failed: ", error.message()));
}

absl::Status FailMeshOnLink(Mesh& mesh, const absl::Status& error) {
  const absl::Time deadline = absl::Now() + kTimeToNameCulprit;
  while (mesh.status().ok() && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(10));
  }
  return FailMesh(mesh, error);
}

}  // namespace tarry::runtime
