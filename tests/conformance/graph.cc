#include "tests/conformance/graph.h"

#include <cmath>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Support/DebugStringHelper.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::conformance {

using ::mlir::Type;
using ::mlir::Value;
using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;
using enum ScalarFunction;

Type TypeNamed(llvm::StringRef name) {
  return mlir::parseType(name, Devices::Get().context());
}

Shape ConvolutionCase::Output() const {
  Shape output = {input[0], filter[0]};
  for (size_t d = 0; d < strides.size(); ++d) {
    const int64_t reach = dilations[d] * (filter[d + 2] - 1) + 1;
    output.push_back((input[d + 2] + 2 * padding[d] - reach) / strides[d] + 1);
  }
  return output;
}

Graph::Graph(uint64_t seed, Data data)
    : GraphBuilder(Devices::Get().context()), random_(seed), data_(data) {
  mlir::OpBuilder b(Devices::Get().context());
  function_ = b.create<mlir::func::FuncOp>(b.getUnknownLoc(), "main",
                                           b.getFunctionType({}, {}));
  b.setInsertionPointToEnd(function_->addEntryBlock());
  InsertBefore(b.create<mlir::func::ReturnOp>(b.getUnknownLoc()));
}

int64_t Graph::Draw(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random_() % (high - low + 1));
}

Value Graph::Given(Ints shape, Type element, llvm::ArrayRef<Number> values) {
  Tensor tensor(mlir::RankedTensorType::get(shape, element));
  for (auto [slot, value] : llvm::zip_equal(tensor.elements, values)) {
    slot.value = Round(value, element);
  }
  const Value argument = function_->front().insertArgument(
      arguments_.size(), tensor.type, function_->getLoc());
  reference_.try_emplace(argument, std::move(tensor));
  return arguments_.emplace_back(argument);
}

Number Graph::Vary(Number tame, Type element) {
  if (data_ == Data::kTame || element.isInteger()) return tame;
  const Number sign = Draw(0, 1) == 0 ? 1 : -1;
  // Rare, since one infinity or NaN soon spreads through a whole graph.
  if (Draw(0, 255) == 0) return sign * INFINITY;
  switch (Draw(0, 7)) {
    case 0:
    case 1:
      return sign * 0;
    case 2:
      return tame * SmallestNormal(element) / 4;
    case 3:
      return tame / Epsilon(element);
    case 4:
      return tame * Epsilon(element) / 3;
    default:
      return tame;
  }
}

Value Graph::Random(Ints shape, Type element) {
  std::vector<Number> values(Product(shape));
  for (Number& value : values) {
    value = element.isInteger(1) ? Draw(0, 1) : Draw(-16, 16);
    if (!element.isInteger()) value = Vary(value / 8, element);
  }
  return Given(shape, element, values);
}

Value Graph::Indices(Ints shape, int64_t low, int64_t high) {
  std::vector<Number> values(Product(shape));
  for (Number& value : values) value = Draw(low, high);
  return Given(shape, TypeNamed("i64"), values);
}

Value Graph::Scalar(Type element, Number value) {
  Tensor tensor(mlir::RankedTensorType::get({}, element));
  tensor.elements[0].value = Round(value, element);
  const Value scalar =
      function_->front().addArgument(tensor.type, function_->getLoc());
  reference_.try_emplace(scalar, std::move(tensor));
  return scalars_.emplace_back(scalar);
}

void Graph::ArrivesSplit(Value argument, int64_t dim) {
  split_dims_[argument] = dim;
}

void Graph::Donate(Value argument, Value result) { heirs_[argument] = result; }

Value Graph::Convolve(ConvolutionKind kind, Value lhs, Value rhs,
                      const ConvolutionCase& sizes) {
  const Shape dims = FirstDims(std::ssize(sizes.input));
  const Shape shape = kind == ConvolutionKind::kOutput  ? sizes.Output()
                      : kind == ConvolutionKind::kInput ? sizes.input
                                                        : sizes.filter;
  return Create<ConvolutionOp>(shape, ElementOf(lhs), kind, lhs, rhs,
                               sizes.strides, sizes.padding, sizes.dilations,
                               sizes.groups, dims, dims, dims);
}

