// The primitives. docs/primitives.md has an example of each.

include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def TarryDialect : Dialect {
  let name = "tarry";
  let cppNamespace = "::tarry";
  let description = [{
    Pure operations on tensors of static shape, in row-major order. Element
    types are i1, ui8, the signed i8 to i64, f16, bf16, f32 and f64. Nothing
    broadcasts or converts implicitly, and any size may be zero.

    Only `call` and collectives may have several results. Windows and padding
    are not primitives: a window is a `gather` at `iota` positions, and padding
    is an `update_slice` of a constant.
  }];
}

class Cases<list<string> names> {
  list<I32EnumAttrCase> all = !foreach(i, !range(names),
      I32EnumAttrCase<"k" # !toupper(!substr(names[i], 0, 1)) #
                          !substr(names[i], 1), i, names[i]>);
}

class Tarry_Enum<string name, string summary, list<string> names>
    : I32EnumAttr<name, summary, Cases<names>.all> {
  let cppNamespace = "::tarry";
}

// ir/scalar_function.h gives each one's arity, types and cost.
def ScalarFunction : Tarry_Enum<"ScalarFunction", "a function of scalars", [
  "convert", "bitcast", "neg", "abs", "not", "floor", "ceil", "trunc", "round",
  "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin",
  "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf",
  "erfc", "lgamma",
  "add", "sub", "mul", "div", "rem", "pow", "atan2", "min", "max", "and", "or",
  "xor", "shl", "shr", "eq", "ne", "lt", "le",
  "select", "fma", "philox", "philox16"
]>;

// On i1, `add` and `max` mean any, `mul` and `min` mean all. `min` and `max`
// propagate NaN. Only a scatter may `replace`.
def Combiner : Tarry_Enum<"Combiner", "how two values become one",
                          ["add", "mul", "min", "max", "replace"]>;

defvar Tensor = AnyStaticShapeTensor;
defvar Ints = DenseI64ArrayAttr;

// An I64Attr that reads as a signed number.
def Int : TypedSignlessIntegerAttrBase<I64, "int64_t", "an integer"> {
  let convertFromStorage = "$_self.getInt()";
}

//===----------------------------------------------------------------------===//
// Kinds of op. Passes ask for these, as in `isa<MovementLike>(op)`, and the
// frontend reads them from ir/op_table.h.
//===----------------------------------------------------------------------===//

class Kind<string name, string text> : OpInterface<name> {
  let cppNamespace = "::tarry";
  let description = text;
}

def PrimitiveOpInterface : Kind<"PrimitiveOpInterface",
    "May appear in the graph that a compilation starts from."> {
  let methods = [
    InterfaceMethod<
      "How its indices run through its operands and results.",
      "::tarry::IterationSpace", "getIterationSpace">,
  ];
}

def CostOpInterface : Kind<"CostOpInterface",
    "What passes/analysis/cost.h needs to know of a primitive."> {
  let methods = [
    InterfaceMethod<
      "Roughly, the instructions for all of its elements, one at a time.",
      "double", "getInstructions", (ins), [{}], [{
      return ::llvm::cast<::mlir::ShapedType>($_op->getResultTypes()[0])
          .getNumElements();
    }]>,
    InterfaceMethod<
      "The flops that it runs in a library routine.",
      "int64_t", "getFlops", (ins), [{}], "return 0;">,
  ];
}

def MovementLike : Kind<"MovementLike",
    "Only computes positions, so that any kernel can repeat it for free.">;
def ViewLike : Kind<"ViewLike",
    "Its result is its operand's memory, walked with other strides.">;
def Recomputable : Kind<"Recomputable",
    "Any part of its result can be computed again from parts of its operands.">;
def ContractionLike : Kind<"ContractionLike",
    "Sums many products, in an order that affects the rounding.">;
def CallLike : Kind<"CallLike",
    "Runs as a library routine, which reads its operands from memory.">;
def CollectiveLike : Kind<"CollectiveLike",
    "Every device must run it, in one order with the other collectives.">;

