// Which dimensions a reshape merges and splits.

#ifndef TARRY_PASSES_RESHAPE_H_
#define TARRY_PASSES_RESHAPE_H_

#include "ir/dialect.h"

namespace tarry {

// Neighbouring dimensions that hold the same elements before and after.
struct ReshapeGroup {
  Shape from, to;
};

// The smallest such groups, in order. Dimensions of size 1 are in none, and the
// reshape is not empty.
llvm::SmallVector<ReshapeGroup, 4> GroupsOf(ReshapeOp op);

}  // namespace tarry

#endif  // TARRY_PASSES_RESHAPE_H_
