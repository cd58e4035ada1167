// cuDNN has no single operation for causal attention. Its engines recognise the
// formula in a graph, but only with these operations in this arrangement.

#include "runtime/cuda/library/attention.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/cuda/library/cudnn.h"
#include "runtime/cuda/library/cudnn_builder.h"
#include "runtime/cuda/library/cudnn_engines.h"
#include "runtime/cuda/library/fallback.h"
#include "support/math.h"
#include "support/routines.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

using Tensor = CudnnBuilder::Tensor;

// Earlier versions need a padding mask for some lengths, or give wrong numbers.
constexpr size_t kFirstVersion = 91600;

// The pointers that follow the operands of `AttentionOperand`.
enum ForwardPointer : uint8_t { kOutput = kAttentionScale + 1, kLogsumexp };
enum BackwardPointer : uint8_t {
  kSavedOutput = kAttentionDelta + 1,
  kQueryGradient,
  kKeyGradient,
  kValueGradient,
};

struct Attention {
  // Refuses any call but plain attention in a half type.
  static absl::StatusOr<Attention> Parse(const proto::Step& call);

  int64_t group() const { return heads / key_heads; }
  Tuner::LibraryCall tuned() const {
    const int products = is_backward ? 5 : 2;
    return {.operands = tensors,
            .flops = (is_causal ? 1.0 : 2.0) * products *
                     static_cast<double>(batch * heads * depth) *
                     static_cast<double>(queries * keys),
            .tunable = tunable};
  }

  std::vector<const proto::Operand*> tensors;  // In the order of `Pointers`.
  bool is_backward, is_causal, tunable;
  DType dtype;
  int64_t batch, queries, keys, heads, key_heads, depth;
};

absl::StatusOr<Attention> Attention::Parse(const proto::Step& call) {
  const bool is_backward = call.call().routine() == kAttentionGradients;
  const auto [operands, results] = is_backward
                                       ? std::pair<int, int>(kQueryGradient, 3)
                                       : std::pair<int, int>(kOutput, 2);
  if ((!is_backward && call.call().routine() != kAttention) ||
      !HasFlag(call, "library") || call.operands_size() != operands ||
      call.results_size() != results || call.operands(0).sizes_size() != 4 ||
      call.operands(kAttentionKey).sizes_size() != 4) {
    return Refusal("cuDNN has only plain attention");
  }
  const proto::Operand &query = call.operands(kAttentionQuery),
                       &key = call.operands(kAttentionKey);
  Attention a = {.is_backward = is_backward,
                 .is_causal = HasFlag(call, "causal"),
                 .tunable = call.call().tunable(),
                 .dtype = query.dtype(),
                 .batch = query.sizes(0),
                 .queries = query.sizes(1),
                 .keys = key.sizes(1),
                 .heads = query.sizes(2),
                 .key_heads = key.sizes(2),
                 .depth = query.sizes(3)};
  for (const auto* list : {&call.operands(), &call.results()}) {
    for (const proto::Operand& each : *list) a.tensors.push_back(&each);
  }

  const auto like = [&](int64_t length, int64_t heads) {
    return DenseOperand(a.dtype, {{a.batch, length, heads, a.depth}});
  };
  const proto::Operand q = like(a.queries, a.heads),
                       k = like(a.keys, a.key_heads),
                       dk = like(a.keys, a.heads),
                       scale = DenseOperand(proto::F32, {}),
                       rows = DenseOperand(proto::F32,
                                           {{a.batch, a.heads, a.queries}});
  const auto expected =
      is_backward ? std::vector{q, k, k, scale, q, rows, rows, q, q, dk, dk}
                  : std::vector{q, k, k, scale, q, rows};
  for (int i = 0; i < std::ssize(expected); ++i) {
    const proto::Operand& tensor = *a.tensors[i];
    if (tensor.dtype() != expected[i].dtype() || a.heads % a.key_heads != 0 ||
        !std::ranges::equal(tensor.sizes(), expected[i].sizes()) ||
        (i >= operands &&
         !std::ranges::equal(tensor.strides(), expected[i].strides()))) {
      return MalformedCall(call, "sizes that agree, and dense results");
    }
    for (int dim = 0; dim < tensor.sizes_size(); ++dim) {
      if (tensor.sizes(dim) > 1 && tensor.strides(dim) == 0)
        return Refusal("cuDNN takes no broadcast operand");
    }
  }
  if (a.dtype != proto::F16 && a.dtype != proto::BF16) {
    return Refusal("cuDNN has attention only in half types");
  }
  return a;
}

// Its tensors are [batch, heads, rows, columns].
class AttentionGraph {
 public:
  AttentionGraph(Cudnn& cudnn, const Attention& call)
      : b_(cudnn),
        call_(call),
        half_(CudnnType(call.dtype)),
        scores_{call.batch, call.heads, call.queries, call.keys},
        rows_{call.batch, call.heads, call.queries, 1},
        query_(Heads(kAttentionQuery)),
        transposed_key_(Transposed(kAttentionKey)),
        scale_(Argument(kAttentionScale, {{1, 1, 1, 1}})) {}

