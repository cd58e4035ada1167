#include "runtime/client/lending.h"

#include <malloc.h>

#include <functional>
#include <utility>

#include "runtime/device/interop.h"
#include "runtime/execute/invocation.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

PendingBuffer OnFirstDevice(
    Client& client, const std::shared_ptr<Array>& array,
    const std::function<absl::StatusOr<Buffer>(Device&, const Shard*)>& find) {
  PendingBuffer pending;
  pending.event = client.Visit(
      array,
      [find, first = &client.first_device(), buffer = pending.buffer](
          Device& device, const Shard* shard) -> absl::Status {
        if (&device != first) return absl::OkStatus();
        ASSIGN_OR_RETURN(*buffer, find(device, shard));
        return absl::OkStatus();
      });
  return pending;
}

}  // namespace

PendingBuffer BufferOf(Client& client, const std::shared_ptr<Array>& array) {
  return OnFirstDevice(
      client, array, [](Device&, const Shard* shard) { return shard->buffer; });
}

PendingBuffer NewBuffer(Client& client, int64_t bytes, bool zeroed) {
  const Client::Memory memory = client.memory();
  if (bytes + client.counters().derived_bytes >
      memory.limit.bytes - memory.limit.margin_bytes - memory.resident_bytes) {
    client.DropDerivedTensors();
  }
  return OnFirstDevice(
      client, nullptr,
      [=](Device& device, const Shard*) -> absl::StatusOr<Buffer> {
        ASSIGN_OR_RETURN(Buffer buffer, device.allocator().Allocate(bytes));
        if (zeroed) RETURN_IF_ERROR(device.interop().Zero(buffer.get(), bytes));
        return buffer;
      });
}

std::shared_ptr<Event> CopyInto(Client& client,
                                const std::shared_ptr<Array>& array,
                                const Buffer& whole) {
  return client.Visit(array, [whole](Device& device, const Shard* shard) {
    if (shard == nullptr) return absl::OkStatus();
    return device.interop().Insert(shard->buffer.get(), shard->layout,
                                   whole.get());
  });
}

PendingBuffer PinMemory(Client& client, int64_t bytes) {
  return OnFirstDevice(client, nullptr, [=](Device& device, const Shard*) {
    return device.interop().pinned_memory()->Allocate(bytes);
  });
}

std::shared_ptr<Event> EmptyCaches(Client& client) {
  client.DropDerivedTensors();
  client.host_allocator().EmptyCache();
  return client.Visit(nullptr, [](Device& device, const Shard*) {
    // Copies keep their staging memory until they have ended.
    const absl::Status idle = Synchronize(device).status();
    device.allocator().EmptyCache();
    device.interop().EmptyCaches();
    // The C library keeps small blocks for itself.
    malloc_trim(0);
    return idle;
  });
}

}  // namespace tarry::runtime
