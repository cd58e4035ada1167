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

    Every graph primitive has one result. Windows and padding are not
    primitives: a window is a `gather` at `iota` positions, and padding is an
    `update_slice` of a constant.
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
  "select", "fma", "philox"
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

class Tarry_Op<string mnemonic, list<Trait> traits = [Pure]>
    : Op<TarryDialect, mnemonic, traits>;

class Primitive<string mnemonic, string prefix = "">
    : Tarry_Op<mnemonic> {
  let results = (outs Tensor:$result);
  let assemblyFormat =
      prefix # " operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

class Source<string mnemonic, string prefix = ""> : Primitive<mnemonic> {
  let assemblyFormat = prefix # " attr-dict `:` type($result)";
}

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

def MapOp : Primitive<"map", "$function"> {
  let summary = "Applies a scalar function to operands of one shape";
  let description = [{
    `convert` follows C++, and to i1 it tests for non-zero. `round` takes ties
    to even. Integer `div` truncates and `rem` has the dividend's sign; both
    give 0 for a zero divisor. `min` and `max` propagate NaN. `shr` is
    arithmetic for signed types, and a shift outside the width shifts every bit
    out. `select` takes the condition first. `philox(seed, stream, index)` gives
    64 bits of Philox4x32-10 keyed by `seed` at the counter (`index`, `stream`).
  }];
  let arguments = (ins ScalarFunction:$function, Variadic<Tensor>:$inputs);
}

def CheckOp : Primitive<"check"> {
  let summary = "Yields `input`; fails the execution where `valid` is false";
  let description = [{
    `input` is i64. The error is `message`, with the offending element in place
    of `{}`, and it hands `origin` back to whoever built the graph. A check whose
    result is unused does not run.
  }];
  let arguments = (ins Tensor:$input, Tensor:$valid, StrAttr:$message,
                       DefaultValuedAttr<Int, "0">:$origin);
}

//===----------------------------------------------------------------------===//
// Movement
//===----------------------------------------------------------------------===//

def ReindexOp : Primitive<"reindex"> {
  let summary = "A broadcast, transpose, diagonal or squeeze, or all at once";
  let description = [{
    Result dimension `dims[d]` runs through input dimension `d`, and has its
    size. `dims[d]` is -1 for a dimension of size 1 that nothing runs through.
    A result dimension that is not named broadcasts; one named twice walks a
    diagonal.
  }];
  let arguments = (ins Tensor:$input, Ints:$dims);
}

def ReshapeOp : Primitive<"reshape"> {
  let summary = "The same elements in the same order";
  let arguments = (ins Tensor:$input);
}

def SliceOp : Primitive<"slice"> {
  let summary = "result[i] = input[offsets + shifts + strides * i]";
  let description = [{
    `shifts` are 0-d i64 tensors that move the slice at run time along the
    dimensions `shifted_dims`; they must keep it in bounds. A negative stride
    walks backward.
  }];
  let arguments = (ins Tensor:$input, Variadic<Tensor>:$shifts, Ints:$offsets,
                       Ints:$strides, Ints:$shifted_dims);
}

def UpdateSliceOp : Primitive<"update_slice"> {
  let summary = "`input` with `update` in place of a slice of positive strides";
  let arguments = (ins Tensor:$input, Tensor:$update, Variadic<Tensor>:$shifts,
                       Ints:$offsets, Ints:$strides, Ints:$shifted_dims);
}

def ConcatenateOp : Primitive<"concatenate"> {
  let summary = "Joins tensors along `dim`";
  let arguments = (ins Variadic<Tensor>:$inputs, Int:$dim);
}

def GatherOp : Primitive<"gather"> {
  let summary = "Reads at computed positions";
  let description = [{
    Result dimension `dims[d]` runs through input dimension `d`, and has its
    size. Where `dims[d]` is -1 the next of `indices` gives the position, which
    is clamped into bounds. Each of `indices` is i64 and has the result's shape.
    An empty input gives zeros.
  }];
  let arguments = (ins Tensor:$input, Variadic<Tensor>:$indices, Ints:$dims);
}

def ScatterOp : Primitive<"scatter", "$combiner"> {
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

def ReduceOp : Primitive<"reduce", "$combiner"> {
  let summary = "Combines the elements along the ascending `dims`, which vanish";
  let arguments = (ins Combiner:$combiner, Tensor:$input, Ints:$dims);
}

def ScanOp : Primitive<"scan", "$combiner"> {
  let summary = "The inclusive running combination along `dim`";
  let arguments = (ins Combiner:$combiner, Tensor:$input, Int:$dim);
}

def DotOp : Primitive<"dot"> {
  let summary = "[m, k] times [k, n], or [batch, m, k] times [batch, k, n]";
  let arguments = (ins Tensor:$lhs, Tensor:$rhs, UnitAttr:$allow_tf32);
}

def ConvolutionKind : Tarry_Enum<"ConvolutionKind", "which tensor is computed",
                                 ["output", "input", "filter"]>;

def ConvolutionOp : Primitive<"convolution", "$kind"> {
  let summary = "A cross-correlation in 1 to 3 dimensions, or a gradient of one";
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

def AttentionOp : Primitive<"attention", "$kind"> {
  let summary = "softmax(scale * query key' + bias) value, or a gradient of it";
  let description = [{
    ir/attention.h lists the operands. `kind` names the result: the output, the
    logarithm of each row's sum of exponentials, or the gradient of the query,
    key or value. If `causal`, query `i` sees the keys up to `i`. A row whose
    scores are all minus infinity has an output of 0 and an infinite logarithm.
  }];
  let arguments = (ins AttentionKind:$kind, Variadic<Tensor>:$inputs,
                       UnitAttr:$causal, UnitAttr:$allow_tf32);
}

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

def PlaceOp : Primitive<"place"> {
  let summary = "Yields `input`, and asks for it split along `dim`; whole if -1";
  let arguments = (ins Tensor:$input, Int:$dim);
}

// Collectives have effects: every device must run them all, in one order.
class Collective<string mnemonic, string prefix = ""> : Tarry_Op<mnemonic, []> {
  let assemblyFormat =
      prefix # " operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def AllReduceOp : Collective<"all_reduce", "$combiner"> {
  let summary = "Combines each operand over all devices, to identical bits";
  let arguments = (ins Combiner:$combiner, Variadic<Tensor>:$inputs);
  let results = (outs Variadic<Tensor>:$results);
}

def AllGatherOp : Collective<"all_gather"> {
  let summary = "Joins the devices' ranges of `dim`: see support/placement.h";
  let arguments = (ins Tensor:$input, Int:$dim, Int:$unit);
  let results = (outs Tensor:$result);
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

def FusionOp : Tarry_Op<"fusion", [Pure, IsolatedFromAbove]> {
  let summary = "Primitives that run as one kernel; only its results are stored";
  let description = [{
    The kernel walks the shape `domain`. Each result has an element for each of
    its points, or for each point of the dimensions outside `reduced_dims`, in
    row-major order whatever the result's own shape.
  }];
  let arguments = (ins Variadic<Tensor>:$inputs, Ints:$domain,
                       Ints:$reduced_dims);
  let results = (outs Variadic<Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results) $body";
  let hasVerifier = 1;
}

def BiasedDotOp : Tarry_Op<"biased_dot"> {
  let summary = "A library's [m, k] times [k, n], plus `bias` [n] in each row";
  let arguments = (ins Tensor:$lhs, Tensor:$rhs, Tensor:$bias,
                       UnitAttr:$allow_tf32);
  let results = (outs Tensor:$result);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
}

def FusedAttentionOp : Tarry_Op<"fused_attention"> {
  let summary = "One kernel for the `attention` of `kind` and of the kind after";
  let description = [{
    `output` also gives the logarithms and `key` the value's gradient, while
    `query` has one result, or on a CPU all three gradients. Each operand of `attention` is a view of the input
    in its place here: `views` has an offset and then four strides for each.
  }];
  let arguments = (ins AttentionKind:$kind, Variadic<Tensor>:$inputs,
                       Ints:$views, Int:$queries, Int:$keys, UnitAttr:$causal,
                       UnitAttr:$allow_tf32);
  let results = (outs Variadic<Tensor>:$results);
  let assemblyFormat =
      "$kind operands attr-dict `:` functional-type(operands, results)";
}

def YieldOp : Tarry_Op<"yield", [Pure, Terminator, HasParent<"FusionOp">]> {
  let summary = "The results of a fusion";
  let arguments = (ins Variadic<Tensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}
