#include "runtime/cpu/convolution/unfolded.h"

#include <cstddef>
#include <cstdint>

#include "runtime/cpu/convolution/patches.h"
#include "runtime/cpu/library/matmul.h"
#include "runtime/device/contractions.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

constexpr int64_t kSmallImagePixels = 16;

proto::Operand Transposed(proto::Operand operand) {
  operand.mutable_sizes()->SwapElements(1, 2);
  operand.mutable_strides()->SwapElements(1, 2);
  return operand;
}

Matmul MatmulFor(const Convolution& call, const Patches& patches) {
  const int64_t features = call.filter.sizes(0);
  const int64_t rows = call.input.sizes(0) * patches.rows();
  const proto::Operand x =
      DenseOperand(call.dtype(), {{1, rows, patches.columns()}});
  const proto::Operand w =
      DenseOperand(call.dtype(), {{1, features, patches.columns()}});
  const proto::Operand y = DenseOperand(call.dtype(), {{1, rows, features}});
  if (call.kind == Convolution::kInput) return {y, w, x};
  if (call.kind == Convolution::kFilter) return {Transposed(y), x, w};
  return {x, Transposed(w), y};
}

}  // namespace

bool ShouldUnfold(const Convolution& call) {
  const proto::Operand& filter = call.filter;
  const int64_t pixels = Pixels(call.output);
  // The input's gradient is a sum over patches, and in a half type each of its
  // terms would be rounded.
  if (call.kind == Convolution::kInput && call.dtype() != proto::F32) {
    return false;
  }
  return call.groups == 1 &&
         filter.strides(0) == filter.sizes(1) * Pixels(filter) &&
         (pixels <= kSmallImagePixels ||
          pixels * call.output.sizes(0) <= filter.sizes(0));
}

absl::StatusOr<Thunk> PrepareUnfolded(OneDnn& onednn, const Convolution& call) {
  // The columns are in the order of one feature's weights.
  const Patches patches(call, call.filter.strides());
  ASSIGN_OR_RETURN(const Thunk matmul,
                   PlanMatmul(onednn, MatmulFor(call, patches)));
  const int64_t images = call.input.sizes(0);
  const int64_t width = BytesOf(call.dtype());
  const int64_t patch_bytes = RoundUp(images * patches.size() * width, 64);
  const auto run = [=, &pool = onednn.pool(), kind = call.kind](
                       Pointers pointers, std::byte* workspace) {
    std::byte *x = workspace, *w = pointers[1], *y = pointers[2];
    std::byte* rest = workspace + patch_bytes;
    const auto for_each_image = [&](const auto& visit) {
      pool.Run(images, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          visit(pointers[0] + i * patches.image_size() * width,
                x + i * patches.size() * width);
        }
      });
    };
    if (kind == Convolution::kInput) {
      RETURN_IF_ERROR(matmul.run({{y, w, x}}, rest));
      for_each_image([&](void* image, void* matrix) {
        patches.Fold(static_cast<float*>(matrix), static_cast<float*>(image));
      });
      return absl::OkStatus();
    }
    for_each_image([&](void* image, void* matrix) {
      if (width == 2) {
        patches.Unfold(static_cast<uint16_t*>(image),
                       static_cast<uint16_t*>(matrix));
      } else {
        patches.Unfold(static_cast<float*>(image), static_cast<float*>(matrix));
      }
    });
    return kind == Convolution::kFilter ? matmul.run({{y, x, w}}, rest)
                                        : matmul.run({{x, w, y}}, rest);
  };
  return Thunk{run, patch_bytes + matmul.workspace_bytes};
}

}  // namespace tarry::runtime::cpu
