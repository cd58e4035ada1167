// The bytes of a tensor that one device holds.

#ifndef TARRY_RUNTIME_REGION_H_
#define TARRY_RUNTIME_REGION_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "runtime/executable.pb.h"
#include "support/placement.h"

namespace tarry::runtime {

int64_t ElementBytes(proto::DType dtype);

// The size of a dense tensor, unless it is malformed or overflows.
absl::StatusOr<int64_t> DenseBytes(proto::DType dtype,
                                   std::span<const int64_t> sizes);

Placement PlacementOf(const proto::Tensor& tensor);

// The devices of `target` that are this process's.
Range LocalDevices(const proto::Target& target);

// Equally spaced rows of the whole tensor. A shard holds them back to back.
struct Region {
  int64_t offset = 0;
  int64_t rows = 1;
  int64_t row_bytes = 0;
  int64_t pitch = 0;

  int64_t bytes() const { return rows * row_bytes; }
  void Extract(const std::byte* whole, std::byte* shard) const;
  void Insert(const std::byte* shard, std::byte* whole) const;
};

Region ShardRegion(proto::DType dtype, std::span<const int64_t> sizes,
                   Placement placement, int device, int device_count);
Region ShardRegion(const proto::Tensor& tensor, int device, int device_count);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_REGION_H_
