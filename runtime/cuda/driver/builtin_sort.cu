// The kernels of a sort: see runtime/cuda/library/sort.cc. Each comes for keys
// of 32 and of 64 bits. No block waits for another.

#include "runtime/cuda/driver/builtin_device.h"

// The launch gives its size.
extern "C" {
alignas(16) extern __attribute__((address_space(3))) char tarry_shared[];
}

namespace tarry::runtime::cuda::builtin {
namespace {

template <typename T>
T* Shared() {
  return reinterpret_cast<T*>((char*)tarry_shared);
}

constexpr auto kAdd = [](unsigned a, unsigned b) { return a + b; };

// It goes after every entry of a row.
template <typename Key>
SortEntry<Key> Padding() {
  return SortEntry<Key>::Of(~Key{0}, ~0U);
}

// Calls `body` with a function that gives the entry at a row and a position.
template <typename Key>
void WithReader(const SortArguments& a, const auto& body) {
  using Entry = SortEntry<Key>;
  const auto of_elements = [&]<typename Bits>(Bits) {
    body([&](Int row, Int i) {
      const Key bits = static_cast<const Bits*>(a.from)[row * a.length + i];
      return Entry::Of(a.order.infinity != 0 ? SortKey<true>(bits, a.order)
                                             : SortKey<false>(bits, a.order),
                       i);
    });
  };
  if (a.element_bytes == 0) {
    body([&](Int row, Int i) {
      return static_cast<const Entry*>(a.from)[row * a.length + i];
    });
  } else if (sizeof(Key) == 8 || a.element_bytes == 4) {
    of_elements(Key{});
  } else if (a.element_bytes == 2) {
    of_elements(static_cast<unsigned short>(0));
  } else {
    of_elements(static_cast<unsigned char>(0));
  }
}

template <typename Key>
void Write(const SortArguments& a, Int index, SortEntry<Key> entry) {
  if (a.writes_positions) {
    static_cast<Int*>(a.to)[index] = entry.position();
  } else {
    static_cast<SortEntry<Key>*>(a.to)[index] = entry;
  }
}

//===----------------------------------------------------------------------===//
// Bitonic sort
//===----------------------------------------------------------------------===//

// Compares `pairs` pairs, each of which `place(pair, low, high)` locates.
template <typename Entry>
void Exchange(Entry* tile, int pairs, const auto& place) {
#pragma nounroll
  for (int pair = Thread(); pair < pairs; pair += BlockSize()) {
    int low, high;
    place(pair, low, high);
    const Entry a = tile[low], b = tile[high];
    if (b < a) tile[low] = b, tile[high] = a;
  }
  SynchronizeBlock();
}

// Merges sorted runs in pairs, until each segment starts with one run. Once the
// runs are as long as what is kept, a merge drops its worse half.
template <typename Entry>
void MergeRuns(Entry* tile, const SortArguments& a) {
#pragma nounroll
  for (int span = 1; span <= a.log_segment; ++span) {
    const int groups = 1 << (a.log_tile - span);
    const int run = Min(span - 1, a.log_kept), merged = Min(span, a.log_kept);
    // Against the reversed second run, the first gets the better half of both.
    Exchange(tile, groups << run, [&](int pair, int& low, int& high) {
      const int start = pair >> run << span, i = pair & ((1 << run) - 1);
      low = start + i;
      high = start + (1 << (span - 1)) + (1 << run) - 1 - i;
    });
#pragma nounroll
    for (int distance = (1 << run) / 2; distance > 0; distance /= 2) {
      const int half = merged - 1;
      Exchange(tile, groups << half, [&](int pair, int& low, int& high) {
        const int i = pair & ((1 << half) - 1);
        low = (pair >> half << span) + 2 * i - (i & (distance - 1));
        high = low + distance;
      });
    }
  }
}

template <typename Key>
void SortSegments(const SortArguments& a) {
  SortEntry<Key>* const tile = Shared<SortEntry<Key>>();
  const Int first = Block() << (a.log_tile - a.log_segment);
  const int segments =
      Min(1 << (a.log_tile - a.log_segment), a.rows * a.tiles - first);
  // A tile holds either whole rows, or one segment of a row.
  Int first_row = first;
  const Int start = PopCoordinate(first_row, a.tiles) << a.log_segment;
  WithReader<Key>(a, [&](const auto& read) {
#pragma unroll 4
    for (int i = Thread(); i < 1 << a.log_tile; i += BlockSize()) {
      const int segment = i >> a.log_segment;
      const Int position = start + (i & ((1 << a.log_segment) - 1));
      tile[i] = segment < segments && position < a.length
                    ? read(first_row + segment, position)
                    : Padding<Key>();
    }
  });
  SynchronizeBlock();
  MergeRuns(tile, a);
#pragma nounroll
  for (int i = Thread(); i < segments << a.log_kept; i += BlockSize()) {
    const int segment = i >> a.log_kept, rank = i & ((1 << a.log_kept) - 1);
    if (rank >= a.kept) continue;
    Write(a, (first + segment) * a.kept + rank,
          tile[(segment << a.log_segment) + rank]);
  }
}

//===----------------------------------------------------------------------===//
// Radix sort. A block has a thread for each digit, and takes one tile.
//===----------------------------------------------------------------------===//

constexpr int kWarps = kRadix / kWarp;

// How often a digit of a row occurs in each tile.
unsigned* CountsOf(const SortArguments& a, Int row_and_digit) {
  return static_cast<unsigned*>(a.totals) + row_and_digit * (a.tiles + 1);
}

// The first pass also writes the entries of the elements, to `a.to`.
template <typename Key>
void CountDigits(const SortArguments& a) {
  unsigned* const counts = Shared<unsigned>();
  Int row = Block();
  const Int tile = PopCoordinate(row, a.tiles), start = tile << a.log_tile;
  const int size = Min(1 << a.log_tile, a.length - start);
  counts[Thread()] = 0;
  SynchronizeBlock();
  WithReader<Key>(a, [&](const auto& read) {
#pragma unroll 4
    for (int i = Thread(); i < size; i += kRadix) {
      const SortEntry<Key> entry = read(row, start + i);
      if (a.element_bytes != 0)
        static_cast<SortEntry<Key>*>(a.to)[row * a.length + start + i] = entry;
      __nvvm_atom_add_gen_i(
          reinterpret_cast<int*>(counts) + DigitOf(entry, a.pass), 1);
    }
  });
  SynchronizeBlock();
  CountsOf(a, row * kRadix + Thread())[tile] = counts[Thread()];
}

// The sum of `value` over the threads before this one.
unsigned SumBefore(unsigned value, unsigned (&totals)[kWarps]) {
  unsigned sum = ScanWarp(value, kAdd);
  if (Lane() == kWarp - 1) totals[Thread() / kWarp] = sum;
  SynchronizeBlock();
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp)
    sum += warp < Thread() / kWarp ? totals[warp] : 0;
  return sum - value;
}

// The lanes that hold the same digit as this one.
unsigned Peers(unsigned digit) {
  unsigned peers = kWholeWarp;
#pragma unroll
  for (unsigned bit = 1; bit < kRadix; bit *= 2) {
    const unsigned set = Ballot((digit & bit) != 0);
    peers &= (digit & bit) != 0 ? set : ~set;
  }
  return peers;
}

// Sorts a tile by one digit in shared memory, so that each digit's entries are
// then written side by side.
template <typename Key>
void Distribute(const SortArguments& a) {
  using Entry = SortEntry<Key>;
  constexpr int kItems = kSortTileBytes / sizeof(Entry) / kRadix;
  struct Memory {
    Entry sorted[kItems * kRadix];
    unsigned places[kWarps][kRadix];  // In `sorted`, of a warp's entries.
    unsigned shifts[kRadix];          // From `sorted` to the row.
    unsigned totals[2][kWarps];
  };
  static_assert(sizeof(Memory) <= kDistributeSharedBytes);
  Memory& shared = *Shared<Memory>();
  Int row = Block();
  const Int tile = PopCoordinate(row, a.tiles), start = tile << a.log_tile;
  const int size = Min(kItems * kRadix, a.length - start);
  const Entry* const from =
      static_cast<const Entry*>(a.from) + row * a.length + start;

  // A warp ranks a run of the tile, in order.
  const int warp = Thread() / kWarp;
  unsigned* const places = shared.places[warp];
  Entry entries[kItems];
  unsigned ranks[kItems];
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    const int i = (warp * kItems + item) * kWarp + Lane();
    entries[item] = i < size ? from[i] : Padding<Key>();
  }
#pragma unroll
  for (int i = 0; i < kRadix; i += kWarp) places[i + Lane()] = 0;
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    const unsigned digit = DigitOf(entries[item], a.pass), peers = Peers(digit);
    SynchronizeWarp();
    ranks[item] = places[digit] + CountBefore(peers);
    SynchronizeWarp();
    if (peers >> Lane() == 1) places[digit] = ranks[item] + 1;
  }
  SynchronizeBlock();

  const int digit = Thread();
  const unsigned* const counts = CountsOf(a, row * kRadix + digit);
  const unsigned in_row =
      SumBefore(counts[a.tiles], shared.totals[0]) + counts[tile];
  unsigned count = 0;
