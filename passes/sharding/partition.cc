#include "passes/sharding/partition.h"

#include <tuple>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/graph_builder.h"
#include "passes/half_products.h"

namespace tarry::sharding {
namespace {

using ::mlir::Value;

// Values called `global` belong to the plan's function, and `local` ones to the
// function that is being built.
class Partitioner {
 public:
  Partitioner(const Plan& plan, int64_t device)
      : plan_(plan),
        function_(plan.function),
        device_(device),
        builder_(function_.getContext()) {}

  mlir::OwningOpRef<mlir::ModuleOp> Run(llvm::ArrayRef<Step> steps) {
    mlir::OwningOpRef module = mlir::ModuleOp::create(function_.getLoc());
    mlir::func::FuncOp function = function_.cloneWithoutRegions();
    module->push_back(function);
    mlir::Block& body = function.getBody().emplaceBlock();
    builder_.setInsertionPointToEnd(&body);
    for (Value argument : function_.getArguments()) {
      locals_[argument] =
          body.addArgument(LocalType(argument, plan_.yielded.lookup(argument)),
                           argument.getLoc());
    }
    for (const Step& step : steps) {
      std::visit([&](const auto& step) { Emit(step); }, step);
    }
    mlir::Operation* terminator = plan_.body().getTerminator();
    const llvm::SmallVector<Value> results = Operands(terminator);
    builder_.create<mlir::func::ReturnOp>(terminator->getLoc(), results);
    function.setType(builder_.getFunctionType(
        body.getArgumentTypes(), mlir::ValueRange(results).getTypes()));
    Annotate(function);
    return module;
  }

 private:
  // Setting one argument's attribute would copy those of all the others.
  void Annotate(mlir::func::FuncOp function) {
    const auto place = [&](mlir::DictionaryAttr old, Placement placement) {
      mlir::NamedAttrList attributes(old);
      attributes.set(kPlacementAttr, ToAttr(builder_.getContext(), placement));
      return attributes;
    };
    llvm::SmallVector<mlir::DictionaryAttr> arguments, results;
    for (mlir::BlockArgument argument : function_.getArguments()) {
      arguments.push_back(
          place(function_.getArgAttrDict(argument.getArgNumber()),
                plan_.yielded.lookup(argument).placement)
              .getDictionary(builder_.getContext()));
    }
    for (mlir::OpOperand& use : plan_.body().getTerminator()->getOpOperands()) {
      const unsigned index = use.getOperandNumber();
      const Placement placement = plan_.wanted.lookup(&use).placement;
      mlir::NamedAttrList attributes =
          place(function_.getResultAttrDict(index), placement);
      const Value donor = DonorOf(function_, index);
      if (donor && plan_.yielded.lookup(donor).placement != placement) {
        attributes.erase(kDonorAttr);
      }
      results.push_back(attributes.getDictionary(builder_.getContext()));
    }
    function.setAllArgAttrs(arguments);
    function.setAllResultAttrs(results);
  }

  mlir::RankedTensorType LocalType(Value global,
                                   const Distribution& distribution) const {
    const auto [placement, partial] = distribution;
    Shape shape(ShapeOf(global));
    if (!placement.whole()) {
      shape[placement.dim] = plan_.RangeOf(global, placement, device_).size;
    }
    return mlir::RankedTensorType::get(
        shape, partial ? PartialElement(ElementOf(global)) : ElementOf(global));
  }

  Value Identity(Combiner combiner, mlir::RankedTensorType type,
                 mlir::Location location) {
    const mlir::Type element = type.getElementType();
    // Adding +0 would turn another device's -0 into +0.
    return builder_.create<ConstantOp>(location, type,
                                       combiner == Combiner::kAdd
                                           ? NumberAttr(element, -0.0)
                                           : IdentityOf(combiner, element));
  }

