#include "frontend/bounds/bounds.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <vector>

namespace tarry::frontend {
namespace {

// A padded graph may take this share of the time of the exact one, fused or
// unfused, whichever allows more.
constexpr double kMostOfFused = 1.12, kMostOfUnfused = 0.75;
// What room to grow may cost.
constexpr double kMostForRoom = 1.08;
constexpr int kLeastEarlierServed = 2;

struct Room {
  double factor;
  int64_t least;
};
constexpr std::array<Room, 9> kRooms = {{{4, 512},
                                         {4, 256},
                                         {3, 1},
                                         {2, 64},
                                         {2, 1},
                                         {1.5, 1},
                                         {1.25, 1},
                                         {1.125, 1},
                                         {1.06, 1}}};
// Long bounds are whole vectors, so that rows stay aligned.
constexpr int64_t kVector = 16, kLeastAligned = 8 * kVector;

}  // namespace

BoundsChooser::BoundsChooser(Growth growth, int64_t ops)
    : growth_(std::move(growth)),
      slack_seconds_(50e-6 + 0.2e-6 * static_cast<double>(ops)),
      free_seconds_(3e-6 * static_cast<double>(ops)) {}

bool BoundsChooser::Serve(const SymbolValues& bounds,
                          const SymbolValues& values) const {
  for (const int64_t symbol : growth_.bounded_symbols()) {
    if (values[symbol] < 1 || values[symbol] > bounds[symbol]) return false;
  }
  const Growth::Seconds exact = growth_.At(values);
  return SecondsAt(bounds) <=
         std::max({kMostOfFused * exact.fused, kMostOfUnfused * exact.unfused,
                   free_seconds_}) +
             slack_seconds_;
}

std::optional<SymbolValues> BoundsChooser::Choose(
    const SymbolValues& values, std::span<const SymbolValues> earlier) const {
  SymbolValues largest = values;
  int served = 0;
  for (const SymbolValues& other : std::views::reverse(earlier)) {
    SymbolValues both = largest;
    bool is_similar = true;
    for (const int64_t symbol : growth_.bounded_symbols()) {
      const auto [low, high] = std::minmax(values[symbol], other[symbol]);
      is_similar &= high <= 2 * low + 1;
      both[symbol] = std::max(both[symbol], high);
    }
    if (!is_similar || !Serve(both, values) || !Serve(both, other)) continue;
    largest = std::move(both);
    ++served;
  }
  if (served < kLeastEarlierServed) return std::nullopt;
  const double allowed =
      std::max(kMostForRoom * SecondsAt(largest), free_seconds_) +
      slack_seconds_;
  for (const auto [factor, least] : kRooms) {
    SymbolValues bounds = Grown(largest, factor, least);
    if (SecondsAt(bounds) <= allowed && Serve(bounds, values)) return bounds;
  }
  return largest;
}

// Sizes that are close get one bound. A cache then has the same bound before
// and after it is extended, and so can be extended in place.
SymbolValues BoundsChooser::Grown(SymbolValues sizes, double factor,
                                  int64_t least) const {
  std::vector<int64_t> symbols = growth_.bounded_symbols();
  std::ranges::sort(symbols, std::greater(),
                    [&](int64_t symbol) { return sizes[symbol]; });
  int64_t smallest_close = INT64_MAX, bound = 0;
  for (const int64_t symbol : symbols) {
    if (const int64_t size = sizes[symbol]; size < smallest_close) {
      smallest_close = size - size / 32 - 2;
      bound = std::max(
          least, static_cast<int64_t>(factor * static_cast<double>(size)));
      if (bound >= kLeastAligned) bound = RoundUp(bound, kVector);
    }
    sizes[symbol] = bound;
  }
  return sizes;
}

}  // namespace tarry::frontend
