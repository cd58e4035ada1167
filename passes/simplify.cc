#include "passes/simplify.h"

namespace tarry {

void Simplify(mlir::func::FuncOp) {}

}  // namespace tarry
