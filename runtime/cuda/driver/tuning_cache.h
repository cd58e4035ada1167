// What tuning has found, kept on disk for other processes.

#ifndef TARRY_RUNTIME_CUDA_DRIVER_TUNING_CACHE_H_
#define TARRY_RUNTIME_CUDA_DRIVER_TUNING_CACHE_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tarry::runtime::cuda {

// Nothing here fails: an entry that cannot be read is a miss, and one that
// cannot be written is forgotten.
class TuningCache {
 public:
  // In `tuning/` under TARRY_CACHE_DIR, or the default for that.
  TuningCache();

  std::optional<std::string> Find(std::string_view key) const;
  void Keep(std::string_view key, std::string_view choice) const;

 private:
  std::filesystem::path PathOf(std::string_view key) const;

  std::filesystem::path directory_;
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_DRIVER_TUNING_CACHE_H_