Value Graph::Unreduce(Value reduced, Ints dims, Value like) {
  Shape kept = FirstDims(TypeOf(like).getRank());
  llvm::erase_if(kept, [&](int64_t d) { return llvm::is_contained(dims, d); });
  return Reindex(reduced, kept, ShapeOf(like));
}

Value Graph::Softmax(Value input, int64_t dim) {
  const Value peak = Unreduce(Reduce(Combiner::kMax, input, dim), dim, input);
  const Value power = Map(kExp, Map(kSub, {input, peak}));
  const Value total = Unreduce(Reduce(Combiner::kAdd, power, dim), dim, input);
  return Map(kDiv, {power, total});
}

Value Graph::Normalize(Value input, Ints dims) {
  double count = 1;
  for (int64_t dim : dims) count *= static_cast<double>(ShapeOf(input)[dim]);
  const auto mean = [&](Value x) {
    const Value sum = Reduce(Combiner::kAdd, x, dims);
    return Unreduce(Map(kDiv, {sum, Filled(sum, count)}), dims, input);
  };
  const Value centered = Map(kSub, {input, mean(input)});
  const Value variance = mean(Map(kMul, {centered, centered}));
  return Map(kMul,
             {centered, Map(kRsqrt, Map(kAdd, {variance, Filled(input, 1)}))});
}

Value Graph::Finish(mlir::Operation* op) {
  CHECK(succeeded(mlir::verify(op)));
  Interpret(op, reference_);
  return op->getResult(0);
}

mlir::OwningOpRef<mlir::ModuleOp> Graph::ToModule(Values results) {
  mlir::Builder b(function_->getContext());
  function_->front().back().setOperands(results);
  function_->setType(b.getFunctionType(function_->front().getArgumentTypes(),
                                       mlir::ValueRange(results)));
  auto function = function_->clone();
  for (mlir::Operation& op :
       llvm::make_early_inc_range(llvm::reverse(function.front()))) {
    if (op.getNumResults() == 1 && op.use_empty()) op.erase();
  }
  for (size_t i = 0; i < scalars_.size(); ++i) {
    function.setArgAttr(arguments_.size() + i, kScalarAttr, b.getUnitAttr());
  }
  for (int64_t i = 0; i < std::ssize(arguments_); ++i) {
    const Value* heir = llvm::find(results, heirs_.lookup(arguments_[i]));
    if (heir == results.end()) continue;
    function.setResultAttr(heir - results.begin(), kDonorAttr,
                           b.getI64IntegerAttr(i));
  }
  mlir::OwningOpRef module = mlir::ModuleOp::create(b.getUnknownLoc());
  module->push_back(function);
  return module;
}

absl::StatusOr<ArrayPtr> Graph::ToDevice(Value argument) {
  ASSIGN_OR_RETURN(ArrayPtr array,
                   Devices::Get().Upload(reference_.at(argument)));
  if (!split_dims_.contains(argument)) return array;
  Graph earlier;
  const Ints shape = ShapeOf(argument);
  const Value placed = earlier.Create<PlaceOp>(
      shape, ElementOf(argument), earlier.Random(shape, ElementOf(argument)),
      split_dims_[argument]);
  ASSIGN_OR_RETURN(
      runtime::Execution execution,
      Devices::Get().Run(earlier.ToModule(placed), kUnfused, {array}, {}));
  RETURN_IF_ERROR(execution.event->status());
  return execution.results[0];
}

