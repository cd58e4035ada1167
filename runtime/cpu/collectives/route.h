// What a collective copies and combines, whatever carries it between processes.
//
// The work is divided into one lane for each device of a process. A lane talks
// only to the same lane of the other processes, in streams of bytes. For 2
// processes of 2 devices, this is lane 0 of process 0:
//
//                   packs                            unpacks
//   all-gather      operand 0 -> stream, results     stream -> both results
//   reduce-scatter  sum of device 2's part           sum of device 0's part of
//                   of both operands -> stream       both operands and of the
//                                                    stream -> result 0
//
// So a byte crosses between two processes once, however many devices they have.

#ifndef TARRY_RUNTIME_CPU_COLLECTIVES_ROUTE_H_
#define TARRY_RUNTIME_CPU_COLLECTIVES_ROUTE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cpu/collectives/combine.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/thunk.h"
#include "runtime/format/shard_layout.h"
#include "support/sharding.h"

namespace tarry::runtime::cpu {

// Part of one of a device's buffers, or of a stream.
struct Place {
  static constexpr int kStream = -1;

  int device;  // In this process; or `kStream`.
  // An index among the device's pointers; or the process at the stream's other
  // end, which is this process for a stream that goes to all.
  int index;
  ShardLayout layout;  // A stream has none.
};

// Combines the places of `from`, in order, and writes that to each of `to`.
struct Move {
  std::vector<Place> from, to;
  // Where it lies in its streams. A move without any has a range all the same,
  // by which the work is divided.
  Range range;
};

// The packs fill the streams, the processes exchange those, and the unpacks
// read them. All that may be done for one window of the streams at a time.
struct Phase {
  enum class Pattern : uint8_t {
    kGather,    // A process sends one stream to all.
    kAllToAll,  // It sends another stream to each.
    kSum,       // The network replaces each stream with the sum of them all.
  };

  Pattern pattern = Pattern::kGather;
  // Of the lane's longest stream, so the same in all processes.
  int64_t bytes = 0;
  std::vector<Move> packs, unpacks;
};

// One lane of a collective. All lanes have the same patterns.
class Route {
 public:
  // `device` counts through the mesh. `can_sum` allows `Pattern::kSum`.
  Route(const proto::Step& step, const DeviceMesh& mesh, int64_t device,
        bool can_sum);

  DType dtype() const { return dtype_; }
  std::span<const Phase> phases() const { return phases_; }

  // Does the parts of `moves` that lie in `window`. `devices` has the pointers
  // of each device, and `slots` the window of each process's stream.
  void Run(std::span<const Move> moves, Range window,
           std::span<const Pointers> devices, Pointers slots,
           ThreadPool& pool) const;
  // All of a collective that stays within the process.
  void RunLocally(std::span<const Pointers> devices, ThreadPool& pool) const;

 private:
  DType dtype_;
  BlockCombiner combine_;
  std::vector<Phase> phases_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_COLLECTIVES_ROUTE_H_
