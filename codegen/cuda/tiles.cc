#include "codegen/cuda/tiles.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "codegen/cuda/ptx.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace tarry {
namespace {

namespace arith = ::mlir::arith;
namespace scf = ::mlir::scf;
namespace LLVM = ::mlir::LLVM;
namespace NVVM = ::mlir::NVVM;
using ::mlir::Value;

constexpr int64_t kChunkBytes = TileFormat::kChunkBytes;
// One product covers so much of the summed dimension.
constexpr int64_t kStepBytes = 32;

const char* NameOf(proto::DType dtype) {
  return dtype == proto::F32 ? "tf32" : dtype == proto::F16 ? "f16" : "bf16";
}

}  // namespace

Value TileBuilder::Start() {
  thread_ = Make<NVVM::ThreadIdXOp>(b_.getI32Type());
  lane_ = Make<arith::RemUIOp>(thread_, Int(kWarp));
  auto shared =
      mlir::OpBuilder(b_.getBlock()->getParentOp())
          .create<LLVM::GlobalOp>(
              b_.getLoc(), LLVM::LLVMArrayType::get(b_.getI8Type(), 0),
              /*isConstant=*/false, LLVM::Linkage::External, "tiles",
              /*value=*/mlir::Attribute(), kChunkBytes,
              NVVM::kSharedMemorySpace);
  return Make<LLVM::PtrToIntOp>(b_.getI32Type(),
                                Make<LLVM::AddressOfOp>(shared));
}

Value TileBuilder::RowOf(int64_t held) {
  return Add(Make<arith::DivUIOp>(lane_, Int(4)), Int(8 * held));
}

Value TileBuilder::ColumnOf(int64_t held) {
  return Add(Mul(Make<arith::RemUIOp>(lane_, Int(4)), Int(2)),
             Int(held / 2 * 8 + held % 2));
}

TileBuilder::Sums TileBuilder::Zeros(int64_t rows, int64_t columns) {
  return {rows, columns, Values(rows * columns / kWarp, Float(0))};
}

Value TileBuilder::AcrossRow(Value x,
                             llvm::function_ref<Value(Value, Value)> combine) {
  for (const int step : {1, 2}) {
    x = combine(x, Make<NVVM::ShflOp>(x.getType(), Int(-1), x, Int(step),
                                      Int(kWarp - 1), NVVM::ShflKind::bfly,
                                      mlir::UnitAttr()));
  }
  return x;
}

void TileBuilder::ForEachChunk(int64_t rows,
                               llvm::function_ref<void(Value, Value)> body) {
  const int64_t per_row = format_.row_bytes() / kChunkBytes;
  for (int64_t first = 0; first < rows * per_row; first += threads_) {
    // Where rows divide evenly, a thread keeps to one place in them.
    const int64_t skipped = first / per_row;
    const Value chunk = Add(thread_, Int(first % per_row));
    const Value row =
        Add(Make<arith::DivUIOp>(chunk, Int(per_row)), Int(skipped));
    const Value byte =
        Mul(Make<arith::RemUIOp>(chunk, Int(per_row)), Int(kChunkBytes));
    if (first + threads_ <= rows * per_row) {
      body(row, byte);
    } else {
      When(Less(row, Int(rows)), [&] { body(row, byte); });
    }
  }
}

void TileBuilder::Fetch(const Rows& matrix, Value first, int64_t count,
                        Value tile) {
  const Value last = Add(matrix.count, Int(-1));
  ForEachChunk(count, [&](Value row, Value byte) {
    const Value offset = Mul(Widen(Min(Add(first, row), last)), matrix.stride);
    Assemble(b_, "cp.async.cg.shared.global [$0], [$1], 16;", {},
             {Add(tile, Add(Mul(row, Int(format_.pitch())), byte)),
              Add(Add(matrix.address, Widen(byte)), offset)});
  });
  Assemble(b_, "cp.async.commit_group;", {}, {});
}

