#include "codegen/kernel/emit/arithmetic.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
namespace math = ::mlir::math;
namespace scf = ::mlir::scf;
namespace LLVM = ::mlir::LLVM;
using ::mlir::Value;
using enum ScalarFunction;
using F = arith::CmpFPredicate;
using I = arith::CmpIPredicate;

bool IsSigned(proto::DType type) {
  return type != proto::BOOL && type != proto::U8;
}

int BitsOf(Value value) {
  return static_cast<int>(
      mlir::getElementTypeOrSelf(value).getIntOrFloatBitWidth());
}

}  // namespace

mlir::Type Arithmetic::RegisterType(proto::DType type) {
  if (type == proto::BOOL) return b_.getI1Type();
  return MemoryType(Widened(type));
}

mlir::Type Arithmetic::MemoryType(proto::DType type) {
  if (type == proto::F16) return b_.getF16Type();
  if (type == proto::F32) return b_.getF32Type();
  if (type == proto::F64) return b_.getF64Type();
  return b_.getIntegerType(8 * BytesOf(type));
}

Value Arithmetic::FromMemory(proto::DType type, Value x) {
  const mlir::Type to = WithWidth(RegisterType(type), WidthOf(x));
  if (type == proto::BOOL) return Make<arith::CmpIOp>(I::ne, x, IntLike(x, 0));
  if (type == proto::F16) return Make<arith::ExtFOp>(to, x);
  if (type != proto::BF16) return x;
  x = Resize(x, 32, false);
  return Make<arith::BitcastOp>(to, Make<arith::ShLIOp>(x, IntLike(x, 16)));
}

Value Arithmetic::ToMemory(proto::DType type, Value x) {
  const mlir::Type to = WithWidth(MemoryType(type), WidthOf(x));
  if (type == proto::BOOL) return Resize(x, 8, false);
  if (type == proto::F16) return Make<arith::TruncFOp>(to, x);
  if (type != proto::BF16) return x;
  x = Make<arith::BitcastOp>(WithWidth(b_.getI32Type(), WidthOf(x)), x);
  return Resize(Make<arith::ShRUIOp>(x, IntLike(x, 16)), 16, false);
}

Value Arithmetic::Round(proto::DType type, Value x) {
  if (type == proto::F16) return FromMemory(type, ToMemory(type, x));
  return type == proto::BF16 ? RoundToBf16(x) : x;
}

Value Arithmetic::RoundToBf16(Value x) {
  const Value bits =
      Make<arith::BitcastOp>(WithWidth(b_.getI32Type(), WidthOf(x)), x);
  const auto n = [&](int64_t value) { return IntLike(bits, value); };
  const Value odd =
      Make<arith::AndIOp>(Make<arith::ShRUIOp>(bits, n(16)), n(1));
  const Value sum =
      Make<arith::AddIOp>(Make<arith::AddIOp>(bits, n(0x7fff)), odd);
  return Make<arith::BitcastOp>(
      x.getType(), Select(Make<arith::CmpFOp>(F::UNO, x, x), n(0x7fc00000),
                          Make<arith::AndIOp>(sum, n(-0x10000))));
}

Value Arithmetic::Resize(Value x, int bits, bool is_signed) {
  const mlir::Type to = WithWidth(b_.getIntegerType(bits), WidthOf(x));
  if (bits == BitsOf(x)) return x;
  if (bits < BitsOf(x)) return Make<arith::TruncIOp>(to, x);
  return is_signed ? Make<arith::ExtSIOp>(to, x) : Make<arith::ExtUIOp>(to, x);
}

