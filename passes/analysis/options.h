// The options that passes read. They describe the device only by capabilities
// and speeds, which a backend fills in: see codegen/backends/backend.h.

#ifndef TARRY_PASSES_ANALYSIS_OPTIONS_H_
#define TARRY_PASSES_ANALYSIS_OPTIONS_H_

#include <cstdint>
#include <vector>

#include "support/dtype.h"
#include "support/sharding.h"

namespace tarry {

// The speeds of one device, as in `proto::Speeds`. All are positive.
struct DeviceSpeeds {
  double flops_per_second = 1e11;
  double memory_bytes_per_second = 1e10;
  double collective_bytes_per_second = 5e9;
  double collective_latency_seconds = 2e-5;
  // These may be 0, for the same as `flops_per_second`.
  double tf32_flops_per_second = 0;
  double f16_flops_per_second = 0;
  double bf16_flops_per_second = 0;
  double f64_flops_per_second = 0;
  // Between hosts. These may be 0, for the same as within a host.
  double network_bytes_per_second = 0;
  double network_latency_seconds = 0;
};

// The operands that the device's attention routines accept.
struct AttentionModel {
  // Attention in a narrower type is widened. With no types it is expanded.
  std::vector<DType> dtypes = {proto::F32};
  int64_t most_depth = INT64_MAX;
  int64_t most_length = INT64_MAX;
  int64_t depth_step_bytes = 1;  // A row is padded to a multiple of this.
  int64_t alignment_bytes = 1;   // Of each row.
  bool rows_may_overlap = false;
  // Whether the query's gradient has a routine apart from the other two.
  bool splits_gradients = false;
  // Whether a bias comes with a summary of its tiles.
  bool summarizes_bias = false;
  // A few queries attend to their keys in parts, until there are this many
  // pairs of a head and a part.
  int64_t tasks_to_fill = 0;
  // Whether tuning may give a call to a library instead.
  bool has_library = false;
};

struct DeviceModel {
  DeviceSpeeds speeds;
  // The bytes that memory moves in the time of one instruction on one element.
  double bytes_per_instruction = 0.25;
  // The number of independent rows that keeps the whole device busy.
  int64_t rows_to_fill = 8;
  // The longest row that a kernel keeps in registers while it passes over it
  // several times. Such a kernel can also sum its columns.
  int64_t longest_resident_row = 0;
  // Whether the updates of a scatter reach an element in no fixed order.
  bool scatters_race = false;
  // Whether an execution may start before all of it has been recorded. Only the
  // steps before its first in-place update can, so updates should come last.
  bool launches_early = false;
  // Whether collectives run beside the device's other work, at no cost to it.
  bool overlaps_collectives = false;
  // As `proto::Speeds::shared_cores`.
  bool shares_cores = false;
  // Whether a collective must first pack the parts of an inner dimension.
  bool needs_contiguous_parts = false;

  // The element types that the device's libraries accept.
  std::vector<DType> matmul_dtypes, convolution_dtypes;
  AttentionModel attention;
  bool matmul_bias = false;
  bool matmul_epilogues = false;
  // Whether contractions in f32 take the epilogue of support/epilogue.h.
  bool fuses_epilogues = false;
  // Whether a matmul in f32 is faster if its right operand is packed.
  bool packs_operands = false;
  // Whether the library multiplies a vector by a large matrix faster than a
  // generated kernel does.
  bool streams_matrices = false;
  // Rows that start at a multiple of this are accessed faster.
  int64_t row_alignment_bytes = 1;
  bool channels_last_filters = false;
  // Whether the runtime may autotune: choose a routine's algorithm by timing.
  bool tunes = false;
  // Whether a routine may round differently on each device.
  bool mixed = false;
};

enum class ShardingPolicy : uint8_t {
  kAuto,    // Follows hints, and splits more where that is estimated to pay.
  kAlways,  // Splits whatever can be split.
  kNever,   // Ignores hints, and gathers arguments that arrive split.
};

struct PassOptions {
  DeviceModel device;
  DeviceMesh mesh;
  int64_t host_index = 0;  // Only the devices of this host get graphs.
  // If false, each primitive gets its own kernel, into which only constants,
  // data movement and recomputed values are fused.
  bool optimize = true;
  // The same graph, devices and arguments must give the same bits.
  bool deterministic = false;
  int64_t storable_bytes = INT64_MAX;  // See support/recompute.h.
  int64_t memory_budget = 0;           // As in `proto::Options`.

  ShardingPolicy policy = ShardingPolicy::kAuto;
  // Replicates each result whose sharding no hint or donor dictates.
  bool replicate_results = false;
  // Collectives are combined up to this size.
  int64_t bucket_bytes = int64_t{16} << 20;
};

}  // namespace tarry

#endif  // TARRY_PASSES_ANALYSIS_OPTIONS_H_
