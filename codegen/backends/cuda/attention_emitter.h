// The code of attention's three kernels.
//
// A block *owns* some rows, and streams past them all the tiles of columns:
//
//   kernel   owns              streams             sums
//   output   queries           keys, values        the output
//   query    queries, dO       keys, values        the queries' gradient
//   key      keys, values      queries, dO         the keys' and the values'
//
// dO is the output's gradient. Scores exist only in registers, one tile at a
// time, and the gradients compute them anew. No kernel uses atomics.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_EMITTER_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_EMITTER_H_

#include <cstdint>
#include <string>

#include "codegen/backends/cuda/tiles.h"
#include "ir/attention.h"

namespace tarry {

// All that the generated code depends on. The kernel's arguments are the
// addresses of the operands and results; the numbers of heads, queries and
// keys; and four strides in bytes for each operand.
struct AttentionKernel {
  AttentionKind kind;
  TileFormat format;
  bool causal;
  bool has_bias;
  int64_t warps = 0;
  int64_t warp_rows = 0;
  int64_t columns = 0;  // In a tile.

  int64_t operands() const { return BiasPosition(kind) + (has_bias ? 1 : 0); }
  int64_t results() const { return kind == AttentionKind::kQuery ? 1 : 2; }
  int64_t owned_tiles() const { return IsGradient(kind) ? 2 : 1; }
  int64_t rows() const { return warps * warp_rows; }
  int64_t threads() const { return warps * 32; }
  // One pair of tiles is fetched while another is used.
  int64_t shared_bytes() const {
    return (owned_tiles() * rows() + 4 * columns) * format.pitch();
  }
};

void EmitAttention(mlir::ImplicitLocOpBuilder& builder, const std::string& name,
                   const AttentionKernel& kernel);

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_EMITTER_H_