  absl::StatusOr<CudnnGraph> Build() && {
    call_.is_backward ? AddBackward() : AddForward();
    return std::move(b_).Finish();
  }

 private:
  void AddForward() {
    const Tensor scores = Masked(Scores());
    const Tensor most =
        b_.Reduce(CUDNN_REDUCE_TENSOR_MAX, scores, b_.Virtual({rows_}));
    const Tensor powers = b_.Map(CUDNN_POINTWISE_EXP, {Minus(scores, most)});
    const Tensor sum =
        b_.Reduce(CUDNN_REDUCE_TENSOR_ADD, powers, b_.Virtual({rows_}));
    const Tensor logarithm = b_.Map(CUDNN_POINTWISE_LOG, {sum});
    b_.Map(CUDNN_POINTWISE_ADD, {most, logarithm}, Rows(kLogsumexp));
    const Tensor weights = b_.Map(CUDNN_POINTWISE_DIV, {powers, sum},
                                  b_.Virtual({scores_, half_}));
    const Tensor value = Heads(kAttentionValue);
    b_.Matmul(weights, value, Heads(kOutput));
  }

  void AddBackward() {
    // The engines compute delta themselves, and then scale it for dropout.
    const Tensor gradient = Heads(kAttentionGradient);
    const Tensor products = Times(gradient, Heads(kSavedOutput));
    const Tensor sums =
        b_.Reduce(CUDNN_REDUCE_TENSOR_ADD, products, b_.Virtual({rows_}));
    const Tensor delta =
        b_.Map(CUDNN_POINTWISE_MUL, {sums, b_.Constant(1)}, b_.Scratch(rows_));

    const Tensor logsumexp = Rows(kAttentionLogsumexp);
    const Tensor weights =
        b_.Map(CUDNN_POINTWISE_EXP, {Masked(Minus(Scores(), logsumexp))});
    SumOverQueries(weights, gradient, kValueGradient);

    const Tensor weight_gradients =
        Products(gradient, Transposed(kAttentionValue));
    const Tensor score_gradients =
        Times(Times(Minus(weight_gradients, delta), weights), scale_);
    SumOverQueries(score_gradients, query_, kKeyGradient);

    // Blocks add their parts of the query's gradient in f32, with atomics.
    const Tensor key = b_.Transpose(transposed_key_, CUDNN_DATA_FLOAT);
    const Tensor sum =
        b_.Matmul(score_gradients, key, b_.Scratch(query_.type.sizes));
    b_.Map(CUDNN_POINTWISE_IDENTITY, {sum}, Heads(kQueryGradient));
  }

  // Writes the gradient of the key or the value. cuDNN sums each group of
  // heads, and the call does not; so the sum takes its first head's place.
  void SumOverQueries(const Tensor& weights, const Tensor& x, int pointer) {
    const Tensor transposed = b_.Transpose(weights, half_);
    CudnnBuilder::TensorType type = HeadsType(pointer);
    if (call_.group() == 1) {
      b_.Matmul(transposed, x, Argument(pointer, std::move(type)));
      return;
    }
    const Tensor each =
        b_.Matmul(transposed, x, b_.Virtual({type.sizes, half_}));
    type.sizes[1] = call_.key_heads;
    type.strides[1] *= call_.group();
    b_.Reduce(CUDNN_REDUCE_TENSOR_ADD, each,
              Argument(pointer, std::move(type)));
  }

  Tensor Scores() { return Times(Products(query_, transposed_key_), scale_); }

  Tensor Masked(const Tensor& scores) {
    if (!call_.is_causal) return scores;
    const Tensor row = b_.Positions(scores, 2);
    const Tensor is_seen = b_.AtLeast(row, b_.Positions(scores, 3));
    const Tensor hidden = b_.Constant(-std::numeric_limits<float>::infinity());
    return b_.Map(CUDNN_POINTWISE_BINARY_SELECT, {scores, hidden, is_seen});
  }

  Tensor Products(const Tensor& rows, const Tensor& columns) {
    return b_.Matmul(rows, columns, b_.Virtual({scores_}));
  }
  Tensor Times(const Tensor& x, const Tensor& y) {
    return b_.Map(CUDNN_POINTWISE_MUL, {x, y});
  }
  Tensor Minus(const Tensor& x, const Tensor& y) {
    return b_.Map(CUDNN_POINTWISE_SUB, {x, y});
  }

  // A dimension of size 1 may have any stride in a call, but not 0 in cuDNN.
  static std::vector<int64_t> StridesOf(const proto::Operand& operand) {
    auto strides = DenseStrides<std::vector<int64_t>>(operand.sizes());
    for (int dim = 0; dim < operand.sizes_size(); ++dim) {
      if (operand.sizes(dim) > 1) strides[dim] = operand.strides(dim);
    }
    return strides;
  }

