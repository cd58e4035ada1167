// Turns a sum of thin matrix products into a few deep ones.

#ifndef TARRY_PASSES_MERGE_PRODUCTS_H_
#define TARRY_PASSES_MERGE_PRODUCTS_H_

#include <cstdint>

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tarry {

// a b + c d is [a c] times [b; d]. That is worth the copies where each product
// is far larger than its operands, as are the gradients that a recurrent
// network's weights get from each time step. A sum that is large beside
// `storable_bytes` is left alone, since it may never be stored.
void MergeProducts(mlir::func::FuncOp function, int64_t storable_bytes);

}  // namespace tarry

#endif  // TARRY_PASSES_MERGE_PRODUCTS_H_