void TileBuilder::AwaitFetches() {
  Assemble(b_, "cp.async.wait_group 0;", {}, {});
  Barrier();
}

void TileBuilder::Flush(Value tile, int64_t count, const Rows& matrix,
                        Value first) {
  const llvm::SmallVector<mlir::Type> words(4, b_.getI32Type());
  ForEachChunk(count, [&](Value row, Value byte) {
    When(Less(Add(first, row), matrix.count), [&] {
      Values operands =
          Assemble(b_, "ld.shared.v4.b32 {$0, $1, $2, $3}, [$4];", words,
                   Add(tile, Add(Mul(row, Int(format_.pitch())), byte)));
      operands.push_back(Add(Add(matrix.address, Widen(byte)),
                             Mul(Widen(Add(first, row)), matrix.stride)));
      Assemble(b_, "st.global.v4.b32 [$4], {$0, $1, $2, $3};", {}, operands);
    });
  });
}

TileBuilder::Values TileBuilder::LoadQuarters(Value tile, int64_t row,
                                              int64_t byte, bool transposed) {
  const Value own =
      Add(Mul(Make<arith::RemUIOp>(lane_, Int(16)), Int(format_.pitch())),
          Mul(Make<arith::DivUIOp>(lane_, Int(16)), Int(kChunkBytes)));
  return Assemble(
      b_,
      absl::StrFormat("ldmatrix.sync.aligned.m8n8.x4%s.shared.b16 "
                      "{$0, $1, $2, $3}, [$4+%d];",
                      transposed ? ".trans" : "", row * format_.pitch() + byte),
      llvm::SmallVector<mlir::Type>(4, b_.getI32Type()), Add(tile, own));
}

TileBuilder::Fragment TileBuilder::ToFragment(const Values& words) {
  if (format_.dtype != proto::F32) return {words};
  const auto as = [&](mlir::Type type, Value x) {
    return b_.createOrFold<arith::BitcastOp>(type, x);
  };
  Fragment fragment;
  for (const Value word : words) {
    const Value x = as(b_.getF32Type(), word);
    const Value high = Pure("cvt.rna.tf32.f32", b_.getI32Type(), x);
    fragment.high.push_back(high);
    if (format_.allow_tf32) continue;
    fragment.low.push_back(
        as(b_.getI32Type(), Make<arith::SubFOp>(x, as(x.getType(), high))));
  }
  return fragment;
}

Value TileBuilder::Pack(Value first, Value second) {
  return Pure(absl::StrCat("cvt.rn.", NameOf(format_.dtype), "x2.f32"),
              b_.getI32Type(), {second, first});
}

