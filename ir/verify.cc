// The shape and type rules of the primitives.

#include "ir/attention.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "ir/scalar_function.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace tarry {
namespace {

using ::mlir::LogicalResult;
using ::mlir::Operation;
using ::mlir::Value;
using Ints = llvm::ArrayRef<int64_t>;

#define REQUIRE(op, condition, message) \
  if (!(condition)) return (op)->emitOpError(message)

int64_t RankOf(Value value) { return TypeOf(value).getRank(); }

bool AllHave(mlir::ValueRange values, mlir::Type element) {
  return llvm::all_of(values, [&](Value v) { return ElementOf(v) == element; });
}

bool AllHave(mlir::ValueRange values, Ints shape) {
  return llvm::all_of(values, [&](Value v) { return ShapeOf(v) == shape; });
}

bool AreIndices(mlir::ValueRange values, Ints shape) {
  return AllHave(values, shape) && llvm::all_of(values, [](Value v) {
           return ElementOf(v).isSignlessInteger(64);
         });
}

bool Within(Ints values, int64_t low, int64_t end) {
  return llvm::all_of(values, [&](int64_t v) { return low <= v && v < end; });
}

bool Ascends(Ints values) {
  return std::adjacent_find(values.begin(), values.end(),
                            std::greater_equal<>()) == values.end();
}

// Once ranks and attributes are sound, the iteration space implies the sizes.
LogicalResult VerifySizes(Operation* op) {
  const IterationSpace space = IterationSpaceOf(op);
  const auto agrees = [&](Value value, Ints indices) {
    return llvm::all_of(llvm::zip(ShapeOf(value), indices), [&](auto pair) {
      const auto [size, index] = pair;
      return index == IterationSpace::kOpaque || size == space.extents[index];
    });
  };
  const bool sound =
      llvm::all_of_zip(op->getOperands(), space.operands, agrees) &&
      llvm::all_of_zip(op->getResults(), space.results, agrees);
  REQUIRE(op, sound, "has sizes that do not match");
  return mlir::success();
}

// For an op whose first `count` operands have the result's element type.
LogicalResult VerifyElements(Operation* op, size_t count) {
  REQUIRE(
      op,
      AllHave(op->getOperands().take_front(count), ElementOf(op->getResult(0))),
      "must keep the element type");
  return mlir::success();
}

LogicalResult VerifyElementsAndSizes(Operation* op, size_t count) {
  return mlir::success(succeeded(VerifyElements(op, count)) &&
                       succeeded(VerifySizes(op)));
}

template <typename Op>
LogicalResult VerifySlice(Op op, Value part) {
  const Ints whole = ShapeOf(op.getInput()), sizes = ShapeOf(part);
  REQUIRE(op,
          sizes.size() == whole.size() &&
              op.getOffsets().size() == whole.size() &&
              op.getStrides().size() == whole.size(),
          "needs a size, an offset and a stride for each dimension");
  REQUIRE(op,
          op.getShifts().size() == op.getShiftedDims().size() &&
              AreIndices(op.getShifts(), {}) && Ascends(op.getShiftedDims()) &&
              Within(op.getShiftedDims(), 0, std::ssize(whole)),
          "needs a 0-d i64 shift for each of the ascending `shifted_dims`");
  for (auto [limit, size, offset, stride] :
       llvm::zip(whole, sizes, op.getOffsets(), op.getStrides())) {
    REQUIRE(op, stride != 0, "has a zero stride");
    REQUIRE(
        op,
        size == 0 || Within({offset, offset + (size - 1) * stride}, 0, limit),
        "is out of bounds");
  }
  return mlir::success();
}

template <typename Op>
LogicalResult VerifyIndexing(Op op, Value driver) {
  REQUIRE(op,
          std::ssize(op.getDims()) == RankOf(op.getInput()) &&
              Within(op.getDims(), -1, RankOf(driver)),
          "needs one of `dims` for each input dimension");
  REQUIRE(op,
          llvm::count(op.getDims(), -1) == std::ssize(op.getIndices()) &&
              AreIndices(op.getIndices(), ShapeOf(driver)),
          "needs an i64 index of the indexed shape for each -1 in `dims`");
  return mlir::success();
}

// For an op that keeps every dimension but `dim`.
template <typename Op>
LogicalResult VerifyAlongDim(Op op) {
  const int64_t rank = RankOf(op.getResult());
  REQUIRE(op, Within({op.getDim()}, 0, rank), "has no such `dim`");
  for (Value operand : op->getOperands()) {
    REQUIRE(op, RankOf(operand) == rank, "must keep the rank");
  }
  return VerifyElementsAndSizes(op, op->getNumOperands());
}

LogicalResult VerifyAxes(Operation* op) {
  const auto names = op->getAttrOfType<mlir::ArrayAttr>("axes");
  REQUIRE(op, !names || names.size() == AxesOf(op).count(),
          "has `axes` other than \"host\" and \"device\"");
  return mlir::success();
}

// Verifies a collective that concatenates the devices' ranges of `joined.dim`,
// and divides `divided.dim` among the devices. Either may be absent, in which
// case no dimension changes that way.
LogicalResult VerifyPieces(Operation* op, std::optional<Split> joined,
                           std::optional<Split> divided) {
  REQUIRE(
      op,
      op->getNumResults() > 0 && op->getNumResults() == op->getNumOperands(),
      "needs a result for each operand");
  const mlir::Type element = ElementOf(op->getResult(0));
  REQUIRE(
      op,
      AllHave(op->getOperands(), element) && AllHave(op->getResults(), element),
      "needs one element type");
  for (auto [from, to] : llvm::zip(op->getOperands(), op->getResults())) {
    const Ints operand = ShapeOf(from), result = ShapeOf(to);
    REQUIRE(op, operand.size() == result.size(), "must keep the rank");
    Shape expected(operand);
    for (auto [split, whole] :
         {std::pair(joined, result), {divided, operand}}) {
      if (!split) continue;
      REQUIRE(op, Within({split->dim}, 0, std::ssize(whole)),
              "has no such `dim`");
      REQUIRE(op, split->unit > 0 && whole[split->dim] % split->unit == 0,
              "needs a `unit` that divides the dimension");
      expected[split->dim] = result[split->dim];
    }
    REQUIRE(op, Ints(expected) == result, "has sizes that do not match");
  }
  return VerifyAxes(op);
}

bool HasTypes(MapOp op, ScalarSignature::Types types) {
  const mlir::Type result = ElementOf(op);
  const mlir::ValueRange inputs = op.getInputs();
  switch (types) {
    using enum ScalarSignature::Types;
    case kSame:
      return AllHave(inputs, result);
    case kFloat:
      return AllHave(inputs, result) && llvm::isa<mlir::FloatType>(result);
    case kInteger:
      return AllHave(inputs, result) &&
             (IsPhilox(op.getFunction()) ? result.isInteger(64)
                                         : result.isInteger());
    case kComparison:
      return AllHave(inputs, ElementOf(inputs[0])) && result.isInteger(1);
    case kConversion:
      return op.getFunction() == ScalarFunction::kConvert ||
             BytesOf(ElementOf(inputs[0])) == BytesOf(result);
    case kSelection:
      return ElementOf(inputs[0]).isInteger(1) &&
             AllHave(inputs.drop_front(), result);
  }
  return false;
}

}  // namespace