class Tarry_Op<string mnemonic, list<Trait> traits, string prefix = "">
    : Op<TarryDialect, mnemonic, traits> {
  let assemblyFormat =
      prefix # " operands attr-dict `:` functional-type(operands, results)";
}

// A primitive defines `verify` in verify.cc, `getIterationSpace` in
// iteration_space.cc, and the methods that `costs` lists in cost.cc.
class Primitive<string mnemonic, list<Trait> kinds = [],
                list<string> costs = [], string prefix = "">
    : Tarry_Op<mnemonic, kinds # [
          Pure, DeclareOpInterfaceMethods<PrimitiveOpInterface>,
          DeclareOpInterfaceMethods<CostOpInterface, costs>], prefix> {
  let results = (outs Tensor:$result);
  let hasVerifier = 1;
}

class Source<string mnemonic>
    : Primitive<mnemonic, [MovementLike, Recomputable]> {
  let assemblyFormat = "attr-dict `:` type($result)";
}

defvar OwnInstructions = ["getInstructions"];
defvar OwnFlops = ["getFlops"];

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

def ConstantOp : Source<"constant"> {
  let summary = "Every element is `value`, which has the element type";
  let arguments = (ins TypedAttrInterface:$value);
}

def IotaOp : Source<"iota"> {
  let summary = "result[i] = start + sum of strides[d] * i[d], as i64";
  let arguments = (ins Int:$start, Ints:$strides);
}

def MapOp : Primitive<"map", [Recomputable], OwnInstructions, "$function"> {
  let summary = "Applies a scalar function to operands of one shape";
  let description = [{
    `convert` follows C++, and to i1 it tests for non-zero. `round` takes ties
    to even. Integer `div` truncates and `rem` has the dividend's sign; both
    give 0 for a zero divisor. `min` and `max` propagate NaN. `shr` is
    arithmetic for signed types, and a shift outside the width shifts every bit
    out. `select` takes the condition first. `philox(seed, stream, index)` gives
    64 bits of Philox4x32-10 keyed by `seed` at the counter (`index`, `stream`).
    `philox16` uses all 128 bits, as eight numbers below 2^16, lowest first: it
    gives number `index % 8` of those at the counter (`index / 8`, `stream`).
  }];
  let arguments = (ins ScalarFunction:$function, Variadic<Tensor>:$inputs);
}

def CheckOp : Primitive<"check"> {
  let summary = "Yields `input`; fails the execution where `valid` is false";
  let description = [{
    `input` is i64. The error is `message`, with the offending element in place
    of `{}`, and it hands `origin` back to whoever built the graph. A check
    whose result is unused does not run.
  }];
  let arguments = (ins Tensor:$input, Tensor:$valid, StrAttr:$message,
                       DefaultValuedAttr<Int, "0">:$origin);
}

//===----------------------------------------------------------------------===//
// Movement
//===----------------------------------------------------------------------===//

def ReindexOp : Primitive<"reindex", [MovementLike, ViewLike, Recomputable]> {
  let summary = "A broadcast, transpose, diagonal or squeeze, or all at once";
  let description = [{
    Result dimension `dims[d]` runs through input dimension `d`, and has its
    size. `dims[d]` is -1 for a dimension of size 1 that nothing runs through.
    A result dimension that is not named broadcasts; one named twice walks a
    diagonal.
  }];
  let arguments = (ins Tensor:$input, Ints:$dims);
}

def ReshapeOp : Primitive<"reshape", [MovementLike, ViewLike, Recomputable]> {
  let summary = "The same elements in the same order";
  let arguments = (ins Tensor:$input);
}

def SliceOp : Primitive<"slice", [MovementLike, Recomputable]> {
  let summary = "result[i] = input[offsets + shifts + strides * i]";
  let description = [{
    `shifts` are 0-d i64 tensors that move the slice at run time along the
    dimensions `shifted_dims`; they must keep it in bounds. A negative stride
    walks backward.
  }];
  let arguments = (ins Tensor:$input, Variadic<Tensor>:$shifts, Ints:$offsets,
                       Ints:$strides, Ints:$shifted_dims);
}

