// The scalar functions as MLIR, on scalars and vectors alike.

#ifndef TARRY_CODEGEN_KERNEL_EMIT_ARITHMETIC_H_
#define TARRY_CODEGEN_KERNEL_EMIT_ARITHMETIC_H_

#include <array>
#include <cstdint>
#include <string>

#include "ir/dialect.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace tarry {

// In registers a bool is an i1, and a half type is a rounded f32.
// Multiplications and additions are never contracted implicitly, so an
// expression gives the same bits in every kernel that recomputes it.
class Arithmetic {
 public:
  // `builder` starts in the kernel's module.
  explicit Arithmetic(mlir::ImplicitLocOpBuilder& builder)
      : b_(builder),
        module_(llvm::cast<mlir::ModuleOp>(builder.getBlock()->getParentOp())) {
  }
  virtual ~Arithmetic() = default;

 protected:
  using Value = mlir::Value;
  using Values = llvm::SmallVector<Value>;
  using Branch = llvm::function_ref<Values()>;

  // A float function that is no single instruction, on f32 or f64.
  virtual Value Transcendental(ScalarFunction function, mlir::ValueRange x) = 0;
  // An f32 to the nearest bf16, with ties to even.
  virtual Value RoundToBf16(Value x);

  mlir::Type RegisterType(proto::DType type);
  mlir::Type MemoryType(proto::DType type);
  Value FromMemory(proto::DType type, Value value);
  Value ToMemory(proto::DType type, Value value);

  // `from` is the type of the last operand. Scalars among vectors are splatted.
  Value Apply(ScalarFunction function, proto::DType type, proto::DType from,
              Values x);
  // For a float `divisor` that is the same throughout the kernel.
  Value DivideByInvariant(proto::DType type, Value x, Value divisor);
  // `philox16` of the `width` indices from `first` on, which share their calls.
  // The operands are scalars.
  Value ConsecutiveDraws(Value seed, Value stream, Value first, int64_t width);
  // The four words of Philox4x32-10 at the counter (`index`, `stream`).
  std::array<Value, 4> Philox(Value seed, Value stream, Value index);
  Value Combine(Combiner combiner, proto::DType type, Value a, Value b);
  Value Identity(Combiner combiner, proto::DType type);

  Value Int(int64_t value, int bits = 64);
  // A constant of the type of `like`.
  Value IntLike(Value like, int64_t value);
  Value FloatLike(Value like, double value);

  Values IfElse(Value condition, Branch yes, Branch no);
  // Gives the values of `body`, or `otherwise` where `condition` is false.
  Values If(Value condition, const Values& otherwise, Branch body);
  void When(Value condition, llvm::function_ref<void()> body);
  // `body` takes the counter and the carried values, and gives the next ones.
  Values For(Value begin, Value end, int64_t step, const Values& carried,
             llvm::function_ref<Values(Value, const Values&)> body);

  Value Select(Value condition, Value yes, Value no);
  Value Add(Value a, Value b);
  Value Mul(Value a, Value b);
  Value Min(Value a, Value b);
  Value Less(Value a, Value b);
  // Whether `x` has any of the bits of `mask`.
  Value HasBits(Value x, int64_t mask);
  Value CeilDivide(Value a, int64_t b);
  // Between i32 and i64, without sign extension.
  Value Widen(Value x) { return Resize(x, 64, /*is_signed=*/false); }
  Value Narrow(Value x) { return Resize(x, 32, /*is_signed=*/false); }
  // Emits the body of a branch or a loop.
  virtual void Scoped(llvm::function_ref<void()> body) { body(); }

  static int64_t WidthOf(Value value);
  static mlir::Type WithWidth(mlir::Type element, int64_t width);
  Value Splat(Value value, int64_t width);
  // Extracts one lane. A scalar is the same in every lane.
  Value Lane(Value x, int64_t lane);
  // `count` lanes, of which lane `i` is lane `at(i)` of `x` followed by `y`.
  Value Shuffle(Value x, Value y, int64_t count,
                llvm::function_ref<int64_t(int64_t)> at);
  // One vector of `parts`, which all have the same width.
  Value Concatenate(llvm::ArrayRef<Value> parts);
  Value PerLane(mlir::ValueRange x,
                llvm::function_ref<Value(mlir::ValueRange)> scalar);
  // Calls `prefix` plus the function's name in libm, lane by lane.
  Value CallLibrary(const std::string& prefix, ScalarFunction function,
                    mlir::ValueRange x);

  template <typename Op, typename... Args>
  Value Make(Args&&... args) {
    return b_.create<Op>(std::forward<Args>(args)...);
  }

  mlir::ImplicitLocOpBuilder& b_;

 private:
  Value Convert(proto::DType to, proto::DType from, Value x);
  Value Resize(Value x, int bits, bool is_signed);
  Value Round(proto::DType type, Value x);
  Value OnFloats(ScalarFunction function, const Values& x);
  Value OnIntegers(ScalarFunction function, bool is_signed, const Values& x);
  Value Divide(bool remainder, bool is_signed, Value a, Value b);
  Value Shift(bool left, bool is_signed, Value a, Value b);
  Value Power(bool is_signed, Value base, Value exponent);
  Value Philox64(Value seed, Value stream, Value index);
  Value Philox16(Value seed, Value stream, Value index);

  mlir::ModuleOp module_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_KERNEL_EMIT_ARITHMETIC_H_