LogicalResult ConstantOp::verify() {
  REQUIRE(this, getValue().getType() == ElementOf(*this),
          "needs a value of the element type");
  return mlir::success();
}

LogicalResult IotaOp::verify() {
  REQUIRE(this, ElementOf(*this).isSignlessInteger(64), "must give i64");
  REQUIRE(this, std::ssize(getStrides()) == RankOf(*this),
          "needs a stride for each dimension");
  return mlir::success();
}

LogicalResult MapOp::verify() {
  const ScalarSignature signature = SignatureOf(getFunction());
  REQUIRE(this, std::ssize(getInputs()) == signature.arity,
          "has the wrong number of operands");
  REQUIRE(this, AllHave(getInputs(), ShapeOf(*this)), "must keep the shape");
  REQUIRE(this, HasTypes(*this, signature.types),
          "has element types that its function does not take");
  return mlir::success();
}

LogicalResult CheckOp::verify() {
  REQUIRE(this,
          AreIndices({getInput(), getResult()}, ShapeOf(getValid())) &&
              ElementOf(getValid()).isInteger(1),
          "needs i64 values and an i1 condition of one shape");
  return mlir::success();
}

LogicalResult ReindexOp::verify() {
  REQUIRE(this,
          std::ssize(getDims()) == RankOf(getInput()) &&
              Within(getDims(), -1, RankOf(*this)),
          "needs one of `dims` for each input dimension");
  for (auto [dim, size] : llvm::zip(getDims(), ShapeOf(getInput()))) {
    REQUIRE(this, dim != -1 || size == 1, "can drop only dimensions of size 1");
  }
  return VerifyElementsAndSizes(*this, 1);
}

