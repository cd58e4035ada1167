// Instructions in which threads meet: shuffles, votes and barriers.

#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/simgpu/ptx/decoder.h"
#include "tests/simgpu/ptx/types.h"

namespace tarry::simgpu {
namespace {

enum Direction : uint8_t { kUp, kDown, kButterfly, kIndex };

// Goes on once every lane that the member masks name, and has not exited, is
// here.
const Op* Converge(const Op* op, Warp& warp) {
  const Mask* members = warp.Get<Mask>(op->registers[0]);
  Mask named = 0;
  Mask outsiders = 0;
  ForEachLane(warp.active(), [&](int lane) {
    named |= members[lane];
    outsiders |= ~members[lane] & Mask{1} << lane;
  });
  if (outsiders) {
    return warp.Fault(op, std::countr_zero(outsiders),
                      absl::FailedPreconditionError(
                          "the lane is not in its own member mask"));
  }
  return named & warp.live() & ~warp.active() ? warp.AwaitLanes(op) : op + 1;
}

// Registers: result, whether in range, value, lane, clamp and segment, members.
const Op* Shuffle(const Op* op, Warp& warp) {
  const auto values = *warp.Get<Lanes<uint32_t>>(op->registers[2]);
  for (Mask lanes = warp.active(); lanes; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    const int b = warp.Get<int>(op->registers[3])[lane] & 31;
    const int c = warp.Get<int>(op->registers[4])[lane];
    const int segment = c >> 8 & 31;
    const int bound = (lane & segment) | (c & 31 & ~segment);
    const int sources[] = {lane - b, lane + b, lane ^ b,
                           (lane & segment) | (b & ~segment)};
    const int wanted = sources[op->immediate];
    const bool in_range =
        op->immediate == kUp ? wanted >= bound : wanted <= bound;
    const int source = in_range ? wanted : lane;
    const Mask members = warp.Get<Mask>(op->registers[5])[lane];
    if (!((members & warp.active()) >> source & 1)) {
      return warp.Fault(op, lane,
                        absl::FailedPreconditionError(absl::StrFormat(
                            "reads lane %d, which takes no part", source)));
    }
    warp.Get<uint32_t>(op->registers[0])[lane] = values[source];
    warp.Get<Pred>(op->registers[1])[lane] = in_range;
  }
  return op + 1;
}

const Op* Ballot(const Op* op, Warp& warp) {
  const Mask holds = warp.Test(op->registers[1]);
  const Mask* members = warp.Get<Mask>(op->registers[2]);
  ForEachLane(warp.active(), [&](int lane) {
    warp.Get<Mask>(op->registers[0])[lane] = holds & members[lane];
  });
  return op + 1;
}

const Op* SynchronizeBlock(const Op* op, Warp& warp) {
  return warp.active() == warp.live() ? warp.AwaitBlock(op)
                                      : warp.AwaitLanes(op);
}

const Op* Trap(const Op* op, Warp& warp) {
  return warp.Fault(op, std::countr_zero(warp.active()),
                    absl::AbortedError("trapped"));
}

// The last operand is the member mask.
Value EmitConverge(Decoder& d) {
  if (!d.Take("sync")) d.Fail("expected .sync");
  const Value members = d.Read(d.operand_count() - 1, 4);
  d.Emit({.run = Converge, .registers = {members.where}});
  return members;
}

void DecodeShuffle(Decoder& d) {
  d.Take("b32");
  const std::optional<int> direction =
      d.TakeOneOf({"up", "down", "bfly", "idx"});
  if (!direction) return d.Fail("unknown shuffle");
  const Value members = EmitConverge(d);
  const Value result = d.Temporary(4);
  const Value in_range = d.Temporary(1);
  d.Emit({.run = Shuffle,
          .registers = {result.where, in_range.where, d.Read(1, 4).where,
                        d.Read(2, 4).where, d.Read(3, 4).where, members.where},
          .immediate = *direction});
  const std::vector<Operand>& both = d.operand(0).items;
  if (both.empty()) return d.Write(result);
  d.Write(both.front(), result);
  d.Write(both.back(), in_range);
}

void DecodeVote(Decoder& d) {
  d.TakeType();
  const Value members = EmitConverge(d);
  const Value ayes = d.Emit(Ballot, 4, {d.Read(1, 1), members});
  if (d.Take("ballot")) return d.Write(ayes);
  if (d.Take("any")) return d.Write(d.Apply([](Mask a) { return !!a; }, ayes));
  if (!d.Take("all")) return d.Fail("unknown vote");
  const Value voters = d.Emit(Ballot, 4, {d.Constant(1, 1), members});
  d.Write(d.Apply([](Mask a, Mask b) { return a == b; }, ayes, voters));
}

void DecodeBarrier(Decoder& d) {
  if (d.Take("warp")) {
    EmitConverge(d);
    return;
  }
  d.Take("cta");
  d.Take("aligned");
  if (!d.Take("sync") || d.operand_count() != 1) d.Fail("unknown barrier");
  d.Emit({.run = SynchronizeBlock});
}

}  // namespace

Rules WarpRules() {
  return {
      {"bar", DecodeBarrier},
      {"barrier", DecodeBarrier},
      {"shfl", DecodeShuffle},
      {"trap", [](Decoder& d) { d.Emit({.run = Trap}); }},
      {"vote", DecodeVote},
  };
}

}  // namespace tarry::simgpu
