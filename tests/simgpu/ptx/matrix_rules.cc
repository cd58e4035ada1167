// Tensor cores: instructions on matrices that are spread over a warp.
//
// A lane is in group `lane / 4`, at place `lane % 4`. A register holds an 8 by
// 4 matrix of words, with a row for each group. A word is one f32 or two
// halves.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tests/simgpu/numbers.h"
#include "tests/simgpu/ptx/decoder.h"

namespace tarry::simgpu {
namespace {

const Op* RequireWholeWarp(const Op* op, Warp& warp) {
  if (warp.active() == kAllLanes) return op + 1;
  return warp.Fault(op, std::countr_zero(warp.active()),
                    absl::FailedPreconditionError("the warp has diverged"));
}

const std::vector<Register>& RegistersOf(const Op* op, const Warp& warp) {
  return warp.launch().kernel.register_lists[op->immediate];
}

// Registers: the four matrices, then the 16-byte row that each lane has read.
// Lanes 8i to 8i + 7 have the rows of matrix i.
template <bool kTransposes>
const Op* DealRows(const Op* op, Warp& warp) {
  const std::vector<Register>& registers = RegistersOf(op, warp);
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto half = [&](int row, int column) {
      const uint32_t word =
          warp.Get<uint32_t>(registers[4 + column / 2])[8 * matrix + row];
      return word >> (16 * (column % 2)) & 0xFFFF;
    };
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int group = lane / 4, first = 2 * (lane % 4);
      warp.Get<uint32_t>(registers[matrix])[lane] =
          kTransposes ? half(first, group) | half(first + 1, group) << 16
                      : half(group, first) | half(group, first + 1) << 16;
    }
  }
  return op + 1;
}

float FirstF16(uint32_t word) { return FromF16(word); }
float FirstBF16(uint32_t word) { return FromBF16(word); }
// The bits that a TF32 lacks are ignored, not rounded.
float AsTF32(uint32_t word) { return std::bit_cast<float>(word & ~0x1FFFU); }

// Tensor cores truncate their sums, so a long chain of them drifts towards
// zero.
float Truncate(double x) {
  const auto nearest = static_cast<float>(x);
  const bool overshot =
      std::isfinite(nearest) && std::abs(nearest) > std::abs(x);
  return overshot ? std::nextafter(nearest, 0.0F) : nearest;
}

// Registers: four of D, four of A, two of B, four of C. Those of A, C and D
// take turns between rows 0 to 7 and 8 to 15 at different rates. B's hold its
// transpose.
template <int kPerWord, float (*kFirstOf)(uint32_t)>
const Op* MultiplyAdd(const Op* op, Warp& warp) {
  constexpr int kDepth = 8 * kPerWord;
  const std::vector<Register>& registers = RegistersOf(op, warp);
  const auto element = [&](int index, int group, int k) {
    const int place = k / kPerWord % 4;
    return kFirstOf(warp.Get<uint32_t>(registers[index])[4 * group + place] >>
                    (16 * (k % kPerWord)));
  };
  std::array<std::array<double, 8>, kDepth> b;
  for (int k = 0; k < kDepth; ++k) {
    for (int column = 0; column < 8; ++column) {
      b[k][column] = element(8 + k / (kDepth / 2), column, k);
    }
  }
  std::array<std::array<double, 8>, 16> product = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      const double a =
          element(4 + row / 8 + 2 * (k / (kDepth / 2)), row % 8, k);
      for (int column = 0; column < 8; ++column) {
        product[row][column] += a * b[k][column];
      }
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    std::array<float, 4> sums;
    for (int i = 0; i < 4; ++i) {
      sums[i] =
          Truncate(product[lane / 4 + 8 * (i / 2)][2 * (lane % 4) + i % 2] +
                   warp.Get<float>(registers[10 + i])[lane]);
    }
    for (int i = 0; i < 4; ++i) warp.Get<float>(registers[i])[lane] = sums[i];
  }
  return op + 1;
}

// Starts the list of registers with the four results.
std::vector<Register> Begin(Decoder& d) {
  if (!d.Take("sync") || !d.Take("aligned") || d.operand(0).items.size() != 4) {
    d.Fail("only .sync.aligned, with four results, is simulated");
  }
  d.Emit({.run = RequireWholeWarp});
  std::vector<Register> registers;
  for (const Operand& item : d.operand(0).items) {
    registers.push_back(d.Target(item, 4).where);
  }
  return registers;
}

void DecodeLoadMatrix(Decoder& d) {
  std::vector<Register> registers = Begin(d);
  if (!d.Take("m8n8") || !d.Take("x4") || !d.Take("b16")) {
    return d.Fail("unknown matrix");
  }
  for (const Value word : LoadQuad(d, d.operand(1))) {
    registers.push_back(word.where);
  }
  d.EmitListed(d.Take("trans") ? DealRows<true> : DealRows<false>, registers);
}

void DecodeMultiplyAdd(Decoder& d) {
  std::vector<Register> registers = Begin(d);
  for (size_t operand = 1; operand <= 3; ++operand) {
    for (const Operand& item : d.operand(operand).items) {
      registers.push_back(d.Read(item, 4).where);
    }
  }
  const auto twice = [&](std::string_view type) {
    return d.Take(type) && d.Take(type);
  };
  Op::Handler run = nullptr;
  if (d.Take("m16n8k16")) {
    if (twice("f16")) run = MultiplyAdd<2, FirstF16>;
    if (twice("bf16")) run = MultiplyAdd<2, FirstBF16>;
  } else if (d.Take("m16n8k8") && twice("tf32")) {
    run = MultiplyAdd<1, AsTF32>;
  }
  if (!run || !d.Take("row") || !d.Take("col") || !twice("f32") ||
      registers.size() != 14) {
    return d.Fail("unknown product");
  }
  d.EmitListed(run, registers);
}

}  // namespace

Rules MatrixRules() {
  return {{"ldmatrix", DecodeLoadMatrix}, {"mma", DecodeMultiplyAdd}};
}

}  // namespace tarry::simgpu
