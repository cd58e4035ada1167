#include "runtime/cpu/unfolded_convolution.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "runtime/cpu/matmul.h"
#include "runtime/matrix.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

using Convolution = proto::Convolution;

constexpr int64_t kSmallImagePixels = 16;

int64_t Pixels(const proto::Operand& operand) {
  return Product(std::span<const int64_t>(operand.sizes()).subspan(2));
}

// A matrix with a row for each output pixel of each image. A row holds the
// inputs under that pixel's window, in the order of one feature's weights.
class Patches {
 public:
  explicit Patches(const Convolution& call)
      : images_(call.input().sizes(0)),
        channels_(call.input().sizes(1)),
        channel_stride_(call.filter().strides(1)),
        image_size_(Pixels(call.input()) * channels_),
        pixels_(Pixels(call.output())),
        columns_(Pixels(call.filter()) * channels_),
        taps_({{0, 0}}) {
    for (int d = 0; d < call.strides_size(); ++d) ExtendTaps(call, d);
  }

  int64_t rows() const { return images_ * pixels_; }
  int64_t columns() const { return columns_; }

  // `Bits` is any type as wide as the elements.
  template <typename Bits>
  void Unfold(ThreadPool& pool, const std::byte* source,
              std::byte* target) const {
    const auto* input = reinterpret_cast<const Bits*>(source);
    auto* patches = reinterpret_cast<Bits*>(target);
    ForEachImage(pool, [&](int64_t input_start, int64_t patch_start) {
      std::fill_n(patches + patch_start, pixels_ * columns_, 0);
      for (const Tap& tap : taps_) {
        const Bits* from = input + input_start + tap.input;
        Bits* to = patches + patch_start + tap.patch;
        for (int64_t c = 0; c < channels_; ++c)
          to[c * channel_stride_] = from[c];
      }
    });
  }

  // The adjoint of `Unfold`.
  void Fold(ThreadPool& pool, const float* patches, float* input) const {
    ForEachImage(pool, [&](int64_t input_start, int64_t patch_start) {
      std::fill_n(input + input_start, image_size_, 0);
      for (const Tap& tap : taps_) {
        const float* from = patches + patch_start + tap.patch;
        float* to = input + input_start + tap.input;
        for (int64_t c = 0; c < channels_; ++c)
          to[c] += from[c * channel_stride_];
      }
    });
  }

 private:
  // Where the first channel of an input pixel lies in its image, and one of the
  // places where it lies in that image's rows. The padding has no taps.
  struct Tap {
    int64_t input;
    int64_t patch;
  };

  void ExtendTaps(const Convolution& call, int d) {
    const auto inner = [&](const proto::Operand& operand) {
      return Product(std::span<const int64_t>(operand.sizes()).subspan(d + 3));
    };
    std::vector<Tap> taps;
    for (const Tap& outer : taps_) {
      for (int64_t y = 0; y < call.output().sizes(d + 2); ++y) {
        for (int64_t w = 0; w < call.filter().sizes(d + 2); ++w) {
          const int64_t x =
              y * call.strides(d) + w * call.dilations(d) - call.padding(d);
          if (x < 0 || x >= call.input().sizes(d + 2)) continue;
          taps.push_back(
              {.input = outer.input + x * inner(call.input()) * channels_,
               .patch = outer.patch + y * inner(call.output()) * columns_ +
                        w * call.filter().strides(d + 2)});
        }
      }
    }
    taps_ = std::move(taps);
  }

  void ForEachImage(ThreadPool& pool, const auto& visit) const {
    pool.Run(images_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        visit(i * image_size_, i * pixels_ * columns_);
      }
    });
  }

  int64_t images_;
  int64_t channels_;
  int64_t channel_stride_;
  int64_t image_size_;
  int64_t pixels_;
  int64_t columns_;
  std::vector<Tap> taps_;
};

proto::Operand Transposed(proto::Operand operand) {
  operand.mutable_sizes()->SwapElements(1, 2);
  operand.mutable_strides()->SwapElements(1, 2);
  return operand;
}

proto::Matmul MatmulFor(const Convolution& call, const Patches& patches) {
  const int64_t features = call.filter().sizes(0);
  const proto::Operand x = DenseMatrix(patches.rows(), patches.columns());
  const proto::Operand w = DenseMatrix(features, patches.columns());
  const proto::Operand y = DenseMatrix(patches.rows(), features);
  const auto product = [&](const proto::Operand& lhs, const proto::Operand& rhs,
                          const proto::Operand& result) {
    proto::Matmul matmul;
    matmul.set_dtype(call.dtype());
    *matmul.mutable_lhs() = lhs;
    *matmul.mutable_rhs() = rhs;
    *matmul.mutable_result() = result;
    return matmul;
  };
  if (call.kind() == Convolution::INPUT) return product(y, w, x);
  if (call.kind() == Convolution::FILTER) return product(Transposed(y), x, w);
  return product(x, Transposed(w), y);
}

}  // namespace

bool ShouldUnfold(const Convolution& call) {
  const proto::Operand& filter = call.filter();
  const int64_t pixels = Pixels(call.output());
  // Folding would round each of its partial sums.
  if (call.kind() == Convolution::INPUT && call.dtype() != proto::F32) {
    return false;
  }
  return call.groups() == 1 &&
         filter.strides(0) == filter.sizes(1) * Pixels(filter) &&
         (pixels <= kSmallImagePixels ||
          pixels * call.output().sizes(0) <= filter.sizes(0));
}

absl::StatusOr<Routine> PrepareUnfolded(OneDnn& onednn,
                                        const Convolution& call) {
  const Patches patches(call);
  ASSIGN_OR_RETURN(const Routine matmul,
                   PrepareMatmul(onednn, MatmulFor(call, patches)));
  const int64_t patch_bytes = RoundUp(
      ElementBytes(call.dtype()) * patches.rows() * patches.columns(), 64);
  const auto unfold = call.dtype() == proto::F32 ? &Patches::Unfold<uint32_t>
                                                 : &Patches::Unfold<uint16_t>;
  const auto run = [=, &pool = onednn.pool(), kind = call.kind()](
                       Pointers pointers, std::byte* workspace) {
    std::byte *x = workspace, *w = pointers[1], *y = pointers[2];
    std::byte* rest = workspace + patch_bytes;
    if (kind == Convolution::INPUT) {
      RETURN_IF_ERROR(matmul.run({{y, w, x}}, rest));
      patches.Fold(pool, reinterpret_cast<float*>(x),
 reinterpret_cast<float*>(pointers[0]));
      return absl::OkStatus();
    }
    (patches.*unfold)(pool, pointers[0], x);
    return kind == Convolution::FILTER ? matmul.run({{y, x, w}}, rest)
                                       : matmul.run({{x, w, y}}, rest);
  };
  return Routine{run, patch_bytes + matmul.workspace_bytes};
}

}  // namespace tarry::runtime::cpu
