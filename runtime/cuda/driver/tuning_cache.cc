// An entry is its key followed by its choice. Keys share a fixed number of
// files, which bounds the directory.

#include "runtime/cuda/driver/tuning_cache.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <iterator>
#include <system_error>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "support/environment.h"

namespace tarry::runtime::cuda {

namespace fs = std::filesystem;

TuningCache::TuningCache() {
  std::string base = Variable("TARRY_CACHE_DIR");
  if (base.empty()) base = DefaultCacheDir();
  std::error_code ignored;
  if (!base.empty()) directory_ = fs::absolute(base, ignored) / "tuning";
}

fs::path TuningCache::PathOf(std::string_view key) const {
  constexpr uint32_t kFiles = 1 << 16;
  const auto hash = static_cast<uint32_t>(absl::ComputeCrc32c(key));
  return directory_ / absl::StrCat(absl::Hex(hash % kFiles));
}

std::optional<std::string> TuningCache::Find(std::string_view key) const {
  std::error_code error;
  if (directory_.empty() || !fs::is_regular_file(PathOf(key), error)) {
    return std::nullopt;
  }
  std::ifstream file(PathOf(key), std::ios::binary);
  const std::string entry(std::istreambuf_iterator<char>(file), {});
  if (!entry.starts_with(key)) return std::nullopt;
  return entry.substr(key.size());
}

void TuningCache::Keep(std::string_view key, std::string_view choice) const {
  if (directory_.empty()) return;
  std::error_code error;
  fs::create_directories(directory_, error);
  const fs::path path = PathOf(key);
  const std::string temporary =
      absl::StrCat(path.string(), ".", getpid(), ".", pthread_self());
  std::ofstream(temporary, std::ios::binary) << key << choice;
  fs::rename(temporary, path, error);
  if (error) fs::remove(temporary, error);
}

}  // namespace tarry::runtime::cuda
