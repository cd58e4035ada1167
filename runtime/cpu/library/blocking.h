// How a matmul is cut into tasks, for blocked_matmul.h.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_BLOCKING_H_
#define TARRY_RUNTIME_CPU_LIBRARY_BLOCKING_H_

#include <algorithm>
#include <cstdint>

#include "runtime/device/contractions.h"
#include "support/math.h"

namespace tarry::runtime::cpu {

// A dimension in about equal parts, which start at multiples of `unit`.
struct Division {
  int64_t units() const { return CeilDiv(size, unit); }
  int64_t longest() const {
    return std::min(CeilDiv(units(), parts) * unit, size);
  }
  int64_t Start(int64_t part) const {
    return std::min(units() * part / parts * unit, size);
  }
  Division Into(int64_t count) const {
    return {size, unit, std::clamp<int64_t>(count, 1, units())};
  }
  Division AtMost(int64_t length) const {
    return Into(CeilDiv(units(), std::max<int64_t>(length / unit, 1)));
  }

  int64_t size = 0, unit = 1, parts = 1;
};

struct Blocking {
  Blocking(const Matmul& call, int threads);

  int64_t tasks() const {
    return batch * depth.parts * columns.parts * rows.parts;
  }

  bool has_few_rows;
  int64_t batch;
  // Each part of the depth has a result of its own, and these are then summed.
  Division rows, columns, depth;
  int64_t slab_depth;

 private:
  void ShareColumns(const Matrix& rhs, int64_t threads);
  void ShareBlocks(const Matmul& call, int64_t threads);
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_BLOCKING_H_
