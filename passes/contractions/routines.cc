#include "passes/contractions/routines.h"

#include "ir/dialect.h"
#include "ir/graph.h"
#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "passes/analysis/cost.h"
#include "passes/contractions/attention.h"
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
  const int64_t columns = ShapeOf(dot).back();
  if (TypeOf(addend).getRank() < 2 || ShapeOf(addend).back() != columns) {
    return nullptr;
  }
  const StridedView view =
      SlicedView(addend, [](StridedView&) { return true; });
  if (CountOf(view.base) != columns || view.strides.back() != 1 ||
      llvm::count(view.strides, 0) != std::ssize(view.strides) - 1) {
    return nullptr;
  }
  Value bias = view.base;
  if (ElementOf(bias) != element) {
    if (MapOp widening = MapOf(bias, ScalarFunction::kConvert)) {
      bias = widening.getOperand(0);
    }
  }
  return ElementOf(bias) == element ? bias : nullptr;
}

// The type in which the library should take the operands of `dot`.
mlir::Type LibraryElementOf(DotOp dot, const DeviceModel& device) {
  const mlir::Type element = OperandElementOf(dot);
  return llvm::is_contained(device.matmul_dtypes, DTypeOf(element))
             ? element
             : ElementOf(dot);
}

// Inserts the call before `place`. With `bias`, the result has the bias's type.
Value CallMatmul(mlir::Operation* place, DotOp dot, Value bias,
                 const DeviceModel& device) {
  const bool narrows = LibraryElementOf(dot, device) != ElementOf(dot);
  llvm::SmallVector<StridedView> operands;
  for (Value matrix : dot->getOperands())
    operands.push_back(MatrixView(narrows ? Narrowed(matrix) : matrix));
  if (bias) operands.push_back(StridedView::Dense(bias));
  CallOp call = CallInPlaceOf(
      place, kMatmul, operands, TypeOf(dot).clone(ElementOf(bias ? bias : dot)),
      {{"allow_tf32", {dot.getAllowTf32() && !narrows}}});
  call.setWork(dot.getFlops());
  return call.getResult(0);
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

// A half-precision bias is added in f32, so its pattern ends in a conversion.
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
    if (element != ElementOf(result) || BytesOf(element) > 4) continue;
    const Value bias = BiasOf(add.getOperand(1 - side), dot, element);
    if (!bias) continue;
    const Value biased =
        CallMatmul(op, dot, b.Reshape(bias, CountOf(bias)), device);
    return b.Reshape(biased, ShapeOf(result));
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
      dot.replaceAllUsesWith(CallMatmul(dot, dot, nullptr, options.device));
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
