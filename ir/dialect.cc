#include "ir/dialect.h"

#include "llvm/ADT/StringSwitch.h"
#include "mlir/IR/DialectImplementation.h"

// clang-format off
#include "ir/dialect.cc.inc"
#include "ir/enums.cc.inc"
#include "ir/interfaces.cc.inc"
#define GET_OP_CLASSES
#include "ir/ops.cc.inc"
// clang-format on

namespace tarry {

void TarryDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/ops.cc.inc"
      >();
}

DType DTypeOf(mlir::Type element) {
  if (element.isF32()) return proto::F32;
  if (element.isF64()) return proto::F64;
  if (element.isF16()) return proto::F16;
  if (element.isBF16()) return proto::BF16;
  if (element.isInteger(64)) return proto::I64;
  if (element.isInteger(32)) return proto::I32;
  if (element.isInteger(16)) return proto::I16;
  if (element.isInteger(1)) return proto::BOOL;
  return element.isUnsignedInteger() ? proto::U8 : proto::I8;
}

mlir::Type ElementType(DType dtype, mlir::MLIRContext* context) {
  mlir::Builder b(context);
  if (dtype == proto::BOOL) return b.getI1Type();
  if (dtype == proto::U8) return b.getIntegerType(8, /*isSigned=*/false);
  if (!IsFloat(dtype)) return b.getIntegerType(8 * BytesOf(dtype));
  if (IsHalf(dtype))
    return dtype == proto::F16 ? b.getF16Type() : b.getBF16Type();
  return dtype == proto::F32 ? b.getF32Type() : b.getF64Type();
}

}  // namespace tarry
