// The symbolic arithmetic of a template. It computes every size and scalar that
// the template needs from those of the call.

#ifndef TARRY_FRONTEND_TORCH_RECORD_NUMBERS_H_
#define TARRY_FRONTEND_TORCH_RECORD_NUMBERS_H_

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <cstdint>

#include "frontend/api/api.h"

namespace tarry::pytorch {

// Instruction `i` computes number `i`, with Python's meaning.
struct Instruction {
  // lowering/number.py lists the same names in the same order.
  enum class Op : uint8_t {
    kVariable,  // The call's variable `a`.
    kConstant,  // The bits `a`.
    kGuard,     // Rejects the call unless number `a` has the bits `b`.
    kFloat,
    kTrunc,
    kFloor,
    kAdd,
    kSub,
    kMul,
    kTruediv,
    kFloordiv,
    kPow,
    kMin,
    kMax,
    kEq,
    kLt,
    kLe,
  };

  Op op;
  bool real_operands;
  int64_t a;
  int64_t b;
};

using Numbers = c10::SmallVector<tarry_scalar, 128>;

// False if a guard rejects the variables, or Python would raise on them.
bool Evaluate(c10::ArrayRef<Instruction> program,
              c10::ArrayRef<tarry_scalar> variables, Numbers& numbers);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_NUMBERS_H_
