// The part of tarry's C API that records work without running it: to write a
// .tarry file, or to plan. docs/export.md is its guide, and
// frontend/api/model_api.h runs the files.

#ifndef TARRY_FRONTEND_API_EXPORT_API_H_
#define TARRY_FRONTEND_API_EXPORT_API_H_

// NOLINTBEGIN(modernize-*): this is C.
#include <stdint.h>

#include "frontend/api/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// --- Capturing a call. ---

typedef struct {
  const char* name;
  tarry_view view;
} tarry_named_view;

typedef struct tarry_recording tarry_recording;

// From now on, what any thread records is kept instead of run. The `inputs`,
// each on a storage of its own, become the model's inputs. Any storage that
// has a value becomes a weight if it is read, and carries over from run to run
// if it is written; `state` gives names to views of those. Reading back what
// would differ between runs is an error. Not for a process in a mesh.
tarry_status* tarry_capture_begin(const tarry_named_view* inputs,
                                  int32_t input_count,
                                  const tarry_named_view* state,
                                  int32_t state_count);

// Both of these give storages their earlier values back, even after an error.
// What was computed in between has no value.
tarry_status* tarry_capture_end(const tarry_named_view* outputs,
                                int32_t output_count,
                                tarry_recording** recording);
void tarry_capture_abandon(void);

void tarry_recording_release(tarry_recording* recording);

// --- Compiling. ---

typedef struct {
  const char* target;  // Such as "host", "x86-64-v3" or "cuda:sm_90".
  int32_t device_count;
  const char* structure;  // For `tarry_signature`. May be null.
} tarry_export_options;

// Fails as compiling would for such options.
tarry_status* tarry_export_check(const tarry_export_options* options);

// Takes two consecutive calls, and fails unless they did the same work, apart
// from their random streams. Each run advances the streams by that difference.
tarry_status* tarry_export_recordings(const tarry_recording* first,
                                      const tarry_recording* second,
                                      const tarry_export_options* options,
                                      const char* path);

// `text` is a function in the primitives of ir/ops.td, and `name` stands for it
// in messages.
tarry_status* tarry_export_text(const char* text, int64_t size,
                                const char* name,
                                const tarry_export_options* options,
                                const char* path);

// Checks a file for any target, and describes its signature, target, kernels
// and memory plan. The caller frees `*text` with `free`.
tarry_status* tarry_inspect(const char* path, char** text);

// --- Compiling for a range of shapes. The caller records a function at several
// sizes, none of them 1, and explains each number in which the recordings
// differ by a formula. It vouches that the formulas hold over the range. ---

// Fails unless the two did the same work, apart from sizes and other numbers.
tarry_status* tarry_recordings_compare(const tarry_recording* first,
                                       const tarry_recording* second);

typedef struct {
  tarry_dtype dtype;
  int32_t is_size;      // If so, it must be at least 1 over the whole range.
  const int64_t* bits;  // For each recording, an element in the low bytes.
  const char* source_line;  // May be empty.
} tarry_varying_number;

// Shows `visit` each such number, in an order that the recordings decide.
tarry_status* tarry_recordings_visit(
    const tarry_recording* const* recordings, int32_t count,
    void (*visit)(void* context, const tarry_varying_number* number),
    void* context);

// A float is factor * (numerator / denominator) ^ exponent, and an integer is
// its numerator. Those two are in postfix order, with spaces between integers,
// `$0` for the first dimension and so on, and the operations +, *, / (which
// rounds down), min and max: "$1 1 + 2 /".
typedef struct {
  const char* numerator;
  const char* denominator;
  double factor, exponent;
} tarry_formula;

typedef struct {
  const char* name;
  int64_t min, max;
} tarry_dimension;

typedef struct {
  // For each dimension d, some input must have a size a * d + b.
  int32_t dimension_count;
  const tarry_dimension* dimensions;
  int32_t formula_count;
  const tarry_formula* formulas;  // One for each varying number.
  // The file has an executable for the maxima, and one for each of these rows
  // of bounds on the dimensions. A run takes the first that is large enough.
  int32_t bucket_count;
  const int64_t* buckets;
} tarry_shape_range;

// As `tarry_export_recordings`. `second` directly follows the first of the
// `recordings`, at the same sizes.
tarry_status* tarry_export_range(const tarry_recording* const* recordings,
                                 int32_t count, const tarry_recording* second,
                                 const tarry_shape_range* range,
                                 const tarry_export_options* options,
                                 const char* path);

// --- Planning without running. ---

typedef struct {
  const char* target;  // As for an export.
  int32_t hosts;
  int32_t devices_per_host;
  const char* memory;  // Of each device, as TARRY_MEMORY_LIMIT would give it.
} tarry_plan_options;

// Sizes are in bytes, and on the busiest device. The times and the traffic are
// sums over the graphs; the rest is of the graph that needs the most memory.
typedef struct {
  int64_t graphs;
  int64_t limit_bytes;
  int64_t peak_bytes;
  int64_t weight_bytes;
  int64_t gradient_bytes;
  int64_t optimizer_state_bytes;
  int64_t activation_bytes;
  int64_t other_bytes;
  double bytes_sent_within_host;
  double bytes_sent_between_hosts;
  double seconds;
  double recompute_seconds;
  double unlimited_seconds;
  // Texts in whole lines: the memory by kind with its largest items, what the
  // compiler did, the speeds behind the estimates, and the source lines at
  // which zeros were read in place of a value.
  const char* memory;
  const char* notes;
  const char* speeds;
  const char* guessed_reads;
  // Empty if every graph fits; otherwise it says how many devices would do.
  const char* advice;
  int64_t devices_needed;  // 0 if no number would do.
} tarry_plan;

// From now on no work runs, and its results have no data. A value that depends
// on such a result reads as zeros. Not for a process in a mesh.
tarry_status* tarry_plan_begin(const tarry_plan_options* options);
// Gives a view a value that has no data, and takes no memory.
tarry_status* tarry_plan_placeholder(const tarry_view* view);
// Leaves the work so far out of the plan, such as a first step.
tarry_status* tarry_plan_restart(void);
// Plans the work since then, and shows the plan to `visit`.
tarry_status* tarry_plan_visit(void (*visit)(void* context,
                                             const tarry_plan* plan),
                               void* context);
// Gives storages their earlier values back. What was computed since the
// beginning has no value.
void tarry_plan_end(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif  // TARRY_FRONTEND_API_EXPORT_API_H_
