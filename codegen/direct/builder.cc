#include "codegen/direct/builder.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <memory>

#include "ir/graph_builder.h"
#include "ir/strided.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::direct {
namespace {

using Kind = Nest::Kind;

Shape AllDims(Ints sizes) { return DimsOutside({}, sizes.size()); }

// The outermost in memory first.
void SortByStride(Shape& dims, Ints strides) {
  std::ranges::sort(dims, {}, [&](int64_t dim) {
    return std::pair(-std::abs(strides[dim]), dim);
  });
}

Combiner CombinerOf(const Primitive& op) { return *symbolizeCombiner(op.text); }

}  // namespace

//===----------------------------------------------------------------------===//
// The graph
//===----------------------------------------------------------------------===//

Builder::Value Builder::AddParameter(proto::DType type, Ints sizes) {
  *executable_.add_parameters() = ToTensor(type, sizes);
  Tensor tensor = {
      .type = type,
      .buffer = table_.AddParameter(Product(sizes) * BytesOf(type)),
      .sizes = Shape(sizes),
      .strides = DenseStrides<Shape>(sizes)};
  return Keep(Product(sizes) == 0 ? Filled(type, sizes, 0) : std::move(tensor));
}

Builder::Value Builder::AddScalar(proto::DType type) {
  return Keep({.type = type, .buffer = table_.AddScalar(BytesOf(type))});
}

std::optional<Builder::Value> Builder::Add(const Primitive& op,
                                           llvm::ArrayRef<Value> operands) {
  const Rule rule = RuleFor(op.name);
  if (rule == nullptr) return std::nullopt;
  if (rule == &Builder::Attention &&
      !CanAttend(op, values_[operands[kAttentionQuery]],
                 values_[operands[kAttentionKey]])) {
    return std::nullopt;
  }
  ++primitives_;
  if (Product(op.sizes) == 0) return Keep(Filled(op.type, op.sizes, 0));
  llvm::SmallVector<const Tensor*, 4> tensors;
  for (Value operand : operands) tensors.push_back(&values_[operand]);
  const size_t earlier = notes_.size();
  const Value value = Keep((this->*rule)(op, tensors));
  for (Note& note : llvm::drop_begin(notes_, earlier)) note.origin = op.origin;
  return value;
}

void Builder::AddResult(Value value, Value donor) {
  const Tensor& tensor = values_[value];
  const BufferId donated = donor == kNone ? kNone : values_[donor].buffer;
  // Only a kernel may copy into a donor, since it can skip that after a fault.
  const bool needs_kernel = donated != kNone && tensor.buffer != donated &&
                            tensor.buffer != kNone &&
                            (table_.buffers[tensor.buffer].is_argument() ||
                             returned_.contains(tensor.buffer));
  const BufferId buffer = (needs_kernel ? Copy(tensor) : Dense(tensor)).buffer;
  returned_.insert(buffer);
  table_.outputs.push_back({buffer, donated});
  *executable_.add_results() = ToTensor(tensor.type, tensor.sizes);
}

absl::StatusOr<proto::Executable> Builder::Finish(AddKernel add_kernel) && {
  const auto annotate = [&](size_t index, int first_step,
                            proto::Program& program) {
    const Note& note = notes_[index];
    program.set_dot_flops(program.dot_flops() + note.dot_flops);
    for (proto::Step& step :
         llvm::drop_begin(*program.mutable_steps(), first_step))
      step.add_origins(static_cast<int32_t>(note.origin));
    if (!instructions_[index].is_barrier) return;
    proto::Check& check = *program.mutable_checks()->rbegin();
    check.set_message(note.message);
    check.set_origin(note.origin);
  };
  ASSIGN_OR_RETURN(const MemoryPlan plan,
                   PlanMemory(table_, instructions_, nests_.backend()));
  *executable_.mutable_target() = target();
  executable_.set_scalar_count(table_.scalars);
  *executable_.add_programs() = WriteProgram(
      table_, instructions_, plan, nests_.backend(), add_kernel, annotate);
  return std::move(executable_);
}

Builder::Value Builder::Keep(Tensor tensor) {
  values_.push_back(std::move(tensor));
  return static_cast<Value>(values_.size() - 1);
}

//===----------------------------------------------------------------------===//
// Primitives. No result is empty.
//===----------------------------------------------------------------------===//

// Convolutions have no rule: they need layouts chosen across the graph, and run
// long enough to repay the MLIR pipeline.
Builder::Rule Builder::RuleFor(std::string_view name) const {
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
      .Case("attention", &Builder::Attention)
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
  notes_.back().message = op.text;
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
  result.strides =
      strides ? *std::move(strides) : DenseStrides<Shape>(op.sizes);
  return result;
}

Builder::Tensor Builder::Slice(const Primitive& op, Tensors operands) {
  return Read(Sliced(*operands[0], op, op.sizes, operands.drop_front()));
}

