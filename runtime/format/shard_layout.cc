#include "runtime/format/shard_layout.h"

#include <algorithm>
#include <cstring>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime {

absl::StatusOr<int64_t> DenseBytes(proto::DType dtype,
                                   std::span<const int64_t> sizes) {
  if (!proto::DType_IsValid(dtype)) {
    return InvalidArgument("unknown dtype ", dtype);
  }
  int64_t bytes = absl::c_contains(sizes, 0) ? 0 : BytesOf(dtype);
  for (int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      return InvalidArgument("no tensor can have the sizes [",
                             absl::StrJoin(sizes, ", "), "]");
    }
  }
  return bytes;
}

void ShardLayout::Extract(const std::byte* whole, std::byte* shard) const {
  CopyShard(whole, *this, shard, {.row_bytes = bytes()});
}

void ShardLayout::Insert(const std::byte* shard, std::byte* whole) const {
  CopyShard(shard, {.row_bytes = bytes()}, whole, *this);
}

void CopyShard(const std::byte* from, const ShardLayout& from_layout,
               std::byte* to, const ShardLayout& to_layout) {
  // Positions within the current row of each side.
  int64_t read = 0, written = 0, from_row = 0, to_row = 0;
  for (int64_t left = from_layout.bytes(); left > 0;) {
    const int64_t run =
        std::min(from_layout.row_bytes - read, to_layout.row_bytes - written);
    std::memcpy(to + to_layout.OffsetOf(to_row) + written,
                from + from_layout.OffsetOf(from_row) + read, run);
    left -= run;
    if ((read += run) == from_layout.row_bytes) read = 0, ++from_row;
    if ((written += run) == to_layout.row_bytes) written = 0, ++to_row;
  }
}

ShardLayout LayoutOfShard(DType dtype, std::span<const int64_t> sizes,
                          const Sharding& sharding, const DeviceMesh& mesh,
                          int64_t device) {
  if (sharding.replicated())
    return {.row_bytes = BytesOf(dtype) * Product(sizes)};
  const auto [outer, inner] = std::minmax(
      {sharding.splits[kHostAxis].dim, sharding.splits[kDeviceAxis].dim});
  const int64_t stride = BytesOf(dtype) * Product(sizes.subspan(inner + 1));
  const Range range = sharding.RangeOf(inner, sizes[inner], mesh, device);
  ShardLayout layout = {.offset = range.begin * stride,
                        .rows = Product(sizes.first(inner)),
                        .row_bytes = range.size * stride,
                        .pitch = sizes[inner] * stride};
  if (outer == Split::kNone || outer == inner) return layout;

  const Range slices = sharding.RangeOf(outer, sizes[outer], mesh, device);
  const int64_t rows_in_slice = Product(sizes.first(inner).subspan(outer + 1));
  layout.offset += slices.begin * rows_in_slice * layout.pitch;
  layout.rows = slices.size * rows_in_slice;
  layout.planes = Product(sizes.first(outer));
  layout.plane_pitch = sizes[outer] * rows_in_slice * layout.pitch;
  return layout;
}

ShardLayout LayoutOfShard(const proto::Tensor& tensor, const DeviceMesh& mesh,
                          int64_t device) {
  return LayoutOfShard(tensor.dtype(), tensor.sizes(), ShardingOf(tensor), mesh,
                       device);
}

Pieces::Pieces(const proto::Step& collective, const DeviceMesh& mesh,
               int64_t device, int position)
    : members(mesh.Group(device, collective.collective().axes())),
      combines(!collective.collective().has_from()) {
  const proto::Collective& how = collective.collective();
  const proto::Operand &operand = collective.operands(position),
                       &result = collective.results(position);
  const Sharding from = Sharding::Along(
      mesh, how.has_from() ? FromProto(how.from()) : Split(), how.axes());
  const Sharding to = Sharding::Along(
      mesh, how.has_to() ? FromProto(how.to()) : Split(), how.axes());
  for (const int64_t member : members) {
    sent.push_back(
        LayoutOfShard(operand.dtype(), operand.sizes(), to, mesh, member));
    received.push_back(
        LayoutOfShard(result.dtype(), result.sizes(), from, mesh, member));
  }
  // The first member has the largest range of every dimension.
  largest_bytes = BytesOf(operand.dtype());
  for (int dim = 0; dim < operand.sizes_size(); ++dim) {
    const bool is_joined = from.innermost().dim == dim;
    largest_bytes *=
        (is_joined ? from : to)
            .RangeOf(dim, (is_joined ? result : operand).sizes(dim), mesh, 0)
            .size;
  }
}

}  // namespace tarry::runtime
