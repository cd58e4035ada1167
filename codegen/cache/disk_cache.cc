// An entry is a checksum of its key and value, followed by the value.

#include "codegen/cache/disk_cache.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"
#include "support/math.h"

namespace tarry {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 32;
constexpr int64_t kDiskBlock = 4096;

std::string Digest(std::string_view text) {
  const llvm::XXH128_hash_t hash =
      llvm::xxh3_128bits(llvm::arrayRefFromStringRef(llvm::StringRef(text)));
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

std::string Checksum(std::string_view key, std::string_view value) {
  return Digest(absl::StrCat(Digest(key), value));
}

// The file system's own clock is too coarse to order entries.
void MarkUsed(const fs::path& path) {
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

}  // namespace

fs::path DiskCache::PathOf(std::string_view key) const {
  const std::string digest = Digest(key);
  return directory_ / digest.substr(0, 2) / digest.substr(2);
}

std::optional<std::string> DiskCache::Load(std::string_view key) const {
  const fs::path path = PathOf(key);
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error || size < kDigestLength || std::cmp_greater(size, shard_bytes_)) {
    return std::nullopt;
  }
  std::string entry(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(entry.data(), std::ssize(entry))) return std::nullopt;
  std::string value = entry.substr(kDigestLength);
  if (!entry.starts_with(Checksum(key, value))) return std::nullopt;
  MarkUsed(path);
  return value;
}

void DiskCache::Store(std::string_view key, std::string_view value) const {
  const std::string entry = absl::StrCat(Checksum(key, value), value);
  if (std::ssize(entry) > shard_bytes_) return;
  const fs::path path = PathOf(key);
  std::error_code error;
  fs::create_directories(path.parent_path(), error);

  // Write and rename, so that readers see the whole entry or none of it.
  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return;
  const bool written =
      write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) != 0 || !written ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    unlink(temporary.c_str());
    return;
  }
  MarkUsed(path);
  Trim(path.parent_path());
}

void DiskCache::Trim(const fs::path& shard) const {
  struct File {
    fs::file_time_type used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator it(shard, error), end; !error && it != end;
       it.increment(error)) {
    // Another process may remove the file meanwhile.
    std::error_code no_time, no_size;
    const fs::file_time_type used = it->last_write_time(no_time);
    const auto bytes = static_cast<int64_t>(it->file_size(no_size));
    if (no_time || no_size) continue;
    files.push_back({used, RoundUp(bytes, kDiskBlock), it->path()});
  }
  std::ranges::sort(files, std::greater(), &File::used);
  int64_t total = 0;
  for (const File& file : files) {
    total += file.bytes;
    if (total > shard_bytes_) fs::remove(file.path, error);
  }
}

}  // namespace tarry
