// A directory of values by key, which many processes may use at once.

#ifndef TARRY_CODEGEN_CACHE_DISK_CACHE_H_
#define TARRY_CODEGEN_CACHE_DISK_CACHE_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace tarry {

// Nothing here fails: an entry that is damaged, foreign or unreadable is a
// miss, and one that cannot be written is forgotten. Any thread may call it.
class DiskCache {
 public:
  // Entries are spread over this many subdirectories, each with an equal share
  // of the capacity, so that eviction scans few files.
  static constexpr int64_t kShards = 256;

  DiskCache(std::filesystem::path directory, int64_t capacity_bytes)
      : directory_(std::move(directory)),
        shard_bytes_(capacity_bytes / kShards) {}

  std::optional<std::string> Load(std::string_view key) const;
  // Evicts the least recently used entries.
  void Store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path PathOf(std::string_view key) const;
  void Trim(const std::filesystem::path& shard) const;

  std::filesystem::path directory_;
  int64_t shard_bytes_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_CACHE_DISK_CACHE_H_
