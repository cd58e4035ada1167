// Parses and validates the matmul and convolution calls of support/routines.h.

#ifndef TARRY_RUNTIME_DEVICE_CONTRACTIONS_H_
#define TARRY_RUNTIME_DEVICE_CONTRACTIONS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/device/thunk.h"
#include "runtime/format/executable.pb.h"
#include "support/epilogue.h"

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

// The epilogue of a call, as support/epilogue.h defines it.
struct EpilogueOperands {
  // The call has two operands before these, and one result with `columns`.
  static absl::StatusOr<EpilogueOperands> Parse(const proto::Step& call,
                                                int64_t columns);

  int count() const { return (bias ? 1 : 0) + (addend ? 1 : 0) + arguments; }
  bool empty() const {
    return count() == 0 && activation.kind == Activation::kNone;
  }

  std::optional<proto::Operand> bias, addend;
  int arguments = 0;  // The number of 0-d operands.
  Activation activation;
};

// Each matrix has a batch dimension. The pointers of its thunk are the left and
// right operands, those of the epilogue, and the result.
struct Matmul {
  static absl::StatusOr<Matmul> Parse(const proto::Step& call);

  DType dtype() const { return lhs.dtype(); }

  proto::Operand lhs, rhs, result;
  EpilogueOperands epilogue;
  // If so, `rhs` has its logical sizes, and only its batch stride counts.
  bool packed = false;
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
