// The emitter's values: arguments, addresses, loads and stores.

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include "codegen/kernel/emit/emitter.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace tarry {

namespace arith = ::mlir::arith;
namespace LLVM = ::mlir::LLVM;
using ::mlir::Value;

namespace {

// Whether the kernel's stores take turns along `loop`, in their order, as the
// parts of complex numbers do.
bool StoresTakeTurns(const Kernel& kernel, int loop) {
  const Store& first = kernel.stores.front();
  const Number count = {std::ssize(kernel.stores)};
  Expr wanted = kernel.exprs[first.index];
  if (count.value < 2 || kernel.StrideOf(first.index, loop) != count ||
      !wanted.number.is_fixed()) {
    return false;
  }
  for (const Store& store : kernel.stores) {
    if (store.kind != Store::Kind::kWrite || store.buffer != first.buffer ||
        kernel.exprs[store.index] != wanted) {
      return false;
    }
    ++wanted.number.value;
  }
  return true;
}

// The conditions that must all hold for `id` to.
llvm::SmallVector<ExprId> ConjunctsOf(const Kernel& kernel, ExprId id) {
  const Expr& expr = kernel.exprs[id];
  if (expr.kind != Expr::Kind::kApply || expr.function != ScalarFunction::kAnd)
    return {id};
  llvm::SmallVector<ExprId> all = ConjunctsOf(kernel, expr.operands[0]);
  all.append(ConjunctsOf(kernel, expr.operands[1]));
  return all;
}

}  // namespace

void Emitter::SetWords(Values words, const Signature& signature,
                       int address_space) {
  const auto pointer =
      LLVM::LLVMPointerType::get(b_.getContext(), address_space);
  for (int64_t i = 0; i < signature.first_integer; ++i) {
    buffers_.push_back(Make<LLVM::IntToPtrOp>(pointer, words[i]));
  }
  if (signature.uses_fault) fault_ = buffers_.back();
  integers_.assign(words.begin() + signature.first_integer, words.end());
}

Value Emitter::Get(const Number& number) {
  return number.is_fixed() ? Int(number.value) : integers_[number.slot];
}

Value Emitter::Compute(ExprId id) {
  const Expr& expr = kernel_.exprs[id];
  if (expr.kind == Expr::Kind::kConstant) return Constant(expr);
  if (IsStacked(expr.free)) {
    const auto piece = [&] { return Get(id); };
    if (expr.kind == Expr::Kind::kAffine) return StackedSum(expr);
    if (expr.kind == Expr::Kind::kLoad) {
      const bool has_condition = expr.operands.size() > 1;
      return ReadPieces(
          has_condition ? Pieces::kRows : PiecesAt(expr.operands[0]), expr.free,
          piece);
    }
    if (SharesKey(expr))
      return ReadPieces(PiecesAt(expr.operands[2]), expr.free, piece);
  }
  if (expr.kind == Expr::Kind::kLoad) return Load(expr);
  if (expr.kind == Expr::Kind::kAffine) {
    const auto [uniform, varying] = SplitSum(expr);
    return varying ? Add(Splat(uniform, WidthOf(varying)), varying) : uniform;
  }
  Values operands;
  for (ExprId operand : expr.operands)
    operands.push_back(Get(operand, expr.free));
  if (expr.function == ScalarFunction::kDiv && IsFloat(expr.type) &&
      expr.free != 0 && kernel_.exprs[expr.operands[1]].free == 0) {
    return DivideByInvariant(expr.type, operands[0], operands[1]);
  }
  if (CanNarrow(expr)) {
    const proto::DType type = expr.type == proto::I64 ? proto::I32 : expr.type;
    const Value result = Apply(expr.function, type, proto::I32,
                               {Narrow(operands[0]), Narrow(operands[1])});
    return type == expr.type
               ? result
               : Apply(ScalarFunction::kConvert, expr.type, type, {result});
  }
  if (SharesKey(expr) && WidthOf(operands[2]) > 1 &&
      kernel_.exprs[expr.operands[2]].kind == Expr::Kind::kAffine &&
      kernel_.StrideOf(expr.operands[2], lane_) == Number{1}) {
    return ConsecutiveDraws(operands[0], operands[1],
                            SplitSum(kernel_.exprs[expr.operands[2]]).first,
                            WidthOf(operands[2]));
  }
  return Apply(expr.function, expr.type,
               kernel_.exprs[expr.operands.back()].type, operands);
}