def UpdateSliceOp : Primitive<"update_slice", [Recomputable], OwnInstructions> {
  let summary = "`input` with `update` in place of a slice of positive strides";
  let arguments = (ins Tensor:$input, Tensor:$update, Variadic<Tensor>:$shifts,
                       Ints:$offsets, Ints:$strides, Ints:$shifted_dims);
}

def ConcatenateOp : Primitive<"concatenate", [Recomputable], OwnInstructions> {
  let summary = "Joins tensors along `dim`";
  let arguments = (ins Variadic<Tensor>:$inputs, Int:$dim);
}

def GatherOp : Primitive<"gather", [Recomputable], OwnInstructions> {
  let summary = "Reads at computed positions";
  let description = [{
    Result dimension `dims[d]` runs through input dimension `d`, and has its
    size. Where `dims[d]` is -1 the next of `indices` gives the position, which
    is clamped into bounds. Each of `indices` is i64 and has the result's shape.
    An empty input gives zeros.
  }];
  let arguments = (ins Tensor:$input, Variadic<Tensor>:$indices, Ints:$dims);
}

def ScatterOp
    : Primitive<"scatter", [Recomputable], OwnInstructions, "$combiner"> {
  let summary = "`input` with `update` combined into it at computed positions";
  let description = [{
    The mirror of `gather`, with `update` in the place of its result. Which of
    several updates replaces one element is unspecified.
  }];
  let arguments = (ins Combiner:$combiner, Tensor:$input, Tensor:$update,
                       Variadic<Tensor>:$indices, Ints:$dims);
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

def ReduceOp
    : Primitive<"reduce", [Recomputable], OwnInstructions, "$combiner"> {
  let summary = "Reduces along the ascending `dims`, which are removed";
  let arguments = (ins Combiner:$combiner, Tensor:$input, Ints:$dims);
}

def ScanOp : Primitive<"scan", [], [], "$combiner"> {
  let summary = "The inclusive running combination along `dim`";
  let arguments = (ins Combiner:$combiner, Tensor:$input, Int:$dim);
}

def DotOp
    : Primitive<"dot", [ContractionLike, CallLike, Recomputable], OwnFlops> {
  let summary = "[m, k] times [k, n], or [batch, m, k] times [batch, k, n]";
  let arguments = (ins Tensor:$lhs, Tensor:$rhs, UnitAttr:$allow_tf32);
}

def ConvolutionKind : Tarry_Enum<"ConvolutionKind", "which tensor is computed",
                                 ["output", "input", "filter"]>;

def ConvolutionOp
    : Primitive<"convolution", [ContractionLike, CallLike], OwnFlops, "$kind"> {
  let summary = "A cross-correlation in 1 to 3 dimensions, or its gradient";
  let description = [{
    Relates three tensors: an input [batch, channels, spatial...], a filter
    [features, channels / groups, window...] and an output [batch, features,
    spatial...]. `kind` names the one that is computed from the other two:

        output  from (input, filter)
        input   from (output, filter)   the transposed convolution
        filter  from (input, output)

    Those are logical orders: logical dimension `d` of the input is dimension
    `input_dims[d]` of its tensor, and likewise for the others. `padding` zeros
    lie on both sides, and the output has PyTorch's size for them.
  }];
  let arguments = (ins ConvolutionKind:$kind, Tensor:$lhs, Tensor:$rhs,
                       Ints:$strides, Ints:$padding, Ints:$dilations,
                       Int:$groups, Ints:$input_dims, Ints:$filter_dims,
                       Ints:$output_dims, UnitAttr:$allow_tf32);
}

def AttentionKind : Tarry_Enum<"AttentionKind", "which tensor is computed",
    ["output", "logsumexp", "query", "key", "value"]>;

def AttentionOp
    : Primitive<"attention", [ContractionLike, CallLike], OwnFlops, "$kind"> {
  let summary = "softmax(scale * query key' + bias) value, or a gradient of it";
  let description = [{
    support/routines.h lists the operands. `kind` names the result: the output,
    each row's logsumexp, or the gradient of the query, key or value. If
    `causal`, query `i` sees the keys up to `i`. A row whose scores are all
    minus infinity has an output of 0 and an infinite logsumexp. Dropout acts
    on the weights that the softmax gives, and so leaves the logsumexp alone.
  }];
  let arguments = (ins AttentionKind:$kind, Variadic<Tensor>:$inputs,
                       UnitAttr:$causal, UnitAttr:$allow_tf32);
}

//===----------------------------------------------------------------------===//
// Library routines
//===----------------------------------------------------------------------===//

def CallOp : Primitive<"call", [CallLike], OwnFlops, "$routine"> {
  let summary = "Runs a routine from the registry of the device's platform";
  let description = [{
    Each of `parameters` is a list of integers, which the routine interprets.
    If an operand is empty, the routine does not run and the results are zeros.

    `indices` is the iteration space: an index, or -1, for each dimension of
    each operand and then of each result. Every index runs through every result,
    and the call may be split along it. Without `indices` it is never split.

    `aliases` has an operand's number, or -1, for each result. The routine finds
    that operand's value in the result's memory, and updates it there.

    `work` counts its multiplications and additions, for the cost model.

    Only the compiler gives `views`: for each operand and then each result, the
    offset, the sizes and the strides with which the routine sees its memory.
  }];
  let arguments = (ins StrAttr:$routine, Variadic<Tensor>:$inputs,
                       OptionalAttr<DictionaryAttr>:$parameters,
                       OptionalAttr<Ints>:$indices, OptionalAttr<Ints>:$aliases,
                       OptionalAttr<ArrayAttr>:$views,
                       DefaultValuedAttr<Int, "0">:$work, UnitAttr:$tunable);
  let results = (outs Variadic<Tensor>:$results);
}

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

def PlaceOp : Primitive<"place"> {
  let summary = "A hint to split `input` along `dim`, or replicate it if -1";
  let arguments = (ins Tensor:$input, Int:$dim);
}

// An exchange among the devices that differ only along the mesh's `axes`, such
// as ["host"]; by default all. support/sharding.h defines `dim` and `unit`.
class Collective<string mnemonic, dag own, string prefix = "">
    : Tarry_Op<mnemonic, [CollectiveLike], prefix> {
  let arguments = !con(own, (ins OptionalAttr<StrArrayAttr>:$axes));
  let results = (outs Variadic<Tensor>:$results);
  let hasVerifier = 1;
}

def AllReduceOp : Collective<"all_reduce",
    (ins Combiner:$combiner, Variadic<Tensor>:$inputs), "$combiner"> {
  let summary = "Combines each operand over the devices, to identical bits";
}

def ReduceScatterOp : Collective<"reduce_scatter",
    (ins Combiner:$combiner, Variadic<Tensor>:$inputs, Int:$dim, Int:$unit),
    "$combiner"> {
  let summary = "Combines over the devices, and gives each its range of `dim`";
}

def AllGatherOp : Collective<"all_gather",
    (ins Variadic<Tensor>:$inputs, Int:$dim, Int:$unit)> {
  let summary = "Joins the devices' ranges of `dim`, for each operand";
}

def AllToAllOp : Collective<"all_to_all",
    (ins Tensor:$input, Int:$dim, Int:$unit, Int:$to_dim, Int:$to_unit)> {
  let summary = "Reshards from a split of `dim` to a split of `to_dim`";
  let results = (outs Tensor:$result);
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

def FusionOp : Tarry_Op<"fusion", [Pure, IsolatedFromAbove]> {
  let summary = "Primitives that run as one kernel, storing only its results";
  let description = [{
    The kernel walks the shape `domain`. Each result has an element for each of
    its points, or for each point of the dimensions outside `reduced_dims`, in
    row-major order whatever the result's own shape. A `reduce` that is marked
    `tarry.column_sum` has one for each point of `reduced_dims` instead.
  }];
  let arguments = (ins Variadic<Tensor>:$inputs, Ints:$domain,
                       Ints:$reduced_dims);
  let results = (outs Variadic<Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results) $body";
  let hasVerifier = 1;
}

def YieldOp : Tarry_Op<"yield", [Pure, Terminator, HasParent<"FusionOp">]> {
  let summary = "The results of a fusion";
  let arguments = (ins Variadic<Tensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}
