// Values packed side by side in one register, the first in the low bits.

#ifndef TARRY_TESTS_SIMGPU_PTX_PAIRS_H_
#define TARRY_TESTS_SIMGPU_PTX_PAIRS_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "tests/simgpu/ptx/decoder.h"

namespace tarry::simgpu {

Value Pack(Decoder& d, const std::vector<Value>& parts);
Value Unpack(Decoder& d, Value whole, int index, int bytes);

// Calls `apply` on the instruction's sources, or on each half of them if they
// are pairs, and packs the results.
Value ForEachElement(
    Decoder& d, Type type,
    absl::FunctionRef<Value(Type, const std::vector<Value>&)> apply);

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_PTX_PAIRS_H_