bool Emitter::CanNarrow(const Expr& expr) const {
  using enum ScalarFunction;
  return NarrowsIndices() && WidthFor(expr.free) > 1 &&
         llvm::is_contained({kEq, kNe, kLt, kLe, kDiv, kRem}, expr.function) &&
         llvm::all_of(expr.operands,
                      [&](ExprId id) { return kernel_.FitsInt32(id); });
}

bool Emitter::SharesKey(const Expr& expr) const {
  return expr.function == ScalarFunction::kPhilox16 &&
         WidthFor(kernel_.exprs[expr.operands[0]].free |
                  kernel_.exprs[expr.operands[1]].free) == 1;
}

Value Emitter::Constant(const Expr& expr) {
  const mlir::Type type = RegisterType(expr.type);
  Value bits = Get(expr.number);
  if (type.getIntOrFloatBitWidth() < 64) {
    bits = b_.createOrFold<arith::TruncIOp>(
        b_.getIntegerType(type.getIntOrFloatBitWidth()), bits);
  }
  return b_.createOrFold<arith::BitcastOp>(type, bits);
}

std::pair<Value, Value> Emitter::SplitSum(const Expr& sum) {
  Value uniform = Get(sum.number), varying;
  for (auto [id, coefficient] : llvm::zip(sum.operands, sum.coefficients)) {
    const Expr& term = kernel_.exprs[id];
    const int64_t width = WidthFor(term.free);
    const bool is_loop = term.kind == Expr::Kind::kLoop;
    const Value factor = Get(coefficient);
    if (is_loop || width == 1) {
      uniform = Add(uniform,
                    Mul(is_loop ? scope_.counters[term.id] : Get(id), factor));
    }
    if (width == 1) continue;
    const Value lanes = is_loop ? Make<arith::ConstantOp>(b_.getI64VectorAttr(
                                      llvm::to_vector(llvm::seq(width))))
                                : Get(id);
    const Value scaled = Mul(lanes, Splat(factor, width));
    varying = varying ? Add(varying, scaled) : scaled;
  }
  return {uniform, varying};
}

Value Emitter::Element(Value pointer, mlir::Type type, Value index) {
  return Make<LLVM::GEPOp>(WithWidth(pointer.getType(), WidthOf(index)), type,
                           pointer, mlir::ValueRange{index});
}

Value Emitter::Address(int buffer, proto::DType type, ExprId index) {
  return Element(buffers_[buffer], MemoryType(type), Lane(Get(index), 0));
}

Emitter::Place Emitter::Locate(int buffer, proto::DType type, ExprId index,
                               int64_t width) {
  const auto [uniform, varying] = SplitSum(kernel_.exprs[index]);
  Place place{.pointer = Element(buffers_[buffer], MemoryType(type), uniform),
              .type = WithWidth(MemoryType(type), width),
              .alignment = BytesOf(type)};
  if (width == 1) return place;
  if (kernel_.StrideOf(index, lane_) == Number{1}) {
    place.alignment = Alignment(index, type);
  } else {
    place.pointer = Element(place.pointer, MemoryType(type),
                            varying ? varying : Splat(Int(0), width));
  }
  return place;
}

Value Emitter::AllLanes(int64_t width) { return Splat(Int(1, 1), width); }

