// The state that ops act on.

#ifndef TARRY_TESTS_SIMGPU_PTX_WARP_H_
#define TARRY_TESTS_SIMGPU_PTX_WARP_H_

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "tests/simgpu/memory.h"
#include "tests/simgpu/ptx/kernel.h"
#include "tests/simgpu/ptx/traffic.h"

namespace tarry::simgpu {

using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

template <typename T>
using Lanes = std::array<T, kWarpSize>;

// What the warps of a launch share.
struct Launch {
  const Kernel& kernel;
  int device;
  Region parameters;
  Region shared;
  // For each op, the region that it touched last.
  std::vector<Region> recent;
  absl::Status status;
  std::optional<Traffic> traffic;  // Counted for the journal.
};

// A copy to shared memory, which only lands when its thread waits for it.
struct PendingCopy {
  std::byte* target;
  std::array<std::byte, 16> data;
};

// Lanes that have diverged wait in groups. The group at the lowest op runs, so
// it catches up with the others and joins them.
class Warp {
 public:
  Warp(Launch& launch, Dim3 grid, Dim3 block, uint32_t first_thread);

  void Start(Dim3 block_id);

  // Runs until every lane has exited, or up to a barrier, which it returns.
  const Op* Run();

  Launch& launch() const { return launch_; }
  Mask active() const { return active_; }
  Mask live() const { return live_; }
  bool is_whole() const { return live_ == present_; }

  template <typename T>
  T* Get(Register source) const {
    return reinterpret_cast<T*>(registers_ + source);
  }

  // Has `fill` write every lane of an array, and keeps the active ones.
  template <typename T, typename Fill>
  void Set(Register target, Fill fill) {
    const bool all = active_ == kAllLanes;
    fill(all ? Get<T>(target) : reinterpret_cast<T*>(scratch_.data()));
    if (!all) Merge(target, sizeof(T));
  }

  // The active lanes in which a predicate holds.
  Mask Test(Register predicate) const;

  Region Local(int lane);
  // The groups that have been committed, and last the one that is open.
  std::deque<std::vector<PendingCopy>>& copies() { return copies_; }

  // Each of these ends an op: it returns what the op should.
  const Op* Diverge(const Op* target, Mask taken, const Op* next);
  const Op* AwaitLanes(const Op* op);
  const Op* AwaitBlock(const Op* barrier);
  const Op* Exit();
  const Op* Fault(const Op* op, int lane, const absl::Status& cause);

 private:
  struct Group {
    const Op* op;
    Mask lanes;
    bool is_blocked;
  };
  struct alignas(kWarpSize) Line {
    std::byte bytes[kWarpSize];
  };

  void Merge(Register target, int bytes);
  void Schedule(Group group);
  std::vector<Group>::iterator FirstRunnable();

  Launch& launch_;
  std::vector<Line> file_;
  std::byte* registers_;
  Mask active_ = 0;
  Mask live_ = 0;
  Mask present_ = 0;
  const Op* barrier_ = nullptr;
  std::vector<Group> groups_;  // In the order of their ops.
  std::vector<std::byte> local_;
  std::deque<std::vector<PendingCopy>> copies_;
  alignas(Line) Lanes<uint64_t> scratch_;
};

template <typename Body>
void ForEachLane(Mask lanes, Body body) {
  for (; lanes; lanes &= lanes - 1) body(std::countr_zero(lanes));
}

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_PTX_WARP_H_