LogicalResult ReshapeOp::verify() {
  REQUIRE(this, CountOf(getInput()) == CountOf(*this),
          "must keep the number of elements");
  return VerifyElements(*this, 1);
}

LogicalResult SliceOp::verify() {
  if (failed(VerifySlice(*this, *this))) return mlir::failure();
  return VerifyElements(*this, 1);
}

LogicalResult UpdateSliceOp::verify() {
  if (failed(VerifySlice(*this, getUpdate()))) return mlir::failure();
  REQUIRE(this, Within(getStrides(), 1, INT64_MAX), "needs positive strides");
  REQUIRE(this, getInput().getType() == getType(), "must keep the type");
  return VerifyElements(*this, 2);
}

LogicalResult ConcatenateOp::verify() {
  REQUIRE(this, !getInputs().empty(), "needs an input");
  if (failed(VerifyAlongDim(*this))) return mlir::failure();
  int64_t total = 0;
  for (Value input : getInputs()) total += ShapeOf(input)[getDim()];
  REQUIRE(this, total == ShapeOf(*this)[getDim()], "must add up the sizes");
  return mlir::success();
}

LogicalResult GatherOp::verify() {
  if (failed(VerifyIndexing(*this, *this))) return mlir::failure();
  return VerifyElementsAndSizes(*this, 1);
}

LogicalResult ScatterOp::verify() {
  if (failed(VerifyIndexing(*this, getUpdate()))) return mlir::failure();
  REQUIRE(this, getInput().getType() == getType(), "must keep the type");
  return VerifyElementsAndSizes(*this, 2);
}

LogicalResult ReduceOp::verify() {
  const int64_t rank = RankOf(getInput());
  REQUIRE(this, getCombiner() != Combiner::kReplace, "cannot replace");
  REQUIRE(this,
          Ascends(getDims()) && Within(getDims(), 0, rank) &&
              RankOf(*this) == rank - std::ssize(getDims()),
          "must drop the ascending `dims` of its input");
  return VerifyElementsAndSizes(*this, 1);
}

LogicalResult ScanOp::verify() {
  REQUIRE(this, getCombiner() != Combiner::kReplace, "cannot replace");
  REQUIRE(this, getInput().getType() == getType(), "must keep the type");
  return VerifyAlongDim(*this);
}

LogicalResult DotOp::verify() {
  const int64_t rank = RankOf(*this);
  REQUIRE(this,
          Within({rank}, 2, 4) && RankOf(getLhs()) == rank &&
              RankOf(getRhs()) == rank,
          "needs three matrices, or three batches of matrices");
  return VerifyElementsAndSizes(*this, 2);
}