Value Arithmetic::Convert(proto::DType to, proto::DType from, Value x) {
  const mlir::Type type = WithWidth(RegisterType(to), WidthOf(x));
  const auto bits = static_cast<int>(RegisterType(to).getIntOrFloatBitWidth());
  if (to == proto::BOOL) {
    return IsFloat(from) ? Make<arith::CmpFOp>(F::UNE, x, FloatLike(x, 0))
                         : Make<arith::CmpIOp>(I::ne, x, IntLike(x, 0));
  }
  if (!IsFloat(to)) {
    if (!IsFloat(from)) return Resize(x, bits, IsSigned(from));
    // Narrow types wrap, as PyTorch's do. Out of range is arbitrary, not
    // poison.
    const int through = to == proto::I64 || to == proto::U8 ? 64 : 32;
    x = Make<arith::FPToSIOp>(WithWidth(b_.getIntegerType(through), WidthOf(x)),
                              x);
    return Resize(Make<LLVM::FreezeOp>(x), bits, true);
  }
  if (!IsFloat(from)) {
    x = Make<arith::SIToFPOp>(
        type, Resize(x, std::max(32, BitsOf(x)), IsSigned(from)));
  } else if (bits != BitsOf(x)) {
    x = bits < BitsOf(x) ? Make<arith::TruncFOp>(type, x)
                         : Make<arith::ExtFOp>(type, x);
  }
  return Round(to, x);
}

Value Arithmetic::Apply(ScalarFunction function, proto::DType type,
                        proto::DType from, Values x) {
  int64_t width = 1;
  for (Value operand : x) width = std::max(width, WidthOf(operand));
  for (Value& operand : x) operand = Splat(operand, width);

  if (function == kConvert) return Convert(type, from, x[0]);
  if (function == kSelect) return Select(x[0], x[1], x[2]);
  if (function == kBitcast) {
    return FromMemory(type,
                      Make<arith::BitcastOp>(WithWidth(MemoryType(type), width),
                                             ToMemory(from, x[0])));
  }
  if (IsFloat(from)) return Round(type, OnFloats(function, x));
  if (from == proto::BOOL && function == kAdd) function = kOr;
  return OnIntegers(function, IsSigned(from), x);
}

Value Arithmetic::OnFloats(ScalarFunction function, const Values& x) {
  // Cheaper than IEEE minimum and maximum, which also order the two zeros.
  const auto first_if = [&](F predicate) {
    return Select(Make<arith::OrIOp>(Make<arith::CmpFOp>(predicate, x[0], x[1]),
                                     Make<arith::CmpFOp>(F::UNO, x[0], x[0])),
                  x[0], x[1]);
  };
  // clang-format off
  switch (function) {
    case kNeg:   return Make<arith::NegFOp>(x[0]);
    case kAbs:   return Make<math::AbsFOp>(x[0]);
    case kFloor: return Make<math::FloorOp>(x[0]);
    case kCeil:  return Make<math::CeilOp>(x[0]);
    case kTrunc: return Make<math::TruncOp>(x[0]);
    case kRound: return Make<math::RoundEvenOp>(x[0]);
    case kSqrt:  return Make<math::SqrtOp>(x[0]);
    case kAdd:   return Make<arith::AddFOp>(x[0], x[1]);
    case kSub:   return Make<arith::SubFOp>(x[0], x[1]);
    case kMul:   return Make<arith::MulFOp>(x[0], x[1]);
    case kDiv:   return Make<arith::DivFOp>(x[0], x[1]);
    case kFma:   return Make<math::FmaOp>(x[0], x[1], x[2]);
    case kMin:   return first_if(F::OLE);
    case kMax:   return first_if(F::OGE);
    case kEq:    return Make<arith::CmpFOp>(F::OEQ, x[0], x[1]);
    case kNe:    return Make<arith::CmpFOp>(F::UNE, x[0], x[1]);
    case kLt:    return Make<arith::CmpFOp>(F::OLT, x[0], x[1]);
    case kLe:    return Make<arith::CmpFOp>(F::OLE, x[0], x[1]);
    default:     return Transcendental(function, x);
  }
  // clang-format on
}