  CudnnBuilder::TensorType HeadsType(int pointer) const {
    const proto::Operand& operand = *call_.tensors[pointer];
    CudnnBuilder::TensorType type = {
        {operand.sizes().begin(), operand.sizes().end()},
        half_,
        StridesOf(operand)};
    type.Swap(1, 2);
    return type;
  }

  Tensor Heads(int pointer) { return Argument(pointer, HeadsType(pointer)); }

  Tensor Transposed(int pointer) {
    CudnnBuilder::TensorType type = HeadsType(pointer);
    type.Swap(2, 3);
    return Argument(pointer, std::move(type));
  }

  Tensor Rows(int pointer) {
    std::vector<int64_t> strides = StridesOf(*call_.tensors[pointer]);
    strides.push_back(1);
    return Argument(pointer, {rows_, CUDNN_DATA_FLOAT, std::move(strides)});
  }

  Tensor Argument(int pointer, CudnnBuilder::TensorType type) {
    return b_.Argument(pointer, std::move(type),
                       Alignment(call_.tensors[pointer]->address()));
  }

  CudnnBuilder b_;
  const Attention& call_;
  const cudnnDataType_t half_;
  const std::vector<int64_t> scores_, rows_;  // Sizes.
  const Tensor query_, transposed_key_, scale_;
};

// Clears the heads of the key's and value's gradients that cuDNN leaves out.
Thunk AfterClearing(Thunk thunk, const Attention& call, Context& context) {
  const int64_t bytes =
      Product(call.tensors[kKeyGradient]->sizes()) * BytesOf(call.dtype);
  thunk.run = [&context, bytes, run = std::move(thunk.run)](
                  Pointers pointers, std::byte* workspace) {
    for (const int result : {kKeyGradient, kValueGradient}) {
      RETURN_IF_ERROR(context.driver().cuMemsetD8Async(
          DevicePointer(pointers[result]), 0, bytes, context.stream()));
    }
    return run(pointers, workspace);
  };
  return thunk;
}

std::string KeyOf(const Cudnn& cudnn, const Attention& call,
                  std::string_view choice) {
  return TuningKey(cudnn.api().cudnnGetVersion, call.tuned(), call.is_causal,
                   choice);
}

absl::StatusOr<Thunk> PlanAttention(Cudnn& cudnn, const Attention& call,
                                    const Libraries& libraries) {
  // Only Hopper has a backward pass for deeper heads.
  const int capability = libraries.machine.capability;
  const int64_t most_depth = call.is_backward && capability != 90 ? 128 : 256;
  if (cudnn.version() < kFirstVersion || capability < 80 ||
      call.depth > most_depth || call.depth % 8 != 0) {
    return Refusal("cuDNN has no attention of this depth here");
  }
  // Its backward pass adds with atomics, though no numerical note says so.
  if (!call.tunable) return Refusal("cuDNN's attention is not deterministic");
  ASSIGN_OR_RETURN(const CudnnGraph graph, AttentionGraph(cudnn, call).Build());
  ASSIGN_OR_RETURN(Thunk thunk,
                   ChooseEngine(cudnn, graph, KeyOf(cudnn, call, "engine "),
                                call.tuned(), /*allow_tensor_cores=*/true));
  if (!call.is_backward || call.group() == 1) return thunk;
  return AfterClearing(std::move(thunk), call, *libraries.context);
}

}  // namespace

absl::StatusOr<Thunk> PrepareAttention(const proto::Step& call,
                                       Libraries& libraries) {
  if (!libraries.convolutions) return MissingError("cuDNN");
  ASSIGN_OR_RETURN(const Attention attention, Attention::Parse(call));
  ASSIGN_OR_RETURN(const std::shared_ptr<Cudnn> cudnn, libraries.Get<Cudnn>());
  return PlanAttention(*cudnn, attention, libraries);
}

absl::StatusOr<Thunk> ChooseAttention(const proto::Step& call, Thunk generated,
                                      Libraries& libraries) {
  const absl::StatusOr<Attention> attention = Attention::Parse(call);
  if (!attention.ok() || !libraries.convolutions ||
      !libraries.switches.cudnn_attention || !libraries.switches.cudnn_graphs) {
    return generated;
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<Cudnn> cudnn, libraries.Get<Cudnn>());
  const auto by_library = [&]() -> absl::StatusOr<Thunk> {
    ASSIGN_OR_RETURN(Thunk thunk, PlanAttention(*cudnn, *attention, libraries));
    return OrElse(std::move(thunk), generated);
  };
  return libraries.tuner->ChooseLazily(
      KeyOf(*cudnn, *attention, "attention by "),
      {{"tarry", [&] { return generated; }}, {"cuDNN", by_library}},
      attention->tuned());
}

}  // namespace tarry::runtime::cuda
