// Keeps derived tensors, such as packed weights, between executions.
//
// An array never changes: a write makes a new one. So a derived tensor is known
// by its formula, its source arrays and its scalars, whichever executable asks
// for it, and it is dropped with the first of those arrays. It is also dropped
// when the executable that last asked for it has moved on to other scalars.

#ifndef TARRY_RUNTIME_CLIENT_LOCAL_DERIVED_CACHE_H_
#define TARRY_RUNTIME_CLIENT_LOCAL_DERIVED_CACHE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/synchronization/mutex.h"
#include "runtime/client/client.h"
#include "runtime/execute/derivation.h"
#include "runtime/execute/invocation.h"

namespace tarry::runtime {

// It follows the client's calls, and not the devices' progress. Any thread may
// call `Forget`.
class DerivedCache : public std::enable_shared_from_this<DerivedCache> {
 public:
  using Arrays = std::span<const std::shared_ptr<Array>>;
  // As `Invocation::derived`, for each device.
  using Tensors =
      absl::InlinedVector<std::vector<std::shared_ptr<DerivedTensor>>, 1>;

  // Fills in the derivations of `loaded`, and adds their memory to its peak.
  // Also drops the tensors that no executable can ask for any more.
  void Register(LoadedExecutable& loaded, int device_count);

  // The tensors of an execution on the first `device_count` devices. Those that
  // were not kept are new, and yet to be computed. A head start that ends at
  // `step` gets only those whose arguments and scalars it is sure of.
  Tensors Find(LoadedExecutable& loaded, int device_count, Arrays arguments,
               std::span<const uint64_t> scalars, int step);

  // Drops the least recently used tensors until `bytes` or fewer are left, but
  // none that the latest `Find` gave.
  void ShrinkTo(int64_t bytes);
  void Forget(const Array& source);
  void Clear();

  // These count the first device's tensors.
  int64_t bytes() const { return bytes_; }
  int64_t misses() const { return misses_; }
  void ResetMisses() { misses_ = 0; }

 private:
  // The formula, the device, the addresses of the sources, and the scalars.
  using Key = absl::InlinedVector<uint64_t, 8>;

  struct Entry {
    std::shared_ptr<DerivedTensor> tensor;
    std::weak_ptr<const uint64_t> formula;
    int64_t counted_bytes = 0;
    int64_t last_use = 0;
    const Derivation* last_user = nullptr;  // Only ever compared.
  };

  // Adds to `replaced` the keys of the tensors that `derivation` has given for
  // the same arrays and other scalars.
  std::shared_ptr<DerivedTensor> FindOne(const proto::Derived& derived,
                                         const Derivation& derivation,
                                         int device, Arrays arguments,
                                         std::span<const uint64_t> scalars,
                                         std::vector<Key>& replaced);
  void Drop(const Key& key);
  void DropIf(const auto& test);

  absl::Mutex mutex_;
  // By the text that describes each.
  absl::flat_hash_map<std::string, std::weak_ptr<const uint64_t>> formulas_;
  uint64_t formula_count_ = 0;
  absl::flat_hash_map<Key, Entry> entries_;
  // Some of these keys may have lost their entries.
  absl::flat_hash_map<const Array*, std::vector<Key>> keys_by_source_;
  int64_t clock_ = 0;
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<int64_t> misses_ = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_LOCAL_DERIVED_CACHE_H_
