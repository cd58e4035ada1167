// What the built-in kernels use of the GPU. Only .cu files include this.

#ifndef TARRY_RUNTIME_CUDA_DRIVER_BUILTIN_DEVICE_H_
#define TARRY_RUNTIME_CUDA_DRIVER_BUILTIN_DEVICE_H_

#include "runtime/cuda/driver/builtin_arguments.h"

#define KERNEL extern "C" __attribute__((nvptx_kernel)) void

namespace tarry::runtime::cuda::builtin {

inline constexpr unsigned kWholeWarp = ~0U;

inline int Thread() { return __nvvm_read_ptx_sreg_tid_x(); }
inline int BlockSize() { return __nvvm_read_ptx_sreg_ntid_x(); }
inline Int Block() { return __nvvm_read_ptx_sreg_ctaid_x(); }
inline Int GridSize() { return __nvvm_read_ptx_sreg_nctaid_x(); }
inline Int ThreadIndex() { return Block() * BlockSize() + Thread(); }
inline int Lane() { return Thread() % kWarp; }

inline void SynchronizeBlock() { __nvvm_bar_sync(0); }
inline void SynchronizeWarp() { __nvvm_bar_warp_sync(kWholeWarp); }

// The set of the lanes in which `holds` is true.
inline unsigned Ballot(bool holds) {
  return __nvvm_vote_ballot_sync(kWholeWarp, holds);
}

// How many of `lanes` come before this one.
inline int CountBefore(unsigned lanes) {
  return __builtin_popcount(lanes & ((1U << Lane()) - 1));
}

template <typename T>
T ShuffleWords(T value, const auto& shuffle) {
  struct Words {
    int words[sizeof(T) / 4];
  };
  auto parts = __builtin_bit_cast(Words, value);
#pragma unroll
  for (int& word : parts.words) word = shuffle(word);
  return __builtin_bit_cast(T, parts);
}

auto FromLane(auto value, int lane) {
  return ShuffleWords(value, [&](int word) {
    return __nvvm_shfl_sync_idx_i32(kWholeWarp, word, lane, kWarp - 1);
  });
}

auto FromLaneAbove(auto value, int distance) {
  return ShuffleWords(value, [&](int word) {
    return __nvvm_shfl_sync_down_i32(kWholeWarp, word, distance, kWarp - 1);
  });
}

auto FromLaneBelow(auto value, int distance) {
  return ShuffleWords(value, [&](int word) {
    return __nvvm_shfl_sync_up_i32(kWholeWarp, word, distance, 0);
  });
}

// Combines the values of the lanes up to this one, inclusive.
auto ScanWarp(auto value, const auto& combine) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const auto before = FromLaneBelow(value, distance);
    if (Lane() >= distance) value = combine(before, value);
  }
  return value;
}

constexpr Int Min(Int a, Int b) { return a < b ? a : b; }

// Removes the innermost coordinate from a flat index, and returns it.
inline Int PopCoordinate(Int& index, Int size) {
  const Int coordinate = index % size;
  index /= size;
  return coordinate;
}

}  // namespace tarry::runtime::cuda::builtin

#endif  // TARRY_RUNTIME_CUDA_DRIVER_BUILTIN_DEVICE_H_