void TileBuilder::MultiplyAdd(const Fragment& a, const Fragment& b, Sums& sums,
                              int64_t row, int64_t column, bool swapped) {
  const std::string text = absl::StrFormat(
      "mma.sync.aligned.m16n8k%1$d.row.col.f32.%2$s.%2$s.f32 {$0, $1, $2, $3}, "
      "{$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};",
      kStepBytes / format_.element_bytes(), NameOf(format_.dtype));
  const auto cell = [&](int i) -> Value& {
    return sums.at(row / 8 + i / 2, column / 4 + i % 2);
  };
  const auto add = [&](Values operands, const Values& rhs) {
    operands.append(rhs);
    for (int i = 0; i < 4; ++i) operands.push_back(cell(i));
    const Values results = Assemble(
        b_, text, llvm::SmallVector<mlir::Type>(4, b_.getF32Type()), operands);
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

// Sums already lie as a left operand of halves does. For TF32 they do if the
// summed dimension is taken in another order, even places first, and the right
// operand is read in that order too.
void TileBuilder::Mix(Sums weights, Value tile, Sums& sums) {
  const bool is_half = format_.dtype != proto::F32;
  const int64_t step = kStepBytes / format_.element_bytes();
  const Value own = Add(
      tile, Add(Mul(ColumnOf(0), Int(format_.pitch())), Mul(RowOf(0), Int(4))));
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
      words.push_back(
          Assemble(b_,
                   absl::StrFormat("ld.shared.b32 $0, [$1+%d];",
                                   (k + i) * format_.pitch() + 4 * column),
                   b_.getI32Type(), own)[0]);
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
      for (int64_t column = 0; column < format_.depth; column += 8) {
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
  for (int64_t column = 0; column < format_.depth; column += 8) {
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

void TileBuilder::Deposit(Sums sums, Value tile) {
  const int64_t bytes = format_.element_bytes();
  for (int64_t row = 0; row < sums.held_rows(); ++row) {
    for (int64_t column = 0; column < sums.held_columns(); column += 2) {
      const Value address = Add(tile, Add(Mul(RowOf(row), Int(format_.pitch())),
                                          Mul(ColumnOf(column), Int(bytes))));
      const Value first = sums.at(row, column),
                  second = sums.at(row, column + 1);
      if (bytes == 4) {
        Assemble(b_, "st.shared.v2.f32 [$0], {$1, $2};", {},
                 {address, first, second});
      } else {
        Assemble(b_, "st.shared.b32 [$0], $1;", {},
                 {address, Pack(first, second)});
      }
    }
  }
}

Value TileBuilder::Pure(const std::string& opcode, mlir::Type result,
                        mlir::ValueRange operands) {
  std::string text = opcode + " $0";
  for (size_t i = 1; i <= operands.size(); ++i)
    absl::StrAppend(&text, ", $", i);
  return Assemble(b_, text + ";", result, operands, /*is_pure=*/true)[0];
}

Value TileBuilder::LoadElement(Value address, proto::DType dtype) {
  const Value pointer = Make<LLVM::IntToPtrOp>(
      LLVM::LLVMPointerType::get(b_.getContext(), NVVM::kGlobalMemorySpace),
      address);
  if (dtype == proto::F32) return Make<LLVM::LoadOp>(b_.getF32Type(), pointer);
  const mlir::Type half =
      dtype == proto::F16 ? b_.getF16Type() : b_.getBF16Type();
  return Make<arith::ExtFOp>(b_.getF32Type(),
                             Make<LLVM::LoadOp>(half, pointer));
}

void TileBuilder::Barrier() { b_.create<NVVM::Barrier0Op>(); }

Value TileBuilder::Int(int64_t value, int bits) {
  return Make<arith::ConstantOp>(
      b_.getIntegerAttr(b_.getIntegerType(bits), value));
}

Value TileBuilder::Float(double value) {
  return Make<arith::ConstantOp>(b_.getF32FloatAttr(static_cast<float>(value)));
}

Value TileBuilder::Widen(Value x) {
  return Make<arith::ExtUIOp>(b_.getI64Type(), x);
}

Value TileBuilder::Add(Value a, Value b) { return Make<arith::AddIOp>(a, b); }
Value TileBuilder::Mul(Value a, Value b) { return Make<arith::MulIOp>(a, b); }
Value TileBuilder::Min(Value a, Value b) { return Make<arith::MinSIOp>(a, b); }

Value TileBuilder::Less(Value a, Value b) {
  return Make<arith::CmpIOp>(arith::CmpIPredicate::slt, a, b);
}

TileBuilder::Values TileBuilder::If(Value condition, const Values& otherwise,
                                    llvm::function_ref<Values()> body) {
  auto branch = b_.create<scf::IfOp>(
      condition,
      [&](mlir::OpBuilder&, mlir::Location) {
        b_.create<scf::YieldOp>(body());
      },
      [&](mlir::OpBuilder&, mlir::Location) {
        b_.create<scf::YieldOp>(otherwise);
      });
  return Values(branch.getResults());
}

void TileBuilder::When(Value condition, llvm::function_ref<void()> body) {
  If(condition, {}, [&] {
    body();
    return Values();
  });
}

}  // namespace tarry
