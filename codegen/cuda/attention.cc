#include "codegen/cuda/attention.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "codegen/cuda/attention_emitter.h"
#include "codegen/cuda/ptx.h"
#include "codegen/kernel/kernel.h"
#include "llvm/ADT/STLExtras.h"
#include "support/math.h"

namespace tarry {
namespace {

// The kernels use nothing later, and the driver compiles them for its own GPU.
constexpr char kArchitecture[] = "sm_80";
// Of a thread's 255, for sums. The others hold operands and addresses.
constexpr int64_t kSumRegisters = 128;
// Leaves room for three blocks on an H100's multiprocessor, and one on any.
constexpr int64_t kSharedBytes = 75 << 10;

// More rows to a warp mean fewer reads of shared memory for each product.
void ChooseTiles(AttentionKernel& kernel) {
  struct Tiling {
    int64_t warps, warp_rows, columns;
  };
  constexpr Tiling kBestFirst[] = {{4, 32, 64}, {4, 32, 32}, {4, 16, 64},
                                   {4, 16, 32}, {4, 16, 16}, {2, 16, 16}};
  const int64_t results = kernel.kind == AttentionKind::kKey ? 2 : 1;
  // Each score's bias needs an address, and an f32 a register for each of the
  // TF32s that it becomes.
  const int64_t tf32s = kernel.format.allow_tf32 ? 1 : 2;
  const int64_t scores = kernel.owned_tiles() + (kernel.has_bias ? 2 : 0) +
                         (kernel.format.dtype == proto::F32 ? tf32s : 0);
  for (const auto [warps, warp_rows, columns] : kBestFirst) {
    kernel.warps = warps;
    kernel.warp_rows = warp_rows;
    kernel.columns = columns;
    const int64_t registers =
        warp_rows * (results * kernel.format.depth + scores * columns) / 32;
    const bool is_least = warp_rows == 16 && columns == 16;
    if ((registers <= kSumRegisters || is_least) &&
        kernel.shared_bytes() <= kSharedBytes) {
      return;
    }
  }
}

std::string NameOf(const AttentionKernel& kernel) {
  const TileFormat& format = kernel.format;
  return absl::StrCat("attention_", stringifyEnum(kernel.kind).str(), "_",
                      format.allow_tf32 ? "tf32"
                                        : absl::AsciiStrToLower(
                                              proto::DType_Name(format.dtype)),
                      "_", format.depth, kernel.causal ? "_causal" : "",
                      kernel.has_bias ? "_biased" : "");
}

}  // namespace

proto::Launch LaunchAttention(FusedAttentionOp op,
                              std::span<const proto::Address> addresses,
                              absl::FunctionRef<int(KernelSource)> add_kernel) {
  const llvm::ArrayRef<int64_t> sizes = ShapeOf(op.getResult(0));
  const proto::DType dtype = DTypeOf(ElementOf(op.getResult(0)));
  AttentionKernel kernel{
      .kind = op.getKind(),
      .format = {dtype, sizes[3], dtype == proto::F32 && op.getAllowTf32()},
      .causal = op.getCausal(),
      .has_bias = HasBias(op)};
  ChooseTiles(kernel);

  proto::Launch launch;
  launch.mutable_buffers()->Add(addresses.begin(), addresses.end());
  for (const int64_t size : {sizes[2], op.getQueries(), op.getKeys()}) {
    launch.add_integers(size);
  }
  for (auto [i, input] : llvm::enumerate(op.getInputs())) {
    const int64_t bytes = BytesOf(ElementOf(input));
    const llvm::ArrayRef<int64_t> view = op.getViews().slice(5 * i, 5);
    proto::Address& address = *launch.mutable_buffers(static_cast<int>(i));
    address.set_offset(address.offset() + view[0] * bytes);
    for (const int64_t stride : view.drop_front()) {
      launch.add_integers(stride * bytes);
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
