// The routines that sort or scan each row of a tensor, as every platform reads
// their calls. A row is the last dimension, and all tensors are dense.

#ifndef TARRY_RUNTIME_ROWS_CALL_H_
#define TARRY_RUNTIME_ROWS_CALL_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/format/executable.pb.h"
#include "runtime/rows/sort_key.h"
#include "support/dtype.h"

namespace tarry::runtime {

// The operand is [..., length], and the result [..., kept].
struct Rows {
  DType dtype;  // Of the operand.
  int64_t count;
  int64_t length;
  int64_t kept;
};

// "sort" gives the i64 positions of the first `kept` elements in a stable
// order, so it is a top-k too. Parameter: the flag `descending`.
struct Sort {
  static absl::StatusOr<Sort> Of(const proto::Step& call);

  Rows rows;
  SortOrder order;
};

// "scan.add", "scan.mul", "scan.min" and "scan.max" are `tarry.scan` for i64,
// f32 and f64. Floats are combined in f64.
struct Scan {
  static absl::StatusOr<Scan> Of(const proto::Step& call);

  Rows rows;
  proto::Collective::Combiner combiner;
};

// Gives the i64 positions of the first `kept` true elements of a vector of
// bools. If there are fewer, `length` stands for the missing ones.
inline constexpr std::string_view kNonzero = "scan.nonzero";
absl::StatusOr<Rows> RowsOfNonzero(const proto::Step& call);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_ROWS_CALL_H_
