// An image as a matrix with a row for each pixel of a convolution's output. A
// row holds the inputs under that pixel's window.

#ifndef TARRY_RUNTIME_CPU_CONVOLUTION_PATCHES_H_
#define TARRY_RUNTIME_CPU_CONVOLUTION_PATCHES_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/device/contractions.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime::cpu {

// The product of an operand's spatial sizes, from spatial dimension `first` on.
int64_t Pixels(const proto::Operand& operand, int first = 0);

class Patches {
 public:
  // `strides` are dense, and ordered like a filter's, with the matrix's rows in
  // place of the filter's features.
  Patches(const Convolution& call, std::span<const int64_t> strides);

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
  // Consecutive elements of the image, which are `stride_` apart in the matrix.
  // No run covers padding.
  struct Run {
    int64_t input, patch, count;
  };

  void JoinRuns();

  int64_t rows_, columns_, image_size_, stride_;
  std::vector<Run> runs_;
  bool is_padded_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CONVOLUTION_PATCHES_H_
