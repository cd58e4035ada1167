#include "codegen/backends/cuda/tiles.h"

#include "absl/strings/str_cat.h"
#include "codegen/backends/cuda/ptx.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
namespace LLVM = ::mlir::LLVM;
namespace NVVM = ::mlir::NVVM;
using ::mlir::Value;

constexpr int64_t kChunkBytes = TileFormat::kChunkBytes;
// The bytes of the summed dimension that one MMA instruction covers.
constexpr int64_t kStepBytes = 32;

mlir::Type FourOf(mlir::Type member) {
  return LLVM::LLVMStructType::getLiteral(member.getContext(),
                                          {member, member, member, member});
}

}  // namespace

void TileBuilder::Start() {
  thread_ = Make<NVVM::ThreadIdXOp>(b_.getI32Type());
  lane_ = Make<arith::RemUIOp>(thread_, I32(kWarp));
  auto shared =
      mlir::OpBuilder(b_.getBlock()->getParentOp())
          .create<LLVM::GlobalOp>(
              b_.getLoc(), LLVM::LLVMArrayType::get(b_.getI8Type(), 0),
              /*isConstant=*/false, LLVM::Linkage::External, "tiles",
              /*value=*/mlir::Attribute(), kChunkBytes,
              NVVM::kSharedMemorySpace);
  shared_ = Make<LLVM::AddressOfOp>(shared);
}

Value TileBuilder::Shared(Value offset, int64_t constant) {
  Value pointer = shared_;
  for (const Value step : {offset, I32(constant)}) {
    pointer = Make<LLVM::GEPOp>(shared_.getType(), b_.getI8Type(), pointer,
                                step, LLVM::GEPNoWrapFlags::inbounds);
  }
  return pointer;
}

Value TileBuilder::Global(Value address) {
  return Make<LLVM::IntToPtrOp>(
      LLVM::LLVMPointerType::get(b_.getContext(), NVVM::kGlobalMemorySpace),
      address);
}

TileBuilder::Values TileBuilder::Unpack(Value aggregate) {
  Values members;
  for (int64_t i = 0; i < 4; ++i) {
    members.push_back(Make<LLVM::ExtractValueOp>(aggregate, llvm::ArrayRef(i)));
  }
  return members;
}

Value TileBuilder::RowOf(int64_t held) {
  return Add(Make<arith::DivUIOp>(lane_, I32(4)), I32(8 * held));
}

Value TileBuilder::ColumnOf(int64_t held) {
  return Add(Mul(Make<arith::RemUIOp>(lane_, I32(4)), I32(2)),
             I32(held / 2 * 8 + held % 2));
}

TileBuilder::Sums TileBuilder::Zeros(int64_t rows, int64_t columns) {
  return {rows, columns, Values(rows * columns / kWarp, Float(0))};
}

Value TileBuilder::Exchange(Value x, int step) {
  return Make<NVVM::ShflOp>(x.getType(), I32(-1), x, I32(step), I32(kWarp - 1),
                            NVVM::ShflKind::bfly, mlir::UnitAttr());
}

Value TileBuilder::AcrossRow(Value x,
                             llvm::function_ref<Value(Value, Value)> combine) {
  for (const int step : {1, 2}) x = combine(x, Exchange(x, step));
  return x;
}

void TileBuilder::ForEachChunk(
    Value tile, int64_t rows,
    llvm::function_ref<void(Value, Value, Value)> body) {
  const int64_t per_row = format_.row_bytes() / kChunkBytes;
  for (int64_t first = 0; first < rows * per_row; first += threads_) {
    // If `per_row` divides `threads_`, a thread's byte offset is fixed.
    const int64_t skipped = first / per_row;
    const Value chunk = Add(thread_, I32(first % per_row));
    const Value own_row = Make<arith::DivUIOp>(chunk, I32(per_row));
    const Value row = Add(own_row, I32(skipped));
    const Value byte =
        Mul(Make<arith::RemUIOp>(chunk, I32(per_row)), I32(kChunkBytes));
    const Value place =
        Shared(Add(tile, Add(Mul(own_row, I32(format_.pitch())), byte)),
               skipped * format_.pitch());
    if (first + threads_ <= rows * per_row) {
      body(row, byte, place);
    } else {
      When(Less(row, I32(rows)), [&] { body(row, byte, place); });
    }
  }
}

void TileBuilder::Fetch(const Rows& matrix, Value first, int64_t count,
                        Value tile) {
  const Value last = Add(matrix.count, I32(-1));
  ForEachChunk(tile, count, [&](Value row, Value byte, Value place) {
    const Value offset = Mul(Widen(Min(Add(first, row), last)), matrix.stride);
    b_.create<NVVM::CpAsyncOp>(
        place, Global(Add(Add(matrix.address, Widen(byte)), offset)),
        kChunkBytes, NVVM::LoadCacheModifierKind::CG, /*cpSize=*/nullptr);
  });
  b_.create<NVVM::CpAsyncCommitGroupOp>();
}

