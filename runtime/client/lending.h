// Work on a client's queue that prepares memory for code outside tarry. That
// code sees the first device alone. Once an event here has ended, no work that
// was queued before it is running, so any thread or stream may use the memory.

#ifndef TARRY_RUNTIME_CLIENT_LENDING_H_
#define TARRY_RUNTIME_CLIENT_LENDING_H_

#include <cstdint>
#include <memory>

#include "runtime/client/client.h"
#include "runtime/device/allocator.h"
#include "runtime/device/event.h"

namespace tarry::runtime {

struct PendingBuffer {
  std::shared_ptr<Event> event;
  // Set once `event` has succeeded.
  std::shared_ptr<Buffer> buffer = std::make_shared<Buffer>();
};

// The first device's own buffer of an array that is not split.
PendingBuffer BufferOf(Client& client, const std::shared_ptr<Array>& array);

PendingBuffer NewBuffer(Client& client, int64_t bytes, bool zeroed);

// Writes all of `array`, however it is split, to a buffer of the first device.
std::shared_ptr<Event> CopyInto(Client& client,
                                const std::shared_ptr<Array>& array,
                                const Buffer& whole);

// A new block of `Interop::pinned_memory`, which the first device must have.
PendingBuffer PinMemory(Client& client, int64_t bytes);

// Gives all cached memory back to the driver, or to the operating system.
std::shared_ptr<Event> EmptyCaches(Client& client);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_LENDING_H_
