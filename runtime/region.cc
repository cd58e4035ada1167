#include "runtime/region.h"

#include <algorithm>
#include <cstring>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "support/math.h"

namespace tarry::runtime {

int64_t ElementBytes(proto::DType dtype) {
  switch (dtype) {
    case proto::I16:
    case proto::F16:
    case proto::BF16:
      return 2;
    case proto::I32:
    case proto::F32:
      return 4;
    case proto::I64:
    case proto::F64:
      return 8;
    default:
      return 1;
  }
}

absl::StatusOr<int64_t> DenseBytes(proto::DType dtype,
                                   std::span<const int64_t> sizes) {
  if (!proto::DType_IsValid(dtype)) {
    return absl::InvalidArgumentError(absl::StrCat("unknown dtype ", dtype));
  }
  int64_t bytes = absl::c_contains(sizes, 0) ? 0 : ElementBytes(dtype);
  for (int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "no tensor can have the sizes [", absl::StrJoin(sizes, ", "), "]"));
    }
  }
  return bytes;
}

Placement PlacementOf(const proto::Tensor& tensor) {
  if (tensor.split_dim() == Placement::kWhole) return {};
  return {.dim = tensor.split_dim(), .unit = tensor.split_unit()};
}

Range LocalDevices(const proto::Target& target) {
  return ShardRange(target.device_count(), 1, target.process_index(),
                    std::max(target.process_count(), 1));
}

void Region::Extract(const std::byte* whole, std::byte* shard) const {
  for (int64_t row = 0; row < rows && row_bytes > 0; ++row) {
    std::memcpy(shard + row * row_bytes, whole + offset + row * pitch,
                row_bytes);
  }
}

void Region::Insert(const std::byte* shard, std::byte* whole) const {
  for (int64_t row = 0; row < rows && row_bytes > 0; ++row) {
    std::memcpy(whole + offset + row * pitch, shard + row * row_bytes,
                row_bytes);
  }
}

Region ShardRegion(proto::DType dtype, std::span<const int64_t> sizes,
                   Placement placement, int device, int device_count) {
  if (placement.whole()) {
    return {.row_bytes = ElementBytes(dtype) * Product(sizes)};
  }
  const int64_t size = sizes[placement.dim];
  const int64_t stride =
      ElementBytes(dtype) * Product(sizes.subspan(placement.dim + 1));
  const Range range = ShardRange(size, placement.unit, device, device_count);
  return {.offset = range.begin * stride,
          .rows = Product(sizes.first(placement.dim)),
          .row_bytes = range.size * stride,
          .pitch = size * stride};
}

Region ShardRegion(const proto::Tensor& tensor, int device, int device_count) {
  return ShardRegion(tensor.dtype(), tensor.sizes(), PlacementOf(tensor),
                     device, device_count);
}

}  // namespace tarry::runtime
