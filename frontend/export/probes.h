// Recordings of one function at several sizes, and the numbers in which they
// differ.

#ifndef TARRY_FRONTEND_EXPORT_PROBES_H_
#define TARRY_FRONTEND_EXPORT_PROBES_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "frontend/bounds/size_pattern.h"
#include "frontend/export/capture.h"

namespace tarry::frontend {

struct VaryingNumber {
  DType dtype = proto::I64;
  std::vector<int64_t> bits;  // In each recording.
  bool is_size = false;
  std::string line;  // Of the source, where it first appears. May be empty.
};

class Probes {
 public:
  // Stands for the index of a number that is the same in all recordings.
  static constexpr int kFixed = -1;

  // The recordings must outlive the result, and have passed
  // `CompareAtOtherSizes`.
  static absl::StatusOr<Probes> Of(
      std::span<const CapturedGraph* const> recordings);

  const CapturedGraph& first() const { return *recordings_[0]; }
  const std::vector<VaryingNumber>& numbers() const { return numbers_; }
  const std::shared_ptr<SizePattern>& pattern() const { return pattern_; }

  // These give indices into `numbers`, or `kFixed`. A scalar that chooses a
  // stream of random numbers counts as fixed.
  const std::vector<int>& scalars() const { return scalars_; }
  const std::vector<int>& symbols() const { return symbols_; }
  const std::vector<int>& SizesOfArgument(size_t index) const {
    return argument_sizes_[index];
  }
  const std::vector<int>& SizesOfResult(size_t index) const {
    return result_sizes_[index];
  }

 private:
  explicit Probes(std::span<const CapturedGraph* const> recordings)
      : recordings_(recordings.begin(), recordings.end()) {}

  // Adds the number that has `bits(i)` in recording i, unless it is known.
  int Add(DType dtype, absl::FunctionRef<int64_t(size_t)> bits,
          std::string_view line = "");
  std::vector<int> AddSizes(absl::FunctionRef<Type(const Graph&)> type_in,
                            std::string_view line = "");
  void AddNodes(std::span<const Outline> outlines);

  std::vector<const CapturedGraph*> recordings_;
  std::shared_ptr<SizePattern> pattern_;
  std::vector<VaryingNumber> numbers_;
  absl::flat_hash_map<std::pair<DType, std::vector<int64_t>>, int> indices_;
  std::vector<int> scalars_, symbols_;
  std::vector<std::vector<int>> argument_sizes_, result_sizes_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXPORT_PROBES_H_
