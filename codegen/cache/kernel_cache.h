// Caches compiled kernels, in memory and on disk.

#ifndef TARRY_CODEGEN_CACHE_KERNEL_CACHE_H_
#define TARRY_CODEGEN_CACHE_KERNEL_CACHE_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "codegen/cache/disk_cache.h"
#include "codegen/kernel/emit/request.h"

namespace tarry {

class KernelCache {
 public:
  // Either directory may be empty. Dumping bypasses the disk cache, since only
  // a fresh compilation has stages to dump.
  KernelCache(const std::filesystem::path& cache_dir,
              const std::filesystem::path& dump_dir);

  // Compiles, in parallel, the `sources` that are not cached. Their names must
  // be distinct.
  absl::Status Prepare(std::span<const KernelSource> sources);
  // The kernel must have been passed to `Prepare`.
  const std::string& CodeOf(std::string_view name) const {
    return code_.at(name);
  }

  int64_t compiled() const { return compiled_; }

 private:
  absl::StatusOr<std::string> Compile(const KernelSource& source) const;

  // Identifies the compiler, so that another build's code is never used.
  std::string build_id_;
  std::optional<DiskCache> disk_;
  std::filesystem::path dump_dir_;
  absl::flat_hash_map<std::string, std::string> code_;
  int64_t compiled_ = 0;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_CACHE_KERNEL_CACHE_H_
