// Sorting and top-k: see runtime/rows/call.h. A row is radix sorted, unless
// it is very short, or so little of it is kept that selecting is cheaper.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "runtime/rows/call.h"
#include "runtime/rows/host.h"
#include "support/math.h"

namespace tarry::runtime {
namespace {

// Selecting pays if a row has this many elements for each that is kept.
constexpr int64_t kLeastSelectivity = 16;
// Selecting tests this many elements at once against the worst candidate.
constexpr int64_t kBlock = 32;
constexpr int64_t kElementsPerTask = 1 << 12;
// Threads share a row only in parts of this size or more.
constexpr int64_t kLeastPart = 1 << 15;

template <typename Bits, bool kIsFloat>
class Sorter {
 public:
  using Key = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  using Entry = SortEntry<Key>;

  Sorter(const Sort& call, ThreadPool& pool)
      : rows_(call.rows), order_(call.order), pool_(pool) {
    if (rows_.count < pool.threads()) {
      const int64_t least = std::max(kLeastPart, SelectingRoom());
      parts_ = std::clamp<int64_t>(rows_.length / least, 1, pool.threads());
    }
    rows_per_task_ =
        parts_ > 1 ? rows_.count : CeilDiv(kElementsPerTask, rows_.length);
  }

  int64_t WorkspaceBytes() const {
    return pool_.WorkersFor(Tasks()) * EntriesPerWorker() * sizeof(Entry);
  }

  absl::Status operator()(Pointers pointers, std::byte* workspace) const {
    const auto run = [&](int worker, int64_t task) {
      Entry* const scratch =
          reinterpret_cast<Entry*>(workspace) + worker * EntriesPerWorker();
      const int64_t end = std::min(rows_.count, (task + 1) * rows_per_task_);
      for (int64_t row = task * rows_per_task_; row < end; ++row) {
        SortRow(reinterpret_cast<const Bits*>(pointers[0]) + row * rows_.length,
                reinterpret_cast<int64_t*>(pointers[1]) + row * rows_.kept,
                scratch);
      }
      return absl::OkStatus();
    };
    return Tasks() == 1 ? run(0, 0) : pool_.ForEachWithWorker(Tasks(), run);
  }

 private:
  // Ranking takes quadratic time, in vectors that hold fewer of the wide keys.
  static constexpr int kLongestRankedRow = sizeof(Key) == 4 ? 160 : 48;

  int64_t Tasks() const { return CeilDiv(rows_.count, rows_per_task_); }
  bool Selects() const {
    return rows_.length > kLongestRankedRow / 2 &&
           rows_.kept * kLeastSelectivity <= rows_.length;
  }
  int64_t SelectingRoom() const {
    return Selects() ? 2 * rows_.kept + kBlock : 0;
  }
  int64_t EntriesPerWorker() const {
    // Rounded, so that workers share no cache line.
    return RoundUp(Selects() ? parts_ * SelectingRoom() : 2 * rows_.length, 16);
  }

  Key KeyOf(Bits bits) const { return SortKey<kIsFloat, Key>(bits, order_); }

  // Calls `body(part, begin, end)` for each part of a row, in parallel.
  void ForEachPart(const auto& body) const {
    if (parts_ == 1) return body(0, int64_t{0}, rows_.length);
    pool_.Run(parts_, [&](int64_t first, int64_t last) {
      for (int64_t part = first; part < last; ++part) {
        body(part, rows_.length * part / parts_,
             rows_.length * (part + 1) / parts_);
      }
    });
  }

  void SortRow(const Bits* row, int64_t* positions, Entry* scratch) const {
    if (Selects()) return Select(row, positions, scratch);
    if (rows_.length <= kLongestRankedRow) return Rank(row, positions);
    RadixSort(row, positions, scratch);
  }

  // Counts the elements that go before each one, which takes no branch.
  void Rank(const Bits* row, int64_t* positions) const {
    using Signed = std::make_signed_t<Key>;
    constexpr int kLanes = 8;
    using Vector = Signed __attribute__((ext_vector_type(kLanes)));
    constexpr Vector kLane = {0, 1, 2, 3, 4, 5, 6, 7};
    const int length = rows_.length;
    std::array<Signed, kLongestRankedRow> keys;
    std::array<uint8_t, kLongestRankedRow> sorted;
    std::fill_n(&keys[(length - 1) / kLanes * kLanes], kLanes, 0);
    for (int i = 0; i < length; ++i)
      keys[i] = KeyOf(row[i]) ^ std::numeric_limits<Signed>::min();
    for (int first = 0; first < length; first += kLanes) {
      const int end = std::min(length, first + kLanes);
      // A comparison gives -1 where it holds. Ties go to the earlier element.
      Vector own, ranks = first;
      std::memcpy(&own, &keys[first], sizeof(own));
      for (int j = 0; j < first; ++j) ranks += own < keys[j];
      for (int j = first; j < end; ++j)
        ranks -= (keys[j] < own) | ((keys[j] == own) & (j - first < kLane));
      for (int j = end; j < length; ++j) ranks -= keys[j] < own;
      for (int i = first; i < end; ++i) sorted[ranks[i - first]] = i;
    }
    std::copy_n(sorted.begin(), rows_.kept, positions);
  }

