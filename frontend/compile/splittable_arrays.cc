#include "frontend/compile/splittable_arrays.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "runtime/format/executable.h"
#include "runtime/format/shard_layout.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

// An array is large if it has this many bytes, or this share of the memory.
constexpr int64_t kLargeBytes = 64 << 10;
constexpr int64_t kLargeShare = 4096;

constexpr AxisSet kWithinHost = 1U << kDeviceAxis;

bool CanBeDivided(const runtime::Array& array, const DeviceMesh& mesh) {
  const std::optional<Sharding> sharding = array.sharding();
  return sharding && !sharding->splits[kHostAxis] && !array.is_lent() &&
         (sharding->replicated() || mesh.sizes[kHostAxis] > 1);
}

struct Division {
  Sharding sharding;
  int64_t freed_bytes = 0;  // On the first device.
};

Division Divide(const runtime::Array& array, const DeviceMesh& mesh,
                AxisSet axes) {
  const auto& [dtype, sizes] = array.type();
  const int64_t parts = std::ssize(mesh.Group(0, axes));
  const auto dim =
      std::ranges::find_if(sizes, [&](int64_t size) { return size >= parts; });
  const Sharding present = *array.sharding();
  if (dim == sizes.end() || (!present.replicated() && !axes[kHostAxis]))
    return {};
  const Sharding sharding = Sharding::Along(mesh, {dim - sizes.begin()}, axes);
  return {sharding,
          runtime::LayoutOfShard(dtype, sizes, present, mesh, 0).bytes() -
              runtime::LayoutOfShard(dtype, sizes, sharding, mesh, 0).bytes()};
}

}  // namespace

bool IsSplittable(const Value& value, const DeviceMesh& mesh) {
  return !value.is_hinted && CanBeDivided(*value.array, mesh);
}

SplittableArrays::SplittableArrays(runtime::Client& client,
                                   const Settings& settings)
    : client_(client),
      mesh_(MeshOf(client.target())),
      is_enabled_(mesh_.size() > 1 &&
                  settings.sharding != proto::Options::NEVER),
      least_bytes_(
          std::min(kLargeBytes,
                   client.target().hardware().memory_bytes() / kLargeShare)) {}

void SplittableArrays::Note(
    const Graph& graph,
    std::span<const std::shared_ptr<runtime::Array>> results) {
  if (!is_enabled_) return;
  for (const Value* argument : graph.arguments)
    Note(*argument, argument->array);
  for (size_t i = 0; i < results.size(); ++i)
    Note(*graph.results[i].value, results[i]);
  if (entries_.size() <= size_to_prune_) return;
  absl::erase_if(entries_,
                 [](const auto& each) { return each.second.array.expired(); });
  size_to_prune_ = 2 * entries_.size();
}

void SplittableArrays::Note(const Value& value,
                            const std::shared_ptr<runtime::Array>& array) {
  if (value.is_hinted || BytesOf(value.type) < least_bytes_) return;
  const uint64_t hash = value.mesh.hash;
  entries_[array.get()] = {
      array, hash != 0 ? hash : std::bit_cast<uint64_t>(array.get())};
}

int64_t SplittableArrays::LackFor(int64_t upload_bytes) const {
  const runtime::Client::Memory memory = client_.memory();
  return memory.resident_bytes + CeilDiv(upload_bytes, mesh_.size()) -
         memory.limit.bytes;
}

int64_t SplittableArrays::FreeableBytes() const {
  int64_t bytes = 0;
  for (const auto& [address, entry] : entries_) {
    const auto array = entry.array.lock();
    if (array && CanBeDivided(*array, mesh_))
      bytes += Divide(*array, mesh_, kAllAxes).freed_bytes;
  }
  return bytes;
}

absl::StatusOr<bool> SplittableArrays::Split(Need need,
                                             std::span<Value* const> spared,
                                             Peers& peers) {
  if (!is_enabled_) return false;
  absl::flat_hash_set<const runtime::Array*> is_spared;
  for (const Value* value : spared) is_spared.insert(value->array.get());
  // Equal values have one key, as an optimizer's fresh moments do.
  std::map<uint64_t, std::vector<std::shared_ptr<runtime::Array>>> arrays;
  for (const auto& [address, entry] : entries_) {
    auto array = entry.array.lock();
    if (array && !is_spared.contains(address) && CanBeDivided(*array, mesh_))
      arrays[entry.key].push_back(std::move(array));
  }
  std::vector<uint64_t> keys;
  keys.reserve(arrays.size());
  for (const auto& [key, equals] : arrays) keys.push_back(key);
  ASSIGN_OR_RETURN(keys, peers.Intersect(std::move(keys)));

  const auto bytes_freed_along = [&](AxisSet axes) {
    int64_t bytes = 0;
    for (const uint64_t key : keys) {
      for (const auto& array : arrays[key])
        bytes += Divide(*array, mesh_, axes).freed_bytes;
    }
    return bytes;
  };
  // The processes may hold different numbers of equal arrays, so they vote.
  const auto frees = [&](AxisSet axes, int64_t bytes) -> absl::StatusOr<bool> {
    const bool suffices =
        bytes_freed_along(axes) >= std::max<int64_t>(bytes, 1);
    ASSIGN_OR_RETURN(const Terms terms, peers.Agree({.failed = !suffices}));
    return !terms.failed;
  };
  ASSIGN_OR_RETURN(const bool helps, frees(kAllAxes, need.least_bytes));
  if (!helps) return false;
  ASSIGN_OR_RETURN(const bool stays_in_host,
                   frees(kWithinHost, need.enough_bytes));
  for (const uint64_t key : keys) {
    for (const auto& array : arrays[key]) {
      const auto [sharding, freed_bytes] =
          Divide(*array, mesh_, stays_in_host ? kWithinHost : kAllAxes);
      if (freed_bytes > 0)
        RETURN_IF_ERROR(peers.Reshard(client_, key, array, sharding));
    }
  }
  return true;
}

}  // namespace tarry::frontend
