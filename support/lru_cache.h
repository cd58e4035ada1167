// A map of bounded size, which forgets the entry that was used longest ago.

#ifndef TARRY_SUPPORT_LRU_CACHE_H_
#define TARRY_SUPPORT_LRU_CACHE_H_

#include <cstddef>
#include <functional>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace tarry {

template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}
  LruCache(LruCache&&) noexcept = default;

  // Null for a key that is missing. A value never moves.
  Value* Find(const Key& key) {
    const auto found = index_.find(std::cref(key));
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  // Adds a missing key with a default value, which may evict another entry.
  Value& operator[](const Key& key) {
    if (Value* value = Find(key)) return *value;
    if (entries_.size() == capacity_) {
      index_.erase(std::cref(entries_.back().first));
      entries_.pop_back();
    }
    auto& [stored, value] = entries_.emplace_front(key, Value());
    index_.emplace(std::cref(stored), entries_.begin());
    return value;
  }

 private:
  using Entries = std::list<std::pair<Key, Value>>;

  size_t capacity_;
  Entries entries_;  // The most recently used first.
  absl::flat_hash_map<std::reference_wrapper<const Key>,
                      typename Entries::iterator, absl::Hash<Key>,
                      std::equal_to<Key>>
      index_;
};

}  // namespace tarry

#endif  // TARRY_SUPPORT_LRU_CACHE_H_
