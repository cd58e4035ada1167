// Long scans, and nonzero: see runtime/rows/call.h. A row is cut into chunks.
// One parallel pass finds the total of each, and a second scans each from the
// total of those before it. The chunks do not depend on the number of threads,
// so neither do the results' bits.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <type_traits>

#include "runtime/rows/call.h"
#include "runtime/rows/host.h"
#include "support/math.h"

namespace tarry::runtime {
namespace {

constexpr int64_t kChunk = 1 << 16;

using Combiner = proto::Collective::Combiner;

template <Combiner kCombiner, typename T>
T Combine(T a, T b) {
  // Integers wrap around.
  using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (kCombiner == proto::Collective::ADD) return Ring(a) + Ring(b);
  if (kCombiner == proto::Collective::MUL) return Ring(a) * Ring(b);
  const bool keeps = kCombiner == proto::Collective::MIN ? a < b : a > b;
  return keeps || std::isnan(a) ? a : b;
}

template <Combiner kCombiner, typename T>
constexpr T Identity() {
  using Limits = std::numeric_limits<T>;
  if (kCombiner == proto::Collective::ADD) return 0;
  if (kCombiner == proto::Collective::MUL) return 1;
  if (kCombiner == proto::Collective::MIN)
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return Limits::has_infinity ? -Limits::infinity() : Limits::min();
}

// For sums only the rounding depends on the order, so several run at once.
template <Combiner kCombiner, typename Total, typename T>
Total Reduce(const T* chunk) {
  constexpr int kLanes = kCombiner == proto::Collective::ADD ? 8 : 1;
  std::array<Total, kLanes> totals;
  totals.fill(Identity<kCombiner, Total>());
  for (int64_t i = 0; i < kChunk; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane)
      totals[lane] = Combine<kCombiner, Total>(totals[lane], chunk[i + lane]);
  }
  return std::accumulate(totals.begin() + 1, totals.end(), totals[0],
                         Combine<kCombiner, Total>);
}

// Small work stays on one thread.
int ThreadsFor(const Rows& rows) {
  return std::min<int64_t>(CeilDiv(rows.count * rows.length, kChunk / 4),
                           std::numeric_limits<int>::max());
}

template <Combiner kCombiner, typename T>
Thunk ScanThunk(const Rows& rows, ThreadPool& pool) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  // A chunk's own product may overflow where no prefix of the row does.
  const bool splits =
      std::is_integral_v<T> || kCombiner != proto::Collective::MUL;
  const int64_t chunks = splits ? CeilDiv(rows.length, kChunk) : 1;
  const int64_t tasks = rows.count * chunks;
  const auto run = [=, &pool](Pointers pointers, std::byte* workspace) {
    const auto* const from = reinterpret_cast<const T*>(pointers[0]);
    auto* const to = reinterpret_cast<T*>(pointers[1]);
    auto* const totals = reinterpret_cast<Total*>(workspace);
    const auto start_of = [&](int64_t task) {
      return task / chunks * rows.length + task % chunks * kChunk;
    };
    if (chunks > 1) {
      pool.Run(tasks, [&](int64_t first, int64_t last) {
        for (int64_t task = first; task < last; ++task) {
          if ((task + 1) % chunks == 0) continue;
          totals[task] = Reduce<kCombiner, Total>(from + start_of(task));
        }
      });
      for (Total* row = totals; row < totals + tasks; row += chunks)
        std::partial_sum(row, row + chunks - 1, row, Combine<kCombiner, Total>);
    }
    const auto scan = [&](int64_t first, int64_t last) {
      for (int64_t task = first; task < last; ++task) {
        Total total = task % chunks == 0 ? Identity<kCombiner, Total>()
                                         : totals[task - 1];
        for (int64_t i = start_of(task), end = start_of(task + 1); i < end; ++i)
          to[i] = total = Combine<kCombiner, Total>(total, from[i]);
      }
    };
    pool.Run(tasks, scan, ThreadsFor(rows));
    return absl::OkStatus();
  };
  return {run, chunks > 1 ? tasks * int64_t{sizeof(Total)} : 0};
}

template <typename T>
Thunk ScanThunk(const Scan& call, ThreadPool& pool) {
  switch (call.combiner) {
    case proto::Collective::ADD:
      return ScanThunk<proto::Collective::ADD, T>(call.rows, pool);
    case proto::Collective::MUL:
      return ScanThunk<proto::Collective::MUL, T>(call.rows, pool);
    case proto::Collective::MIN:
      return ScanThunk<proto::Collective::MIN, T>(call.rows, pool);
    default:
      return ScanThunk<proto::Collective::MAX, T>(call.rows, pool);
  }
}

// Fills [to, full) with the positions of the true elements of [i, end), of
// which there are enough. A false element's position is written too, and then
// overwritten, which saves a branch.
void WritePositions(const uint8_t* mask, int64_t i, int64_t end, int64_t* to,
                    const int64_t* full) {
  const auto visit = [&](int64_t position) {
    *to = position;
    to += mask[position] != 0;
  };
  for (uint64_t word = 0; end - i >= 8 && full - to >= 8; i += 8) {
    std::memcpy(&word, mask + i, sizeof(word));
    if (word == 0) continue;
    for (int byte = 0; byte < 8; ++byte) visit(i + byte);
  }
  while (to < full) visit(i++);
}

Thunk NonzeroThunk(const Rows& rows, ThreadPool& pool) {
  const int64_t chunks = CeilDiv(rows.length, kChunk);
  const auto run = [=, &pool](Pointers pointers, std::byte* workspace) {
    const auto* const mask = reinterpret_cast<const uint8_t*>(pointers[0]);
    auto* const positions = reinterpret_cast<int64_t*>(pointers[1]);
    auto* const starts = reinterpret_cast<int64_t*>(workspace);
    const auto for_each_chunk = [&](const auto& body) {
      pool.Run(chunks, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i)
          body(i, i * kChunk, std::min(rows.length, (i + 1) * kChunk));
      });
    };
    for_each_chunk([&](int64_t chunk, int64_t begin, int64_t end) {
      int32_t count = 0;
      for (int64_t i = begin; i < end; ++i) count += mask[i] != 0;
      starts[chunk + 1] = count;
    });
    starts[0] = 0;
    for (int64_t i = 1; i <= chunks; ++i)
      starts[i] = std::min(rows.kept, starts[i - 1] + starts[i]);
    for_each_chunk([&](int64_t chunk, int64_t begin, int64_t end) {
      WritePositions(mask, begin, end, positions + starts[chunk],
                     positions + starts[chunk + 1]);
    });
    std::fill(positions + starts[chunks], positions + rows.kept, rows.length);
    return absl::OkStatus();
  };
  return {run, (chunks + 1) * int64_t{sizeof(int64_t)}};
}

}  // namespace

absl::StatusOr<Thunk> PrepareScanOnHost(const proto::Step& call,
                                        ThreadPool& pool) {
  if (call.call().routine() == kNonzero) {
    ASSIGN_OR_RETURN(const Rows rows, RowsOfNonzero(call));
    return NonzeroThunk(rows, pool);
  }
  ASSIGN_OR_RETURN(const Scan scan, Scan::Of(call));
  if (scan.rows.dtype == proto::I64) return ScanThunk<int64_t>(scan, pool);
  if (scan.rows.dtype == proto::F32) return ScanThunk<float>(scan, pool);
  return ScanThunk<double>(scan, pool);
}

}  // namespace tarry::runtime
