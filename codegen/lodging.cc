#include "codegen/lodging.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "support/math.h"

namespace tarry {
namespace {

// Both keep the time linear in the size of the graph.
constexpr int kMostPeaks = 8;
constexpr ptrdiff_t kMostHostsTried = 128;

using Lodgings = std::vector<std::optional<Lodging>>;

// When the guests that have no lodging hold the most.
int PeakOf(std::span<const ArenaBlock> guests, const Lodgings& lodgings) {
  const int end = std::ranges::max(guests, {}, &ArenaBlock::last).last + 1;
  std::vector<double> held(end + 1);
  for (size_t i = 0; i < guests.size(); ++i) {
    if (lodgings[i]) continue;
    held[guests[i].first] += static_cast<double>(guests[i].bytes);
    held[guests[i].last + 1] -= static_cast<double>(guests[i].bytes);
  }
  std::partial_sum(held.begin(), held.end(), held.begin());
  return static_cast<int>(std::ranges::max_element(held) - held.begin());
}

template <typename Key>
std::vector<size_t> OrderBy(std::span<const ArenaBlock> blocks, Key key) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return key(blocks[i]); });
  return order;
}

}  // namespace

Lodgings Lodge(std::span<const ArenaBlock> guests,
               std::span<const ArenaBlock> hosts, int64_t alignment) {
  Lodgings lodgings(guests.size());
  if (guests.empty() || hosts.empty()) return lodgings;
  // The guests that stay longest have the least choice, and choose first.
  const std::vector<size_t> guest_order = OrderBy(
      guests, [](const auto& g) { return std::tuple(-g.last, -g.bytes); });
  const std::vector<size_t> host_order =
      OrderBy(hosts, [](const auto& host) { return host.first; });
  std::vector<int64_t> taken(hosts.size());

  for (int round = 0; round < kMostPeaks; ++round) {
    const int peak = PeakOf(guests, lodgings);
    bool progress = false;
    for (const size_t index : guest_order) {
      const ArenaBlock& guest = guests[index];
      if (lodgings[index] || peak < guest.first || guest.last < peak) continue;
      const auto first = std::ranges::partition_point(
          host_order, [&](size_t i) { return hosts[i].first <= guest.last; });
      const auto last =
          first + std::min(host_order.end() - first, kMostHostsTried);
      const auto host = std::find_if(first, last, [&](size_t i) {
        return guest.bytes <= hosts[i].bytes - taken[i];
      });
      if (host == last) continue;
      lodgings[index] = {*host, taken[*host]};
      taken[*host] += RoundUp(guest.bytes, alignment);
      progress = true;
    }
    if (!progress) break;
  }
  return lodgings;
}

}  // namespace tarry
