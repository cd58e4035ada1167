// The cost model: how long an op takes, and whether a value is cheaper to store
// or to recompute. Each op's own counts are in ir/cost.cc. The rules for values
// that live between graphs, shared with the tape, are in support/recompute.h.

#ifndef TARRY_PASSES_ANALYSIS_COST_H_
#define TARRY_PASSES_ANALYSIS_COST_H_

#include <cstdint>

#include "ir/dialect.h"
#include "passes/analysis/options.h"

namespace tarry {

// The flops that `op` runs in a library routine. 0 for most ops.
int64_t FlopsOf(mlir::Operation* op);

// The elements of each operand that go into one element of the result.
int64_t TermsOf(mlir::Operation* op);

// The instructions for one element of a primitive's result, not counting those
// that compute its operands.
double InstructionsPerElement(mlir::Operation* op);

// Whether storing `value` moves fewer bytes than letting its readers compute
// `demand` elements of it in all. Each element takes `instructions`, which are
// priced in bytes, and the formula reads `loaded_bytes` for the whole value.
bool IsCheaperStored(mlir::Value value, double instructions,
                     double loaded_bytes, double demand,
                     const DeviceModel& device);

// The half type that the operands of `dot` were widened from, else their type.
mlir::Type OperandElementOf(DotOp dot);

// Whether the operands and results of `op` are in memory, however it is fused.
bool StoresItsTensors(mlir::Operation* op);

// Estimated times on one device.
double ArithmeticSeconds(mlir::Operation* op, const DeviceSpeeds& speeds);
double MemorySeconds(mlir::Value value, const DeviceSpeeds& speeds);
double Seconds(mlir::Operation* op, const DeviceSpeeds& speeds);  // Total.

// The cost of synchronising the devices once. Each waits for the slowest and
// must be woken, which the latency measured on idle devices does not show.
double SyncSeconds(const DeviceSpeeds& speeds);

}  // namespace tarry

#endif  // TARRY_PASSES_ANALYSIS_COST_H_