void TileBuilder::AwaitFetches() {
  b_.create<NVVM::CpAsyncWaitGroupOp>(0);
  Barrier();
}

void TileBuilder::Flush(Value tile, int64_t count, const Rows& matrix,
                        Value first) {
  const mlir::Type words = WithWidth(b_.getI32Type(), 4);
  ForEachChunk(tile, count, [&](Value row, Value byte, Value place) {
    When(Less(Add(first, row), matrix.count), [&] {
      const Value chunk = Make<LLVM::LoadOp>(words, place, kChunkBytes);
      const Value address = Add(Add(matrix.address, Widen(byte)),
                                Mul(Widen(Add(first, row)), matrix.stride));
      b_.create<LLVM::StoreOp>(chunk, Global(address), kChunkBytes);
    });
  });
}

TileBuilder::Values TileBuilder::LoadQuarters(Value tile, int64_t row,
                                              int64_t byte, bool transposed) {
  const Value own =
      Add(Mul(Make<arith::RemUIOp>(lane_, I32(16)), I32(format_.pitch())),
          Mul(Make<arith::DivUIOp>(lane_, I32(16)), I32(kChunkBytes)));
  return Unpack(Make<NVVM::LdMatrixOp>(
      FourOf(b_.getI32Type()),
      Shared(Add(tile, own), row * format_.pitch() + byte), /*num=*/4,
      transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row));
}

TileBuilder::Fragment TileBuilder::ToFragment(const Values& words) {
  if (format_.dtype != proto::F32) return {words};
  const auto as = [&](mlir::Type type, Value x) {
    return b_.createOrFold<arith::BitcastOp>(type, x);
  };
  Fragment fragment;
  for (const Value word : words) {
    const Value x = as(b_.getF32Type(), word);
    const Value high = Make<NVVM::ConvertFloatToTF32Op>(
        b_.getI32Type(), x, NVVM::FPRoundingMode::RNA);
    fragment.high.push_back(high);
    if (format_.allow_tf32) continue;
    fragment.low.push_back(
        as(b_.getI32Type(), Make<arith::SubFOp>(x, as(x.getType(), high))));
  }
  return fragment;
}

Value TileBuilder::Pack(Value first, Value second) {
  return Assemble(
      b_, absl::StrCat("cvt.rn.", NameOf(format_.dtype), "x2.f32 $0, $1, $2;"),
      b_.getI32Type(), {second, first});
}

void TileBuilder::MultiplyAdd(const Fragment& a, const Fragment& b, Sums& sums,
                              int64_t row, int64_t column, bool swapped) {
  using NVVM::MMATypes;
  const MMATypes type = format_.dtype == proto::F32   ? MMATypes::tf32
                        : format_.dtype == proto::F16 ? MMATypes::f16
                                                      : MMATypes::bf16;
  // The op takes f16 as pairs, and the other types as words.
  const auto typed = [&](Values words) {
    if (type != MMATypes::f16) return words;
    for (Value& word : words)
      word = Make<LLVM::BitcastOp>(WithWidth(b_.getF16Type(), 2), word);
    return words;
  };
  const auto cell = [&](int i) -> Value& {
    return sums.at(row / 8 + i / 2, column / 4 + i % 2);
  };
  const auto add = [&](const Values& lhs, const Values& rhs) {
    const Values results = Unpack(Make<NVVM::MmaOp>(
        FourOf(b_.getF32Type()), typed(lhs), typed(rhs),
        Values{cell(0), cell(1), cell(2), cell(3)},
        llvm::ArrayRef<int64_t>{16, 8, kStepBytes / format_.element_bytes()},
        std::nullopt, std::nullopt, std::array{type, type},
        std::array{NVVM::MMALayout::row, NVVM::MMALayout::col}));
    for (int i = 0; i < 4; ++i) cell(i) = results[i];
  };
  if (!a.low.empty()) {
    if (swapped) add(a.high, b.low);
    add(a.low, b.high);
    if (!swapped) add(a.high, b.low);
  }
  add(a.high, b.high);
}

TileBuilder::Sums TileBuilder::Products(Value lhs, int64_t rows, Value rhs,
                                        int64_t columns, bool swapped) {
  Sums sums = Zeros(rows, columns);
  for (int64_t byte = 0; byte < format_.row_bytes(); byte += kStepBytes) {
    std::vector<Fragment> strips;
    for (int64_t row = 0; row < rows; row += 16) {
      strips.push_back(ToFragment(LoadQuarters(lhs, row, byte, false)));
    }
    for (int64_t column = 0; column < columns; column += 16) {
      const Values quarters = LoadQuarters(rhs, column, byte, false);
      for (const int64_t half : {0, 1}) {
        const Fragment b = ToFragment({quarters[half], quarters[half + 2]});
        for (int64_t row = 0; row < rows; row += 16) {
          MultiplyAdd(strips[row / 16], b, sums, row, column + 8 * half,
                      swapped);
        }
      }
    }
  }
  return sums;
}