  Value Convert(Value local, mlir::Type element) {
    if (ElementOf(local) == element) return local;
    return builder_.create<MapOp>(local.getLoc(), TypeOf(local).clone(element),
                                  ScalarFunction::kConvert, local);
  }

  Value Widen(Value local) {
    return Convert(local, PartialElement(ElementOf(local)));
  }

  // A partial value has been through its bucket by now.
  Value Whole(Value global) {
    const auto [placement, partial] = plan_.yielded.lookup(global);
    if (partial) return wholes_.at(global);
    if (placement.whole()) return locals_.at(global);
    Value& whole = wholes_[global];
    if (whole) return whole;
    whole = CountOf(global) == 0
                ? Identity(Combiner::kAdd, TypeOf(global), global.getLoc())
                : builder_.create<AllGatherOp>(global.getLoc(), TypeOf(global),
                                               locals_.at(global),
                                               placement.dim, placement.unit);
    return whole;
  }

  // Makes only that much of a constant, broadcast or iota. Besides being less
  // work, the first two are then the same on all devices.
  Value Restrict(Value whole, int64_t dim, Range range) {
    Shape shape(ShapeOf(whole)), offsets(shape.size(), 0);
    shape[dim] = range.size;
    const mlir::Type type = TypeOf(whole).clone(shape);
    mlir::Operation* op = whole.getDefiningOp();
    auto reindex = llvm::dyn_cast_or_null<ReindexOp>(op);
    if (llvm::isa_and_nonnull<ConstantOp>(op) ||
        (reindex && !llvm::is_contained(reindex.getDims(), dim))) {
      return Clone(op, op->getOperands(), type);
    }
    if (auto iota = llvm::dyn_cast_or_null<IotaOp>(op)) {
      return ShiftedIota(iota, dim, range.begin, type);
    }
    offsets[dim] = range.size == 0 ? 0 : range.begin;
    return builder_.create<SliceOp>(whole.getLoc(), type, whole,
                                    mlir::ValueRange(), offsets,
                                    Shape(shape.size(), 1), Shape());
  }

  Value ShiftedIota(IotaOp iota, int64_t dim, int64_t begin, mlir::Type type) {
    return builder_.create<IotaOp>(
        iota.getLoc(), type, iota.getStart() + begin * iota.getStrides()[dim],
        iota.getStrides());
  }

  Value Part(Value global, Placement placement) {
    const Value whole = Whole(global);
    if (placement.whole()) return whole;
    Value& part = parts_[{global, placement.dim, placement.unit}];
    if (!part) {
      part = Restrict(whole, placement.dim,
                      plan_.RangeOf(global, placement, device_));
    }
    return part;
  }

  Value Operand(mlir::OpOperand& use) {
    const Value global = use.get();
    const Distribution from = plan_.yielded.lookup(global);
    const Distribution to = plan_.wanted.lookup(&use);
    if (from.partial == to.partial &&
        plan_.Coincide(global, from.placement, to.placement)) {
      return locals_.at(global);
    }
    if (!to.partial) return Part(global, to.placement);
    // Every device joins in a gather, but only the first counts the value.
    const Value whole = Whole(global);
    if (device_ == 0) return Widen(whole);
    return Identity(*to.partial, LocalType(global, to), global.getLoc());
  }

  llvm::SmallVector<Value> Operands(mlir::Operation* op) {
    return llvm::map_to_vector(op->getOpOperands(), [&](mlir::OpOperand& use) {
      return Operand(use);
    });
  }

  Value Clone(mlir::Operation* op, mlir::ValueRange operands, mlir::Type type) {
    mlir::Operation* clone = builder_.insert(
        op->clone(mlir::Operation::CloneOptions::all().cloneOperands(false)));
    clone->setOperands(operands);
    clone->getResult(0).setType(type);
    return clone->getResult(0);
  }

