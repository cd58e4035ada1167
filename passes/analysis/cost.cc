#include "passes/analysis/cost.h"

#include "support/recompute.h"

namespace tarry {
namespace {

// The flops that a device's peak rate would do in the time of one instruction.
// The rate counts a multiply-add as two, and only dots come near it.
constexpr double kFlopsPerInstruction = 4;
// Elements at computed positions take scalar code.
constexpr double kIndexingSlowdown = 4;
// A synchronisation takes at least as long as this much work, so a smaller
// graph is never split, however slow the device measures.
constexpr double kSyncFlops = 1e6;
constexpr double kSyncBytes = 1e5;

// The half type of which `value` is a widened view, or null.
mlir::Type NarrowElementOf(mlir::Value value) {
  while (llvm::isa_and_nonnull<ViewLike, SliceOp>(value.getDefiningOp())) {
    value = value.getDefiningOp()->getOperand(0);
  }
  MapOp map = MapOf(value, ScalarFunction::kConvert);
  if (!map) return nullptr;
  const mlir::Type source = ElementOf(map.getOperand(0));
  return IsHalf(source) ? source : nullptr;
}

double LibraryRate(mlir::Operation* op, const DeviceSpeeds& speeds) {
  auto dot = llvm::dyn_cast<DotOp>(op);
  const mlir::Type element =
      dot ? OperandElementOf(dot) : ElementOf(op->getOperand(0));
  double rate = 0;
  if (element.isF16()) rate = speeds.f16_flops_per_second;
  if (element.isBF16()) rate = speeds.bf16_flops_per_second;
  if (element.isF32() && op->getAttr("allow_tf32"))
    rate = speeds.tf32_flops_per_second;
  if (element.isF64()) rate = speeds.f64_flops_per_second;
  return rate > 0 ? rate : speeds.flops_per_second;
}

}  // namespace

int64_t FlopsOf(mlir::Operation* op) {
  auto costed = llvm::dyn_cast<CostOpInterface>(op);
  return costed ? costed.getFlops() : 0;
}

int64_t TermsOf(mlir::Operation* op) {
  if (llvm::isa<DotOp>(op)) return ShapeOf(op->getOperand(0)).back();
  auto reduce = llvm::dyn_cast<ReduceOp>(op);
  if (!reduce) return 1;
  int64_t terms = 1;
  for (const int64_t dim : reduce.getDims())
    terms *= ShapeOf(reduce.getInput())[dim];
  return terms;
}

double InstructionsPerElement(mlir::Operation* op) {
  if (llvm::isa<MovementLike>(op)) return 0;
  if (llvm::isa<DotOp>(op)) return InstructionsOfDot(TermsOf(op));
  return llvm::cast<CostOpInterface>(op).getInstructions() /
         static_cast<double>(std::max<int64_t>(CountOf(op->getResult(0)), 1));
}

bool IsCheaperStored(mlir::Value value, double instructions,
                     double loaded_bytes, double demand,
                     const DeviceModel& device) {
  // All in bytes for each element.
  const auto count = static_cast<double>(CountOf(value));
  const double compute =
      instructions * device.bytes_per_instruction + loaded_bytes / count;
  const double reuse = demand / count;
  const auto bytes = static_cast<double>(BytesOf(ElementOf(value)));
  return reuse * compute > compute + bytes + reuse * bytes;
}

mlir::Type OperandElementOf(DotOp dot) {
  const mlir::Type element = NarrowElementOf(dot.getLhs());
  const bool is_widened = dot.getAllowTf32() && ElementOf(dot).isF32() &&
                          element && NarrowElementOf(dot.getRhs()) == element;
  return is_widened ? element : ElementOf(dot.getLhs());
}

bool StoresItsTensors(mlir::Operation* op) {
  return llvm::isa<CallLike, ScatterOp, ScanOp>(op);
}

double ArithmeticSeconds(mlir::Operation* op, const DeviceSpeeds& speeds) {
  const double slowdown =
      llvm::isa<GatherOp, ScatterOp>(op) ? kIndexingSlowdown : 1;
  const double seconds = llvm::cast<CostOpInterface>(op).getInstructions() *
                         slowdown * kFlopsPerInstruction /
                         speeds.flops_per_second;
  const auto flops = static_cast<double>(FlopsOf(op));
  return flops > 0 ? seconds + flops / LibraryRate(op, speeds) : seconds;
}

double MemorySeconds(mlir::Value value, const DeviceSpeeds& speeds) {
  return static_cast<double>(BytesOf(value)) / speeds.memory_bytes_per_second;
}

double Seconds(mlir::Operation* op, const DeviceSpeeds& speeds) {
  double seconds = ArithmeticSeconds(op, speeds);
  if (!StoresItsTensors(op)) return seconds;
  for (mlir::Value tensor :
       llvm::concat<mlir::Value>(op->getOperands(), op->getResults()))
    seconds += MemorySeconds(tensor, speeds);
  return seconds;
}

double SyncSeconds(const DeviceSpeeds& speeds) {
  return speeds.collective_latency_seconds +
         kSyncFlops / speeds.flops_per_second +
         kSyncBytes / speeds.memory_bytes_per_second;
}

}  // namespace tarry
