// A function for a range of shapes: its recordings, and how the numbers in
// which they differ depend on the dimensions.

#ifndef TARRY_FRONTEND_EXPORT_SHAPE_RANGE_H_
#define TARRY_FRONTEND_EXPORT_SHAPE_RANGE_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/api/export_api.h"
#include "frontend/export/probes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/format/dimensions.h"

namespace tarry::frontend {

class ShapeRange {
 public:
  // Checks that the formulas are well formed, but not that they are true.
  static absl::StatusOr<ShapeRange> Create(Probes probes,
                                           const tarry_shape_range& range);

  // The bounds on the dimensions, for each executable. The last are the maxima.
  const std::vector<runtime::Extents>& buckets() const { return buckets_; }
  // Whether one of the graph's own scalars depends on the dimensions.
  bool Varies(size_t scalar) const {
    return probes_.scalars()[scalar] != Probes::kFixed;
  }

  // The first recording, to be compiled for a bucket.
  Graph GraphFor(const runtime::Extents& bucket) const;
  // Gives the bucket's sizes to the inputs that `function` does not read, and
  // which padding therefore has not seen.
  void PadIgnoredInputs(mlir::func::FuncOp function,
                        const runtime::Extents& bucket) const;

  // Adds the dimensions, the scalars that `Varies` and then those of the
  // symbols, and the sizes of the ports.
  void Describe(proto::Model& model) const;

 private:
  explicit ShapeRange(Probes probes) : probes_(std::move(probes)) {}

  // No value of an integer within the bucket is greater.
  int64_t BoundOf(int number, const runtime::Extents& bucket) const;
  void DescribeSizes(const std::vector<int>& numbers, const Type& type,
                     proto::Port& port) const;

  Probes probes_;
  proto::Model dimensions_;              // Has nothing but its dimensions.
  std::vector<proto::Scalar> formulas_;  // One for each of the numbers.
  std::vector<runtime::Extents> buckets_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXPORT_SHAPE_RANGE_H_
