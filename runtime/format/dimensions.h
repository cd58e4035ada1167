// The sizes and scalars of a model whose inputs may have a range of shapes.

#ifndef TARRY_RUNTIME_FORMAT_DIMENSIONS_H_
#define TARRY_RUNTIME_FORMAT_DIMENSIONS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/format/model.pb.h"

namespace tarry::runtime {

// The integers from `min` to `max`, both included.
struct Interval {
  int64_t min = 0, max = 0;
};

// A value for each of a model's dimensions.
using Extents = std::vector<int64_t>;

// An interval that holds every value that `expression` takes while each
// dimension lies in its own. Fails if the expression is malformed or overflows.
absl::StatusOr<Interval> Evaluate(const proto::Expression& expression,
                                  std::span<const Interval> dimensions);

// The model's dimensions, up to `bounds` if those are given.
std::vector<Interval> RangesOf(const proto::Model& model,
                               std::span<const int64_t> bounds = {});

// Checks all that the functions below rely on.
absl::Status CheckDimensions(const proto::Model& model);

// Finds the extents from the shapes of the inputs. The error says which size is
// out of range, or disagrees with another.
absl::StatusOr<Extents> ExtentsFor(
    const proto::Model& model,
    std::span<const std::span<const int64_t>> input_sizes);

// The sizes of `tensor`, which `port` names, at these extents.
std::vector<int64_t> SizesAt(const proto::Port& port,
                             const proto::Tensor& tensor,
                             const Extents& extents);

// The bits of the executable's scalars.
std::vector<uint64_t> ScalarsAt(const proto::Model& model,
                                const Extents& extents);

// Such as "[batch, (height + 1) / 2]".
std::string DescribeSizes(const proto::Model& model, const proto::Port& port);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_FORMAT_DIMENSIONS_H_
