// The scalar functions that draw random bits.

#include <array>
#include <bit>
#include <cstdint>

#include "codegen/kernel/emit/arithmetic.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "support/math.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
using ::mlir::Value;

constexpr int32_t kDrawBits = 16, kDrawsPerCall = 8;

llvm::SmallVector<int32_t> Tabulate(int64_t count,
                                    llvm::function_ref<int32_t(int32_t)> at) {
  return llvm::map_to_vector(llvm::seq(static_cast<int32_t>(count)), at);
}

}  // namespace

// Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
std::array<Value, 4> Arithmetic::Philox(Value seed, Value stream, Value index) {
  const auto low = [&](Value x) { return Resize(x, 32, false); };
  const auto high = [&](Value x) {
    return low(Make<arith::ShRUIOp>(x, IntLike(x, 32)));
  };
  const auto times = [&](Value x, int64_t factor) {
    x = Resize(x, 64, false);
    return Make<arith::MulIOp>(x, IntLike(x, factor));
  };
  const auto mix = [&](Value a, Value b, Value c) {
    return Make<arith::XOrIOp>(Make<arith::XOrIOp>(a, b), c);
  };
  std::array<Value, 4> c = {low(index), high(index), low(stream), high(stream)};
  std::array<Value, 2> key = {low(seed), high(seed)};
  for (int round = 0; round < 10; ++round) {
    const Value p = times(c[0], 0xD2511F53), q = times(c[2], 0xCD9E8D57);
    c = {mix(high(q), c[1], key[0]), low(q), mix(high(p), c[3], key[1]),
         low(p)};
    key = {Make<arith::AddIOp>(key[0], IntLike(key[0], 0x9E3779B9)),
           Make<arith::AddIOp>(key[1], IntLike(key[1], 0xBB67AE85))};
  }
  return c;
}

Value Arithmetic::Philox64(Value seed, Value stream, Value index) {
  const std::array<Value, 4> words = Philox(seed, stream, index);
  return Make<arith::OrIOp>(
      Make<arith::ShLIOp>(Widen(words[1]), IntLike(index, 32)),
      Widen(words[0]));
}

Value Arithmetic::Philox16(Value seed, Value stream, Value index) {
  const std::array<Value, 4> words = Philox(
      seed, stream, Make<arith::DivUIOp>(index, IntLike(index, kDrawsPerCall)));
  const Value is_odd_word = HasBits(index, 2);
  const Value word =
      Select(HasBits(index, 4), Select(is_odd_word, words[3], words[2]),
             Select(is_odd_word, words[1], words[0]));
  return Widen(Select(HasBits(index, 1),
                      Make<arith::ShRUIOp>(word, IntLike(word, kDrawBits)),
                      Make<arith::AndIOp>(word, IntLike(word, 0xffff))));
}

// Lists the draws of each call that the indices may reach, and shifts out those
// before `first`. Where LLVM can tell that `first` is aligned, it removes the
// shifts and the last call.
Value Arithmetic::ConsecutiveDraws(Value seed, Value stream, Value first,
                                   int64_t width) {
  const int64_t reach = width + kDrawsPerCall - 1;
  const auto calls = static_cast<int32_t>(
      std::bit_ceil(static_cast<uint64_t>(CeilDiv(reach, kDrawsPerCall))));
  const auto lanes = [&](int64_t count,
                         llvm::function_ref<int32_t(int32_t)> at) {
    return Make<arith::ConstantOp>(b_.getI32VectorAttr(Tabulate(count, at)));
  };
  const auto shuffle = [&](Value x, Value y, int64_t count,
                           llvm::function_ref<int32_t(int32_t)> at) {
    return Make<mlir::LLVM::ShuffleVectorOp>(x, y, Tabulate(count, at));
  };
  const auto in_order = [](int32_t i) { return i; };

  const Value counter = Make<arith::DivUIOp>(first, Int(kDrawsPerCall));
  const std::array<Value, 4> words =
      Philox(Splat(seed, calls), Splat(stream, calls),
             Add(Splat(counter, calls), Widen(lanes(calls, in_order))));
  Value draws =
      shuffle(shuffle(words[0], words[1], int64_t{2} * calls, in_order),
              shuffle(words[2], words[3], int64_t{2} * calls, in_order), reach,
              [&](int32_t i) { return i / 2 % 4 * calls + i / kDrawsPerCall; });
  draws = Make<arith::ShRUIOp>(
      draws, lanes(reach, [](int32_t i) { return i % 2 * kDrawBits; }));
  for (int32_t step = kDrawsPerCall / 2; step > 0; step /= 2) {
    const int64_t count = width + step - 1;
    draws = Select(
        HasBits(first, step),
        shuffle(draws, draws, count, [&](int32_t i) { return i + step; }),
        shuffle(draws, draws, count, in_order));
  }
  return Widen(Make<arith::AndIOp>(draws, IntLike(draws, 0xffff)));
}

}  // namespace tarry
