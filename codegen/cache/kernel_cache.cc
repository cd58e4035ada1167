#include "codegen/cache/kernel_cache.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "codegen/program/dump.h"
#include "llvm/Support/Threading.h"
#include "support/build_id.h"
#include "support/status.h"

namespace tarry {
namespace {

constexpr int64_t kDiskCapacity = int64_t{512} << 20;

void ParallelFor(size_t count, absl::FunctionRef<void(size_t)> body) {
  if (count == 0) return;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) body(index);
  };
  const size_t cores = llvm::hardware_concurrency().compute_thread_count();
  std::vector<std::jthread> helpers(std::min(count, cores) - 1);
  for (std::jthread& helper : helpers) helper = std::jthread(work);
  work();
}

}  // namespace

KernelCache::KernelCache(const std::filesystem::path& cache_dir,
                         const std::filesystem::path& dump_dir)
    : build_id_(BuildId()) {
  if (!dump_dir.empty()) {
    dump_dir_ = dump_dir / "kernels";
  } else if (!cache_dir.empty() && !build_id_.empty()) {
    disk_.emplace(cache_dir / "kernels", kDiskCapacity);
  }
}

absl::StatusOr<int64_t> KernelCache::Prepare(
    std::span<const KernelSource> sources) {
  std::vector<const KernelSource*> misses;
  for (const KernelSource& source : sources) {
    if (Has(source.name)) continue;
    if (std::optional<std::string> code =
            disk_ ? disk_->Load(build_id_ + source.name) : std::nullopt) {
      Add(source.name, *std::move(code));
    } else {
      misses.push_back(&source);
    }
  }

  std::vector<absl::StatusOr<std::string>> compiled(misses.size());
  ParallelFor(misses.size(),
              [&](size_t index) { compiled[index] = Compile(*misses[index]); });
  absl::Status status;
  for (size_t index = 0; index < misses.size(); ++index) {
    status.Update(compiled[index].status());
    if (!compiled[index].ok()) continue;
    Add(misses[index]->name, *std::move(compiled[index]));
    ++compiled_;
  }
  RETURN_IF_ERROR(status);
  return std::ssize(misses);
}

const std::string& KernelCache::CodeOf(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  return code_.at(name);
}

bool KernelCache::Has(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  return code_.contains(name);
}

void KernelCache::Add(const std::string& name, std::string code) {
  const std::scoped_lock lock(mutex_);
  code_.insert({name, std::move(code)});
}

absl::StatusOr<std::string> KernelCache::Compile(
    const KernelSource& source) const {
  absl::Status dumped;
  DumpStage dump;
  if (!dump_dir_.empty()) {
    dump = [&](llvm::StringRef extension, llvm::StringRef text) {
      std::filesystem::path path = dump_dir_ / source.name;
      dumped.Update(WriteDump(path.replace_extension(extension.str()), text));
    };
  }
  ASSIGN_OR_RETURN(std::string code, source.compile(dump));
  RETURN_IF_ERROR(dumped);
  if (disk_) disk_->Store(build_id_ + source.name, code);
  return code;
}

}  // namespace tarry
