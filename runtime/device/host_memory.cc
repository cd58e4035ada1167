#include "runtime/device/host_memory.h"

#include <algorithm>
#include <cstddef>
#include <fstream>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"

namespace tarry::runtime {
namespace {

namespace fs = std::filesystem;

// The size used if the system reports none. Small enough that sums are safe.
constexpr int64_t kUnlimited = int64_t{1} << 60;
// Left to the interpreter and the compiler: this much, and 1/64 of the total.
constexpr int64_t kLeastMarginBytes = 128 << 20;
// Reading the files takes about as long as first writing 1 MiB does.
constexpr int64_t kBytesBetweenProbes = 16 << 20;
constexpr int64_t kPageBytes = 4096;

std::vector<std::string> LinesOf(const fs::path& file) {
  std::vector<std::string> lines;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

// Null if the file is missing, or says "max".
std::optional<int64_t> NumberIn(const fs::path& file) {
  int64_t number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

// The bytes by name, from lines such as "MemTotal: 64 kB" and "anon 4096".
absl::flat_hash_map<std::string, int64_t> FiguresIn(const fs::path& file) {
  absl::flat_hash_map<std::string, int64_t> figures;
  for (const std::string& line : LinesOf(file)) {
    const std::vector<std::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(": \t"), absl::SkipEmpty());
    if (int64_t n = 0; words.size() >= 2 && absl::SimpleAtoi(words[1], &n)) {
      figures[words[0]] = words.back() == "kB" ? n * 1024 : n;
    }
  }
  return figures;
}

bool NamesMemory(std::string_view list) {
  const std::vector<std::string_view> names = absl::StrSplit(list, ',');
  return absl::c_linear_search(names, "memory");
}

// Linux counts a page only once it has been written, and an execution takes all
// its blocks before it writes any. These are the process's blocks that may not
// be counted yet.
struct UncountedBlocks {
  // Makes Linux count them. The atomic write changes nothing, even while a
  // kernel is writing to the same page.
  void Touch() {
    for (const auto& [block, size] : std::exchange(sizes, {})) {
      for (int64_t offset = 0; offset < size; offset += kPageBytes) {
        __sync_val_compare_and_swap(reinterpret_cast<char*>(block + offset), 0,
                                    0);
      }
    }
    bytes = 0;
  }

  absl::Mutex mutex;
  absl::flat_hash_map<std::byte*, int64_t> sizes;
  int64_t bytes = 0;
};

class AvailableMemorySource final : public MemorySource {
 public:
  explicit AvailableMemorySource(MemoryProbe probe)
      : probe_(std::move(probe)) {}

  std::byte* Allocate(int64_t bytes) override {
    absl::MutexLock lock(uncounted_.mutex);
    if (!HasRoomFor(bytes)) return nullptr;
    std::byte* block = host_->Allocate(bytes);
    if (block != nullptr) {
      uncounted_.sizes[block] = bytes;
      uncounted_.bytes += bytes;
    }
    return block;
  }

  void Free(std::byte* block) override {
    absl::MutexLock lock(uncounted_.mutex);
    if (const auto entry = uncounted_.sizes.extract(block)) {
      uncounted_.bytes -= entry.mapped();
    }
    host_->Free(block);
  }

 private:
  static UncountedBlocks& OfProcess() {
    static absl::NoDestructor<UncountedBlocks> blocks;
    return *blocks;
  }

  bool HasRoomFor(int64_t bytes) {
    if (unprobed_bytes_ + bytes < kBytesBetweenProbes) {
      unprobed_bytes_ += bytes;
      return true;
    }
    const int64_t available = probe_.Read().available_bytes;
    if (bytes > available) return false;
    // Touching pages is slow, so it is done only when memory may be short.
    if (bytes + uncounted_.bytes > available) {
      uncounted_.Touch();
      if (bytes > probe_.Read().available_bytes) return false;
    }
    unprobed_bytes_ = 0;
    return true;
  }

  const MemoryProbe probe_;
  const std::unique_ptr<MemorySource> host_ = HostMemory();
  UncountedBlocks& uncounted_ = OfProcess();
  int64_t unprobed_bytes_ = 0;
};

}  // namespace

// A line is "4:memory:/slurm/job_7" for cgroup v1, and "0::/job_7" for v2.
MemoryProbe::MemoryProbe(fs::path root) : root_(std::move(root)) {
  for (const std::string& line : LinesOf(root_ / "proc/self/cgroup")) {
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && (fields[1].empty() || NamesMemory(fields[1]))) {
      AddCgroups(fields[2], /*is_v2=*/fields[1].empty());
    }
  }
}

// A line is "40 36 0:36 /docker/a /sys/fs/cgroup/memory rw - cgroup x
// rw,memory", for a mount that shows only the cgroup /docker/a and those below.
void MemoryProbe::AddCgroups(const std::string& path, bool is_v2) {
  for (const std::string& line : LinesOf(root_ / "proc/self/mountinfo")) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10 ||
        fields.end()[-3] != (is_v2 ? "cgroup2" : "cgroup") ||
        !(is_v2 || NamesMemory(fields.back()))) {
      continue;
    }
    fs::path directory = root_ / fs::path(fields[4]).relative_path();
    cgroups_.push_back({directory, is_v2});
    for (const fs::path& name : fs::path(path).lexically_relative(fields[3])) {
      if (name == "." || name == "..") break;
      cgroups_.push_back({directory /= name, is_v2});
    }
  }
}

MemoryStatus MemoryProbe::Read() const {
  int64_t total = kUnlimited, available = kUnlimited;
  auto machine = FiguresIn(root_ / "proc/meminfo");
  if (machine.contains("MemTotal")) {
    total = available = machine["MemTotal"] + machine["SwapTotal"];
  }
  if (machine.contains("MemAvailable")) {
    available = machine["MemAvailable"] + machine["SwapFree"];
  }
  for (const auto& [directory, is_v2] : cgroups_) {
    const std::optional<int64_t> limit =
        NumberIn(directory / (is_v2 ? "memory.max" : "memory.limit_in_bytes"));
    if (!limit || *limit >= kUnlimited) continue;
    int64_t used = NumberIn(directory / (is_v2 ? "memory.current"
                                               : "memory.usage_in_bytes"))
                       .value_or(0);
    // Linux reclaims the page cache before it kills a process, so that is free.
    auto figures = FiguresIn(directory / "memory.stat");
    const std::string prefix = is_v2 ? "" : "total_";
    used -= figures[prefix + "active_file"];
    used -= figures[prefix + "inactive_file"];
    total = std::min(total, *limit);
    available = std::min(available, *limit - std::max<int64_t>(used, 0));
  }
  const int64_t margin = std::min(kLeastMarginBytes + total / 64, total / 4);
  return {.total_bytes = total,
          .available_bytes = std::max<int64_t>(available - margin, 0),
          .own_bytes = FiguresIn(root_ / "proc/self/status")["RssAnon"]};
}

std::unique_ptr<MemorySource> AvailableHostMemory(MemoryProbe probe) {
  return std::make_unique<AvailableMemorySource>(std::move(probe));
}

std::unique_ptr<MemorySource> HostMemoryFor(const ClientOptions& options) {
  return options.memory_limit ? HostMemory() : AvailableHostMemory();
}

}  // namespace tarry::runtime
