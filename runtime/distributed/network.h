// How tensors travel between the CPU devices of different processes.

#ifndef TARRY_RUNTIME_DISTRIBUTED_NETWORK_H_
#define TARRY_RUNTIME_DISTRIBUTED_NETWORK_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "runtime/device/event.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

// The embedding program supplies this. All processes start the same collectives
// in the same order, and several may be under way. A collective that fails or
// never ends may keep using its buffers, so they must not be freed.
class Network {
 public:
  virtual ~Network() = default;
  // In place, and to the same bits everywhere. For I32, I64, F32 and F64.
  virtual std::shared_ptr<Event> Sum(std::byte* data, int64_t count,
                                     proto::DType dtype) = 0;
  // `slots` has `bytes` for each process, of which this one has filled its own.
  virtual std::shared_ptr<Event> Gather(std::byte* slots, int64_t bytes) = 0;

  // Both buffers have `bytes` for each process. Slot `q` of process `p`'s
  // `from` arrives in slot `p` of process `q`'s `to`.
  virtual std::shared_ptr<Event> AllToAll(const std::byte* from, std::byte* to,
                                          int64_t bytes) = 0;
  // If false, `Gather` is used instead, which sends more data.
  virtual bool has_all_to_all() const = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DISTRIBUTED_NETWORK_H_