  void Select(const Bits* row, int64_t* positions, Entry* scratch) const {
    const int64_t kept = rows_.kept, room = SelectingRoom();
    ForEachPart([&](int64_t part, int64_t begin, int64_t end) {
      SelectFromPart(row, begin, end, scratch + part * room);
    });
    for (int64_t part = 1; part < parts_; ++part)
      std::copy_n(scratch + part * room, kept, scratch + part * kept);
    std::nth_element(scratch, scratch + kept, scratch + parts_ * kept);
    std::sort(scratch, scratch + kept);
    for (int64_t i = 0; i < kept; ++i) positions[i] = scratch[i].position();
  }

  // Leaves the part's best entries at `best`, in no order. An element is a
  // candidate if it beats the worst of those so far. Few do.
  void SelectFromPart(const Bits* row, int64_t begin, int64_t end,
                      Entry* best) const {
    const int64_t kept = rows_.kept;
    int64_t count = 0;
    for (; count < kept; ++count, ++begin)
      best[count] = Entry::Of(KeyOf(row[begin]), begin);
    const auto prune = [&] {
      std::nth_element(best, best + kept - 1, best + count);
      count = kept;
      return best[kept - 1].key();
    };
    for (Key worst = prune(); begin < end; begin += kBlock) {
      const int64_t stop = std::min(end, begin + kBlock);
      if (stop - begin == kBlock && !AnyIsLess(row + begin, worst)) continue;
      for (int64_t i = begin; i < stop; ++i) {
        const Key key = KeyOf(row[i]);
        best[count] = Entry::Of(key, i);
        count += key < worst;
      }
      if (count >= 2 * kept) worst = prune();
    }
    prune();
  }

  bool AnyIsLess(const Bits* block, Key bound) const {
    Key less = 0;
#pragma clang loop vectorize(enable) unroll(disable)
    for (int i = 0; i < kBlock; ++i) less |= KeyOf(block[i]) < bound;
    return less != 0;
  }

  // The least significant digit goes first.
  void RadixSort(const Bits* row, int64_t* positions, Entry* scratch) const {
    Entry *from = scratch, *to = scratch + rows_.length;
    absl::InlinedVector<Key, 1> differences(parts_);
    ForEachPart([&](int64_t part, int64_t begin, int64_t end) {
      const SortOrder order = order_;
      const Key first = KeyOf(row[0]);
      Key difference = 0;
      for (int64_t i = begin; i < end; ++i) {
        const Key key = SortKey<kIsFloat, Key>(row[i], order);
        from[i] = Entry::Of(key, i);
        difference |= key ^ first;
      }
      differences[part] = difference;
    });
    Key varying = 0;
    for (const Key difference : differences) varying |= difference;
    for (int pass = 0; varying != 0; ++pass, varying >>= 8) {
      // A digit that all keys share needs no pass, as in small integers.
      if (varying % kRadix == 0) continue;
      Distribute(from, to, pass);
      std::swap(from, to);
    }
    ForEachPart([&](int64_t, int64_t begin, int64_t end) {
      end = std::min(end, rows_.kept);
      for (int64_t i = begin; i < end; ++i) positions[i] = from[i].position();
    });
  }

  // A stable counting sort by one digit.
  void Distribute(const Entry* from, Entry* to, int pass) const {
    absl::InlinedVector<std::array<uint32_t, kRadix>, 1> places(parts_);
    ForEachPart([&, from, pass](int64_t part, int64_t begin, int64_t end) {
      uint32_t* __restrict const counts = places[part].data();
      for (int64_t i = begin; i < end; ++i) ++counts[DigitOf(from[i], pass)];
    });
    uint32_t next = 0;
    if (parts_ == 1) {
      for (uint32_t& place : places[0]) next += std::exchange(place, next);
    } else {
      for (int digit = 0; digit < kRadix; ++digit) {
        for (auto& part : places) next += std::exchange(part[digit], next);
      }
    }
    ForEachPart([&, from, to, pass](int64_t part, int64_t begin, int64_t end) {
      uint32_t* __restrict const place = places[part].data();
      for (int64_t i = begin; i < end; ++i)
        to[place[DigitOf(from[i], pass)]++] = from[i];
    });
  }

  const Rows rows_;
  const SortOrder order_;
  ThreadPool& pool_;
  int64_t parts_ = 1;  // If more, the threads work on one row at a time.
  int64_t rows_per_task_;
};

template <typename Bits>
Thunk ThunkFor(const Sort& call, ThreadPool& pool) {
  const auto make = [](const auto& sorter) {
    return Thunk{sorter, sorter.WorkspaceBytes()};
  };
  if constexpr (sizeof(Bits) > 1) {
    if (IsFloat(call.rows.dtype)) return make(Sorter<Bits, true>(call, pool));
  }
  return make(Sorter<Bits, false>(call, pool));
}

}  // namespace

absl::StatusOr<Thunk> PrepareSortOnHost(const proto::Step& call,
                                        ThreadPool& pool) {
  ASSIGN_OR_RETURN(const Sort sort, Sort::Of(call));
  switch (BytesOf(sort.rows.dtype)) {
    case 1:
      return ThunkFor<uint8_t>(sort, pool);
    case 2:
      return ThunkFor<uint16_t>(sort, pool);
    case 4:
      return ThunkFor<uint32_t>(sort, pool);
    default:
      return ThunkFor<uint64_t>(sort, pool);
  }
}

}  // namespace tarry::runtime
