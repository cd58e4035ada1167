#include "passes/layout.h"

namespace tarry {

void AssignLayouts(mlir::func::FuncOp, bool) {}

}  // namespace tarry