absl::StatusOr<Graph::Outcome> Graph::Run(Values results, Mode mode) {
  Outcome outcome;
  for (Value argument : arguments_) {
    ASSIGN_OR_RETURN(outcome.arguments.emplace_back(), ToDevice(argument));
  }
  std::vector<uint64_t> scalars;
  for (Value scalar : scalars_) {
    const uint64_t bits =
        ToBits(reference_.at(scalar).elements[0].value, ElementOf(scalar));
    scalars.push_back(bits);
  }
  ASSIGN_OR_RETURN(
      outcome.execution,
      Devices::Get().Run(ToModule(results), mode, outcome.arguments, scalars));
  return outcome;
}

AssertionResult Graph::Holds(const ArrayPtr& array, Value value) {
  const absl::StatusOr<Tensor> actual = Devices::Get().Download(array, value);
  if (!actual.ok()) return AssertionFailure() << actual.status();
  return Matches(*actual, value);
}

AssertionResult Graph::Matches(const Tensor& actual, Value value) {
  AssertionResult failure = AssertionFailure();
  int64_t wrong = 0;
  for (auto [i, got, expected] :
       llvm::enumerate(actual.elements, reference_.at(value).elements)) {
    const Element either = {expected.value, expected.error + got.error};
    if (either.Admits(got.value) || ++wrong > 4) continue;
    failure << "element " << i << " is " << got.value << ", not "
            << expected.value << " +- " << static_cast<float>(expected.error);
    if (auto map = value.getDefiningOp<MapOp>()) {
      failure << ", from";
      for (Value x : map.getInputs()) {
        failure << " " << reference_.at(x).elements[i].value;
      }
    }
    failure << "\n";
  }
  if (wrong == 0) return AssertionSuccess();
  return failure << wrong << " wrong in " << mlir::debugString(value) << "\n";
}

AssertionResult Graph::ConformsIn(Values results, Mode mode) {
  const absl::StatusOr<Outcome> outcome = Run(results, mode);
  const absl::Status status =
      outcome.ok() ? outcome->execution.event->status() : outcome.status();
  if (!status.ok()) return AssertionFailure() << status << "\n";
  std::string faults;
  for (auto [array, result] : llvm::zip(outcome->execution.results, results)) {
    faults += Holds(array, result).message();
  }
  for (auto [array, argument] : llvm::zip(outcome->arguments, arguments_)) {
    if (!heirs_.contains(argument)) faults += Holds(array, argument).message();
  }
  return faults.empty() ? AssertionSuccess() : AssertionFailure() << faults;
}

AssertionResult Graph::Conforms(Values results, llvm::ArrayRef<Mode> modes) {
  for (Mode mode : modes) {
    AssertionResult result = ConformsIn(results, mode);
    if (result) continue;
    return result << "with optimize=" << mode.optimize
                  << ", direct=" << mode.direct
                  << ", memory_budget=" << mode.memory_budget
                  << " and sharding="
                  << (mode.sharding == proto::Options::ALWAYS) << ", in\n"
                  << mlir::debugString(*ToModule(results));
  }
  return AssertionSuccess();
}

AssertionResult Graph::Survives(
    Values results, llvm::function_ref<void(mlir::func::FuncOp)> rewrite) {
  mlir::OwningOpRef<mlir::ModuleOp> module = ToModule(results);
  auto function = *module->getOps<mlir::func::FuncOp>().begin();
  rewrite(function);
  std::string faults = "The rewritten graph is invalid\n";
  if (succeeded(mlir::verify(function))) {
    Environment values;
    for (auto [argument, original] :
         llvm::zip(function.getArguments(), function_->getArguments())) {
      values.try_emplace(argument, reference_.at(original));
    }
    mlir::Block& body = function.front();
    for (mlir::Operation& op : body.without_terminator())
      Interpret(&op, values);
    faults.clear();
    for (auto [value, result] : llvm::zip(body.back().getOperands(), results)) {
      faults += Matches(values.at(value), result).message();
    }
  }
  if (faults.empty()) return AssertionSuccess();
  return AssertionFailure()
         << faults << mlir::debugString(*ToModule(results)) << "\nbecame\n"
         << mlir::debugString(*module);
}

}  // namespace tarry::conformance
