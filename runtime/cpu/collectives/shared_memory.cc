#include "runtime/cpu/collectives/shared_memory.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "runtime/device/threads.h"
#include "runtime/distributed/peers.h"
#include "runtime/distributed/topology.h"
#include "support/environment.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

constexpr int64_t kHalfBytes = 256 << 10;
constexpr int64_t kCacheLineBytes = 64;
// After the first window the processes keep pace, unless one has lost its core.
constexpr absl::Duration kSpinBetweenWindows = absl::Microseconds(200);

// Tells a file from all others on its machine. Empty if there is no such file.
std::string IdentifyFile(const std::string& path) {
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0) return "";
  return absl::StrCat(file.st_dev, ":", file.st_ino);
}

// Containers with networks of their own count as different machines. Empty if
// the system does not say.
std::string IdentifyMachine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  if (boot.empty()) return "";
  return absl::StrCat(boot, " ", IdentifyFile("/proc/self/ns/pid"), " ",
                      IdentifyFile("/proc/self/ns/net"), " ", geteuid());
}

absl::StatusOr<bool> AllAgree(Mesh& mesh, const std::string& own) {
  ASSIGN_OR_RETURN(const auto all, AllOffers(mesh, own));
  return !own.empty() && std::ranges::count(all, own) == std::ssize(all);
}

// Sizes `file`, and returns a path to it for other processes, and its identity.
std::string Advertise(int file, int64_t bytes) {
  if (file < 0 || fchmod(file, S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(file, bytes) != 0) {
    return "";
  }
  return absl::StrCat("/proc/", getpid(), "/fd/", file, " ",
                      IdentifyFile(absl::StrCat("/proc/self/fd/", file)));
}

// Null on failure.
std::byte* Map(const std::string& advertised, int64_t bytes) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(advertised, ' ');
  const auto& [path, identity] = parts;
  // This /proc may number the processes in another way.
  if (identity.empty() || IdentifyFile(path) != identity) return nullptr;
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  void* mapping =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return mapping == MAP_FAILED ? nullptr : static_cast<std::byte*>(mapping);
}

}  // namespace

// It starts as zeros. Round numbers wrap around.
struct SharedMemoryLink::Outbox {
  void Post(uint32_t round) {
    posted = round;
    if (sleepers > 0)
      syscall(SYS_futex, &posted, FUTEX_WAKE, std::numeric_limits<int>::max());
  }

  // A process is at most one round ahead of another, or one behind it.
  bool HasPosted(uint32_t round) const { return posted != round - 1; }

  bool AwaitPost(uint32_t round, absl::Duration timeout) {
    const timespec limit = absl::ToTimespec(timeout);
    ++sleepers;
    syscall(SYS_futex, &posted, FUTEX_WAIT, round - 1, &limit);
    --sleepers;
    return HasPosted(round);
  }

  std::atomic<uint32_t> posted;
  std::atomic<uint32_t> sleepers;
  alignas(4096) std::byte halves[2][kHalfBytes];
};

absl::StatusOr<std::unique_ptr<SharedMemoryLink>> SharedMemoryLink::Connect(
    Mesh& mesh, int lanes, absl::Duration spin) {
  const std::string setting = Variable("TARRY_SHARED_MEMORY");
  if (!setting.empty() && setting != "0" && setting != "1") {
    return FailMesh(
        mesh,
        InvalidArgument("TARRY_SHARED_MEMORY must be 0 or 1, but it is \"",
                        setting, "\""));
  }
  const bool may_share =
      setting != "0" && mesh.count() <= kHalfBytes / kCacheLineBytes;
  ASSIGN_OR_RETURN(const bool together,
                   AllAgree(mesh, may_share ? IdentifyMachine() : ""));
  if (!together) return nullptr;

  const int64_t bytes = int64_t{sizeof(Outbox)} * lanes * mesh.count();
  const int file =
      mesh.index() == 0
          ? static_cast<int>(
                syscall(SYS_memfd_create, "tarry collectives", MFD_CLOEXEC))
          : -1;
  const absl::Cleanup closing = [file] {
    if (file >= 0) close(file);
  };
  ASSIGN_OR_RETURN(const auto offers, AllOffers(mesh, Advertise(file, bytes)));
  std::unique_ptr<SharedMemoryLink> link;
  if (std::byte* mapping = Map(offers[0], bytes)) {
    link = std::make_unique<SharedMemoryLink>(mesh, std::span(mapping, bytes),
                                              spin);
  }
  ASSIGN_OR_RETURN(const bool mapped, AllAgree(mesh, link ? "mapped" : ""));
  if (!mapped) link.reset();
  return link;
}

SharedMemoryLink::~SharedMemoryLink() {
  munmap(mapping_.data(), mapping_.size());
}

absl::Status SharedMemoryLink::Run(int lane, const Route& route,
                                   std::span<const Pointers> devices,
                                   ThreadPool& pool) {
  RETURN_IF_ERROR(mesh_.status());
  const int64_t hosts = mesh_.count(), host = mesh_.index();
  const std::span<Outbox> outboxes(
      reinterpret_cast<Outbox*>(mapping_.data()) + lane * hosts, hosts);
  Outbox& own = outboxes[host];
  std::vector<std::byte*> slots(hosts);
  for (const Phase& phase : route.phases()) {
    // A half holds one stream for all processes, or one for each other process.
    const bool is_divided = phase.pattern == Phase::Pattern::kAllToAll;
    const int64_t most = kHalfBytes / (is_divided ? hosts - 1 : 1) /
                         kCacheLineBytes * kCacheLineBytes;
    for (int64_t begin = 0; begin < phase.bytes; begin += most) {
      const Range window = {begin, std::min(most, phase.bytes - begin)};
      const uint32_t round = own.posted + 1;
      const auto slot = [&](int64_t from, int64_t to) {
        return outboxes[from].halves[round % 2] +
               (is_divided ? most * (to > from ? to - 1 : to) : 0);
      };
      for (int64_t to = 0; to < hosts; ++to) slots[to] = slot(host, to);
      route.Run(phase.packs, window, devices, slots, pool);
      own.Post(round);
      const absl::Duration spin =
          begin == 0 ? spin_ : std::min(spin_, kSpinBetweenWindows);
      for (int64_t from = 0; from < hosts; ++from) {
        Outbox& outbox = outboxes[from];
        slots[from] = slot(from, host);
        if (Spin([&] { return outbox.HasPosted(round); }, spin)) continue;
        RETURN_IF_ERROR(AwaitPeers(mesh_, [&](absl::Duration timeout) {
          return outbox.AwaitPost(round, timeout);
        }));
      }
      route.Run(phase.unpacks, window, devices, slots, pool);
    }
  }
  return absl::OkStatus();
}

}  // namespace tarry::runtime::cpu
