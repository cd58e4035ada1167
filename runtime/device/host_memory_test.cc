#include "runtime/device/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace tarry::runtime {
namespace {

constexpr int64_t kMiB = 1 << 20, kGiB = 1 << 30;

// What is held back of a `total`.
constexpr int64_t Margin(int64_t total) { return 128 * kMiB + total / 64; }

// A directory tree that stands for a machine of 64 GiB, with 40 available.
class MemoryTest : public ::testing::Test {
 protected:
  MemoryTest() {
    std::filesystem::remove_all(root_);
    SetAvailable(40 * kGiB);
  }

  void Write(const std::string& file, const absl::AlphaNum& text) {
    std::filesystem::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text.Piece() << "\n";
  }

  void SetAvailable(int64_t bytes) {
    Write("proc/meminfo",
          absl::StrCat("MemTotal:    ", 64 * kMiB, " kB\nMemFree:  5 kB\n",
                       "MemAvailable:  ", bytes / 1024, " kB"));
  }

  void ExpectMemory(int64_t total, int64_t available) {
    const MemoryStatus status = MemoryProbe(root_).Read();
    EXPECT_EQ(status.total_bytes, total);
    EXPECT_EQ(status.available_bytes, available - Margin(total));
  }

  const std::filesystem::path root_ = testing::TempDir() + "/machine";
};

TEST_F(MemoryTest, WithoutCgroupsTheMachineDecides) {
  ExpectMemory(64 * kGiB, 40 * kGiB);
  Write("proc/self/status", "Name:\tpython\nRssAnon:\t    2048 kB");
  EXPECT_EQ(MemoryProbe(root_).Read().own_bytes, 2 * kMiB);
}

TEST_F(MemoryTest, WithoutProcNothingIsRefused) {
  EXPECT_GT(MemoryProbe(root_ / "none").Read().available_bytes, kGiB << 20);
}

TEST_F(MemoryTest, TheTightestAncestorDecidesUnderV2) {
  Write("proc/self/cgroup", "0::/slurm/job_7/step_0/task_0");
  Write("proc/self/mountinfo",
        "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw");
  const std::string job = "sys/fs/cgroup/slurm/job_7/";
  Write(job + "step_0/task_0/memory.max", "max");
  Write(job + "step_0/memory.max", 16 * kGiB);
  Write(job + "memory.max", 8 * kGiB);
  Write(job + "memory.current", 5 * kGiB);
  Write(job + "memory.stat",
        absl::StrCat("anon 7\nactive_file ", kGiB, "\ninactive_file ", kGiB));
  Write("sys/fs/cgroup/slurm/job_8/memory.max", kGiB);
  ExpectMemory(8 * kGiB, 5 * kGiB);

  // Other jobs have nearly filled a larger cgroup above.
  Write("sys/fs/cgroup/slurm/memory.max", 60 * kGiB);
  Write("sys/fs/cgroup/slurm/memory.current", 58 * kGiB);
  ExpectMemory(8 * kGiB, 2 * kGiB);
  SetAvailable(kGiB);
  ExpectMemory(8 * kGiB, kGiB);
}

TEST_F(MemoryTest, TheTightestAncestorDecidesUnderV1) {
  Write("proc/self/cgroup",
        "5:cpu:/other\n4:hugetlb,memory:/slurm/job_7/step_0\n0::/");
  Write("proc/self/mountinfo",
        "37 36 0:33 / /cgroup/cpu rw - cgroup cgroup rw,cpu\n"
        "40 36 0:36 / /cgroup/memory rw - cgroup cgroup rw,hugetlb,memory\n"
        "46 36 0:42 / /cgroup/unified rw - cgroup2 cgroup2 rw");
  const std::string job = "cgroup/memory/slurm/job_7/";
  Write("cgroup/memory/other/memory.limit_in_bytes", kGiB);
  Write(job + "step_0/memory.limit_in_bytes", "9223372036854771712");
  Write(job + "memory.limit_in_bytes", 4 * kGiB);
  Write(job + "memory.usage_in_bytes", 3 * kGiB);
  Write(job + "memory.stat",
        absl::StrCat("inactive_file 0\ntotal_inactive_file ", 2 * kGiB));
  ExpectMemory(4 * kGiB, 3 * kGiB);
}

TEST_F(MemoryTest, AContainerSeesItsOwnCgroupAtTheMountPoint) {
  Write("proc/self/cgroup", "4:memory:/docker/abc/worker");
  Write("proc/self/mountinfo",
        "40 36 0:36 /docker/abc /sys/fs/cgroup/memory ro - cgroup x rw,memory");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", 4 * kGiB);
  ExpectMemory(4 * kGiB, 4 * kGiB);
  Write("sys/fs/cgroup/memory/worker/memory.limit_in_bytes", 3 * kGiB);
  ExpectMemory(3 * kGiB, 3 * kGiB);

  Write("proc/self/cgroup", "0::/");
  Write("proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup ro - cgroup2 x rw");
  Write("sys/fs/cgroup/memory.max", 2 * kGiB);
  ExpectMemory(2 * kGiB, 2 * kGiB);
}

TEST_F(MemoryTest, ABlockIsRefusedWhileOthersHaveTheMemory) {
  const auto source = AvailableHostMemory(MemoryProbe(root_));
  SetAvailable(Margin(64 * kGiB) + 30 * kMiB);
  EXPECT_EQ(source->Allocate(40 * kMiB), nullptr);
  SetAvailable(40 * kGiB);
  std::byte* block = source->Allocate(40 * kMiB);
  ASSERT_NE(block, nullptr);
  source->Free(block);
}

TEST_F(MemoryTest, UnwrittenBlocksAreMadeToCountWhenMemoryIsShort) {
  constexpr int64_t kBytes = 64 * kMiB;
  const auto source = AvailableHostMemory(MemoryProbe(root_));
  std::byte* first = source->Allocate(kBytes);
  first[0] = std::byte{7};
  const auto is_resident = [&] {
    std::vector<unsigned char> pages(kBytes / 4096);
    EXPECT_EQ(mincore(first, kBytes, pages.data()), 0);
    return std::ranges::all_of(pages, [](int page) { return page & 1; });
  };
  source->Free(source->Allocate(kBytes));
  EXPECT_FALSE(is_resident());
  SetAvailable(Margin(64 * kGiB) + kBytes + kMiB);
  source->Free(source->Allocate(kBytes));
  EXPECT_TRUE(is_resident());
  EXPECT_EQ(first[0], std::byte{7});
  source->Free(first);
}

}  // namespace
}  // namespace tarry::runtime