Value Arithmetic::OnIntegers(ScalarFunction function, bool is_signed,
                             const Values& x) {
  const auto compare = [&](I if_signed, I if_unsigned) {
    return Make<arith::CmpIOp>(is_signed ? if_signed : if_unsigned, x[0], x[1]);
  };
  const auto negated = [&] {
    return Make<arith::SubIOp>(IntLike(x[0], 0), x[0]);
  };
  // clang-format off
  switch (function) {
    case kNeg: return negated();
    case kAbs: return is_signed ? Make<arith::MaxSIOp>(x[0], negated()) : x[0];
    case kNot: return Make<arith::XOrIOp>(x[0], IntLike(x[0], -1));
    case kAdd: return Make<arith::AddIOp>(x[0], x[1]);
    case kSub: return Make<arith::SubIOp>(x[0], x[1]);
    case kMul: return Make<arith::MulIOp>(x[0], x[1]);
    case kAnd: return Make<arith::AndIOp>(x[0], x[1]);
    case kOr:  return Make<arith::OrIOp>(x[0], x[1]);
    case kXor: return Make<arith::XOrIOp>(x[0], x[1]);
    case kMin: return Select(compare(I::slt, I::ult), x[0], x[1]);
    case kMax: return Select(compare(I::slt, I::ult), x[1], x[0]);
    case kEq:  return compare(I::eq, I::eq);
    case kNe:  return compare(I::ne, I::ne);
    case kLt:  return compare(I::slt, I::ult);
    case kLe:  return compare(I::sle, I::ule);
    case kPow: return Power(is_signed, x[0], x[1]);
    case kDiv: case kRem: return Divide(function == kRem, is_signed, x[0], x[1]);
    case kShl: case kShr: return Shift(function == kShl, is_signed, x[0], x[1]);
    case kPhilox: return Philox64(x[0], x[1], x[2]);
    case kPhilox16: return Philox16(x[0], x[1], x[2]);
    default: llvm_unreachable("the verifier allows only floats here");
  }
  // clang-format on
}

// The processor traps on a zero divisor, and on the lowest integer over -1.
Value Arithmetic::Divide(bool remainder, bool is_signed, Value a, Value b) {
  const Value zero = IntLike(a, 0);
  Value special = Make<arith::CmpIOp>(I::eq, b, zero);
  if (is_signed) {
    special = Make<arith::OrIOp>(special,
                                 Make<arith::CmpIOp>(I::eq, b, IntLike(b, -1)));
  }
  const Value safe = Select(special, IntLike(b, 1), b);
  if (remainder) {
    return is_signed ? Make<arith::RemSIOp>(a, safe)
                     : Make<arith::RemUIOp>(a, safe);
  }
  return Select(special, Make<arith::MulIOp>(a, b),
                is_signed ? Make<arith::DivSIOp>(a, safe)
                          : Make<arith::DivUIOp>(a, safe));
}

Value Arithmetic::Shift(bool left, bool is_signed, Value a, Value b) {
  const Value most = IntLike(a, BitsOf(a) - 1);
  const Value amount = Make<arith::MinUIOp>(b, most);
  if (!left && is_signed) return Make<arith::ShRSIOp>(a, amount);
  return Select(
      Make<arith::CmpIOp>(I::ule, b, most),
      left ? Make<arith::ShLIOp>(a, amount) : Make<arith::ShRUIOp>(a, amount),
      IntLike(a, 0));
}

Value Arithmetic::Power(bool is_signed, Value base, Value exponent) {
  const Value zero = IntLike(base, 0), one = IntLike(base, 1);
  const auto step = [&](Value, const Values& state) {
    const Value product = state[0], square = state[1], bits = state[2];
    const Value factor = Select(Resize(bits, 1, false), square, one);
    return Values{Make<arith::MulIOp>(product, factor),
                  Make<arith::MulIOp>(square, square),
                  Shift(false, false, bits, one)};
  };
  const Value power =
      For(Int(0), Int(BitsOf(base)), 1, {one, base, exponent}, step)[0];
  if (!is_signed) return power;
  // Only 1 and -1 have integer reciprocals.
  const Value vanishes = Make<arith::AndIOp>(
      Make<arith::CmpIOp>(I::slt, exponent, zero),
      Make<arith::CmpIOp>(I::ne, OnIntegers(kAbs, true, {base}), one));
  return Select(vanishes, zero, power);
}