Value Emitter::Read(int buffer, proto::DType type, ExprId index, Value mask,
                    int64_t width) {
  Place place = Locate(buffer, type, index, width);
  const std::optional<Number> stride =
      width > 1 ? kernel_.StrideOf(index, lane_) : std::nullopt;
  if (!stride || !stride->is_fixed() ||
      !ShufflesLoads(stride->value, type, mask != nullptr)) {
    return FromMemory(type, ReadVector(place, mask));
  }
  place.pointer = Locate(buffer, type, index, 1).pointer;
  return FromMemory(type, ReadStrided(place, stride->value, mask));
}

Value Emitter::ReadVector(const Place& place, Value mask) {
  const auto [pointer, loaded, alignment] = place;
  if (!mask && WidthOf(pointer) == 1)
    return Make<LLVM::LoadOp>(loaded, pointer, alignment);
  const Value zeros = Make<arith::ConstantOp>(b_.getZeroAttr(loaded));
  const auto aligned = b_.getI32IntegerAttr(static_cast<int32_t>(alignment));
  if (WidthOf(pointer) == 1) {
    return Make<LLVM::MaskedLoadOp>(loaded, pointer, mask, zeros, aligned,
                                    nullptr);
  }
  return Make<LLVM::masked_gather>(loaded, pointer,
                                   mask ? mask : AllLanes(WidthOf(pointer)),
                                   zeros, aligned);
}

// Loads vectors that cover all from the lowest lane's element to the highest's.
// The last overlaps the one before it, so that it reaches no further.
Value Emitter::ReadStrided(Place first, int64_t stride, Value mask) {
  const auto vector = llvm::cast<mlir::VectorType>(first.type);
  const int64_t width = vector.getNumElements();
  const int64_t lowest = std::min<int64_t>(stride * (width - 1), 0);
  const int64_t reach = std::abs(stride) * (width - 1) + 1;
  const auto start_of = [&](int64_t piece) {
    return lowest + std::min(piece * width, reach - width);
  };
  Values pieces;
  for (int64_t piece = 0; piece * width < reach; ++piece) {
    const int64_t start = start_of(piece);
    Place place = first;
    place.pointer = Element(first.pointer, vector.getElementType(), Int(start));
    const auto lane_at = [&](int64_t i) {
      return (start + i) % stride == 0 ? (start + i) / stride : width;
    };
    pieces.push_back(ReadVector(
        place, mask ? Shuffle(mask, IntLike(mask, 0), width, lane_at) : mask));
  }
  const Value all = Concatenate(pieces);
  return Shuffle(all, all, width, [&](int64_t lane) {
    const int64_t piece = (lane * stride - lowest) / width;
    return piece * width + lane * stride - start_of(piece);
  });
}

Value Emitter::Load(const Expr& expr) {
  const int64_t width = WidthFor(expr.free);
  Value mask = width > 1 ? scope_.mask : nullptr;
  const auto read = [&] {
    return Read(expr.id, expr.type, expr.operands[0], mask, width);
  };
  if (expr.operands.size() == 1) return read();
  Value inside = Guard(Get(expr.operands[1]));
  if (WidthOf(inside) > 1) {
    // What all lanes share becomes a branch. In an unrolled row the rest of the
    // mask is then a constant, and most loads need none.
    inside = nullptr;
    for (ExprId id : ConjunctsOf(kernel_, expr.operands[1])) {
      const Value part = Get(id);
      Value& all = WidthOf(part) > 1 ? mask : inside;
      all = all ? Make<arith::AndIOp>(all, part) : part;
    }
    if (!inside) return read();
  }
  const Value zero = Make<arith::ConstantOp>(
      b_.getZeroAttr(WithWidth(RegisterType(expr.type), width)));
  return If(inside, {zero}, [&] { return Values{read()}; })[0];
}

