// The kernels of a scan and of nonzero: see runtime/cuda/library/scan.cc. Each
// warp takes one chunk of a row. The order of the operations depends only on
// the row's length, so every run and every GPU gets the same bits.

#include "runtime/cuda/driver/builtin_device.h"

namespace tarry::runtime::cuda::builtin {
namespace {

// The loads that a thread has in flight.
constexpr int kItems = 8;

// A product as fraction * 2^exponent. A chunk's own product may leave the range
// of a double where no prefix of the row does, as after a zero.
struct alignas(16) Scaled {
  static constexpr Int kBias = 1023;

  static double PowerOfTwo(Int n) {
    return __builtin_bit_cast(double, (n + kBias) << 52);
  }

  Scaled() = default;
  // Leaves zeros, subnormals, infinities and NaNs as they are.
  Scaled(double value, Int scale = 0) : fraction(value), exponent(scale) {
    const Int bits = __builtin_bit_cast(Int, value), biased = bits >> 52 & 2047;
    if (biased == 0 || biased == 2047) return;
    fraction = __builtin_bit_cast(double, bits - ((biased - kBias) << 52));
    exponent += biased - kBias;
  }

  explicit operator double() const {
    const Int n = -Min(-Min(exponent, 2 * kBias), 2 * (kBias - 1));
    return fraction * PowerOfTwo(n / 2) * PowerOfTwo(n - n / 2);
  }

  double fraction;
  Int exponent;
};
static_assert(sizeof(Scaled) <= kScanTotalBytes);

// A chunk, and the warp's walk over it.
struct Chunk {
  explicit Chunk(const ScanArguments& a) : number(ThreadIndex() / kWarp) {
    Int row = number;
    const Int start = PopCoordinate(row, a.chunks) * kScanChunk;
    is_first = start == 0;
    offset = row * a.length + start;
    size = row < a.rows ? Min(kScanChunk, a.length - start) : 0;
  }

  // Calls `visit(i, read(offset + i))` in the order of `i`, with all lanes
  // together. Beyond the chunk's end, `padding` stands for what is read.
  template <typename T>
  void Walk(T padding, const auto& read, const auto& visit) const {
#pragma nounroll
    for (int first = 0; first < size; first += kItems * kWarp) {
      T values[kItems];
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const int i = first + item * kWarp + Lane();
        values[item] = i < size ? read(offset + i) : padding;
      }
#pragma unroll
      for (int item = 0; item < kItems; ++item)
        visit(first + item * kWarp + Lane(), values[item]);
    }
  }

  Int number, offset;
  int size;
  bool is_first;
};

// Calls `body` with a zero of the type in which the rows are stored.
template <typename Total>
void WithElement(const ScanArguments& a, const auto& body) {
  if constexpr (__is_same(Total, Int)) {
    body(Int{});
  } else if (a.of_totals) {
    body(Total{});
  } else if (a.dtype == DType::kF32) {
    body(float{});
  } else {
    body(double{});
  }
}

template <typename T, typename Total>
T Narrow(Total total) {
  if constexpr (__is_same(T, Total)) {
    return total;
  } else {
    return static_cast<double>(total);
  }
}

// Without `a.to`, writes each chunk's total. Otherwise scans each chunk, from
// the scanned total of the chunk before it.
template <typename Total>
void Scan(const ScanArguments& a, Total identity, const auto& combine) {
  const Chunk chunk(a);
  if (chunk.size == 0) return;
  Total* const totals = static_cast<Total*>(a.totals);
  WithElement<Total>(a, [&]<typename T>(T) {
    const auto read = [&](Int i) { return static_cast<const T*>(a.from)[i]; };
    const T padding = Narrow<T>(identity);
    Total total = identity;
    if (a.to == nullptr) {
      chunk.Walk(padding, read, [&](int, T x) { total = combine(total, x); });
      total = ScanWarp(total, combine);
      if (Lane() == kWarp - 1) totals[chunk.number] = total;
      return;
    }
    if (!chunk.is_first) total = totals[chunk.number - 1];
    chunk.Walk(padding, read, [&](int i, T x) {
      const Total running = combine(total, ScanWarp(Total(x), combine));
      if (i < chunk.size)
        static_cast<T*>(a.to)[chunk.offset + i] = Narrow<T>(running);
      total = FromLane(running, kWarp - 1);
    });
  });
}

// The minimum and the maximum keep NaNs.
template <typename T>
void ScanExtremes(const ScanArguments& a, T least, T greatest) {
  const bool is_min = a.combiner == Combiner::kMin;
  Scan(a, is_min ? greatest : least,
       [&](T x, T y) { return (is_min ? x < y : x > y) || x != x ? x : y; });
}

}  // namespace

// Integers wrap around.
KERNEL tarry_scan_integer_add(const ScanArguments a) {
  Scan<Int>(a, 0,
            [](unsigned long x, unsigned long y) -> Int { return x + y; });
}

KERNEL tarry_scan_integer_mul(const ScanArguments a) {
  Scan<Int>(a, 1,
            [](unsigned long x, unsigned long y) -> Int { return x * y; });
}

KERNEL tarry_scan_integer_extreme(const ScanArguments a) {
  ScanExtremes(a, -__LONG_MAX__ - 1, __LONG_MAX__);
}

KERNEL tarry_scan_float_add(const ScanArguments a) {
  Scan(a, 0.0, [](double x, double y) { return x + y; });
}

KERNEL tarry_scan_float_mul(const ScanArguments a) {
  Scan(a, Scaled(1), [](Scaled x, Scaled y) {
    return Scaled(x.fraction * y.fraction, x.exponent + y.exponent);
  });
}

KERNEL tarry_scan_float_extreme(const ScanArguments a) {
  ScanExtremes(a, -__builtin_inf(), __builtin_inf());
}

// Without `a.to`, counts each chunk's true elements. Otherwise writes their
// positions, after those of the chunks before it.
KERNEL tarry_nonzero(const ScanArguments a) {
  const Chunk chunk(a);
  Int* const totals = static_cast<Int*>(a.totals);
  Int* const to = static_cast<Int*>(a.to);
  const bool writes = to != nullptr;
  Int count = writes && chunk.size > 0 && !chunk.is_first
                  ? totals[chunk.number - 1]
                  : 0;
  const auto read = [&](Int i) { return static_cast<const char*>(a.from)[i]; };
  chunk.Walk(char{}, read, [&](int i, char x) {
    const unsigned lanes = Ballot(x != 0);
    const Int place = count + CountBefore(lanes);
    if (writes && x != 0 && place < a.kept) to[place] = chunk.offset + i;
    count += __builtin_popcount(lanes);
  });
  if (!writes) {
    if (chunk.size > 0 && Lane() == 0) totals[chunk.number] = count;
    return;
  }
#pragma nounroll
  for (Int i = totals[a.chunks - 1] + ThreadIndex(); i < a.kept;
       i += GridSize() * BlockSize()) {
    to[i] = a.length;
  }
}

}  // namespace tarry::runtime::cuda::builtin
