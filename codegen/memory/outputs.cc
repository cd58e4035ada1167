#include "codegen/memory/outputs.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "support/math.h"

namespace tarry {
namespace {

// These limits keep the planning time linear in the size of the graph.
constexpr int kMostPeaks = 8;
constexpr ptrdiff_t kMostOutputsTried = 128;

using Slots = std::vector<std::optional<OutputSlot>>;

// The time at which the temporaries that have no slot take the most memory.
int PeakTime(std::span<const LiveRange> temporaries, const Slots& slots) {
  std::vector<LiveRange> left;
  for (size_t i = 0; i < temporaries.size(); ++i) {
    if (!slots[i]) left.push_back(temporaries[i]);
  }
  return PeakOf(left).time;
}

template <typename Key>
std::vector<size_t> OrderBy(std::span<const LiveRange> blocks, Key key) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return key(blocks[i]); });
  return order;
}

}  // namespace

Slots PlaceInOutputs(std::span<const LiveRange> temporaries,
                     std::span<const LiveRange> outputs, int64_t alignment) {
  Slots slots(temporaries.size());
  if (temporaries.empty() || outputs.empty()) return slots;
  // The temporaries that die last have the fewest options, so place them first.
  const std::vector<size_t> temporary_order = OrderBy(
      temporaries,
      [](const auto& range) { return std::tuple(-range.last, -range.bytes); });
  const std::vector<size_t> output_order =
      OrderBy(outputs, [](const auto& output) { return output.first; });
  std::vector<int64_t> taken(outputs.size());

  for (int round = 0; round < kMostPeaks; ++round) {
    const int peak = PeakTime(temporaries, slots);
    bool progress = false;
    for (const size_t index : temporary_order) {
      const LiveRange& temporary = temporaries[index];
      if (slots[index] || peak < temporary.first || temporary.last < peak)
        continue;
      const auto first = std::ranges::partition_point(
          output_order,
          [&](size_t i) { return outputs[i].first <= temporary.last; });
      const auto last =
          first + std::min(output_order.end() - first, kMostOutputsTried);
      const auto output = std::find_if(first, last, [&](size_t i) {
        return temporary.bytes <= outputs[i].bytes - taken[i];
      });
      if (output == last) continue;
      slots[index] = {*output, taken[*output]};
      taken[*output] += RoundUp(temporary.bytes, alignment);
      progress = true;
    }
    if (!progress) break;
  }
  return slots;
}

}  // namespace tarry
