// Where the part of a tensor that one device holds lies within the whole.

#ifndef TARRY_RUNTIME_FORMAT_SHARD_LAYOUT_H_
#define TARRY_RUNTIME_FORMAT_SHARD_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/format/executable.h"

namespace tarry::runtime {

// The size of a dense tensor, unless it is malformed or overflows.
absl::StatusOr<int64_t> DenseBytes(DType dtype, std::span<const int64_t> sizes);

// Equally spaced planes of equally spaced rows. A shard holds the rows back to
// back. There are several planes only if two dimensions are split.
struct ShardLayout {
  int64_t offset = 0;
  int64_t rows = 1;  // In each plane.
  int64_t row_bytes = 0;
  int64_t pitch = 0;
  int64_t planes = 1;
  int64_t plane_pitch = 0;

  int64_t bytes() const { return planes * rows * row_bytes; }
  bool is_contiguous() const { return planes * rows == 1; }
  // Where a row starts in the whole. Rows are numbered through all planes.
  int64_t OffsetOf(int64_t row) const {
    return offset + row / rows * plane_pitch + row % rows * pitch;
  }

  void Extract(const std::byte* whole, std::byte* shard) const;
  void Insert(const std::byte* shard, std::byte* whole) const;
};

// Copies between two layouts of equally many bytes.
void CopyShard(const std::byte* from, const ShardLayout& from_layout,
               std::byte* to, const ShardLayout& to_layout);

ShardLayout LayoutOfShard(DType dtype, std::span<const int64_t> sizes,
                          const Sharding& sharding, const DeviceMesh& mesh,
                          int64_t device);
ShardLayout LayoutOfShard(const proto::Tensor& tensor, const DeviceMesh& mesh,
                          int64_t device);

// One device's part in a collective, as a piece for each member of its group.
struct Pieces {
  // The pieces of operand number `position` and of its result.
  Pieces(const proto::Step& collective, const DeviceMesh& mesh, int64_t device,
         int position = 0);

  std::vector<int64_t> members;
  std::vector<ShardLayout> sent;      // Parts of the operand.
  std::vector<ShardLayout> received;  // Parts of the result.
  // Whether the pieces that arrive are combined. Each then covers the result.
  bool combines;
  int64_t largest_bytes;  // Of any piece between two members.
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_FORMAT_SHARD_LAYOUT_H_
