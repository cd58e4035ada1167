#include "codegen/backends/cuda/attention.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "codegen/backends/cuda/attention_emitter.h"
#include "codegen/backends/cuda/ptx.h"
#include "runtime/format/executable.h"
#include "support/math.h"

namespace tarry {
namespace {

// The kernels use no newer feature, and the driver compiles them for its GPU.
constexpr char kArchitecture[] = "sm_80";
// Accumulators' share of a thread's 255 registers.
constexpr int64_t kSumRegisters = 128;
// Leaves room for three blocks on an H100's multiprocessor, and one on any.
constexpr int64_t kSharedBytes = 75 << 10;
// The most that every GPU gives a block, which deep heads need.
constexpr int64_t kMostSharedBytes = 99 << 10;
constexpr int64_t kMostThreads = 256;

// More rows per warp mean fewer reads of shared memory for each product, and
// more rows per block fewer of global memory. `length` counts the owned rows.
void ChooseTiles(AttentionKernel& kernel, int64_t length) {
  struct Tiling {
    int64_t strips, warp_rows, columns;
  };
  constexpr Tiling kBestFirst[] = {{4, 32, 64}, {4, 32, 32}, {8, 16, 64},
                                   {8, 16, 32}, {4, 16, 64}, {4, 16, 32},
                                   {4, 16, 16}, {2, 16, 16}, {1, 16, 64},
                                   {1, 16, 32}, {1, 16, 16}};
  const int64_t most_rows = length <= 16 ? 16 : length <= 64 ? 64 : 128;
  const int64_t results = kernel.kind == AttentionKind::kKey ? 2 : 1;
  // Extra registers per score: an address for its bias, and for f32 one for
  // each TF32 part.
  const int64_t tf32s = kernel.format.allow_tf32 ? 1 : 2;
  const int64_t scores = kernel.owned_tiles() + (kernel.has_bias ? 2 : 0) +
                         (kernel.format.dtype == proto::F32 ? tf32s : 0);
  for (const auto [strips, warp_rows, columns] : kBestFirst) {
    kernel.strips = strips;
    kernel.warp_rows = warp_rows;
    kernel.columns = columns;
    const int64_t registers =
        warp_rows * (results * kernel.warp_depth() + scores * columns) / 32;
    const bool is_least = warp_rows == 16 && columns == 16;
    if ((registers <= kSumRegisters || is_least) &&
        kernel.rows() <= most_rows && kernel.threads() <= kMostThreads &&
        kernel.shared_bytes() <=
            (kernel.is_deep() ? kMostSharedBytes : kSharedBytes)) {
      return;
    }
  }
}

std::string NameOf(const AttentionKernel& kernel) {
  const TileFormat& format = kernel.format;
  return absl::StrCat("attention_", stringifyEnum(kernel.kind).str(), "_",
                      format.allow_tf32 ? "tf32" : tarry::NameOf(format.dtype),
                      "_", format.depth, kernel.causal ? "_causal" : "",
                      kernel.has_bias ? "_biased" : "",
                      kernel.has_dropout ? "_dropout" : "", "_", kernel.rows(),
                      "x", kernel.columns);
}

}  // namespace

AttentionModel AttentionKernelModel() {
  return {.dtypes = {proto::F16, proto::BF16, proto::F32},
          .most_depth = 256,
          .most_length = 1 << 30,
          .depth_step_bytes = 32,
          .alignment_bytes = 16,
          .rows_may_overlap = true,
          .splits_gradients = true,
          .summarizes_bias = true,
          // About four blocks for each of an H100's multiprocessors.
          .tasks_to_fill = 512};
}

proto::Launch LaunchAttention(const proto::Step& call, AddKernel add_kernel) {
  const auto& sizes = call.results(0).sizes();
  const DType dtype = call.results(0).dtype();
  const std::string_view routine = call.call().routine();
  const AttentionKind kind =
      routine == kAttentionQueryGradient  ? AttentionKind::kQuery
      : routine == kAttentionKeyGradients ? AttentionKind::kKey
                                          : AttentionKind::kOutput;
  const bool has_dropout = HasFlag(call, "dropout");
  AttentionKernel kernel{
      .kind = kind,
      .format = {dtype, sizes[3],
                 dtype == proto::F32 && HasFlag(call, "allow_tf32")},
      .causal = HasFlag(call, "causal"),
      .has_bias = std::cmp_greater(call.operands_size() - (has_dropout ? 2 : 0),
                                   BiasPosition(kind)),
      .has_dropout = has_dropout};
  ChooseTiles(kernel, sizes[1]);

  proto::Launch launch;
  for (const proto::Address* address : AddressesOf(call))
    *launch.add_buffers() = *address;
  const auto& query = call.operands(kAttentionQuery).sizes();
  const auto& key = call.operands(kAttentionKey).sizes();
  const int64_t part_keys =
      routine == kAttentionInParts ? ParameterOf(call, "part_keys")[0] : key[1];
  // In the order of `AttentionKernel::Size`.
  for (const int64_t size :
       {query[0], query[2], query[2] / key[2], query[1], key[1], part_keys}) {
    launch.add_integers(size);
  }
  for (const proto::Operand& operand : call.operands()) {
    for (int dim = 0; dim < 4; ++dim) {
      launch.add_integers(dim < operand.strides_size()
                              ? operand.strides(dim) * BytesOf(operand.dtype())
                              : 0);
    }
  }
  launch.set_tasks(sizes[0] * sizes[2] * CeilDiv(sizes[1], kernel.rows()));
  launch.set_threads(static_cast<int32_t>(kernel.threads()));
  launch.set_shared_bytes(static_cast<int32_t>(kernel.shared_bytes()));

  const std::string name = NameOf(kernel);
  const auto compile = [kernel, name](const DumpStage& dump) {
    return GeneratePtx(kArchitecture, dump, [&](mlir::ImplicitLocOpBuilder& b) {
      EmitAttention(b, name, kernel);
    });
  };
  launch.set_kernel(add_kernel({name, compile}));
  return launch;
}

}  // namespace tarry
