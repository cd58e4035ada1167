// The scalar functions that draw random bits.

#include <array>
#include <cstdint>

#include "codegen/kernel/emit/arithmetic.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "support/math.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
using ::mlir::Value;

constexpr int32_t kDrawBits = 16, kDrawsPerCall = 8;

llvm::SmallVector<int32_t> Tabulate(int64_t count,
                                    llvm::function_ref<int64_t(int64_t)> at) {
  return llvm::map_to_vector(
      llvm::seq(count), [&](int64_t i) { return static_cast<int32_t>(at(i)); });
}

}  // namespace

// Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
std::array<Value, 4> Arithmetic::Philox(Value seed, Value stream, Value index) {
  // Only the wide vectors of a CPU make several calls with one seed. There a
  // word stays in a lane of 64 bits, which is multiplied with no shuffles.
  const int64_t width = WidthOf(index);
  const int bits = width > WidthOf(seed) ? 64 : 32;
  const auto low = [&](Value x) {
    return Splat(Resize(x, bits, false), width);
  };
  const auto high = [&](Value x) {
    return low(Make<arith::ShRUIOp>(x, IntLike(x, 32)));
  };
  const auto times = [&](Value x, int64_t factor) {
    x = Widen(Narrow(x));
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
  for (Value& word : c) word = Narrow(word);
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

// Lists the draws of each call that the indices reach, and shifts out those
// before `first`. Where LLVM can tell that `first` is aligned, it removes the
// shifts and the last call.
Value Arithmetic::ConsecutiveDraws(Value seed, Value stream, Value first,
                                   int64_t width) {
  const auto in_order = [](int64_t i) { return i; };
  // The four words of each of `count` calls, one call after another.
  const auto call = [&](Value counter, int32_t count) {
    if (count == 1) return Concatenate(Philox(seed, stream, counter));
    const Value steps =
        Make<arith::ConstantOp>(b_.getI32VectorAttr(Tabulate(count, in_order)));
    const std::array<Value, 4> words =
        Philox(seed, stream, Add(Splat(counter, count), Widen(steps)));
    return Shuffle(Shuffle(words[0], words[1], int64_t{2} * count, in_order),
                   Shuffle(words[2], words[3], int64_t{2} * count, in_order),
                   int64_t{4} * count,
                   [&](int64_t i) { return i % 4 * count + i / 4; });
  };
  const auto calls = static_cast<int32_t>(CeilDiv(width, kDrawsPerCall));
  const Value counter = Make<arith::DivUIOp>(first, Int(kDrawsPerCall));
  const Value words = call(counter, calls);
  const Value reaches_further =
      Less(Int(RoundUp(width, kDrawsPerCall) - width),
           Make<arith::RemUIOp>(first, Int(kDrawsPerCall)));
  const Value further = If(reaches_further, {Splat(Int(0, 32), 4)}, [&] {
    return Values{call(Add(counter, Int(calls)), 1)};
  })[0];

  const int64_t reach = width + kDrawsPerCall - 1;
  const Value doubled = Shuffle(words,
                                Shuffle(further, further, WidthOf(words),
                                        [](int64_t i) { return i % 4; }),
                                reach, [](int64_t i) { return i / 2; });
  const Value halves = Make<arith::ConstantOp>(b_.getI32VectorAttr(
      Tabulate(reach, [](int64_t i) { return i % 2 * kDrawBits; })));
  Value draws = Make<arith::ShRUIOp>(doubled, halves);
  for (int32_t step = kDrawsPerCall / 2; step > 0; step /= 2) {
    const int64_t count = width + step - 1;
    draws = Select(
        HasBits(first, step),
        Shuffle(draws, draws, count, [&](int64_t i) { return i + step; }),
        Shuffle(draws, draws, count, in_order));
  }
  return Widen(Make<arith::AndIOp>(draws, IntLike(draws, 0xffff)));
}

}  // namespace tarry
