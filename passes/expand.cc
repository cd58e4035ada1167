#include "passes/expand.h"

namespace tarry {

void ExpandContractions(mlir::func::FuncOp, const ExpandOptions&) {}

}  // namespace tarry
