#include "passes/sharding/partition.h"

#include <optional>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "ir/graph_builder.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/copies.h"
#include "passes/contractions/half_products.h"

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

  mlir::OwningOpRef<mlir::ModuleOp> Run(llvm::ArrayRef<Action> actions) {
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
    for (const Action& action : actions) {
      std::visit([&](const auto& action) { Emit(action); }, action);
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
  struct Shard {
    Value local;
    Sharding sharding;
    size_t stages = 0;  // How many of its transfers it has been through.
    // Its slices, for uses that want less.
    llvm::SmallMapVector<mlir::Attribute, Value, 1> parts;
  };

  // Sets all attributes at once, since setting one copies all the others.
  void Annotate(mlir::func::FuncOp function) {
    const auto place = [&](mlir::DictionaryAttr old, Sharding sharding) {
      mlir::NamedAttrList attributes(old);
      attributes.erase(kSplittableAttr);
      attributes.set(kShardingAttr, ToAttr(builder_.getContext(), sharding));
      return attributes;
    };
    llvm::SmallVector<mlir::DictionaryAttr> arguments, results;
    for (mlir::BlockArgument argument : function_.getArguments()) {
      arguments.push_back(
          place(function_.getArgAttrDict(argument.getArgNumber()),
                plan_.yielded.lookup(argument).sharding)
              .getDictionary(builder_.getContext()));
    }
    for (mlir::OpOperand& use : plan_.body().getTerminator()->getOpOperands()) {
      const unsigned index = use.getOperandNumber();
      const Sharding sharding = plan_.wanted.lookup(&use).sharding;
      mlir::NamedAttrList attributes =
          place(function_.getResultAttrDict(index), sharding);
      const Value donor = DonorArgumentOf(function_, index);
      if (donor && plan_.yielded.lookup(donor).sharding != sharding) {
        attributes.erase(kDonorAttr);
      }
      results.push_back(attributes.getDictionary(builder_.getContext()));
    }
    function.setAllArgAttrs(arguments);
    function.setAllResultAttrs(results);
  }

  mlir::RankedTensorType LocalType(Value global,
                                   const Distribution& distribution) const {
    Shape shape(ShapeOf(global));
    for (const Split split : distribution.sharding.splits) {
      if (split)
        shape[split.dim] =
            plan_.RangeOf(global, split.dim, distribution.sharding, device_)
                .size;
    }
    return mlir::RankedTensorType::get(shape, distribution.partial
                                                  ? Widened(ElementOf(global))
                                                  : ElementOf(global));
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

  Value Widen(Value local) { return Convert(local, Widened(ElementOf(local))); }

  Shard AsYielded(Value global) const {
    return {locals_.at(global), plan_.yielded.lookup(global).sharding};
  }

  // Emits the collectives for `global` that no bucket has, the first time that
  // a use needs them.
  Shard& Resharded(Value global) {
    const Distribution from = plan_.yielded.lookup(global);
    if (!resharded_.contains(global)) {
      const bool is_empty =
          !from.partial && !from.sharding.replicated() && CountOf(global) == 0;
      resharded_[global] =
          is_empty
              ? Shard{Identity(Combiner::kAdd, TypeOf(global), global.getLoc())}
              : AsYielded(global);
    }
    const size_t stages = plan_.TransfersOf(global).size();
    for (size_t stage = resharded_[global].stages; stage < stages; ++stage)
      Emit(Bucket{stage, {global}});
    return resharded_[global];
  }

  mlir::Operation* Send(const Transfer& transfer,
                        std::optional<Combiner> combiner,
                        mlir::ValueRange locals, mlir::TypeRange types) {
    const auto [kind, axis_set, joined, divided, after] = transfer;
    const mlir::Location location = locals.back().getLoc();
    const mlir::ArrayAttr axes = ToAttr(builder_.getContext(), axis_set);
    switch (kind) {
      case Transfer::kAllReduce:
        return builder_.create<AllReduceOp>(location, types, *combiner, locals,
                                            axes);
      case Transfer::kReduceScatter:
        return builder_.create<ReduceScatterOp>(location, types, *combiner,
                                                locals, divided.dim,
                                                divided.unit, axes);
      case Transfer::kAllGather:
        return builder_.create<AllGatherOp>(location, types, locals, joined.dim,
                                            joined.unit, axes);
      case Transfer::kAllToAll:
        return builder_.create<AllToAllOp>(location, types[0], locals[0],
                                           joined.dim, joined.unit, divided.dim,
                                           divided.unit, axes);
    }
    llvm_unreachable("unknown transfer");
  }

  // Slices `whole` to `range`. A constant, broadcast or iota is rebuilt smaller
  // instead, which also keeps constants and broadcasts equal on all devices.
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
      return ShiftedIota(iota, range.begin * iota.getStrides()[dim], type);
    }
    offsets[dim] = range.size == 0 ? 0 : range.begin;
    return builder_.create<SliceOp>(whole.getLoc(), type, whole,
                                    mlir::ValueRange(), offsets,
                                    Shape(shape.size(), 1), Shape());
  }

  Value ShiftedIota(IotaOp iota, int64_t shift, mlir::Type type) {
    return builder_.create<IotaOp>(iota.getLoc(), type, iota.getStart() + shift,
                                   iota.getStrides());
  }

  Value Part(Value global, const Sharding& sharding) {
    Shard& held = Resharded(global);
    if (plan_.Coincide(global, held.sharding, sharding)) return held.local;
    Value& part = held.parts[ToAttr(builder_.getContext(), sharding)];
    if (part) return part;
    part = held.local;
    for (const int64_t dim : llvm::seq(TypeOf(global).getRank())) {
      const Range outer = plan_.RangeOf(global, dim, held.sharding, device_);
      const Range inner = plan_.RangeOf(global, dim, sharding, device_);
      if (inner != outer)
        part = Restrict(part, dim, {inner.begin - outer.begin, inner.size});
    }
    return part;
  }

  Value Operand(mlir::OpOperand& use) {
    const Value global = use.get();
    if (!plan_.Converts(use)) return locals_.at(global);
    const Distribution to = plan_.wanted.lookup(&use);
    // All devices run the collectives, but only the first contributes a term.
    const Value part = Part(global, to.sharding);
    if (!to.partial) return part;
    if (plan_.mesh.Group(device_, to.partial_axes)[0] == device_)
      return Widen(part);
    return Identity(*to.partial, LocalType(global, to), global.getLoc());
  }

  llvm::SmallVector<Value> Operands(mlir::Operation* op) {
    return llvm::map_to_vector(op->getOpOperands(), [&](mlir::OpOperand& use) {
      return Operand(use);
    });
  }

  // Copies `op` with new operands and result types, and gives its first result.
  Value Clone(mlir::Operation* op, mlir::ValueRange operands,
              mlir::TypeRange types) {
    mlir::Operation* clone = builder_.insert(
        op->clone(mlir::Operation::CloneOptions::all().cloneOperands(false)));
    clone->setOperands(operands);
    for (auto [result, type] : llvm::zip(clone->getResults(), types))
      result.setType(type);
    return clone->getResult(0);
  }

  // Makes the indices of a gather or a scatter count from the start of this
  // device's part of the table. Gives the mask of those that fall in that part,
  // or null if the table is split along no indexed dimension.
  template <typename Op>
  Value Localize(Op op, llvm::MutableArrayRef<Value> operands,
                 GraphBuilder& b) {
    using enum ScalarFunction;
    const Sharding sharding =
        plan_.wanted.lookup(&op->getOpOperand(0)).sharding;
    Value* next = operands.take_back(op.getIndices().size()).begin();
    Value mask;
    for (auto [dim, size] : llvm::enumerate(ShapeOf(op.getInput()))) {
      if (op.getDims()[dim] != -1) continue;
      Value& index = *next++;
      const Range range = plan_.RangeOf(
          op.getInput(), static_cast<int64_t>(dim), sharding, device_);
      if (range.size == size) continue;
      const auto number = [&](int64_t value) {
        return b.Constant(builder_.getI64IntegerAttr(value), ShapeOf(index));
      };
      index = b.Map(kMin, {b.Map(kMax, {index, number(0)}), number(size - 1)});
      index = b.Map(kSub, {index, number(range.begin)});
      const Value is_here =
          b.Map(kAnd, {b.Map(kLe, {number(0), index}),
                       b.Map(kLt, {index, number(range.size)})});
      mask = mask ? b.Map(kAnd, {mask, is_here}) : is_here;
    }
    return mask;
  }

  // An element outside `mask` becomes -0, which leaves any sum unchanged.
  static Value Masked(Value local, Value mask, GraphBuilder& b) {
    return mask ? b.Map(ScalarFunction::kSelect,
                        {mask, local, b.Filled(local, -0.0)})
                : local;
  }

  Value Compute(mlir::Operation* op, llvm::SmallVector<Value> operands) {
    const Value global = op->getResult(0);
    const Distribution distribution = plan_.yielded.lookup(global);
    const std::optional<Combiner> partial = distribution.partial;
    const mlir::RankedTensorType type = LocalType(global, distribution);
    if (llvm::isa<PlaceOp>(op)) return operands[0];
    if (plan_.ShareOf(op, device_) == 0) {
      if (llvm::isa<ScatterOp>(op)) return operands[0];
      return Identity(partial.value_or(Combiner::kAdd), type, op->getLoc());
    }
    if (auto iota = llvm::dyn_cast<IotaOp>(op)) {
      int64_t shift = 0;
      for (auto [dim, stride] : llvm::enumerate(iota.getStrides())) {
        shift += stride * plan_
                              .RangeOf(global, static_cast<int64_t>(dim),
                                       distribution.sharding, device_)
                              .begin;
      }
      return ShiftedIota(iota, shift, type);
    }
    GraphBuilder b(op->getContext());
    b.AppendTo(*builder_.getBlock(), op->getLoc());
    if (auto scatter = llvm::dyn_cast<ScatterOp>(op)) {
      const Value mask = Localize(scatter, operands, b);
      operands[1] = Masked(operands[1], mask, b);
    }
    if (!partial) return Clone(op, operands, type);
    const mlir::Type narrow =
        mlir::RankedTensorType::get(type.getShape(), ElementOf(global));
    if (auto gather = llvm::dyn_cast<GatherOp>(op)) {
      const Value mask = Localize(gather, operands, b);
      return Masked(Widen(Clone(op, operands, narrow)), mask, b);
    }
    if (llvm::isa<DotOp, ConvolutionOp>(op)) {
      return KeepUnrounded(Clone(op, operands, narrow));
    }
    for (Value& operand : operands) operand = Widen(operand);
    return Clone(op, operands, type);
  }

  void Emit(mlir::Operation* op) {
    const llvm::SmallVector<Value> operands = Operands(op);
    for (Value global : op->getResults()) resharded_.erase(global);
    const bool is_first_only = plan_.first_device_only.contains(op);
    if (!is_first_only && op->getNumResults() == 1) {
      const Value local = Compute(op, operands);
      locals_[op->getResult(0)] = local;
      return;
    }
    // First-device ops and ops with several results compute in their own types.
    const auto types =
        llvm::map_to_vector(op->getResults(), [&](Value global) -> mlir::Type {
          return LocalType(global, {plan_.yielded.lookup(global).sharding});
        });
    mlir::Operation* clone = is_first_only && device_ != 0
                                 ? nullptr
                                 : Clone(op, operands, types).getDefiningOp();
    for (mlir::OpResult global : op->getResults()) {
      const Value local =
          clone ? clone->getResult(global.getResultNumber())
                : Identity(Combiner::kAdd,
                           TypeOf(global).clone(Widened(ElementOf(global))),
                           op->getLoc());
      locals_[global] = is_first_only ? Widen(local) : local;
    }
  }

  void Emit(const Bucket& bucket) {
    llvm::SmallVector<Value> inputs;
    llvm::SmallVector<mlir::Type> types;
    std::vector<llvm::SmallVector<Transfer, 2>> transfers;
    for (Value global : bucket.values) {
      transfers.push_back(plan_.TransfersOf(global));
      inputs.push_back(bucket.stage == 0 ? locals_.at(global)
                                         : resharded_.at(global).local);
      types.push_back(LocalType(global, {transfers.back()[bucket.stage].after})
                          .clone(ElementOf(inputs.back())));
    }
    mlir::Operation* collective =
        Send(transfers[0][bucket.stage],
             plan_.yielded.lookup(bucket.values[0]).partial, inputs, types);
    if (llvm::isa<AllGatherOp>(collective)) {
      const auto numbers =
          llvm::map_to_vector(bucket.values, [&](Value global) {
            return gathered_.try_emplace(global, gathered_.size())
                .first->second;
          });
      collective->setAttr(kGathersAttr, builder_.getDenseI64ArrayAttr(numbers));
    }
    const size_t stages = bucket.stage + 1;
    for (auto [global, local, own] :
         llvm::zip(bucket.values, collective->getResults(), transfers)) {
      const bool stays_partial = stages < own.size() && own[stages].reduces();
      resharded_[global] = {
          stays_partial ? local : Convert(local, ElementOf(global)),
          own[bucket.stage].after, stages};
    }
  }

  const Plan& plan_;
  mlir::func::FuncOp function_;
  const int64_t device_;
  mlir::OpBuilder builder_;
  // Each global value as it is yielded, and as it has been resharded.
  llvm::DenseMap<Value, Value> locals_;
  llvm::DenseMap<Value, Shard> resharded_;
  llvm::DenseMap<Value, int64_t> gathered_;  // Numbers for `kGathersAttr`.
};

}  // namespace

mlir::OwningOpRef<mlir::ModuleOp> Partition(const Plan& plan,
                                            llvm::ArrayRef<Action> actions,
                                            int64_t device) {
  return Partitioner(plan, device).Run(actions);
}

}  // namespace tarry::sharding