  // Gives -0, which changes no sum, for the positions on other devices.
  Value LookUp(GatherOp op, llvm::MutableArrayRef<Value> operands) {
    using enum ScalarFunction;
    const Placement split = plan_.wanted.lookup(&op->getOpOperand(0)).placement;
    const Range range = plan_.RangeOf(op.getInput(), split, device_);
    GraphBuilder b(op.getContext());
    b.AppendTo(*builder_.getBlock(), op.getLoc());
    const auto number = [&](int64_t value) {
      return b.Constant(builder_.getI64IntegerAttr(value), ShapeOf(op));
    };
    Value& index =
        operands[1 + llvm::count(op.getDims().take_front(split.dim), -1)];
    const Value last = number(ShapeOf(op.getInput())[split.dim] - 1);
    index = b.Map(kMin, {b.Map(kMax, {index, number(0)}), last});
    index = b.Map(kSub, {index, number(range.begin)});
    const Value is_here =
        b.Map(kAnd, {b.Map(kLe, {number(0), index}),
                     b.Map(kLt, {index, number(range.size)})});
    const Value found = Widen(Clone(op, operands, op.getType()));
    return b.Map(kSelect, {is_here, found, b.Filled(found, -0.0)});
  }

  Value Compute(mlir::Operation* op, llvm::SmallVector<Value> operands) {
    const Value global = op->getResult(0);
    const Distribution distribution = plan_.yielded.lookup(global);
    const auto [placement, partial] = distribution;
    const mlir::RankedTensorType type = LocalType(global, distribution);
    if (llvm::isa<PlaceOp>(op)) return operands[0];
    if (plan_.solos.contains(op)) {
      return device_ == 0 ? Widen(Clone(op, operands, TypeOf(global)))
                          : Identity(*partial, type, op->getLoc());
    }
    if (plan_.ShareOf(op, device_) == 0) {
      if (llvm::isa<ScatterOp>(op)) return operands[0];
      return Identity(partial.value_or(Combiner::kAdd), type, op->getLoc());
    }
    if (auto iota = llvm::dyn_cast<IotaOp>(op); iota && !placement.whole()) {
      return ShiftedIota(iota, placement.dim,
                         plan_.RangeOf(global, placement, device_).begin, type);
    }
    if (!partial) return Clone(op, operands, type);
    if (auto gather = llvm::dyn_cast<GatherOp>(op))
      return LookUp(gather, operands);
    if (llvm::isa<DotOp, ConvolutionOp>(op)) {
      return KeepUnrounded(Clone(op, operands, TypeOf(global)));
    }
    for (Value& operand : operands) operand = Widen(operand);
    return Clone(op, operands, type);
  }

  void Emit(mlir::Operation* op) {
    const Value local = Compute(op, Operands(op));
    locals_[op->getResult(0)] = local;
  }

  void Emit(const Bucket& bucket) {
    const llvm::SmallVector<Value> inputs = llvm::map_to_vector(
        bucket.values, [&](Value global) { return locals_.at(global); });
    auto all_reduce = builder_.create<AllReduceOp>(
        inputs.back().getLoc(), mlir::ValueRange(inputs).getTypes(),
        bucket.combiner, inputs);
    for (auto [global, sum] :
         llvm::zip(bucket.values, all_reduce.getResults())) {
      wholes_[global] = Convert(sum, ElementOf(global));
    }
  }

  const Plan& plan_;
  mlir::func::FuncOp function_;
  const int64_t device_;
  mlir::OpBuilder builder_;
  // Each global value as it is yielded, made whole, and sliced by a placement.
  llvm::DenseMap<Value, Value> locals_;
  llvm::DenseMap<Value, Value> wholes_;
  llvm::DenseMap<std::tuple<Value, int64_t, int64_t>, Value> parts_;
};

}  // namespace

mlir::OwningOpRef<mlir::ModuleOp> Partition(const Plan& plan,
                                            llvm::ArrayRef<Step> steps,
                                            int64_t device) {
  return Partitioner(plan, device).Run(steps);
}

}  // namespace tarry::sharding