LogicalResult ConvolutionOp::verify() {
  const size_t spatial = getStrides().size();
  REQUIRE(this,
          1 <= spatial && spatial <= 3 && getPadding().size() == spatial &&
              getDilations().size() == spatial && getGroups() > 0 &&
              Within(getStrides(), 1, INT64_MAX) &&
              Within(getDilations(), 1, INT64_MAX) &&
              Within(getPadding(), 0, INT64_MAX),
          "needs a stride, padding and dilation for each of 1 to 3 dimensions");
  const ConvolutionTensors tensors = TensorsOf(*this);
  llvm::SmallVector<llvm::SmallVector<int64_t>, 3> logical;
  for (auto [value, dims] : {std::pair(tensors.input, getInputDims()),
                             std::pair(tensors.filter, getFilterDims()),
                             std::pair(tensors.output, getOutputDims())}) {
    REQUIRE(this,
            ShapeOf(value).size() == spatial + 2 &&
                dims.size() == spatial + 2 &&
                Within(dims, 0, std::ssize(dims)) &&
                mlir::isPermutationVector(dims),
            "needs a permutation of each tensor's dimensions");
    logical.push_back(mlir::applyPermutation(ShapeOf(value), dims));
  }
  const Ints input = logical[0], filter = logical[1], output = logical[2];
  REQUIRE(this,
          input[1] == filter[1] * getGroups() && output[1] == filter[0] &&
              filter[0] % getGroups() == 0,
          "has channels that do not match");
  for (size_t d = 0; d < spatial; ++d) {
    const int64_t room = input[d + 2] + 2 * getPadding()[d] -
                         getDilations()[d] * (filter[d + 2] - 1) - 1;
    REQUIRE(this, room >= 0 && output[d + 2] == room / getStrides()[d] + 1,
            "has spatial sizes that do not match");
  }
  return VerifyElementsAndSizes(*this, 2);
}

LogicalResult AttentionOp::verify() {
  const unsigned required = BiasPosition(getKind());
  REQUIRE(this,
          Within({getNumOperands()}, required, required + 4) &&
              RankOf(getOperand(kAttentionQuery)) == 4 &&
              RankOf(getOperand(kAttentionKey)) == 4,
          "needs the operands of its kind");
  const mlir::RankedTensorType query = TypeOf(getOperand(kAttentionQuery));
  const int64_t batch = query.getDimSize(0), queries = query.getDimSize(1),
                heads = query.getDimSize(2), depth = query.getDimSize(3),
                keys = ShapeOf(getOperand(kAttentionKey))[1];
  const mlir::Type f32 = mlir::Float32Type::get(getContext());
  const mlir::Type element = query.getElementType();
  REQUIRE(this, element.isF16() || element.isBF16() || element.isF32(),
          "needs f16, bf16 or f32");
  REQUIRE(this, keys > 0 && depth > 0, "needs a key and a depth");

  const mlir::Type key = query.clone({batch, keys, heads, depth});
  const mlir::Type rows = query.clone({batch, heads, queries}, f32);
  const mlir::Type logs =
      query.clone(LogsumexpShape(query.getShape(), HasBias(*this)), f32);
  llvm::SmallVector<mlir::Type> expected = {
      query, key, key, mlir::RankedTensorType::get({}, f32), query, logs, rows};
  expected.truncate(required);
  if (HasBias(*this))
    expected.push_back(query.clone({batch, heads, queries, keys}));
  if (HasDropout(*this)) {
    const mlir::Type i64 = mlir::IntegerType::get(getContext(), 64);
    expected.append({query.clone({batch, heads}, i64),
                     mlir::RankedTensorType::get({}, f32)});
  }
  const mlir::Type results[] = {query, logs, query, key, key};
  REQUIRE(this,
          llvm::equal(getOperandTypes(), expected) &&
              getType() == results[static_cast<int>(getKind())],
          "has types that do not match");
  return mlir::success();
}

