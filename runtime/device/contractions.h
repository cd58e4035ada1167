// Parses and validates the matmul and convolution calls of support/routines.h.

#ifndef TARRY_RUNTIME_DEVICE_CONTRACTIONS_H_
#define TARRY_RUNTIME_DEVICE_CONTRACTIONS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/device/thunk.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

struct Matrix {
  // The stride of a dimension of size 1 means nothing, and is not trusted.
  explicit Matrix(const proto::Operand& operand)
      : batch(operand.sizes(0)),
        rows(operand.sizes(1)),
        columns(operand.sizes(2)),
        batch_stride(batch == 1 ? 0 : operand.strides(0)),
        transposed(columns > 1 && operand.strides(2) != 1) {
    if (transposed) {
      leading = operand.strides(2);
    } else {
      leading = rows == 1 ? columns : operand.strides(1);
    }
  }

  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t batch_stride;
  bool transposed;  // Column-major.
  int64_t leading;  // The stride that is not 1.
};

// Each matrix has a batch dimension. The pointers of its thunk are the left and
// right operands, any bias, and the result.
struct Matmul {
  static absl::StatusOr<Matmul> Parse(const proto::Step& call);

  DType dtype() const { return lhs.dtype(); }
  bool adds_matrix() const { return bias && bias->sizes_size() == 2; }

  proto::Operand lhs, rhs, result;
  std::optional<proto::Operand> bias;  // A row, or a matrix like the result.
  bool allow_tf32 = false;
  bool tunable = false;
};

// The pointers of its thunk are the input, the filter and the output, whichever
// of them is computed.
struct Convolution {
  enum Kind : uint8_t { kOutput, kInput, kFilter };

  static absl::StatusOr<Convolution> Parse(const proto::Step& call);
  // Adapts a thunk with that pointer order to the call's operand order.
  Thunk InCallOrder(Thunk thunk) const;

  DType dtype() const { return input.dtype(); }
  int spatial_rank() const { return static_cast<int>(strides.size()); }

  Kind kind = kOutput;
  proto::Operand input, filter, output;
  std::vector<int64_t> strides, padding, dilations;
  int64_t groups = 1;
  bool allow_tf32 = false;
  bool tunable = false;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_CONTRACTIONS_H_
