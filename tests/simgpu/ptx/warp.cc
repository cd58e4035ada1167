#include "tests/simgpu/ptx/warp.h"

#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <numeric>

#include "absl/strings/str_format.h"
#include "support/math.h"
#include "tests/simgpu/journal.h"
#include "tests/simgpu/ptx/types.h"
#include "tests/simgpu/settings.h"

namespace tarry::simgpu {
namespace {

Dim3 Unflatten(uint64_t index, Dim3 sizes) {
  Dim3 position;
  for (int axis = 0; axis < 3; ++axis) {
    position[axis] = index % sizes[axis];
    index /= sizes[axis];
  }
  return position;
}

// Visits [0, count) in an order that no kernel may rely on, until `visit`
// fails.
template <typename Visit>
void Scramble(uint64_t count, Visit visit) {
  uint64_t step = count * 5 / 8 + 1;
  while (std::gcd(step, count) != 1) ++step;
  for (uint64_t i = 0, index = count - 1; i < count && visit(index); ++i) {
    index = (index + step) % count;
  }
}

void RunBlock(Launch& launch, std::deque<Warp>& warps, Dim3 block_id) {
  std::fill_n(launch.shared.data, launch.shared.size, std::byte{kPoison});
  for (Warp& warp : warps) warp.Start(block_id);
  for (;;) {
    const Op* barrier = nullptr;
    Warp* waiter = nullptr;
    bool all_arrived = true;
    Scramble(warps.size(), [&](uint64_t index) {
      Warp& warp = warps[index];
      const Op* reached = warp.Run();
      if (reached && !barrier) {
        barrier = reached;
        waiter = &warp;
      }
      all_arrived &= warp.is_whole() && reached == barrier;
      return launch.status.ok();
    });
    if (!barrier || !launch.status.ok()) return;
    if (!all_arrived) {
      waiter->Fault(barrier, std::countr_zero(waiter->live()),
                    absl::FailedPreconditionError(
                        "some threads never reach this barrier"));
      return;
    }
  }
}

}  // namespace

Warp::Warp(Launch& launch, Dim3 grid, Dim3 block, uint32_t first_thread)
    : launch_(launch),
      file_(launch.kernel.register_bytes / sizeof(Line)),
      registers_(file_.front().bytes),
      local_(launch.kernel.local_bytes * kWarpSize) {
  std::memset(registers_, kPoison, launch.kernel.register_bytes);
  for (const Kernel::Constant& constant : launch.kernel.constants) {
    WithBits(constant.bytes, [&]<typename T>() {
      std::fill_n(Get<T>(constant.target), kWarpSize, constant.bits);
    });
  }
  for (uint32_t lane = 0; lane < kWarpSize; ++lane) {
    if (first_thread + lane < Product(block)) present_ |= Mask{1} << lane;
    const Dim3 thread = Unflatten(first_thread + lane, block);
    for (int axis = 0; axis < 3; ++axis) {
      Get<uint32_t>(Special(kThreadId + axis))[lane] = thread[axis];
      Get<uint32_t>(Special(kBlockSize + axis))[lane] = block[axis];
      Get<uint32_t>(Special(kGridSize + axis))[lane] = grid[axis];
    }
    Get<uint32_t>(Special(kLaneId))[lane] = lane;
  }
}

void Warp::Start(Dim3 block_id) {
  for (int axis = 0; axis < 3; ++axis) {
    std::fill_n(Get<uint32_t>(Special(kBlockId + axis)), kWarpSize,
                block_id[axis]);
  }
  std::ranges::fill(local_, std::byte{kPoison});
  copies_.assign(1, {});
  live_ = present_;
  groups_ = {{launch_.kernel.ops.data(), live_, false}};
}

const Op* Warp::Run() {
  const std::vector<Op>& ops = launch_.kernel.ops;
  barrier_ = nullptr;
  while (!groups_.empty() && !barrier_ && launch_.status.ok()) {
    const auto group = FirstRunnable();
    if (group == groups_.end()) {
      const Group& stuck = groups_.front();
      return Fault(stuck.op, std::countr_zero(stuck.lanes),
                   absl::FailedPreconditionError(absl::StrFormat(
                       "only lanes %#010x ever arrive", stuck.lanes)));
    }
    const Op* op = group->op;
    active_ = group->lanes;
    groups_.erase(group);
    const auto next = FirstRunnable();
    const Op* stop = next == groups_.end() ? ops.data() + ops.size() : next->op;
    while (op && op < stop) op = op->run(op, *this);
    if (op) Schedule({op, active_, false});
  }
  return barrier_;
}

Mask Warp::Test(Register predicate) const {
  const __m256i is_false =
      _mm256_cmpeq_epi8(*Get<__m256i>(predicate), _mm256_setzero_si256());
  return ~_mm256_movemask_epi8(is_false) & active_;
}

Region Warp::Local(int lane) {
  const uint64_t bytes = launch_.kernel.local_bytes;
  return {.size = bytes, .data = local_.data() + lane * bytes};
}

const Op* Warp::Diverge(const Op* target, Mask taken, const Op* next) {
  Schedule({target, taken, false});
  Schedule({next, active_ & ~taken, false});
  return nullptr;
}

const Op* Warp::AwaitLanes(const Op* op) {
  Schedule({op, active_, true});
  return nullptr;
}

const Op* Warp::AwaitBlock(const Op* barrier) {
  barrier_ = barrier;
  Schedule({barrier + 1, active_, false});
  return nullptr;
}

const Op* Warp::Exit() {
  live_ &= ~active_;
  for (Group& group : groups_) group.is_blocked = false;
  return nullptr;
}

const Op* Warp::Fault(const Op* op, int lane, const absl::Status& cause) {
  const auto position = [&](int special) {
    const auto at = [&](int axis) {
      return Get<uint32_t>(Special(special + axis))[lane];
    };
    return absl::StrFormat("(%d, %d, %d)", at(0), at(1), at(2));
  };
  const Kernel& kernel = launch_.kernel;
  launch_.status.Update(absl::Status(
      cause.code(),
      absl::StrFormat("kernel %s, block %s, thread %s, %s: %s", kernel.name,
                      position(kBlockId), position(kThreadId),
                      kernel.instructions[op->instruction], cause.message())));
  return nullptr;
}

void Warp::Merge(Register target, int bytes) {
  WithBits(bytes, [&]<typename T>() {
    const Mask active = active_;
    const auto* fresh = reinterpret_cast<const T*>(scratch_.data());
    Lanes<T> merged = *Get<Lanes<T>>(target);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const T keep = static_cast<T>(active >> lane & 1) - 1;
      merged[lane] = (merged[lane] & keep) | (fresh[lane] & ~keep);
    }
    *Get<Lanes<T>>(target) = merged;
  });
}

