#include "frontend/torch/record/numbers.h"

#include <c10/util/generic_math.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tarry::pytorch {
namespace {

using enum Instruction::Op;

bool ToInteger(double whole, tarry_scalar& result) {
  if (!(whole >= -0x1p63 && whole < 0x1p63)) return false;
  result.integer = static_cast<int64_t>(whole);
  return true;
}

bool Apply(Instruction::Op op, int64_t a, int64_t b, tarry_scalar& result) {
  int64_t& out = result.integer;
  // clang-format off
  switch (op) {
    case kAdd:   return !__builtin_add_overflow(a, b, &out);
    case kSub:   return !__builtin_sub_overflow(a, b, &out);
    case kMul:   return !__builtin_mul_overflow(a, b, &out);
    case kFloat: result.real = static_cast<double>(a); return true;
    case kMin:   out = std::min(a, b); return true;
    case kMax:   out = std::max(a, b); return true;
    case kEq:    out = a == b; return true;
    case kLt:    out = a < b; return true;
    case kLe:    out = a <= b; return true;
    case kFloordiv:
      if (b == 0 || a == std::numeric_limits<int64_t>::min()) return false;
      out = c10::div_floor_integer(a, b);
      return true;
    default:     return false;
  }
  // clang-format on
}

bool Apply(Instruction::Op op, double a, double b, tarry_scalar& result) {
  // clang-format off
  switch (op) {
    case kTrunc:   return ToInteger(std::trunc(a), result);
    case kFloor:   return ToInteger(std::floor(a), result);
    case kAdd:     result.real = a + b; return true;
    case kSub:     result.real = a - b; return true;
    case kMul:     result.real = a * b; return true;
    case kTruediv: result.real = a / b; return true;
    case kPow:     result.real = std::pow(a, b); return true;
    case kMin:     result.real = std::min(a, b); return true;
    case kMax:     result.real = std::max(a, b); return true;
    case kEq:      result.integer = a == b; return true;
    case kLt:      result.integer = a < b; return true;
    case kLe:      result.integer = a <= b; return true;
    default:       return false;
  }
  // clang-format on
}

}  // namespace

bool Evaluate(c10::ArrayRef<Instruction> program,
              c10::ArrayRef<tarry_scalar> variables, Numbers& numbers) {
  numbers.resize_for_overwrite(program.size());
  tarry_scalar* result = numbers.data();
  for (const auto& [op, real_operands, a, b] : program) {
    if (op == kVariable) {
      *result = variables[a];
    } else if (op == kConstant) {
      *result = std::bit_cast<tarry_scalar>(a);
    } else if (op == kGuard) {
      if (std::bit_cast<int64_t>(numbers[a]) != b) return false;
    } else if (real_operands) {
      if (!Apply(op, numbers[a].real, numbers[b].real, *result)) return false;
    } else if (!Apply(op, numbers[a].integer, numbers[b].integer, *result)) {
      return false;
    }
    ++result;
  }
  return true;
}

}  // namespace tarry::pytorch