#pragma unroll
  for (auto& own : shared.places) count += own[digit];
  unsigned in_tile = SumBefore(count, shared.totals[1]);
  shared.shifts[digit] = in_row - in_tile;
#pragma unroll
  for (auto& own : shared.places) {
    const unsigned own_count = own[digit];
    own[digit] = in_tile;
    in_tile += own_count;
  }
  SynchronizeBlock();

#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    shared.sorted[places[DigitOf(entries[item], a.pass)] + ranks[item]] =
        entries[item];
  }
  SynchronizeBlock();
#pragma unroll 4
  for (unsigned i = Thread(); i < size; i += kRadix) {
    const Entry entry = shared.sorted[i];
    const unsigned place = shared.shifts[DigitOf(entry, a.pass)] + i;
    if (place < a.kept) Write(a, row * a.kept + place, entry);
  }
}

}  // namespace

// A warp takes one digit of one row. It replaces each tile's count with the sum
// of those before it, and appends the total.
KERNEL tarry_sum_counts(const SortArguments a) {
  unsigned* const counts = CountsOf(a, ThreadIndex() / kWarp);
  unsigned total = 0;
#pragma nounroll
  for (Int first = 0; first <= a.tiles; first += kWarp) {
    const Int tile = first + Lane();
    const unsigned count = tile < a.tiles ? counts[tile] : 0;
    const unsigned sum = total + ScanWarp(count, kAdd);
    if (tile <= a.tiles) counts[tile] = sum - count;
    total = FromLane(sum, kWarp - 1);
  }
}

#define FOR_BOTH_KEYS(name, function)                               \
  KERNEL name##32(const SortArguments a) { function<unsigned>(a); } \
  KERNEL name##64(const SortArguments a) { function<unsigned long>(a); }

FOR_BOTH_KEYS(tarry_sort_segments, SortSegments)
FOR_BOTH_KEYS(tarry_count_digits, CountDigits)
FOR_BOTH_KEYS(tarry_distribute, Distribute)

}  // namespace tarry::runtime::cuda::builtin
