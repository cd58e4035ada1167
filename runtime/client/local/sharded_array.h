// The arrays of a `LocalClient`.

#ifndef TARRY_RUNTIME_CLIENT_LOCAL_SHARDED_ARRAY_H_
#define TARRY_RUNTIME_CLIENT_LOCAL_SHARDED_ARRAY_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "runtime/client/client.h"
#include "runtime/client/local/ledger.h"
#include "runtime/execute/invocation.h"
#include "support/sharding.h"

namespace tarry::runtime {

// What an upload holds until it is placed.
struct Reservations {
  // One for each device: see `Allocator::Reserve`.
  absl::InlinedVector<std::shared_ptr<void>, 1> devices;
  std::shared_ptr<const Ledger::Charge> charge;
};

class DerivedCache;

class ShardedArray final : public Array {
 public:
  explicit ShardedArray(ArrayType type, Buffer upload = nullptr,
                        Reservations reservations = {})
      : type_(std::move(type)),
        padded_sizes_(type_.sizes),
        upload_(std::move(upload)),
        reservations_(std::move(reservations.devices)),
        charge_(std::move(reservations.charge)) {}
  ~ShardedArray() override { DropDerived(); }

  const ArrayType& type() const override { return type_; }
  std::optional<Sharding> sharding() const override { return sharding_; }
  const Buffer& upload() const override { return upload_; }
  int64_t resident_bytes() const override {
    return charge_ ? charge_->bytes() : 0;
  }
  bool is_lent() const override {
    return is_wrapped_ && shards_[0]->buffer.use_count() > 1;
  }

  // The sizes with which it is stored. The padding holds zeros.
  const ArrayType::Sizes& padded_sizes() const { return padded_sizes_; }
  bool is_padded() const { return padded_sizes_ != type_.sizes; }
  // Only before it is placed.
  void SetPaddedSizes(ArrayType::Sizes sizes) {
    padded_sizes_ = std::move(sizes);
  }

  // Fewer than there are devices if it lies on the first alone.
  int shard_count() const { return static_cast<int>(shards_.size()); }
  const std::shared_ptr<Shard>& shard(int device) const {
    return shards_[device];
  }

  // `local` are this process's devices in `mesh`.
  void Place(Sharding sharding, Range local, const DeviceMesh& mesh);
  // Gives a shard to each device that a first_device_only execution has left
  // without one. Returns whether `execution` may have to copy the first
  // device's shard into them.
  bool Replicate(int count, const std::shared_ptr<Event>& execution);
  void ConfirmSharding() { upload_.reset(); }
  void RevokeSharding();
  // Sources the shards from `part`, which holds only this process's portion.
  void SetLocalPart(const ArrayType& part_type, const Buffer& part);
  // Puts the first device's shard in memory that others may know of.
  void Wrap(Buffer buffer);
  // Drops the shards, and takes those of an array with the same value.
  void TakeShardsOf(ShardedArray& equal);

  // A result shares the charge of its donor, as it does the memory.
  const std::shared_ptr<const Ledger::Charge>& charge() const {
    return charge_;
  }
  void SetCharge(std::shared_ptr<const Ledger::Charge> charge) {
    charge_ = std::move(charge);
  }

  // The tensors that `cache` derives from this array go when its shards do.
  void NoteDerivedIn(std::weak_ptr<DerivedCache> cache) {
    derived_in_ = std::move(cache);
  }
  void DropDerived();

  const std::optional<Client::Download>& preview() const { return preview_; }
  void SetPreview(Client::Download preview) { preview_ = std::move(preview); }

 private:
  const ArrayType type_;
  ArrayType::Sizes padded_sizes_;
  Buffer upload_;
  // Until the shards take them over.
  decltype(Reservations::devices) reservations_;
  std::shared_ptr<const Ledger::Charge> charge_;
  bool is_wrapped_ = false;
  std::optional<Sharding> sharding_;
  absl::InlinedVector<std::shared_ptr<Shard>, 1> shards_;
  std::shared_ptr<Event> replicating_;
  std::optional<Client::Download> preview_;
  std::weak_ptr<DerivedCache> derived_in_;
};

inline ShardedArray& Sharded(const std::shared_ptr<Array>& array) {
  return static_cast<ShardedArray&>(*array);
}

// Such as "F32[8, 6] split along 0 in units of 1 by device".
std::string Describe(const ArrayType& type, const Sharding& sharding);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_LOCAL_SHARDED_ARRAY_H_
