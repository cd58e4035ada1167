// What the host passes to the built-in kernels. This header is compiled for
// both, so it includes no standard header.

#ifndef TARRY_RUNTIME_CUDA_DRIVER_BUILTIN_ARGUMENTS_H_
#define TARRY_RUNTIME_CUDA_DRIVER_BUILTIN_ARGUMENTS_H_

#include "runtime/rows/sort_key.h"

namespace tarry::runtime::cuda::builtin {

// The same type as int64_t.
using Int = long;

inline constexpr int kWarp = 32;

// These are numbered as in the runtime.
enum class DType : Int {
  kBool,
  kU8,
  kI8,
  kI16,
  kI32,
  kI64,
  kF16,
  kBF16,
  kF32,
  kF64
};
enum class Combiner : Int { kAdd, kMul, kMin, kMax };
enum class ConvolutionKind : Int { kOutput, kInput, kFilter };

// Counts, strides and pitches are in elements.

struct CombineArguments {
  const void* from;
  void* to;
  DType dtype;
  Combiner combiner;
  Int count;
  Int arrays;
  Int pitch;  // From one array to the next.
};

// A copy between dense elements and rows that are `pitch` apart.
struct SpreadArguments {
  void* dense;
  void* strided;
  Int gathers;  // From the rows, instead of into them.
  Int element_bytes;
  Int count;
  Int row;
  Int pitch;
};

// Each of `count` results is a sum of `terms` products, which `lanes`
// neighbouring threads share. `lanes` is a power of two, up to a warp.
struct Sums {
  DType dtype;
  Int count;
  Int terms;
  Int lanes;
};

struct StridedMatrices {
  void* data;
  Int batch_stride;
  Int row_stride;
  Int column_stride;
};

struct MatmulArguments {
  Sums sums;
  StridedMatrices lhs;
  StridedMatrices rhs;
  StridedMatrices result;
  DType result_dtype;
  const void* bias;     // May be null.
  Int bias_row_stride;  // 0 for a vector.
  Int rows;
  Int columns;
};

// One spatial dimension of a convolution. By default it changes nothing.
struct Spatial {
  Int input = 1;
  Int filter = 1;
  Int output = 1;
  Int stride = 1;
  Int padding = 0;
  Int dilation = 1;
};

inline constexpr int kSpatialRank = 3;

// All three tensors are dense and channels-last.
struct ConvolutionArguments {
  Sums sums;
  void* input;
  void* filter;
  void* output;
  ConvolutionKind kind;
  Int groups;
  Int channels;  // Of the input, in one group.
  Int features;  // Of the output, in one group.
  Spatial spatial[kSpatialRank];
};

struct AddressesArguments {
  char* first;
  char** addresses;
  Int count;
  Int pitch_bytes;
};

struct PermutationArguments {
  const int* pivots;
  int* order;
  Int batch;
  Int swaps;
  Int rows;
};

// The entries that one block of a sort holds in shared memory.
inline constexpr int kSortTileBytes = 32 << 10;
inline constexpr int kDistributeSharedBytes = kSortTileBytes + (10 << 10);

// `from` is [rows, length], and `to` has `kept` for each row or segment.
struct SortArguments {
  const void* from;
  void* to;
  // Of a radix sort: [rows, kRadix, tiles + 1] counts of 32 bits.
  void* totals;
  Int element_bytes;  // Of `from`, or 0 if it holds entries.
  SortOrder order;
  Int rows;
  Int length;
  Int kept;
  Int tiles;             // That a row spans.
  int writes_positions;  // Instead of entries.
  int pass;
  // Logarithms to base 2, rounded up. A segment is what a tile has of one row.
  int log_tile;
  int log_segment;
  int log_kept;
};

// The elements that one warp of a scan takes.
inline constexpr Int kScanChunk = 1024;
inline constexpr Int kScanTotalBytes = 16;  // At most.

// `from` is [rows, length], and `totals` is [rows, chunks].
struct ScanArguments {
  const void* from;
  void* to;
  void* totals;
  DType dtype;
  Combiner combiner;
  Int of_totals;  // `from` and `to` hold the totals of another launch.
  Int rows;
  Int length;
  Int kept;
  Int chunks;
};

}  // namespace tarry::runtime::cuda::builtin

#endif  // TARRY_RUNTIME_CUDA_DRIVER_BUILTIN_ARGUMENTS_H_
