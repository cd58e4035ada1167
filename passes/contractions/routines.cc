#include "passes/contractions/routines.h"

#include "ir/dialect.h"
#include "ir/graph.h"
#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "passes/analysis/cost.h"
#include "passes/contractions/attention.h"
#include "passes/contractions/epilogue.h"
#include "passes/contractions/half_products.h"
#include "passes/simplify/simplify.h"
#include "support/routines.h"

namespace tarry {
namespace {

using ::mlir::Value;

// The single-use 2-d dot behind `value`, through reshapes and one widening.
DotOp SoleDot(Value value) {
  bool is_widened = false;
  while (value.hasOneUse()) {
    if (auto dot = value.getDefiningOp<DotOp>()) {
      return TypeOf(dot).getRank() == 2 ? dot : nullptr;
    }
    if (MapOf(value, ScalarFunction::kConvert)) {
      if (std::exchange(is_widened, true)) break;
    } else if (!value.getDefiningOp<ReshapeOp>()) {
      break;
    }
    value = value.getDefiningOp()->getOperand(0);
  }
  return nullptr;
}

// The vector of type `element` that each row of `addend` repeats.
Value BiasOf(Value addend, DotOp dot, mlir::Type element) {
  if (TypeOf(addend).getRank() < 2) return nullptr;
  Value bias = RepeatedRow(addend, ShapeOf(dot).back());
  if (!bias) return nullptr;
  if (ElementOf(bias) != element) {
    if (MapOp widening = MapOf(bias, ScalarFunction::kConvert)) {
      bias = widening.getOperand(0);
    }
  }
  return ElementOf(bias) == element ? bias : nullptr;
}

// The matrix of type `element` behind `addend`, if it is in memory in any case.
Value StoredMatrixOf(Value addend, mlir::Type element) {
  if (ElementOf(addend) != element) {
    MapOp widening = MapOf(addend, ScalarFunction::kConvert);
    if (!widening) return nullptr;
    addend = widening.getOperand(0);
  }
  return ElementOf(addend) == element ? StoredTensorOf(addend) : nullptr;
}

// Whether all readers need `value` in memory, so that no kernel could compute
// it on the way to something else.
bool IsOnlyStored(Value value) {
  return llvm::all_of(value.getUsers(), [](mlir::Operation* user) {
    return llvm::isa<ViewLike>(user)
               ? IsOnlyStored(user->getResult(0))
               : llvm::isa<CallLike, CollectiveLike, mlir::func::ReturnOp>(
                     user);
  });
}

// The type in which the library should take the operands of `dot`.
mlir::Type LibraryElementOf(DotOp dot, const DeviceModel& device) {
  const mlir::Type element = OperandElementOf(dot);
  return llvm::is_contained(device.matmul_dtypes, DTypeOf(element))
             ? element
             : ElementOf(dot);
}

// Reads a slice in place if its rows are aligned, as those of a padded dot are.
StridedView OperandView(Value matrix, const DeviceModel& device) {
  StridedView whole = MatrixView(matrix);
  if (device.row_alignment_bytes == 1 || !whole.base.getDefiningOp<SliceOp>())
    return whole;
  const auto is_aligned = [&](int64_t count) {
    return count >= 0 &&
           count * BytesOf(ElementOf(matrix)) % device.row_alignment_bytes == 0;
  };
  const StridedView sliced = SlicedView(matrix, [&](StridedView& view) {
    return MakeMatrix(view.sizes, view.strides) && is_aligned(view.offset) &&
           llvm::all_of(view.strides, [&](int64_t stride) {
             return stride == 1 || is_aligned(stride);
           });
  });
  return sliced.base == matrix ? whole : sliced;
}

// Inserts the call before `place`. The result has the type of any `addend`.
CallOp CallMatmul(mlir::Operation* place, DotOp dot, Value addend,
                  const DeviceModel& device) {
  const bool narrows = LibraryElementOf(dot, device) != ElementOf(dot);
  llvm::SmallVector<StridedView> operands;
  for (Value matrix : dot->getOperands())
    operands.push_back(
        OperandView(narrows ? Narrowed(matrix) : matrix, device));
  if (addend) operands.push_back(StridedView::Dense(addend));
  CallOp call =
      CallInPlaceOf(place, kMatmul, operands,
                    TypeOf(dot).clone(ElementOf(addend ? addend : dot)),
                    {{"allow_tf32", {dot.getAllowTf32() && !narrows}}});
  call.setWork(dot.getFlops());
  return call;
}

Value CallConvolution(ConvolutionOp op) {
  const auto logical = [](Value tensor, llvm::ArrayRef<int64_t> dims) {
    const StridedView stored = StridedView::Dense(tensor);
    return StridedView{tensor,
                       Shape(mlir::applyPermutation(stored.sizes, dims)),
                       Shape(mlir::applyPermutation(stored.strides, dims))};
  };
  // The operands are the two tensors that are not the result, in this order.
  const ConvolutionTensors tensors = TensorsOf(op);
  llvm::SmallVector<StridedView> views = {
      logical(tensors.input, op.getInputDims()),
      logical(tensors.output, op.getOutputDims()),
      logical(tensors.filter, op.getFilterDims())};
  std::ranges::stable_partition(views, [&](const StridedView& view) {
    return view.base != op.getResult();
  });
  constexpr std::string_view kRoutines[] = {
      kConvolution, kConvolutionInputGradient, kConvolutionFilterGradient};
  CallOp call = CallInPlaceOf(op, kRoutines[static_cast<int>(op.getKind())],
                              llvm::ArrayRef(views).drop_back(), op.getType(),
                              {{"strides", op.getStrides()},
                               {"padding", op.getPadding()},
                               {"dilations", op.getDilations()},
                               {"groups", {op.getGroups()}},
                               {"allow_tf32", {op.getAllowTf32()}}});
  SetViews(call, views);
  call.setWork(op.getFlops());
  return call.getResult(0);
}

// A half-precision addend is added in f32, so its pattern ends in a conversion.
Value Absorb(mlir::Operation* op, const DeviceModel& device, GraphBuilder& b) {
  const Value result = op->getResult(0);
  Value sum = result;
  if (MapOf(result, ScalarFunction::kConvert)) sum = op->getOperand(0);
  MapOp add = MapOf(sum, ScalarFunction::kAdd);
  if (!add || !ElementOf(sum).isF32() || (sum != result && !sum.hasOneUse())) {
    return nullptr;
  }
  for (const int side : {0, 1}) {
    DotOp dot = SoleDot(add.getOperand(side));
    if (!dot) continue;
    const mlir::Type element = LibraryElementOf(dot, device);
    if (BytesOf(element) > 4) continue;
    const Value other = add.getOperand(1 - side);
    const bool keeps_type = element == ElementOf(result);
    Value addend;
    if (device.matmul_bias && keeps_type) {
      addend = BiasOf(other, dot, element);
      if (addend) addend = b.Reshape(addend, CountOf(addend));
    }
    if (!addend && device.matmul_epilogues && (keeps_type || sum == result) &&
        IsOnlyStored(result)) {
      addend = StoredMatrixOf(other, ElementOf(result));
      if (addend) addend = b.Reshape(addend, ShapeOf(dot));
    }
    if (addend) {
      return b.Reshape(CallMatmul(op, dot, addend, device).getResult(0),
                       ShapeOf(result));
    }
  }
  return nullptr;
}

}  // namespace

CallOp CallInPlaceOf(
    mlir::Operation* op, std::string_view routine,
    llvm::ArrayRef<StridedView> operands, mlir::TypeRange results,
    std::initializer_list<std::pair<llvm::StringRef, llvm::ArrayRef<int64_t>>>
        parameters) {
  mlir::OpBuilder b(op);
  mlir::NamedAttrList named;
  for (const auto& [name, values] : parameters)
    named.append(name, b.getDenseI64ArrayAttr(values));
  CallOp::Properties properties;
  properties.routine = b.getStringAttr(routine);
  properties.parameters = named.getDictionary(b.getContext());
  const auto bases = llvm::map_to_vector(
      operands, [](const StridedView& view) { return view.base; });
  auto call = b.create<CallOp>(op->getLoc(), results, bases, properties);
  llvm::SmallVector<StridedView> views(operands);
  for (Value result : call.getResults())
    views.push_back(StridedView::Dense(result));
  SetViews(call, views);
  return call;
}

void AbsorbBiases(mlir::func::FuncOp function, const PassOptions& options) {
  if (function.getOps<DotOp>().empty()) return;
  Simplify(function, [&](mlir::Operation* op, GraphBuilder& b) {
    return Absorb(op, options.device, b);
  });
}

void SelectRoutines(mlir::func::FuncOp function, const PassOptions& options) {
  for (mlir::Operation& op : function.front()) {
    if (auto dot = llvm::dyn_cast<DotOp>(op)) {
      dot.replaceAllUsesWith(
          CallMatmul(dot, dot, nullptr, options.device).getResult(0));
    } else if (auto convolution = llvm::dyn_cast<ConvolutionOp>(op)) {
      convolution.replaceAllUsesWith(CallConvolution(convolution));
    }
  }
  CallAttention(function, options.device.attention);
  RemoveDeadCode(function.front());
}

void MarkTunable(mlir::func::FuncOp function, const PassOptions& options) {
  llvm::DenseSet<Value> own;
  for (mlir::BlockArgument argument : function.getArguments()) {
    const std::optional<Sharding> sharding = ArrivalOf(argument);
    // The argument is unique to a device only if every mesh axis splits it.
    const auto is_split = [&](MeshAxis axis) {
      return sharding->splits[axis] || options.mesh.sizes[axis] == 1;
    };
    if (sharding && llvm::all_of(kMeshAxes, is_split)) own.insert(argument);
  }
  const auto is_own = [&](Value value) { return own.contains(value); };
  for (mlir::Operation& op : function.front()) {
    if (llvm::isa<CollectiveLike>(op)) continue;
    if (options.mesh.size() > 1 && llvm::none_of(op.getOperands(), is_own))
      continue;
    own.insert(op.result_begin(), op.result_end());
    if (auto call = llvm::dyn_cast<CallOp>(op)) call.setTunable(true);
  }
}

}  // namespace tarry
