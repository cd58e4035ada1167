#include "ir/dialect.h"

#include "llvm/ADT/StringSwitch.h"
#include "mlir/IR/DialectImplementation.h"

// clang-format off
#include "ir/dialect.cc.inc"
#include "ir/enums.cc.inc"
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

}  // namespace tarry
