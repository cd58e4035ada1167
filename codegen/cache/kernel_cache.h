// Caches compiled kernels, in memory and on disk.

#ifndef TARRY_CODEGEN_CACHE_KERNEL_CACHE_H_
#define TARRY_CODEGEN_CACHE_KERNEL_CACHE_H_

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "codegen/cache/disk_cache.h"
#include "codegen/kernel/emit/request.h"

namespace tarry {

// Thread-safe.
class KernelCache {
 public:
  // Either directory may be empty. Dumping bypasses the disk cache, since only
  // a fresh compilation has stages to dump.
  KernelCache(const std::filesystem::path& cache_dir,
              const std::filesystem::path& dump_dir);

  // Compiles, in parallel, the `sources` that are not cached, and returns their
  // number. Their names must be distinct.
  absl::StatusOr<int64_t> Prepare(std::span<const KernelSource> sources);
  // The kernel must have been passed to `Prepare`.
  const std::string& CodeOf(std::string_view name) const;

  int64_t compiled() const { return compiled_; }

 private:
  bool Has(std::string_view name) const;
  void Add(const std::string& name, std::string code);
  absl::StatusOr<std::string> Compile(const KernelSource& source) const;

  // Identifies the compiler, so that another build's code is never used.
  std::string build_id_;
  std::optional<DiskCache> disk_;
  std::filesystem::path dump_dir_;
  mutable std::mutex mutex_;  // For `code_`, whose entries never change.
  absl::node_hash_map<std::string, std::string> code_;
  std::atomic<int64_t> compiled_ = 0;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_CACHE_KERNEL_CACHE_H_
