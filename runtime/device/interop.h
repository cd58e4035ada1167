// How a device shares memory with code outside tarry, such as another library's
// kernels. That code is called the borrower.

#ifndef TARRY_RUNTIME_DEVICE_INTEROP_H_
#define TARRY_RUNTIME_DEVICE_INTEROP_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/device/allocator.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime {

// The defaults are those of a device that computes in the host's memory.
class Interop {
 public:
  virtual ~Interop() = default;

  // --- For any thread. ---

  // The driver's number for the GPU, if the device is one.
  virtual std::optional<int> gpu() const { return std::nullopt; }
  // False if lending has been switched off.
  virtual bool lends() const { return true; }
  // From now on, `AwaitBorrowers` covers `stream`. Null is the default stream.
  virtual void NoteBorrower(void* /*stream*/) {}
  // Wraps memory of another allocator. Like any buffer, the result may be
  // dropped as soon as its work has been issued.
  virtual Buffer Adopt(Buffer foreign) { return foreign; }

  // Page-locked host memory for the program's batches; or null if the device
  // gains nothing by it. Only the device's thread may pin more.
  virtual Allocator* pinned_memory() { return nullptr; }
  // Marks page-locked memory as such, as `Device::LendHostMemory` does.
  virtual Buffer MarkPinned(Buffer pinned) { return pinned; }

  // --- For the device's thread. ---

  // Makes later work wait for what the borrowers have issued so far.
  virtual absl::Status AwaitBorrowers() { return absl::OkStatus(); }
  virtual absl::Status Zero(std::byte* data, int64_t bytes) {
    std::fill_n(data, bytes, std::byte{0});
    return absl::OkStatus();
  }
  // Copies `shard` into its part of `whole`, and waits for the copy. One of the
  // two may lie on another device of this process.
  virtual absl::Status Insert(const std::byte* shard, const ShardLayout& layout,
                              std::byte* whole) {
    layout.Insert(shard, whole);
    return absl::OkStatus();
  }
  // The reverse of `Insert`.
  virtual absl::Status Extract(const std::byte* whole,
                               const ShardLayout& layout, std::byte* shard) {
    layout.Extract(whole, shard);
    return absl::OkStatus();
  }
  // The memory of a GPU that neither tarry nor any other code has taken.
  virtual absl::StatusOr<int64_t> FreeBytes() {
    return absl::UnimplementedError("the device has no memory of its own");
  }
  // Frees what is cached outside the device's own allocator.
  virtual void EmptyCaches() {}
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_INTEROP_H_