void Warp::Schedule(Group group) {
  const auto place =
      std::ranges::lower_bound(groups_, group.op, {}, &Group::op);
  if (place != groups_.end() && place->op == group.op) {
    *place = {group.op, place->lanes | group.lanes, false};
  } else {
    groups_.insert(place, group);
  }
}

std::vector<Warp::Group>::iterator Warp::FirstRunnable() {
  return std::ranges::find(groups_, false, &Group::is_blocked);
}

absl::Status Execute(const Kernel& kernel, int device, Dim3 grid, Dim3 block,
                     int64_t dynamic_shared_bytes,
                     std::span<std::byte> parameters) {
  std::vector<std::byte> shared(kernel.shared_bytes + dynamic_shared_bytes);
  Launch launch{
      .kernel = kernel,
      .device = device,
      .parameters = {.size = parameters.size(), .data = parameters.data()},
      .shared = {.size = shared.size(), .data = shared.data()},
      .recent = std::vector<Region>(kernel.ops.size()),
  };
  if (KeepsJournal()) launch.traffic.emplace();
  std::deque<Warp> warps;
  for (uint32_t thread = 0; thread < Product(block); thread += kWarpSize) {
    warps.emplace_back(launch, grid, block, thread);
  }
  // The calling thread's floating-point modes are none of the GPU's business.
  const unsigned host_modes = _mm_getcsr();
  _mm_setcsr(_MM_MASK_MASK);
  const int64_t sampled = SampledBlocks();
  int64_t blocks = 0;
  Scramble(Product(grid), [&](uint64_t index) {
    RunBlock(launch, warps, Unflatten(index, grid));
    return ++blocks != sampled && launch.status.ok();
  });
  _mm_setcsr(host_modes);
  if (const std::optional<Traffic>& traffic = launch.traffic) {
    const auto whole = [&](int64_t part) {
      return part * static_cast<int64_t>(Product(grid)) / blocks;
    };
    Note(device, "traffic",
         {{"kernel", kernel.name},
          {"blocks", static_cast<int64_t>(Product(grid))},
          {"sectors", whole(traffic->sectors)},
          {"bytes", whole(traffic->bytes)},
          {"wide_bytes", whole(traffic->wide_bytes)}});
  }
  return launch.status;
}

}  // namespace tarry::simgpu
