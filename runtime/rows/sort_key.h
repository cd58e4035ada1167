// Maps the bits of an element to an unsigned key that sorts as the element
// does. This header is compiled for GPUs too, so it includes nothing.

#ifndef TARRY_RUNTIME_ROWS_SORT_KEY_H_
#define TARRY_RUNTIME_ROWS_SORT_KEY_H_

namespace tarry::runtime {

// Masks of an element's bits.
struct SortOrder {
  unsigned long sign;      // Zero for an unsigned type.
  unsigned long infinity;  // Zero for an integer type.
  unsigned long inverted;  // All of the bits for a descending order, or none.
};

// Both zeros have one key. So have all NaNs, which are greater than infinity.
// A key has no more bits than its element.
template <bool kIsFloat, typename Key>
constexpr Key SortKey(Key bits, const SortOrder& order) {
  const Key sign = order.sign, infinity = order.infinity;
  const Key inverted = order.inverted;
  if (!kIsFloat) return bits ^ sign ^ inverted;
  const Key magnitude = bits & ~sign;
  const Key key = (bits & sign) != 0 ? sign - magnitude : sign + magnitude;
  return (magnitude > infinity ? sign + infinity + 1 : key) ^ inverted;
}

// A key, and the position of its element in the row. No two entries of a row
// are equal, so any way of sorting them is stable.
template <typename Key>
struct SortEntry;

template <>
struct SortEntry<unsigned> {
  static constexpr SortEntry Of(unsigned key, unsigned position) {
    return {static_cast<unsigned long>(key) << 32 | position};
  }
  constexpr unsigned key() const { return bits >> 32; }
  constexpr unsigned position() const { return bits; }
  constexpr bool operator<(SortEntry other) const { return bits < other.bits; }

  unsigned long bits;
};

template <>
struct alignas(16) SortEntry<unsigned long> {
  static constexpr SortEntry Of(unsigned long key, unsigned position) {
    return {key, position};
  }
  constexpr unsigned long key() const { return high; }
  constexpr unsigned position() const { return low; }
  constexpr bool operator<(SortEntry other) const {
    return (high < other.high) | ((high == other.high) & (low < other.low));
  }

  unsigned long high, low;
};

// A radix sort takes one byte of the keys in each pass.
inline constexpr int kRadix = 256;

constexpr unsigned DigitOf(auto entry, int pass) {
  return entry.key() >> 8 * pass & (kRadix - 1);
}

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_ROWS_SORT_KEY_H_
