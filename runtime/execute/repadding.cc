#include "runtime/execute/repadding.h"

#include <utility>

#include "runtime/device/interop.h"
#include "runtime/execute/invocation.h"
#include "support/status.h"

namespace tarry::runtime {

PaddedLayout::PaddedLayout(DType dtype, std::span<const int64_t> sizes,
                           std::span<const int64_t> padded_sizes) {
  struct Level {
    int64_t count = 1, pitch = 0;
  };
  // The innermost level counts bytes. A dimension joins the level inside it if
  // no padding parts them.
  std::vector<Level> levels = {{BytesOf(dtype), 1}};
  padded_bytes_ = BytesOf(dtype);
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (Level& inner = levels.back();
        inner.count * inner.pitch == padded_bytes_) {
      inner.count *= sizes[dim];
    } else if (sizes[dim] > 1) {
      levels.push_back({sizes[dim], padded_bytes_});
    }
    padded_bytes_ *= padded_sizes[dim];
  }
  constexpr size_t kLevelsOfPart = 3;
  levels.resize(std::max(levels.size(), kLevelsOfPart));
  parts_ = {{.rows = levels[1].count,
             .row_bytes = levels[0].count,
             .pitch = levels[1].pitch,
             .planes = levels[2].count,
             .plane_pitch = levels[2].pitch}};
  for (const Level level : std::span(levels).subspan(kLevelsOfPart)) {
    const size_t inner = parts_.size();
    for (size_t i = inner; i < inner * level.count; ++i) {
      parts_.push_back(parts_[i - inner]);
      parts_.back().offset += level.pitch;
    }
  }
}

absl::Status PaddedLayout::Pad(const std::byte* dense, std::byte* padded,
                               Interop& interop) const {
  // Padding that only follows the elements is all that needs zeroing.
  const int64_t filled =
      parts_.size() == 1 && parts_[0].is_contiguous() ? dense_bytes() : 0;
  if (filled < padded_bytes_)
    RETURN_IF_ERROR(interop.Zero(padded + filled, padded_bytes_ - filled));
  for (const ShardLayout& part : parts_) {
    RETURN_IF_ERROR(interop.Insert(dense, part, padded));
    dense += part.bytes();
  }
  return absl::OkStatus();
}

absl::Status PaddedLayout::Unpad(const std::byte* padded, std::byte* dense,
                                 Interop& interop) const {
  for (const ShardLayout& part : parts_) {
    RETURN_IF_ERROR(interop.Extract(padded, part, dense));
    dense += part.bytes();
  }
  return absl::OkStatus();
}

absl::Status Repadding::CopyTo(std::byte* target, Device& device) const {
  Interop& interop = device.interop();
  const std::byte* const elements = source->buffer.get();
  if (from.is_dense()) return to.Pad(elements, target, interop);
  if (to.is_dense()) return from.Unpad(elements, target, interop);
  ASSIGN_OR_RETURN(const Buffer dense,
                   device.allocator().Allocate(from.dense_bytes()));
  RETURN_IF_ERROR(from.Unpad(elements, dense.get(), interop));
  return to.Pad(dense.get(), target, interop);
}

}  // namespace tarry::runtime
