// An image as a matrix with a row for each pixel of a convolution's output. A
// row holds the inputs under that pixel's window.

#ifndef TARRY_RUNTIME_CPU_PATCHES_H_
#define TARRY_RUNTIME_CPU_PATCHES_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/executable.pb.h"

namespace tarry::runtime::cpu {

// The product of an operand's spatial sizes.
int64_t Pixels(const proto::Operand& operand);

class Patches {
 public:
  // `strides` lay the matrix out as a filter's would, with the rows in the
  // place of its features. They leave no gaps.
  Patches(const proto::Convolution& call, std::span<const int64_t> strides);

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t size() const { return rows_ * columns_; }
  int64_t image_size() const { return image_size_; }

  // `Bits` is any type as wide as the elements.
  template <typename Bits>
  void Unfold(const Bits* image, Bits* patches) const {
    if (is_padded_) std::fill_n(patches, size(), 0);
    for (const auto [input, patch, count] : runs_) {
      if (stride_ == 1) {
        std::copy_n(image + input, count, patches + patch);
        continue;
      }
      for (int64_t i = 0; i < count; ++i) {
        patches[patch + i * stride_] = image[input + i];
      }
    }
  }

  // The adjoint of `Unfold`.
  void Fold(const float* patches, float* image) const;

 private:
  // Neighbours in the image, which lie `stride_` apart in the matrix. The
  // padding has none.
  struct Run {
    int64_t input, patch, count;
  };

  void JoinRuns();

  int64_t rows_, columns_, image_size_, stride_;
  std::vector<Run> runs_;
  bool is_padded_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_PATCHES_H_