LogicalResult CallOp::verify() {
  REQUIRE(this, getNumOperands() > 0 && getNumResults() > 0,
          "needs an operand and a result");
  for (mlir::NamedAttribute parameter :
       getParameters().value_or(mlir::DictionaryAttr::get(getContext()))) {
    REQUIRE(this, llvm::isa<mlir::DenseI64ArrayAttr>(parameter.getValue()),
            "needs parameters that are lists of i64");
  }
  if (const std::optional<Ints> aliases = getAliases()) {
    const auto fits = [&](int64_t operand, Value result) {
      return operand == -1 ||
             (Within({operand}, 0, getNumOperands()) &&
              getOperand(operand).getType() == result.getType());
    };
    REQUIRE(this, llvm::all_of_zip(*aliases, getResults(), fits),
            "needs an alias of its own type, or -1, for each result");
  }
  if (const std::optional<mlir::ArrayAttr> views = getViews()) {
    const auto is_view = [](mlir::Attribute view) {
      auto numbers = llvm::dyn_cast<mlir::DenseI64ArrayAttr>(view);
      return numbers && numbers.size() % 2 == 1;
    };
    REQUIRE(this,
            !getIndices() &&
                views->size() == getNumOperands() + getNumResults() &&
                llvm::all_of(*views, is_view),
            "needs a view of each operand and result, and then no `indices`");
  }
  if (!getIndices()) return mlir::success();
  int64_t dims = 0;
  for (Value tensor : llvm::concat<Value>(getOperands(), getResults()))
    dims += RankOf(tensor);
  REQUIRE(
      this,
      std::ssize(*getIndices()) == dims && Within(*getIndices(), -1, dims),
      "needs one of `indices` for each dimension of each operand and result");
  const IterationSpace space = getIterationSpace();
  for (const Shape& result : space.results) {
    for (const int64_t index : llvm::seq(std::ssize(space.extents))) {
      REQUIRE(this, llvm::is_contained(result, index),
              "needs each of its indices, from 0 up, in every result");
    }
  }
  return VerifySizes(*this);
}

LogicalResult PlaceOp::verify() {
  REQUIRE(this, getInput().getType() == getType(), "must keep the type");
  REQUIRE(this, Within({getDim()}, -1, RankOf(*this)), "has no such `dim`");
  return mlir::success();
}

LogicalResult AllReduceOp::verify() {
  REQUIRE(this, getCombiner() != Combiner::kReplace, "cannot replace");
  REQUIRE(this, llvm::equal(getOperandTypes(), getResultTypes()),
          "must keep the types");
  REQUIRE(
      this,
      !getInputs().empty() && AllHave(getInputs(), ElementOf(getInputs()[0])),
      "needs operands of one element type");
  return VerifyAxes(*this);
}

LogicalResult ReduceScatterOp::verify() {
  REQUIRE(this, getCombiner() != Combiner::kReplace, "cannot replace");
  return VerifyPieces(*this, std::nullopt, Split{getDim(), getUnit()});
}

LogicalResult AllGatherOp::verify() {
  return VerifyPieces(*this, Split{getDim(), getUnit()}, std::nullopt);
}

LogicalResult AllToAllOp::verify() {
  REQUIRE(this, getDim() != getToDim(), "needs two dimensions");
  return VerifyPieces(*this, Split{getDim(), getUnit()},
                      Split{getToDim(), getToUnit()});
}

LogicalResult FusionOp::verify() {
  mlir::Block& body = getBody().front();
  REQUIRE(this, llvm::equal(body.getArgumentTypes(), getOperandTypes()),
          "needs a block argument for each operand");
  REQUIRE(this,
          !body.empty() &&
              llvm::equal(body.back().getOperandTypes(), getResultTypes()),
          "must yield its results");
  return mlir::success();
}

}  // namespace tarry