Builder::Tensor Builder::UpdateSlice(const Primitive& op, Tensors operands) {
  const Tensor& update = *operands[1];
  if (Product(update.sizes) == 0) return *operands[0];
  Tensor result = Allocate(op.type, op.sizes);
  Update({}, *operands[0], update,
         Sliced(result, op, update.sizes, operands.drop_front(2)),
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
  Tensor result = Allocate(op.type, op.sizes);
  Update({.kind = Kind::kScatter, .combiner = CombinerOf(op)}, *operands[0],
         update,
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
  if (llvm::is_contained(matmul_dtypes_, lhs.type)) {
    return Matmul(op, lhs, rhs);
  }
  if (const proto::DType wide = Widened(op.type);
      llvm::is_contained(matmul_dtypes_, wide)) {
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
         {&left, &right}, spread(result, m, n), kept, k);
  notes_.back().dot_flops = 2 * Product(sizes);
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
// Instructions
//===----------------------------------------------------------------------===//

Builder::Tensor Builder::Allocate(proto::DType type, Ints sizes) {
  return {.type = type,
          .buffer = table_.Add({Product(sizes) * BytesOf(type)}),
          .sizes = Shape(sizes),
          .strides = DenseStrides<Shape>(sizes)};
}

bool Builder::FillsBuffer(const Tensor& tensor) const {
  if (tensor.source != Source::kMemory || tensor.start != 0) return false;
  int64_t count = 1;
  for (size_t d = tensor.sizes.size(); d-- > 0; count *= tensor.sizes[d]) {
    if (tensor.sizes[d] != 1 && tensor.strides[d] != count) return false;
  }
  return count * BytesOf(tensor.type) == table_.buffers[tensor.buffer].bytes;
}

Builder::Tensor Builder::Copy(const Tensor& input) {
  Tensor copy = Allocate(input.type, input.sizes);
  if (Product(input.sizes) > 0) Launch({}, &input, copy, AllDims(input.sizes));
  return copy;
}

Builder::Tensor Builder::Dense(const Tensor& input) {
  return FillsBuffer(input) ? input : Copy(input);
}

Builder::Tensor Builder::Read(const Indexed& from) {
  if (from.jumps.empty()) return from.tensor;
  llvm::SmallVector<const Tensor*, 4> operands = {&from.tensor};
  for (const Tensor& index : from.indices) operands.push_back(&index);
  return Elementwise({.jumps = {from.jumps.begin(), from.jumps.end()}},
                     from.tensor.type, operands);
}

void Builder::Update(Nest nest, const Tensor& base, const Tensor& update,
                     const Indexed& to, Ints inner) {
  const BufferId tied = Dense(base).buffer;
  llvm::SmallVector<const Tensor*, 4> operands = {&update};
  for (const Tensor& index : to.indices) operands.push_back(&index);
  nest.jumps.assign(to.jumps.begin(), to.jumps.end());
  nest.result_jumps = !to.jumps.empty();
  Launch(std::move(nest), operands, to.tensor,
         DimsOutside(inner, update.sizes.size()), inner);
  Instruction& instruction = instructions_.back();
  instruction.results[0].tied =
      static_cast<int32_t>(instruction.operands.size());
  instruction.operands.push_back({tied});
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
  // A check keeps row-major order, so that it reports the first bad index.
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
  for (Tensor* x : {&lhs, &rhs}) {
    if (x->source != Source::kMemory || x->strides[0] < 0 ||
        !MakeMatrix(x->sizes, x->strides))
      *x = Copy(*x);
  }
  // Operands of a half type may have been widened for the library, or may be
  // left for it to multiply into f32.
  Tensor result = Allocate(IsHalf(op.type) ? lhs.type : op.type, op.sizes);
  SetFlag(Call(kMatmul, {lhs, rhs}, result,
               2 * Product(op.sizes) * lhs.sizes.back()),
          "allow_tf32", op.number != 0 && lhs.type == op.type);
  return result;
}

proto::Step& Builder::Call(std::string_view routine,
                           llvm::ArrayRef<Tensor> operands,
                           llvm::ArrayRef<Tensor> results, int64_t dot_flops) {
  Instruction& call =
      instructions_.emplace_back(std::make_unique<proto::Step>());
  notes_.push_back({.dot_flops = dot_flops});
  call.step->mutable_call()->set_routine(routine);
  call.step->set_operations(dot_flops);
  for (const Tensor& x : operands) {
    call.operands.push_back(AccessOf(x));
    *call.step->add_operands() = StridedOperand(x.type, x.sizes, x.strides);
  }
  for (const Tensor& x : results) {
    call.results.push_back(AccessOf(x));
    *call.step->add_results() = StridedOperand(x.type, x.sizes, x.strides);
  }
  return *call.step;
}

Access Builder::AccessOf(const Tensor& tensor) {
  return {tensor.buffer,
          tensor.buffer == kNone ? 0 : tensor.start * BytesOf(tensor.type)};
}

void Builder::Launch(Nest nest, Tensors operands, const Tensor& result,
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
    // Add a loop of extent 1, so that a scalar shares a vector's kernel.
    nest.extents.push_back(1);
    for (auto [walk, x] : llvm::zip(nest.walks, tensors)) {
      walk.strides.push_back(dims.empty() ? x->source == Source::kMemory
                                          : x->strides[dims.back()] != 0);
    }
  };
  add_loops(kept, inner.empty());
  nest.kept = static_cast<int>(nest.extents.size());
  add_loops(inner, !inner.empty());

  Instruction& launch = instructions_.emplace_back(nests_.CodeOf(nest));
  notes_.emplace_back();
  for (const Tensor* x : operands) launch.operands.push_back(AccessOf(*x));
  launch.results = {AccessOf(result)};
}

}  // namespace tarry::direct
