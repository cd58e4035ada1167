// A few rows times a matrix, on one thread. Reading the matrix takes most of
// the time, so it is read once, in place and in order.

#ifndef TARRY_RUNTIME_CPU_LIBRARY_FEW_ROWS_H_
#define TARRY_RUNTIME_CPU_LIBRARY_FEW_ROWS_H_

#include <cstdint>

#include "runtime/cpu/library/floats.h"

namespace tarry::runtime::cpu {

// Whether this beats packing the right operand, which has `depth` rows.
bool HasFewRows(int64_t rows, int64_t depth, bool is_rhs_column_major);

// `lhs` and `result` are row-major. `T` is float or `Bfloat16`.
template <typename T>
void MultiplyFewRows(const Floats& lhs, const Strided<T>& rhs,
                     const Floats& result, bool adds);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_LIBRARY_FEW_ROWS_H_
