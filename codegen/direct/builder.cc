#include "codegen/direct/builder.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <memory>

#include "codegen/kernel/kernel.h"
#include "ir/strided.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringSwitch.h"
#include "support/math.h"
#include "support/placement.h"
#include "support/status.h"

namespace tarry::direct {
namespace {

using Kind = Nest::Kind;

Shape DimsOutside(Ints dims, size_t rank) {
  Shape others;
  for (int64_t dim = 0; std::cmp_less(dim, rank); ++dim) {
    if (!llvm::is_contained(dims, dim)) others.push_back(dim);
  }
  return others;
}

Shape AllDims(Ints sizes) { return DimsOutside({}, sizes.size()); }

// The outermost in memory first.
void SortByStride(Shape& dims, Ints strides) {
  std::ranges::sort(dims, {}, [&](int64_t dim) {
    return std::pair(-std::abs(strides[dim]), dim);
  });
}

Combiner CombinerOf(const Primitive& op) { return *symbolizeCombiner(op.text); }

void Describe(proto::DType type, Ints sizes, proto::Tensor& tensor) {
  tensor.set_dtype(type);
  tensor.mutable_sizes()->Add(sizes.begin(), sizes.end());
  tensor.set_split_dim(Placement().dim);
  tensor.set_split_unit(Placement().unit);
}

}  // namespace

//===----------------------------------------------------------------------===//
// The graph
//===----------------------------------------------------------------------===//

Builder::Value Builder::AddParameter(proto::DType type, Ints sizes) {
  Tensor tensor = Allocate(type, sizes);
  calls_.buffers.back().space = proto::Address::PARAMETER;
  calls_.buffers.back().index = executable_.parameters_size();
  Describe(type, sizes, *executable_.add_parameters());
  return Keep(Product(sizes) == 0 ? Filled(type, sizes, 0) : std::move(tensor));
}

Builder::Value Builder::AddScalar(proto::DType type) {
  Tensor tensor = Allocate(type, {});
  calls_.buffers.back().space = proto::Address::SCALARS;
  calls_.buffers.back().offset = int64_t{8} * executable_.scalar_count();
  executable_.set_scalar_count(executable_.scalar_count() + 1);
  return Keep(std::move(tensor));
}

std::optional<Builder::Value> Builder::Add(const Primitive& op,
                                           llvm::ArrayRef<Value> operands) {
  const Rule rule = RuleFor(op.name);
  if (rule == nullptr) return std::nullopt;
  ++primitives_;
  if (Product(op.sizes) == 0) return Keep(Filled(op.type, op.sizes, 0));
  llvm::SmallVector<const Tensor*, 4> tensors;
  for (Value operand : operands) tensors.push_back(&values_[operand]);
  const size_t earlier = calls_.calls.size();
  const Value value = Keep((this->*rule)(op, tensors));
  for (Call& call : llvm::drop_begin(calls_.calls, earlier)) {
    call.origin = op.origin;
  }
  return value;
}

void Builder::AddResult(Value value, Value donor) {
  const Tensor& tensor = values_[value];
  const bool is_ready =
      FillsBuffer(tensor) &&
      calls_.buffers[tensor.buffer].space == proto::Address::ARENA;
  const int32_t buffer = is_ready ? tensor.buffer : Copy(tensor).buffer;
  calls_.buffers[buffer].space = proto::Address::RESULT;
  calls_.buffers[buffer].index = executable_.results_size();
  calls_.results.push_back(
      {buffer, donor == kNone ? kNone : values_[donor].buffer});
  Describe(tensor.type, tensor.sizes, *executable_.add_results());
}

absl::StatusOr<proto::Executable> Builder::Finish(
    absl::FunctionRef<int(KernelSource)> add_kernel) && {
  *executable_.mutable_target() = nests_.target();
  ASSIGN_OR_RETURN(
      *executable_.add_programs(),
      BuildProgram(std::move(calls_), nests_.target(), add_kernel));
  return std::move(executable_);
}

Builder::Value Builder::Keep(Tensor tensor) {
  values_.push_back(std::move(tensor));
  return static_cast<Value>(values_.size() - 1);
}

//===----------------------------------------------------------------------===//
// Primitives. No result is empty.
//===----------------------------------------------------------------------===//

// Convolutions are left out: they need layouts that span the graph, and take
// long enough to pay for them.
Builder::Rule Builder::RuleFor(std::string_view name) const {
  const bool cpu = nests_.target().kind() == proto::Target::CPU;
  return llvm::StringSwitch<Rule>(name)
      .Case("map", &Builder::Map)
      .Case("reindex", &Builder::Reindex)
      .Case("reshape", &Builder::Reshape)
      .Case("constant", &Builder::Constant)
      .Case("iota", &Builder::Iota)
      .Case("check", &Builder::Check)
      .Case("slice", &Builder::Slice)
      .Case("update_slice", &Builder::UpdateSlice)
      .Case("concatenate", &Builder::Concatenate)
      .Case("gather", &Builder::Gather)
      .Case("scatter", &Builder::Scatter)
      .Case("reduce", &Builder::Reduce)
      .Case("scan", &Builder::Scan)
      .Case("dot", &Builder::Dot)
      .Case("attention", cpu ? &Builder::Attention : nullptr)
      .Case("place", &Builder::Place)
      .Default(nullptr);
}

Builder::Tensor Builder::Constant(const Primitive& op, Tensors /*operands*/) {
  if (!IsHalf(op.type)) return Filled(op.type, op.sizes, op.number);
  const llvm::APFloat half(op.type == proto::F16 ? llvm::APFloat::IEEEhalf()
                                                 : llvm::APFloat::BFloat(),
                           llvm::APInt(16, op.number));
  return Filled(op.type, op.sizes,
                std::bit_cast<uint32_t>(half.convertToFloat()));
}

Builder::Tensor Builder::Iota(const Primitive& op, Tensors /*operands*/) {
  return {.source = Source::kPosition,
          .start = op.number,
          .sizes = Shape(op.sizes),
          .strides = Shape(op.strides)};
}

Builder::Tensor Builder::Map(const Primitive& op, Tensors operands) {
  const ScalarFunction function = *symbolizeScalarFunction(op.text);
  if (function == ScalarFunction::kConvert && operands[0]->type == op.type) {
    return *operands[0];
  }
  return Elementwise({.function = function}, op.type, operands);
}

Builder::Tensor Builder::Check(const Primitive& op, Tensors operands) {
  Tensor result = Elementwise({.kind = Kind::kCheck}, op.type, operands);
  calls_.calls.back().message = op.text;
  return result;
}

Builder::Tensor Builder::Reindex(const Primitive& op, Tensors operands) {
  return Reindexed(*operands[0], op.dims, op.sizes);
}

Builder::Tensor Builder::Reshape(const Primitive& op, Tensors operands) {
  const Tensor& input = *operands[0];
  if (input.source == Source::kConstant) {
    return Filled(input.type, op.sizes, input.start);
  }
  auto strides = ReshapedStrides(input.sizes, input.strides, op.sizes);
  Tensor result = strides ? input : Copy(input);
  result.sizes = Shape(op.sizes);
  result.strides = strides ? *std::move(strides) : DenseStrides(op.sizes);
  return result;
}

Builder::Tensor Builder::Slice(const Primitive& op, Tensors operands) {
  return Read(Sliced(*operands[0], op, op.sizes, operands.drop_front()));
}

Builder::Tensor Builder::UpdateSlice(const Primitive& op, Tensors operands) {
  const Tensor& update = *operands[1];
  if (Product(update.sizes) == 0) return *operands[0];
  Tensor result = Copy(*operands[0]);
  Write({}, update, Sliced(result, op, update.sizes, operands.drop_front(2)),
        /*inner=*/{});
  return result;
}

Builder::Tensor Builder::Concatenate(const Primitive& op, Tensors operands) {
  Tensor result = Allocate(op.type, op.sizes), place = result;
  for (const Tensor* piece : operands) {
    if (Product(piece->sizes) == 0) continue;
    place.sizes = piece->sizes;
    Launch({}, piece, place, AllDims(op.sizes));
    place.start += piece->sizes[op.number] * place.strides[op.number];
  }
  return result;
}

Builder::Tensor Builder::Gather(const Primitive& op, Tensors operands) {
  if (Product(operands[0]->sizes) == 0) return Filled(op.type, op.sizes, 0);
  return Read(
      Addressed(*operands[0], op.dims, op.sizes, operands.drop_front()));
}

Builder::Tensor Builder::Scatter(const Primitive& op, Tensors operands) {
  const Tensor& update = *operands[1];
  if (Product(update.sizes) == 0) return *operands[0];
  Tensor result = Copy(*operands[0]);
  Write({.kind = Kind::kScatter, .combiner = CombinerOf(op)}, update,
        Addressed(result, op.dims, update.sizes, operands.drop_front(2)),
        DimsOutside(op.dims, update.sizes.size()));
  return result;
}

Builder::Tensor Builder::Reduce(const Primitive& op, Tensors operands) {
  const Tensor& input = *operands[0];
  if (op.dims.empty()) return input;
  const Shape kept = DimsOutside(op.dims, input.sizes.size());
  Shape inner(op.dims);
  SortByStride(inner, input.strides);
  Tensor result = Allocate(op.type, op.sizes);
  Launch({.kind = Kind::kReduce, .combiner = CombinerOf(op)}, operands,
         Reindexed(result, kept, input.sizes), kept, inner);
  return result;
}

Builder::Tensor Builder::Scan(const Primitive& op, Tensors operands) {
  Tensor result = Allocate(op.type, op.sizes);
  Launch({.kind = Kind::kScan, .combiner = CombinerOf(op)}, operands, result,
         DimsOutside(op.number, op.sizes.size()), op.number);
  return result;
}

Builder::Tensor Builder::Dot(const Primitive& op, Tensors operands) {
  const Tensor &lhs = *operands[0], &rhs = *operands[1];
  if (lhs.sizes.back() == 0) return Filled(op.type, op.sizes, 0);
  const proto::Target& target = nests_.target();
  if (llvm::is_contained(target.matmul_dtypes(), lhs.type)) {
    return Matmul(op, lhs, rhs);
  }
  if (const proto::DType wide = Widened(op.type);
      llvm::is_contained(target.matmul_dtypes(), wide)) {
    const Tensor wide_lhs = Elementwise({}, wide, &lhs);
    const Tensor product = Matmul(op, wide_lhs, Elementwise({}, wide, &rhs));
    return op.type == wide ? product : Elementwise({}, op.type, &product);
  }

  // A sum of products over [batch, m, n, k].
  const Shape kept = AllDims(op.sizes);
  const int64_t k = std::ssize(kept), n = k - 1, m = k - 2;
  Shape sizes(op.sizes);
  sizes.push_back(lhs.sizes.back());
  const auto spread = [&](const Tensor& matrix, int64_t row, int64_t column) {
    Shape dims = kept;
    dims[m] = row, dims[n] = column;
    return Reindexed(matrix, dims, sizes);
  };
  const Tensor left = spread(lhs, m, k), right = spread(rhs, k, n);
  Tensor result = Allocate(op.type, op.sizes);
  Launch({.kind = Kind::kReduce,
          .function = ScalarFunction::kMul,
          .combiner = Combiner::kAdd},
         {&left, &right}, spread(result, m, n), kept, k)
      .dot_flops = 2 * Product(sizes);
  return result;
}

Builder::Tensor Builder::Place(const Primitive& /*op*/, Tensors operands) {
  return *operands[0];
}

//===----------------------------------------------------------------------===//
// Strides
//===----------------------------------------------------------------------===//

Builder::Tensor Builder::Filled(proto::DType type, Ints sizes, int64_t bits) {
  return {.source = Source::kConstant,
          .type = type,
          .start = bits,
          .sizes = Shape(sizes),
          .strides = Shape(sizes.size(), 0)};
}

Builder::Tensor Builder::Reindexed(const Tensor& input, Ints dims, Ints sizes) {
  Tensor result = input;
  result.sizes = Shape(sizes);
  result.strides.assign(sizes.size(), 0);
  for (auto [dim, stride] : llvm::zip(dims, input.strides)) {
    if (dim >= 0) result.strides[dim] += stride;
  }
  return result;
}

Builder::Indexed Builder::Sliced(const Tensor& input, const Primitive& op,
                                 Ints sizes, Tensors shifts) {
  Indexed slice{input};
  slice.tensor.sizes = Shape(sizes);
  Shape starts(op.offsets);
  for (auto [dim, shift] : llvm::zip(op.dims, shifts)) {
    const int64_t reach = (sizes[dim] - 1) * op.strides[dim];
    starts[dim] = std::max<int64_t>(-reach, 0);
    slice.indices.push_back(Reindexed(*shift, {}, sizes));
    slice.jumps.push_back({.size = input.sizes[dim] - std::abs(reach),
                           .stride = input.strides[dim],
                           .bias = op.offsets[dim] - starts[dim]});
  }
  for (auto [stride, start, step] :
       llvm::zip(slice.tensor.strides, starts, op.strides)) {
    slice.tensor.start += start * stride;
    stride *= step;
  }
  return slice;
}

Builder::Indexed Builder::Addressed(const Tensor& input, Ints dims, Ints sizes,
                                    Tensors indices) {
  Indexed addressed{Reindexed(input, dims, sizes)};
  for (auto [dim, size, stride] : llvm::zip(dims, input.sizes, input.strides)) {
    if (dim >= 0) continue;
    addressed.indices.push_back(*indices[addressed.jumps.size()]);
    addressed.jumps.push_back({.size = size, .stride = stride});
  }
  return addressed;
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

Builder::Tensor Builder::Allocate(proto::DType type, Ints sizes) {
  calls_.buffers.push_back({.bytes = Product(sizes) * BytesOf(type)});
  return {.type = type,
          .buffer = static_cast<int32_t>(calls_.buffers.size() - 1),
          .sizes = Shape(sizes),
          .strides = DenseStrides(sizes)};
}

bool Builder::FillsBuffer(const Tensor& tensor) const {
  if (tensor.source != Source::kMemory || tensor.start != 0) return false;
  int64_t count = 1;
  for (size_t d = tensor.sizes.size(); d-- > 0; count *= tensor.sizes[d]) {
    if (tensor.sizes[d] != 1 && tensor.strides[d] != count) return false;
  }
  return count * BytesOf(tensor.type) == calls_.buffers[tensor.buffer].bytes;
}

Builder::Tensor Builder::Copy(const Tensor& input) {
  Tensor copy = Allocate(input.type, input.sizes);
  if (Product(input.sizes) > 0) {
    Launch({}, &input, copy, AllDims(input.sizes)).duplicates =
        FillsBuffer(input);
  }
  return copy;
}

Builder::Tensor Builder::Read(const Indexed& from) {
  if (from.jumps.empty()) return from.tensor;
  llvm::SmallVector<const Tensor*, 4> operands = {&from.tensor};
  for (const Tensor& index : from.indices) operands.push_back(&index);
  return Elementwise({.jumps = {from.jumps.begin(), from.jumps.end()}},
                     from.tensor.type, operands);
}

void Builder::Write(Nest nest, const Tensor& update, const Indexed& to,
                    Ints inner) {
  llvm::SmallVector<const Tensor*, 4> operands = {&update};
  for (const Tensor& index : to.indices) operands.push_back(&index);
  nest.jumps.assign(to.jumps.begin(), to.jumps.end());
  nest.result_jumps = !to.jumps.empty();
  Launch(std::move(nest), operands, to.tensor,
         DimsOutside(inner, update.sizes.size()), inner);
}

Builder::Tensor Builder::Elementwise(Nest nest, proto::DType type,
                                     Tensors operands) {
  const Ints sizes = operands[0]->sizes;
  Shape dims;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    const auto moves = [&](const Tensor* x) { return x->strides[dim] != 0; };
    if (llvm::any_of(operands, moves)) dims.push_back(dim);
  }
  const auto* leader = llvm::find_if(operands, [&](const Tensor* x) {
    return x->source == Source::kMemory && llvm::all_of(dims, [&](int64_t dim) {
             return x->strides[dim] != 0 || sizes[dim] == 1;
           });
  });
  // The first bad index is the one to report.
  if (leader != operands.end() && nest.kind != Kind::kCheck) {
    SortByStride(dims, (*leader)->strides);
  }
  Shape stored;
  for (int64_t dim : dims) stored.push_back(sizes[dim]);
  Tensor result = Reindexed(Allocate(type, stored), dims, sizes);
  Launch(std::move(nest), operands, result, dims);
  return result;
}

Builder::Tensor Builder::Matmul(const Primitive& op, Tensor lhs, Tensor rhs) {
  Call call{.library = std::make_unique<proto::Step>(),
            .dot_flops = 2 * Product(op.sizes) * lhs.sizes.back()};
  proto::Matmul& matmul = *call.library->mutable_matmul();
  const auto describe = [&](Tensor& x, proto::Operand& operand) -> Access {
    if (x.source != Source::kMemory || x.strides[0] < 0 ||
        !MakeMatrix(x.sizes, x.strides)) {
      x = Copy(x);
    }
    if (x.sizes.size() == 2) {
      operand.add_sizes(1);
      operand.add_strides(Product(x.sizes));
    }
    operand.mutable_sizes()->Add(x.sizes.begin(), x.sizes.end());
    operand.mutable_strides()->Add(x.strides.begin(), x.strides.end());
    return {x.buffer, x.start * BytesOf(x.type)};
  };
  // The halves of a dot may have been widened for the library, or may be left
  // for it to widen.
  const bool wide_result = IsHalf(lhs.type) && !IsHalf(op.type);
  Tensor result = Allocate(wide_result ? op.type : lhs.type, op.sizes);
  matmul.set_dtype(lhs.type);
  matmul.set_wide_result(wide_result);
  matmul.set_allow_tf32(op.number != 0 && lhs.type == op.type);
  call.operands.push_back(describe(lhs, *matmul.mutable_lhs()));
  call.operands.push_back(describe(rhs, *matmul.mutable_rhs()));
  call.result = describe(result, *matmul.mutable_result());
  calls_.calls.push_back(std::move(call));
  return result;
}

Call& Builder::Launch(Nest nest, Tensors operands, const Tensor& result,
                      Ints kept, Ints inner) {
  llvm::SmallVector<const Tensor*, 4> tensors(operands);
  tensors.push_back(&result);
  for (const Tensor* x : tensors) {
    nest.walks.push_back({.source = x->source,
                          .type = x->type,
                          .number = x->buffer == kNone ? x->start : 0});
  }
  const auto add_loops = [&](Ints dims, bool at_least_one) {
    const size_t before = nest.extents.size();
    for (int64_t dim : dims) {
      if (result.sizes[dim] == 1) continue;
      nest.extents.push_back(result.sizes[dim]);
      for (auto [walk, x] : llvm::zip(nest.walks, tensors)) {
        walk.strides.push_back(x->strides[dim]);
      }
    }
    if (nest.extents.size() > before || !at_least_one) return;
    // A single element then takes the kernel that a vector would.
    nest.extents.push_back(1);
    for (auto [walk, x] : llvm::zip(nest.walks, tensors)) {
      walk.strides.push_back(dims.empty() ? x->source == Source::kMemory
                                          : x->strides[dims.back()] != 0);
    }
  };
  add_loops(kept, inner.empty());
  nest.kept = static_cast<int>(nest.extents.size());
  add_loops(inner, !inner.empty());

  const auto access = [](const Tensor& x) -> Access {
    return {x.buffer, x.buffer == kNone ? 0 : x.start * BytesOf(x.type)};
  };
  Call call{.code = nests_.CodeOf(nest), .result = access(result)};
  const bool pointwise = nest.kind == Kind::kMap && nest.jumps.empty();
  for (auto [x, walk] : llvm::zip(operands, nest.walks)) {
    call.operands.push_back(access(*x));
    call.operands.back().aligned =
        pointwise && x->start == result.start && walk == nest.walks.back();
  }
  return calls_.calls.emplace_back(std::move(call));
}

}  // namespace tarry::direct
