#include "codegen/cache/kernel_cache.h"

#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "codegen/cache/disk_cache.h"
#include "gtest/gtest.h"

namespace tarry {
namespace {

namespace fs = std::filesystem;

class CacheTest : public testing::Test {
 protected:
  CacheTest() { fs::remove_all(directory_); }

  std::vector<fs::path> Files() const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(directory_)) {
      if (entry.is_regular_file()) files.push_back(entry.path());
    }
    return files;
  }

  static KernelSource Source(const std::string& name) {
    return {name, [name](const DumpStage& dump) {
              if (dump) dump("ll", "IR of " + name);
              return "code of " + name;
            }};
  }

  // How many of `sources` a new process has to compile.
  static int64_t Compiled(const std::vector<KernelSource>& sources,
                          const fs::path& cache_dir,
                          const fs::path& dump_dir = {}) {
    KernelCache cache(cache_dir, dump_dir);
    for (int repeat = 0; repeat < 2; ++repeat) {
      EXPECT_TRUE(cache.Prepare(sources).ok());
    }
    for (const KernelSource& source : sources) {
      EXPECT_EQ(cache.CodeOf(source.name), "code of " + source.name);
    }
    return cache.compiled();
  }

  const fs::path directory_ = fs::path(testing::TempDir()) / "cache";
};

TEST_F(CacheTest, CompilesEachKernelOnce) {
  EXPECT_EQ(Compiled({Source("a"), Source("b")}, ""), 2);
  EXPECT_EQ(Compiled({Source("a"), Source("b")}, directory_), 2);
  EXPECT_EQ(Compiled({Source("b"), Source("c"), Source("a")}, directory_), 1);
}

TEST_F(CacheTest, ReportsAFailureAndKeepsTheRest) {
  KernelCache cache(directory_, "");
  const std::vector<KernelSource> sources = {
      {"bad", [](const auto&) { return absl::InternalError("no"); }},
      Source("a")};
  EXPECT_EQ(cache.Prepare(sources).status(), absl::InternalError("no"));
  EXPECT_EQ(cache.Prepare(sources).status(), absl::InternalError("no"));
  EXPECT_EQ(cache.compiled(), 1);
}

TEST_F(CacheTest, DumpsAKernelThatIsOnDisk) {
  Compiled({Source("a")}, directory_);
  Compiled({Source("a")}, directory_, directory_ / "dump");
  std::ifstream file(directory_ / "dump/kernels/a.ll");
  EXPECT_EQ(std::string(std::istreambuf_iterator(file), {}), "IR of a");
}

TEST_F(CacheTest, ADamagedOrForeignEntryIsAMissAndIsRepaired) {
  Compiled({Source("other")}, directory_);
  const fs::path other = directory_.string() + "_other";
  fs::rename(Files().at(0), other);
  Compiled({Source("a")}, directory_);
  const fs::path entry = Files().at(0);
  const std::vector<std::function<void()>> damages = {
      [&] { fs::resize_file(entry, 0); },
      [&] { fs::resize_file(entry, fs::file_size(entry) - 1); },
      [&] { fs::resize_file(entry, uintmax_t{1} << 30); },
      [&] { std::fstream(entry).seekp(-1, std::ios::end) << 'b'; },
      [&] { fs::rename(other, entry); }};
  for (const auto& damage : damages) {
    damage();
    EXPECT_EQ(Compiled({Source("a")}, directory_), 1);
    EXPECT_EQ(Compiled({Source("a")}, directory_), 0);
  }
}

TEST_F(CacheTest, AnUnusableDirectoryIsHarmless) {
  std::ofstream(directory_) << "a file";
  EXPECT_EQ(Compiled({Source("a")}, directory_), 1);
  EXPECT_EQ(Compiled({Source("a")}, directory_), 1);
}

TEST_F(CacheTest, EvictsWhatWasUsedLongestAgo) {
  constexpr int kEntries = 2 * DiskCache::kShards;
  const DiskCache cache(directory_, int64_t{kEntries} * 4096);
  cache.Store("kept", "value");
  for (int index = 0; index < 3 * kEntries; ++index) {
    cache.Store(absl::StrCat(index), "value");
    ASSERT_TRUE(cache.Load(absl::StrCat(index)));
    ASSERT_TRUE(cache.Load("kept"));
  }
  EXPECT_LE(Files().size(), kEntries);
}

TEST_F(CacheTest, ProcessesFillItAtOnce) {
  std::vector<KernelSource> sources(200);
  for (size_t i = 0; i < sources.size(); ++i) {
    sources[i] = Source(absl::StrCat(i));
  }
  std::vector<pid_t> children(4);
  for (pid_t& child : children) {
    child = fork();
    if (child != 0) continue;
    Compiled(sources, directory_);
    _exit(HasFailure() ? 1 : 0);
  }
  for (pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(Compiled(sources, directory_), 0);
  EXPECT_EQ(Files().size(), sources.size());
}

TEST_F(CacheTest, ReadersNeverSeeAWriteInProgress) {
  const DiskCache cache(directory_, int64_t{1} << 30);
  const std::string value(100000, 'x');
  cache.Store("key", value);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 50; ++round) {
        cache.Store("key", value);
        EXPECT_TRUE(cache.Load("key") == value);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(Files().size(), 1);
}

}  // namespace
}  // namespace tarry
