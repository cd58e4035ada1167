// When values hold memory, for any sequence of steps that write and read them.

#ifndef TARRY_PASSES_ANALYSIS_LIVENESS_H_
#define TARRY_PASSES_ANALYSIS_LIVENESS_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "llvm/ADT/DenseMap.h"

namespace tarry {

struct LiveRange {
  int64_t bytes = 0;
  // It is live at both of these times, which count from 0, and between them.
  int first = 0;
  int last = 0;
};

struct Peak {
  int time = 0;  // The first at which the most is live.
  double bytes = 0;
};

template <typename Ranges>
Peak PeakOf(Ranges&& ranges) {
  std::vector<double> live(1);
  for (const LiveRange& range : ranges) {
    live.resize(std::max<size_t>(live.size(), range.last + 2));
    live[range.first] += static_cast<double>(range.bytes);
    live[range.last + 1] -= static_cast<double>(range.bytes);
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  const auto most = std::ranges::max_element(live);
  return {static_cast<int>(most - live.begin()), *most};
}

// A `Key` stands for a value. One that is only read, such as an argument,
// counts as no bytes.
template <typename Key>
class Liveness {
 public:
  void Define(Key value, int64_t bytes, int time) {
    LiveRange& range = ranges_[value];
    range = {bytes, time, std::max(range.last, time)};
  }

  void Use(Key value, int time) {
    int& last = ranges_[value].last;
    last = std::max(last, time);
  }

  LiveRange RangeOf(Key value) const { return ranges_.lookup(value); }
  Peak peak() const { return PeakOf(llvm::make_second_range(ranges_)); }

 private:
  llvm::DenseMap<Key, LiveRange> ranges_;
};

}  // namespace tarry

#endif  // TARRY_PASSES_ANALYSIS_LIVENESS_H_
