#include "passes/bounds/pad.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"
#include "passes/bounds/padder.h"
#include "support/status.h"

namespace tarry {
namespace {

using ::mlir::Value;
using enum ScalarFunction;

absl::Status CannotPad(mlir::Operation* op) {
  const auto call = llvm::dyn_cast<mlir::NameLoc>(op->getLoc());
  return absl::UnimplementedError(absl::StrCat(
      call ? call.getName().str() : op->getName().getStringRef().str(),
      " needs a size to be fixed that varies"));
}

// The argument that `result` is, apart from some updated slices; or null.
mlir::BlockArgument UpdatedArgument(Value result) {
  bool is_updated = false;
  while (mlir::Operation* op = result.getDefiningOp()) {
    if (!llvm::isa<UpdateSliceOp, ReshapeOp>(op)) return nullptr;
    is_updated |= llvm::isa<UpdateSliceOp>(op);
    result = op->getOperand(0);
  }
  return is_updated ? llvm::cast<mlir::BlockArgument>(result) : nullptr;
}

}  // namespace

absl::Status Padder::Run(bool appends) {
  for (const Value old : function_.getArguments())
    block_->addArgument(TypeOf(old).clone(PaddedShapeOf(old)), old.getLoc());
  b_.AppendTo(*block_, function_.getLoc());
  for (auto [old, argument] :
       llvm::zip(function_.getArguments(), block_->getArguments())) {
    const Value padded = b_.Spread(argument, SizesOf(old), DimsOf(old));
    if (padded == argument) zeroed_.insert(old);
    Define(old, padded);
  }
  for (mlir::Operation& op : function_.front().without_terminator()) {
    b_.AppendTo(*block_, op.getLoc());
    const Value first = Pad(&op);
    if (!first) return CannotPad(&op);
    Define(op.getResult(0), first);
    for (const mlir::OpResult old : llvm::drop_begin(op.getOpResults()))
      Define(old, first.getDefiningOp()->getResult(old.getResultNumber()));
  }
  AddResults(appends);

  function_.setFunctionType(mlir::FunctionType::get(
      function_.getContext(), block_->getArgumentTypes(),
      block_->back().getOperandTypes()));
  function_.front().erase();
  function_.push_back(block_.release());
  RemoveDeadCode(function_.front());
  return absl::OkStatus();
}

void Padder::AddResults(bool appends) {
  mlir::Operation* const terminator = function_.front().getTerminator();
  llvm::DenseSet<int64_t> donors;
  for (unsigned i = 0; i < terminator->getNumOperands(); ++i)
    donors.insert(DonorOf(function_, i).value_or(-1));

  // Masking rewires the uses of a value, so no result is held until all have
  // been masked.
  for (const Value old : terminator->getOperands()) Zeroed(old);
  llvm::SmallVector<Value> results;
  for (auto [i, old] : llvm::enumerate(terminator->getOperands())) {
    const Value result = results.emplace_back(CompactZeroed(old, DimsOf(old)));
    if (!symbols_.Varies(old)) continue;
    // The runtime keeps padding only in replicated arrays.
    function_.setResultAttr(i, kShardingAttr,
                            ToAttr(function_.getContext(), Sharding()));
    const mlir::BlockArgument extended = UpdatedArgument(result);
    if (appends && extended && extended.getType() == result.getType() &&
        !DonorOf(function_, i) &&
        donors.insert(extended.getArgNumber()).second) {
      function_.setResultAttr(
          i, kDonorAttr,
          mlir::Builder(function_).getI64IntegerAttr(extended.getArgNumber()));
    }
  }
  mlir::OpBuilder builder(function_.getContext());
  builder.setInsertionPointToEnd(block_.get());
  builder.create<mlir::func::ReturnOp>(terminator->getLoc(), results);
}

// Each old value gets a new one of its own, since `Zeroed` replaces that.
void Padder::Define(Value old, Value padded) {
  if (!defined_.insert(padded).second) {
    padded = b_.Reshape(padded, ShapeOf(padded));
    defined_.insert(padded);
  }
  padded_[old] = padded;
}

Value Padder::SourceOfZeros(Value old) const {
  if (auto reshape = old.getDefiningOp<ReshapeOp>())
    return KeepsFactors(reshape) ? reshape.getInput() : nullptr;
  auto reindex = old.getDefiningOp<ReindexOp>();
  if (!reindex) return nullptr;
  for (auto [dim, size] : llvm::enumerate(SizesOf(old))) {
    if (!size.is_fixed() && !llvm::is_contained(reindex.getDims(), dim))
      return nullptr;
  }
  return reindex.getInput();
}

bool Padder::IsZeroed(Value old) const {
  if (!symbols_.Varies(old) || zeroed_.contains(old)) return true;
  const Value source = SourceOfZeros(old);
  return source && IsZeroed(source);
}

// All readers get the masked value, so that only one of the two is stored.
Value Padder::Zeroed(Value old) {
  if (IsZeroed(old)) return Padded(old);
  if (const Value source = SourceOfZeros(old)) {
    Zeroed(source);
    return Padded(old);
  }
  Value unmasked = Padded(old);
  PaddedBuilder b(symbols_, *block_, function_.getContext());
  if (mlir::Operation* next = unmasked.getDefiningOp()->getNextNode()) {
    b.InsertBefore(next);
  } else {
    b.AppendTo(*block_, unmasked.getLoc());
  }
  const Value masked = b.Masked(unmasked, SizesOf(old), DimsOf(old),
                                NumberAttr(ElementOf(old), 0));
  unmasked.replaceAllUsesExcept(masked, masked.getDefiningOp());
  zeroed_.insert(old);
  Define(old, masked);
  return masked;
}

Value Padder::CompactZeroed(Value old, Ints dims) {
  const Numbers sizes = SizesOf(old);
  Value x = b_.Compact(Zeroed(old), sizes, dims);
  for (const int64_t dim : dims) {
    if (!symbols_.HasGaps(sizes[dim])) continue;
    const Value valid =
        b_.Apply(kLt, b_.Positions(ShapeOf(x), dim), sizes[dim]);
    x = b_.Map(kSelect, {valid, x, b_.Filled(x, 0)});
  }
  return x;
}

Value Padder::Copy(mlir::Operation* op, llvm::ArrayRef<Value> operands) {
  llvm::SmallVector<Value> all(operands);
  for (const Value old : op->getOperands().drop_front(operands.size()))
    all.push_back(Padded(old));
  const Value first = b_.Copy(op, all, PaddedShapeOf(op->getResult(0)));
  for (auto [old, result] :
       llvm::zip(op->getResults(), first.getDefiningOp()->getResults())) {
    result.setType(TypeOf(old).clone(PaddedShapeOf(old)));
  }
  return first;
}

Value Padder::Pad(mlir::Operation* op) {
  const auto varies = [&](Value value) { return symbols_.Varies(value); };
  const bool is_fixed = llvm::none_of(op->getOperands(), varies) &&
                        llvm::none_of(op->getResults(), varies);
  return llvm::TypeSwitch<mlir::Operation*, Value>(op)
      .Case<MapOp, ReindexOp>([&](auto op) { return Copy(op); })
      // These have attributes that may vary.
      .Case<ConstantOp, IotaOp, SliceOp, UpdateSliceOp>(
          [&](auto op) { return Pad(op); })
      .Case<CheckOp, ReshapeOp, ConcatenateOp, GatherOp, ScatterOp, ReduceOp,
            ScanOp, DotOp, ConvolutionOp, AttentionOp, CallOp>(
          [&](auto op) { return is_fixed ? Copy(op) : Pad(op); })
      .Default([&](auto op) { return is_fixed ? Copy(op) : nullptr; });
}

Value Padder::Pad(ConstantOp op) {
  const Number value = symbols_.AttributeOf(op, "value", 0).front();
  return value.is_fixed() ? Copy(op) : b_.Splat(value, PaddedShapeOf(op));
}

Value Padder::Pad(IotaOp op) {
  const Numbers sizes = SizesOf(op);
  const Shape shape = PaddedShapeOf(op);
  const Number start = symbols_.AttributeOf(op, "start", op.getStart()).front();
  Shape plain(op.getStrides());
  llvm::SmallVector<Value> terms;
  for (auto [dim, stride] :
       llvm::enumerate(symbols_.AttributeOf(op, "strides", op.getStrides()))) {
    if (stride == Number{0}) continue;
    if (stride.is_fixed() && !symbols_.HasGaps(sizes[dim])) continue;
    plain[dim] = 0;
    terms.push_back(
        b_.Along(b_.Apply(kMul, b_.UnpaddedPositions(sizes[dim]), stride),
                 static_cast<int64_t>(dim), shape));
  }
  if (!start.is_fixed()) terms.push_back(b_.Splat(start, shape));
  Value sum = b_.Iota(start.is_fixed() ? start.value : 0, plain, shape);
  for (const Value term : terms) sum = b_.Map(kAdd, {sum, term});
  return sum;
}

Value Padder::Pad(CheckOp op) {
  const Value valid = op.getValid();
  return Copy(op,
              {Padded(op.getInput()),
               Masked(valid, DimsOf(valid), NumberAttr(ElementOf(valid), 1))});
}

absl::Status PadToBounds(mlir::func::FuncOp function, bool appends) {
  RETURN_IF_ERROR(Padder(function).Run(appends));
  std::string complaint;
  const mlir::ScopedDiagnosticHandler handler(
      function.getContext(),
      [&](mlir::Diagnostic& error) { complaint = error.str(); });
  if (succeeded(mlir::verify(function))) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("the bounds do not suit the graph: ", complaint));
}

}  // namespace tarry