// Accumulators already have the register layout of a half-precision left
// operand. For TF32 they do if the summed dimension is permuted, even positions
// first, and the right operand is read in that order too.
void TileBuilder::AddProduct(Sums weights, Value tile, Sums& sums) {
  const bool is_half = format_.dtype != proto::F32;
  const int64_t step = kStepBytes / format_.element_bytes();
  const Value own = Add(
      tile, Add(Mul(ColumnOf(0), I32(format_.pitch())), Mul(RowOf(0), I32(4))));
  const auto strips_at = [&](int64_t k) {
    std::vector<Fragment> strips;
    for (int64_t row = 0; row < weights.held_rows(); row += 2) {
      Values words;
      for (int64_t i = 0; i < 4; ++i) {
        const auto at = [&](int64_t j) {
          return weights.at(row + i % 2, k / 4 + j);
        };
        words.push_back(is_half ? Pack(at(i / 2 * 2), at(i / 2 * 2 + 1))
                                : at(i / 2));
      }
      strips.push_back(ToFragment(words));
    }
    return strips;
  };
  // Adds a step of the product's 8 columns at `column` to those at `place`.
  Values words;
  const auto add = [&](const std::vector<Fragment>& strips, int64_t k,
                       int64_t column, Sums& into, int64_t place) {
    if (is_half && column % 16 == 0) {
      words = LoadQuarters(tile, k, 2 * column, /*transposed=*/true);
    }
    for (int64_t i = 0; !is_half && i < 2; ++i) {
      words.push_back(Make<LLVM::LoadOp>(
          b_.getI32Type(),
          Shared(own, (k + i) * format_.pitch() + 4 * column)));
    }
    const Fragment b = ToFragment({words[0], words[1]});
    words.erase(words.begin(), words.begin() + 2);
    for (int64_t row = 0; row < weights.rows; row += 16) {
      MultiplyAdd(strips[row / 16], b, into, row, place);
    }
  };
  if (is_half || format_.allow_tf32) {
    for (int64_t k = 0; k < weights.columns; k += step) {
      const std::vector<Fragment> strips = strips_at(k);
      for (int64_t column = 0; column < sums.columns; column += 8) {
        add(strips, k, column, sums, column);
      }
    }
    return;
  }
  // Tensor cores truncate their sums, and over thousands of keys that drift
  // shows in an f32. So each tile's product starts from zero, and ordinary
  // additions, which round, carry the sum from tile to tile.
  std::vector<std::vector<Fragment>> strips;
  for (int64_t k = 0; k < weights.columns; k += step) {
    strips.push_back(strips_at(k));
  }
  for (int64_t column = 0; column < sums.columns; column += 8) {
    Sums part = Zeros(weights.rows, 8);
    for (int64_t k = 0; k < weights.columns; k += step) {
      add(strips[k / step], k, column, part, 0);
    }
    for (int64_t row = 0; row < part.held_rows(); ++row) {
      for (const int64_t i : {0, 1}) {
        Value& sum = sums.at(row, column / 4 + i);
        sum = Make<arith::AddFOp>(sum, part.at(row, i));
      }
    }
  }
}

void TileBuilder::StoreTile(Sums sums, Value tile) {
  const int64_t bytes = format_.element_bytes();
  for (int64_t row = 0; row < sums.held_rows(); ++row) {
    for (int64_t column = 0; column < sums.held_columns(); column += 2) {
      const Value address = Add(tile, Add(Mul(RowOf(row), I32(format_.pitch())),
                                          Mul(ColumnOf(column), I32(bytes))));
      const Value first = sums.at(row, column),
                  second = sums.at(row, column + 1);
      const Value pair =
          bytes == 4 ? Make<mlir::vector::FromElementsOp>(
                           WithWidth(first.getType(), 2), Values{first, second})
                     : Pack(first, second);
      b_.create<LLVM::StoreOp>(pair, Shared(address), 2 * bytes);
    }
  }
}

// The dialect has no ops for these.
Value TileBuilder::Transcendental(ScalarFunction function, mlir::ValueRange x) {
  const char* text = function == ScalarFunction::kExp
                         ? "ex2.approx.ftz.f32 $0, $1;"
                         : "lg2.approx.f32 $0, $1;";
  return Assemble(b_, text, b_.getF32Type(), x);
}

Value TileBuilder::LoadElement(Value address, proto::DType dtype) {
  return FromMemory(dtype,
                    Make<LLVM::LoadOp>(MemoryType(dtype), Global(address)));
}

void TileBuilder::Barrier() { b_.create<NVVM::Barrier0Op>(); }

Value TileBuilder::Float(double value) {
  return Make<arith::ConstantOp>(b_.getF32FloatAttr(static_cast<float>(value)));
}

}  // namespace tarry
