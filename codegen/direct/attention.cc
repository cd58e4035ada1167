// The builder's rule for attention, which is a step of the CPU's runtime.

#include "ir/attention.h"

#include <memory>
#include <utility>

#include "codegen/direct/builder.h"
#include "ir/strided.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry::direct {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

void Describe(Shape sizes, Shape strides, proto::Operand& operand) {
  sizes.resize(4, 1);
  strides.resize(4, 0);
  operand.mutable_sizes()->Add(sizes.begin(), sizes.end());
  operand.mutable_strides()->Add(strides.begin(), strides.end());
}

// Whether each head of [batch, length, heads, depth] is a row-major matrix.
bool HasRows(Ints sizes, Ints strides) {
  return (sizes[3] == 1 || strides[3] == 1) &&
         (sizes[1] == 1 || strides[1] >= sizes[3]);
}

}  // namespace

Builder::Tensor Builder::Attention(const Primitive& op, Tensors operands) {
  if (Product(operands[kAttentionQuery]->sizes) == 0) {
    return Filled(op.type, op.sizes, 0);
  }
  const AttentionKind kind = *symbolizeAttentionKind(op.text);
  if (!llvm::equal(attended_.operands, operands) ||
      attended_.causal != op.causal) {
    attended_ = {{operands.begin(), operands.end()},
                 op.causal,
                 Attend(operands, IsGradient(kind), op.causal)};
  }
  const AttentionKind first =
      IsGradient(kind) ? AttentionKind::kQuery : AttentionKind::kOutput;
  const Tensor& result =
      attended_.results[static_cast<int>(kind) - static_cast<int>(first)];
  return op.type == proto::F32 ? result : Elementwise({}, op.type, &result);
}

llvm::SmallVector<Builder::Tensor, 3> Builder::Attend(Tensors operands,
                                                      bool gradients,
                                                      bool causal) {
  const Shape &query = operands[kAttentionQuery]->sizes,
              &key = operands[kAttentionKey]->sizes;
  Call call{.library = std::make_unique<proto::Step>(),
            .dot_flops = (gradients ? 8 : 4) * Product(query) * key[1]};
  proto::Attention& step = *call.library->mutable_attention();
  step.set_gradients(gradients);
  step.set_causal(causal);
  for (auto [position, operand] : llvm::enumerate(operands)) {
    Tensor x = operand->type == proto::F32
                   ? *operand
                   : Elementwise({}, proto::F32, operand);
    const bool is_sequence = position < kAttentionScale ||
                             (gradients && position == kAttentionGradient);
    if (x.source != Source::kMemory ||
        llvm::any_of(x.strides, [](int64_t stride) { return stride < 0; }) ||
        (is_sequence && !HasRows(x.sizes, x.strides))) {
      x = Copy(x);
    }
    Describe(x.sizes, x.strides, *step.add_inputs());
    call.operands.push_back({x.buffer, x.start * kFloatBytes});
  }

  llvm::SmallVector<Shape, 3> shapes = {query, key, key};
  if (!gradients) {
    const bool biased = operands.size() > BiasPosition(AttentionKind::kOutput);
    shapes = {query, Shape(LogsumexpShape(query, biased))};
  }
  call.result.buffer = Allocate(proto::F32, {0}).buffer;
  int64_t& bytes = calls_.buffers.back().bytes;
  llvm::SmallVector<Tensor, 3> results;
  for (const Shape& sizes : shapes) {
    results.push_back({.type = proto::F32,
                       .buffer = call.result.buffer,
                       .start = bytes / kFloatBytes,
                       .sizes = sizes,
                       .strides = DenseStrides(sizes)});
    proto::Operand& operand = *step.add_results();
    Describe(sizes, results.back().strides, operand);
    operand.mutable_address()->set_offset(bytes);
    bytes += RoundUp(Product(sizes) * kFloatBytes, 64);
  }
  calls_.calls.push_back(std::move(call));
  return results;
}

}  // namespace tarry::direct
