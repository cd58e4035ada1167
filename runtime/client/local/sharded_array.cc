#include "runtime/client/local/sharded_array.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/client/local/derived_cache.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime {

void ShardedArray::Place(Sharding sharding, Range local,
                         const DeviceMesh& mesh) {
  sharding_ = sharding;
  for (int device = 0; device < local.size; ++device) {
    shards_.push_back(std::make_shared<Shard>(
        Shard{.layout = LayoutOfShard(type_.dtype, padded_sizes_, sharding,
                                      mesh, local.begin + device),
              .host = upload_,
              .reservation =
                  reservations_.empty() ? nullptr : reservations_[device]}));
  }
  reservations_.clear();
}

bool ShardedArray::Replicate(int count,
                             const std::shared_ptr<Event>& execution) {
  while (std::ssize(shards_) < count) {
    shards_.push_back(std::make_shared<Shard>(
        Shard{.layout = shards_[0]->layout, .original = shards_[0]}));
    replicating_ = execution;
  }
  if (replicating_ && replicating_->Wait(absl::ZeroDuration())) {
    replicating_ = replicating_->status().ok() ? nullptr : execution;
  }
  return replicating_ != nullptr;
}

void ShardedArray::RevokeSharding() {
  DropDerived();
  sharding_.reset();
  shards_.clear();
  charge_.reset();
}

void ShardedArray::SetLocalPart(const ArrayType& part_type,
                                const Buffer& part) {
  const int count = static_cast<int>(shards_.size());
  for (int device = 0; device < count; ++device) {
    shards_[device]->layout = LayoutOfShard(part_type.dtype, part_type.sizes,
                                            *sharding_, {{1, count}}, device);
    shards_[device]->host = part;
  }
}

void ShardedArray::Wrap(Buffer buffer) {
  shards_[0]->buffer = std::move(buffer);
  is_wrapped_ = true;
}

void ShardedArray::TakeShardsOf(ShardedArray& equal) {
  DropDerived();
  padded_sizes_ = equal.padded_sizes_;
  sharding_ = equal.sharding_;
  reservations_.clear();
  shards_ = std::move(equal.shards_);
  charge_ = std::move(equal.charge_);
  replicating_.reset();
  is_wrapped_ = false;
}

void ShardedArray::DropDerived() {
  if (const auto cache = std::exchange(derived_in_, {}).lock())
    cache->Forget(*this);
}

std::string Describe(const ArrayType& type, const Sharding& sharding) {
  std::string text = absl::StrFormat("%s[%s]%s", proto::DType_Name(type.dtype),
                                     absl::StrJoin(type.sizes, ", "),
                                     sharding.replicated() ? " whole" : "");
  for (const MeshAxis axis : kMeshAxes) {
    if (const Split split = sharding.splits[axis]) {
      absl::StrAppend(&text, " split along ", split.dim, " in units of ",
                      split.unit, " by ", kMeshAxisNames[axis]);
    }
  }
  return text;
}

}  // namespace tarry::runtime
