#include "frontend/record/segments.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tarry::frontend {
namespace {

// The limits on a segment that are tried, each two thirds of the one before.
constexpr int kMostLimits = 20;

struct Division {
  std::vector<int32_t> checkpoints;
  int64_t checkpoint_bytes = 0;
  int64_t largest_segment_bytes = 0;
};

// Ends each segment where the fewest bytes pass, among the points at which it
// has saved from half of `limit` to all of it. Entry `i` of `saved` and of
// `passing` is for the point before call `i`, and `saved` is a running sum.
Division Divide(std::span<const int64_t> saved,
                std::span<const int64_t> passing,
                std::span<const Lifetime> values, int64_t limit) {
  Division division;
  const size_t count = saved.size() - 1;
  std::vector<size_t> segment_of(count);
  for (size_t begin = 0, end = 0; begin < count; begin = end) {
    const auto size_to = [&](size_t point) {
      return saved[point] - saved[begin];
    };
    end = size_to(count) <= limit ? count : begin + 1;
    for (size_t point = end + 1; point < count; ++point) {
      const bool is_short = 2 * size_to(end) < limit;
      if (size_to(point) > limit && size_to(end) > 0) break;
      if (is_short || passing[point] <= passing[end]) end = point;
    }
    std::fill_n(segment_of.data() + begin, end - begin, begin);
    division.largest_segment_bytes =
        std::max(division.largest_segment_bytes, size_to(end));
  }
  for (int32_t i = 0; i < std::ssize(values); ++i) {
    const auto& [first, last, bytes] = values[i];
    if (segment_of[first] == segment_of[last]) continue;
    division.checkpoints.push_back(i);
    division.checkpoint_bytes += bytes;
  }
  return division;
}

}  // namespace

std::vector<int32_t> ChooseCheckpoints(std::span<const int64_t> saved_bytes,
                                       std::span<const Lifetime> values,
                                       double repeats) {
  std::vector<int64_t> saved(saved_bytes.size() + 1), passing(saved.size());
  std::partial_sum(saved_bytes.begin(), saved_bytes.end(), saved.begin() + 1);
  for (const auto& [first, last, bytes] : values) {
    passing[first + 1] += bytes;
    passing[last + 1] -= bytes;
  }
  std::partial_sum(passing.begin(), passing.end(), passing.begin());

  const auto peak_of = [&](const Division& division) {
    return repeats * static_cast<double>(division.checkpoint_bytes) +
           static_cast<double>(division.largest_segment_bytes);
  };
  Division best = {.largest_segment_bytes = saved.back()};
  int64_t limit = saved.back();
  for (int i = 0; i < kMostLimits && (limit = limit / 3 * 2) > 0; ++i) {
    Division division = Divide(saved, passing, values, limit);
    if (peak_of(division) < peak_of(best)) best = std::move(division);
  }
  return std::move(best.checkpoints);
}

}  // namespace tarry::frontend
