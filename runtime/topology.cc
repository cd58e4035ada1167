#include "runtime/topology.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr std::string_view kChannel = "topology";
constexpr absl::Duration kTimeToNameCulprit = absl::Seconds(7);

using DTypes = google::protobuf::RepeatedField<int>;

void Intersect(DTypes& own, const DTypes& other) {
  const auto missing = [&](int type) { return !absl::c_contains(other, type); };
  own.erase(std::remove_if(own.begin(), own.end(), missing), own.end());
}

// "sm_90" comes before "sm_100", and "x86-64-v4" before "x86-64-v4+avx512bf16".
bool IsOlder(const std::string& a, const std::string& b) {
  return std::tuple(a.size(), a) < std::tuple(b.size(), b);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> Poll(Mesh& mesh, std::string offer) {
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
  ASSIGN_OR_RETURN(const auto values, Poll(mesh, std::move(value)));
  for (int process = 1; process < mesh.count(); ++process) {
    if (values[process] == values[0]) continue;
    return mesh.Abort(absl::StrFormat(
        "all processes need the same %s, but %s has %s and %s has %s", what,
        mesh.NameOf(0), values[0], mesh.NameOf(process), values[process]));
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::Target> AgreeOnTarget(Mesh& mesh, proto::Target own) {
  ASSIGN_OR_RETURN(const auto offers, Poll(mesh, own.SerializeAsString()));
  const proto::Target offered = own;
  for (int process = 0; process < mesh.count(); ++process) {
    proto::Target other;
    if (!other.ParseFromString(offers[process]) || other.kind() != own.kind() ||
        other.device_count() != own.device_count()) {
      return mesh.Abort(absl::StrCat(mesh.NameOf(process),
                                     " has other devices than ",
                                     mesh.NameOf(mesh.index())));
    }
    // Libraries divide their sums by the number of cores.
    own.set_mixed(own.mixed() || other.mixed() ||
                  other.architecture() != offered.architecture() ||
                  other.core_count() != offered.core_count());
    own.set_architecture(
        std::min(own.architecture(), other.architecture(), IsOlder));
    own.set_core_count(std::min(own.core_count(), other.core_count()));
    own.set_memory_bytes(std::min(own.memory_bytes(), other.memory_bytes()));
    Intersect(*own.mutable_matmul_dtypes(), other.matmul_dtypes());
    Intersect(*own.mutable_convolution_dtypes(), other.convolution_dtypes());
    own.set_matmul_bias(own.matmul_bias() && other.matmul_bias());
    own.set_fused_attention(own.fused_attention() && other.fused_attention());
    own.set_vector_atomics(own.vector_atomics() && other.vector_atomics());
  }
  own.set_device_count(own.device_count() * mesh.count());
  own.set_process_count(mesh.count());
  own.set_process_index(mesh.index());
  return own;
}

absl::Status Blame(Mesh& mesh, const absl::Status& error) {
  return mesh.Abort(
      absl::StrCat(mesh.NameOf(mesh.index()), " failed: ", error.message()));
}

absl::Status BlameLink(Mesh& mesh, const absl::Status& error) {
  const absl::Time deadline = absl::Now() + kTimeToNameCulprit;
  while (mesh.status().ok() && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(10));
  }
  return Blame(mesh, error);
}

}  // namespace tarry::runtime
