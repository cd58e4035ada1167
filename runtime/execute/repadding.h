// Copies a tensor from one padded layout to another. A dense tensor counts as
// one with no padding.

#ifndef TARRY_RUNTIME_EXECUTE_REPADDING_H_
#define TARRY_RUNTIME_EXECUTE_REPADDING_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "runtime/device/device.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime {

struct Shard;

// Where the elements of a tensor lie among its padding.
class PaddedLayout {
 public:
  // No size is 0 or is over its padded size.
  PaddedLayout(DType dtype, std::span<const int64_t> sizes,
               std::span<const int64_t> padded_sizes);

  int64_t dense_bytes() const { return std::ssize(parts_) * parts_[0].bytes(); }
  int64_t padded_bytes() const { return padded_bytes_; }
  bool is_dense() const { return dense_bytes() == padded_bytes_; }

  // These copy in the memory that `interop` serves. `Pad` zeroes the padding.
  absl::Status Pad(const std::byte* dense, std::byte* padded,
                   Interop& interop) const;
  absl::Status Unpad(const std::byte* padded, std::byte* dense,
                     Interop& interop) const;

 private:
  std::vector<ShardLayout> parts_;  // In order, and of equal size.
  int64_t padded_bytes_;
};

// How to fill a shard from another.
struct Repadding {
  // `source` must be on the device.
  absl::Status CopyTo(std::byte* target, Device& device) const;

  std::shared_ptr<Shard> source;
  PaddedLayout from, to;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_REPADDING_H_
