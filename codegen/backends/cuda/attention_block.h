// How a block of an attention kernel finds its data, and moves it.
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

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_BLOCK_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_BLOCK_H_

#include <array>
#include <cstdint>
#include <string>

#include "codegen/backends/cuda/tiles.h"
#include "ir/attention.h"
#include "support/math.h"

namespace tarry {

// All that the generated code depends on. The kernel's arguments are the
// addresses of the operands and results; the `Size`s; and four strides in bytes
// for each operand.
struct AttentionKernel {
  // A group is the query heads that share a head of keys. Without parts,
  // `kPartKeys` is all the keys.
  enum Size : uint8_t {
    kBatch,
    kHeads,
    kGroup,
    kQueries,
    kKeys,
    kPartKeys,
    kSizeCount,
  };

  AttentionKind kind;
  TileFormat format;
  bool causal;
  bool has_bias;
  bool has_dropout;
  int64_t strips = 0;  // Of `warp_rows` rows.
  int64_t warp_rows = 0;
  int64_t columns = 0;  // In a tile.

  int64_t bias() const { return BiasPosition(kind); }
  int64_t bias_summary() const { return bias() + 1; }
  int64_t seeds() const { return bias() + (has_bias ? 2 : 0); }
  int64_t rate() const { return seeds() + 1; }
  int64_t operands() const { return seeds() + (has_dropout ? 2 : 0); }
  int64_t results() const { return kind == AttentionKind::kQuery ? 1 : 2; }
  int64_t owned_tiles() const { return IsGradient(kind) ? 2 : 1; }

  bool is_deep() const { return format.depth > 128; }
  // The registers of one warp cannot hold two deep results. Two warps then
  // compute the same scores, and each sums about half of the depth.
  int64_t warps_per_strip() const {
    return kind == AttentionKind::kKey && is_deep() ? 2 : 1;
  }
  int64_t warp_depth() const {
    return warps_per_strip() == 1 ? format.depth
                                  : RoundUp(format.depth / 2, 16);
  }
  int64_t rows() const { return strips * warp_rows; }
  int64_t threads() const { return strips * warps_per_strip() * 32; }
  // One pair of tiles is fetched while another is used.
  int64_t shared_bytes() const {
    return (owned_tiles() * rows() + 4 * columns) * format.pitch();
  }
};

class AttentionBlock : public TileBuilder {
 protected:
  // What is streamed past the block's rows in one step.
  struct Columns {
    Value first;
    std::array<Value, 2> tiles;
    Value is_biased;  // Whether the bias is other than zero; null without one.
  };

  AttentionBlock(mlir::ImplicitLocOpBuilder& builder,
                 const AttentionKernel& kernel)
      : TileBuilder(builder, kernel.format, kernel.threads()),
        kernel_(kernel),
        owns_keys_(kernel.kind == AttentionKind::kKey) {}

  // Starts the kernel's function, and the fetching of the owned tiles.
  void Begin(const std::string& name);
  // Runs `step` on each pair of tiles that the block's rows can see. It may
  // replace the values in `state`, which are carried from one to the next.
  void Stream(llvm::ArrayRef<Values*> state,
              llvm::function_ref<void(const Columns&)> step);
  // Stages results in the owned tiles, to write memory 16 bytes at a time.
  void WriteResults(llvm::ArrayRef<Sums> results);
  void WriteLogsumexp(Value query, const Values& terms);

  // Loads from this head of an operand [batch, heads, ...], or from a 0-d one.
  // Positions past the last query or key are clamped, and a null one is 0.
  Value Load(int64_t operand, proto::DType dtype, Value query = nullptr,
             Value key = nullptr);
  // The other term of a logsumexp that has two.
  Value LoadSecondTerm(Value query);

  // The row in the whole matrix of this thread's `held` row.
  Value Row(int64_t held) { return Add(first_warp_row(), RowOf(held)); }
  Value first_row() const { return first_row_; }
  Value first_warp_row() { return Add(first_row_, warp_row_); }
  Value column_count() const { return owns_keys_ ? queries_ : keys_; }
  // The warp's rows of owned tile `i`.
  Value OwnedByWarp(int64_t i);
  // The part of `tile`'s depth that this warp sums.
  Value WarpDepthOf(Value tile);

  const AttentionKernel& kernel_;
  const bool owns_keys_;

 private:
  void FindRows(mlir::ValueRange sizes);
  Value row_count() const { return owns_keys_ ? keys_ : queries_; }
  Value Owned(int64_t i) { return I32(i * kernel_.rows() * format_.pitch()); }
  // `position` has a value for each dimension, or null for 0.
  Value Address(int64_t operand, const Values& position);
  Rows Input(AttentionOperand operand);
  Value Clamped(Value index, Value count);
  // The bits of `BiasSummary` for the block's rows and the tile at `column`.
  Value SummaryAt(Value column);

  Values addresses_, strides_;
  Value heads_, queries_, keys_;
  Value batch_, head_, key_head_, first_row_;
  Value result_batch_;         // It also counts the parts of the keys.
  Value first_key_, end_key_;  // Of this block's part.
  Value warp_row_;             // The warp's first, within the block's.
  Value warp_in_strip_;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_ATTENTION_BLOCK_H_
