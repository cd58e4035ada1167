#include "codegen/kernel_cache.h"

#include <elf.h>

#include <algorithm>
#include <atomic>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "codegen/trace.h"
#include "llvm/Support/Threading.h"
#include "support/math.h"
#include "support/status.h"

// The linker's name for the start of the binary that holds this code.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((visibility("hidden"))) const Elf64_Ehdr __ehdr_start;

namespace tarry {
namespace {

constexpr int64_t kDiskCapacity = int64_t{512} << 20;

// The linker's hash of this binary, or nothing if it left none.
std::string BuildId() {
  const char* image = reinterpret_cast<const char*>(&__ehdr_start);
  const std::span segments(
      reinterpret_cast<const Elf64_Phdr*>(image + __ehdr_start.e_phoff),
      __ehdr_start.e_phnum);
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_NOTE || segment.p_align != 4) continue;
    // Notes lie in the first loaded segment, at their offsets in the file.
    const char* next = image + segment.p_offset;
    for (const char* end = next + segment.p_filesz; next < end;) {
      const auto* note = reinterpret_cast<const Elf64_Nhdr*>(next);
      const char* value = next + sizeof(*note) + RoundUp(note->n_namesz, 4);
      if (note->n_type == NT_GNU_BUILD_ID) return {value, note->n_descsz};
      next = value + RoundUp(note->n_descsz, 4);
    }
  }
  return "";
}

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

absl::Status KernelCache::Prepare(std::span<const KernelSource> sources) {
  std::vector<const KernelSource*> misses;
  for (const KernelSource& source : sources) {
    if (code_.contains(source.name)) continue;
    if (std::optional<std::string> code =
            disk_ ? disk_->Load(build_id_ + source.name) : std::nullopt) {
      code_[source.name] = *std::move(code);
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
    code_[misses[index]->name] = *std::move(compiled[index]);
    ++compiled_;
  }
  return status;
}

absl::StatusOr<std::string> KernelCache::Compile(
    const KernelSource& source) const {
  absl::Status dumped;
  KernelSource::Dump dump;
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