// Multiplying by a reciprocal is much quicker than dividing. It is also exact
// if the divisor has no fraction bits, as a power of two, zero or infinity has
// none.
Value Arithmetic::DivideByInvariant(proto::DType type, Value x, Value divisor) {
  auto element = llvm::cast<mlir::FloatType>(divisor.getType());
  const Value bits =
      Make<arith::BitcastOp>(b_.getIntegerType(element.getWidth()), divisor);
  const int64_t mask = (int64_t{1} << (element.getFPMantissaWidth() - 1)) - 1;
  const Value fraction = Make<arith::AndIOp>(bits, IntLike(bits, mask));
  const Value reciprocal = Make<arith::DivFOp>(FloatLike(divisor, 1), divisor);
  return IfElse(
      Make<arith::CmpIOp>(I::eq, fraction, IntLike(bits, 0)),
      [&] { return Values{Apply(kMul, type, type, {x, reciprocal})}; },
      [&] { return Values{Apply(kDiv, type, type, {x, divisor})}; })[0];
}

Value Arithmetic::Combine(Combiner combiner, proto::DType type, Value a,
                          Value b) {
  if (combiner == Combiner::kReplace) return b;
  return Apply(FunctionOf(combiner), type, type, {a, b});
}

Value Arithmetic::Identity(Combiner combiner, proto::DType type) {
  if (type == proto::U8 && combiner == Combiner::kMin) return Int(-1, 8);
  if (type == proto::U8 && combiner == Combiner::kMax) return Int(0, 8);
  return Make<arith::ConstantOp>(IdentityOf(combiner, RegisterType(type)));
}

Value Arithmetic::Int(int64_t value, int bits) {
  const llvm::APInt truncated = llvm::APInt(64, value, true).sextOrTrunc(bits);
  return Make<arith::ConstantOp>(
      b_.getIntegerAttr(b_.getIntegerType(bits), truncated));
}

Value Arithmetic::IntLike(Value like, int64_t value) {
  return Splat(Int(value, BitsOf(like)), WidthOf(like));
}

Value Arithmetic::FloatLike(Value like, double value) {
  return Splat(Make<arith::ConstantOp>(
                   b_.getFloatAttr(mlir::getElementTypeOrSelf(like), value)),
               WidthOf(like));
}

Arithmetic::Values Arithmetic::IfElse(Value condition, Branch yes, Branch no) {
  const auto region = [this](Branch branch) {
    return [this, branch](mlir::OpBuilder&, mlir::Location) {
      Scoped([&] { b_.create<scf::YieldOp>(branch()); });
    };
  };
  return b_.create<scf::IfOp>(condition, region(yes), region(no)).getResults();
}

Arithmetic::Values Arithmetic::If(Value condition, const Values& otherwise,
                                  Branch body) {
  return IfElse(condition, body, [&] { return otherwise; });
}

void Arithmetic::When(Value condition, llvm::function_ref<void()> body) {
  If(condition, {}, [&] { return body(), Values(); });
}

Arithmetic::Values Arithmetic::For(
    Value begin, Value end, int64_t step, const Values& carried,
    llvm::function_ref<Values(Value, const Values&)> body) {
  return b_
      .create<scf::ForOp>(
          begin, end, IntLike(begin, step), carried,
          [&](mlir::OpBuilder&, mlir::Location, Value i, mlir::ValueRange in) {
            Scoped([&] { b_.create<scf::YieldOp>(body(i, Values(in))); });
          })
      .getResults();
}

Value Arithmetic::Select(Value condition, Value yes, Value no) {
  return Make<arith::SelectOp>(condition, yes, no);
}

Value Arithmetic::Add(Value a, Value b) {
  return b_.createOrFold<arith::AddIOp>(a, b);
}

Value Arithmetic::Mul(Value a, Value b) {
  return b_.createOrFold<arith::MulIOp>(a, b);
}

Value Arithmetic::Min(Value a, Value b) {
  return b_.createOrFold<arith::MinSIOp>(a, b);
}