void Emitter::Write(const Store& store, Value value) {
  if (IsStacked(kernel_.exprs[store.index].free))
    return WritePieces(store, value);
  const proto::DType type = kernel_.exprs[store.value].type;
  const int64_t width = WidthFor(kernel_.exprs[store.index].free);
  const Place place = Locate(store.buffer, type, store.index, width);
  const auto alignment = static_cast<uint32_t>(place.alignment);
  const Value mask = width > 1 ? scope_.mask : nullptr;
  value = ToMemory(type, Splat(value, width));
  if (width > 1 && !mask && StoresTakeTurns(kernel_, lane_)) {
    // The first store writes the interleaved vectors of all.
    if (store.index != kernel_.stores.front().index) return;
    Values parts;
    for (const Store& each : kernel_.stores)
      parts.push_back(ToMemory(type, Splat(Get(each.value), width)));
    const int64_t count = std::ssize(parts);
    const Value all = Concatenate(parts);
    b_.create<LLVM::StoreOp>(
        Shuffle(all, all, count * width,
                [&](int64_t i) { return i % count * width + i / count; }),
        Locate(store.buffer, type, store.index, 1).pointer, alignment);
    return;
  }
  if (WidthOf(place.pointer) > 1) {
    b_.create<LLVM::masked_scatter>(value, place.pointer,
                                    mask ? mask : AllLanes(width), alignment);
  } else if (mask) {
    b_.create<LLVM::MaskedStoreOp>(value, place.pointer, mask, alignment);
  } else {
    b_.create<LLVM::StoreOp>(value, place.pointer, alignment);
  }
}

Value Emitter::ReadBack(const Store& store) {
  const LoopSet free = kernel_.exprs[store.index].free;
  if (IsStacked(free)) {
    return ReadPieces(PiecesAt(store.index), free,
                      [&] { return ReadBack(store); });
  }
  const int64_t width = WidthFor(free);
  return Read(store.buffer, kernel_.exprs[store.value].type, store.index,
              width > 1 ? scope_.mask : nullptr, width);
}

void Emitter::Scatter(const Store& store) {
  const proto::DType type = kernel_.exprs[store.value].type;
  const Value old = ReadBack(store);
  Write(store, Combine(store.combiner, type, old,
                       Get(store.value, kernel_.exprs[store.index].free)));
}

Value Emitter::HasNoFault() {
  return Make<arith::CmpIOp>(arith::CmpIPredicate::eq,
                             Make<LLVM::LoadOp>(b_.getI64Type(), fault_),
                             Int(0));
}

void Emitter::Check(const Store& store) {
  const Value valid = Get(store.valid);
  const int64_t width = WidthOf(valid);
  Value failed = Make<arith::XOrIOp>(valid, AllLanes(width));
  if (width > 1) {
    if (scope_.mask) failed = Make<arith::AndIOp>(failed, scope_.mask);
    failed = Make<LLVM::BitcastOp>(b_.getIntegerType(width), failed);
  }
  When(
      Make<arith::CmpIOp>(arith::CmpIPredicate::ne, failed, IntLike(failed, 0)),
      [&] {
        Value culprit =
            Get(store.checked != kNoExpr ? store.checked : store.value);
        if (WidthOf(culprit) > 1) {
          culprit = Make<LLVM::ExtractElementOp>(
              culprit, width > 1
                           ? Make<mlir::math::CountTrailingZerosOp>(failed)
                           : Int(0));
        }
        When(HasNoFault(), [&] {
          for (auto [i, word] :
               llvm::enumerate(Values{Int(1), integers_.back(), culprit})) {
            b_.create<LLVM::StoreOp>(
                word,
                Element(fault_, word.getType(), Int(static_cast<int64_t>(i))));
          }
        });
      });
}

void Emitter::Run(const Store& store) {
  if (store.valid != kNoExpr) Check(store);
  if (store.combiner != Combiner::kReplace) return Scatter(store);
  Write(store, Get(store.value, kernel_.exprs[store.index].free));
}

}  // namespace tarry