Value Arithmetic::Less(Value a, Value b) {
  return Make<arith::CmpIOp>(arith::CmpIPredicate::slt, a, b);
}

Value Arithmetic::HasBits(Value x, int64_t mask) {
  return Make<arith::CmpIOp>(I::ne, Make<arith::AndIOp>(x, IntLike(x, mask)),
                             IntLike(x, 0));
}

Value Arithmetic::CeilDivide(Value a, int64_t b) {
  return b_.createOrFold<arith::DivUIOp>(Add(a, IntLike(a, b - 1)),
                                         IntLike(a, b));
}

int64_t Arithmetic::WidthOf(Value value) {
  auto vector = llvm::dyn_cast<mlir::VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

mlir::Type Arithmetic::WithWidth(mlir::Type element, int64_t width) {
  return width == 1 ? element : mlir::VectorType::get(width, element);
}

Value Arithmetic::Splat(Value value, int64_t width) {
  if (WidthOf(value) == width) return value;
  return b_.createOrFold<mlir::vector::BroadcastOp>(
      WithWidth(value.getType(), width), value);
}

Value Arithmetic::Lane(Value x, int64_t lane) {
  return WidthOf(x) == 1 ? x : Make<LLVM::ExtractElementOp>(x, Int(lane));
}

Value Arithmetic::Shuffle(Value x, Value y, int64_t count,
                          llvm::function_ref<int64_t(int64_t)> at) {
  if (count == 1) return Lane(at(0) < WidthOf(x) ? x : y, at(0) % WidthOf(x));
  llvm::SmallVector<int32_t> lanes;
  for (int64_t i = 0; i < count; ++i)
    lanes.push_back(static_cast<int32_t>(at(i)));
  return Make<LLVM::ShuffleVectorOp>(x, y, lanes);
}

Value Arithmetic::Concatenate(llvm::ArrayRef<Value> parts) {
  if (parts.size() == 1) return parts[0];
  if (WidthOf(parts[0]) == 1) {
    return Make<mlir::vector::FromElementsOp>(
        WithWidth(parts[0].getType(), std::ssize(parts)), parts);
  }
  const size_t half = std::bit_ceil(parts.size()) / 2;
  const Value front = Concatenate(parts.take_front(half));
  const Value back = Concatenate(parts.drop_front(half));
  // The operands of a shuffle have one width.
  const Value padded = Shuffle(back, back, WidthOf(front), [&](int64_t i) {
    return i < WidthOf(back) ? i : -1;
  });
  return Shuffle(front, padded, WidthOf(front) + WidthOf(back),
                 std::identity());
}

Value Arithmetic::PerLane(mlir::ValueRange x,
                          llvm::function_ref<Value(mlir::ValueRange)> scalar) {
  const int64_t width = WidthOf(x[0]);
  if (width == 1) return scalar(x);
  Value result;
  for (int64_t lane = 0; lane < width; ++lane) {
    const Value element = scalar(llvm::map_to_vector(
        x, [&](Value vector) { return Lane(vector, lane); }));
    if (!result) {
      result = Make<LLVM::PoisonOp>(WithWidth(element.getType(), width));
    }
    result = Make<LLVM::InsertElementOp>(result, element, Int(lane));
  }
  return result;
}

Value Arithmetic::CallLibrary(const std::string& prefix,
                              ScalarFunction function, mlir::ValueRange x) {
  const mlir::Type type = mlir::getElementTypeOrSelf(x[0]);
  const std::string name =
      prefix + (function == kRem ? "fmod" : stringifyEnum(function).str()) +
      (type.isF32() ? "f" : "");
  auto callee = module_.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    const llvm::SmallVector<mlir::Type> operands(x.size(), type);
    callee =
        mlir::OpBuilder::atBlockBegin(module_.getBody())
            .create<LLVM::LLVMFuncOp>(
                b_.getLoc(), name, LLVM::LLVMFunctionType::get(type, operands));
  }
  return PerLane(x, [&](mlir::ValueRange lanes) {
    return b_.create<LLVM::CallOp>(callee, lanes).getResult();
  });
}

}  // namespace tarry
