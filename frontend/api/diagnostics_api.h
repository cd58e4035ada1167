// The part of tarry's C API that serves a host's own tools: its profiler, its
// reports and its progress line. It is installed as <tarry/diagnostics_api.h>.

#ifndef TARRY_FRONTEND_API_DIAGNOSTICS_API_H_
#define TARRY_FRONTEND_API_DIAGNOSTICS_API_H_

// NOLINTBEGIN(modernize-*): this is C.
#include <stdint.h>

#include "frontend/api/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// --- A timeline for another profiler. ---

// Opens and closes ranges in that profiler, on the calling thread: one named
// "tarry::compile" around each compilation, "tarry::wait" around each wait, and
// an empty "tarry::record#N" at the call that is recorded at position N.
// `begin` and `end` run with tarry's lock held.
typedef struct {
  void* (*begin)(const char* name);
  void (*end)(void* range);
  // As for `tarry_profile_start`.
  void (*source_line)(char* text, int64_t capacity);
} tarry_annotator;

// One call of a kernel, library routine or collective on one device.
typedef struct {
  // Slices of the same row have the same pointer.
  const tarry_profile_row* row;
  // In nanoseconds, by the host's monotonic clock.
  int64_t begin;
  int64_t end;
  // The positions of the recorded calls whose work it does.
  const int64_t* calls;
  int64_t call_count;
} tarry_slice;

// One timeline at a time covers the process. It may overlap a profile. It has
// the work of the calls from its start on, so starting first runs earlier work.
// Stopping waits for launched work, and shows `visit` each device's slices in
// order.
tarry_status* tarry_timeline_start(const tarry_annotator* annotator);
tarry_status* tarry_timeline_stop(void (*visit)(void* context,
                                                const tarry_slice* slice),
                                  void* context);

// --- The facts behind `tarry_explain`. ---

// A block covers what happens from its beginning to its end. Block 0 is the
// whole process. An unknown block is empty.
int64_t tarry_block_begin(void);
void tarry_block_end(int64_t block);

// As `tarry_explain`, for a block that has not ended.
int64_t tarry_block_explain(int64_t block, char* text, int64_t capacity);

// A source line at which graphs were cut for one reason.
typedef struct {
  const char* source;
  // The cuts that were made to read a value, and an estimate of the time that
  // they cost by keeping the host and the devices from working side by side.
  int64_t reads;
  double read_seconds;
  // The commonest cause of compiling here again, its latest example, and the
  // number and time of the compilations with that cause.
  const char* cause;
  const char* example;
  int64_t recompilations;
  double recompile_seconds;
  // What keeping to the memory limit is estimated to cost the latest graph, as
  // a part of its time with no limit, and what that comes to over all cuts.
  double slowdown;
  double seconds_lost_to_memory;
} tarry_cut_site;

void tarry_block_visit(int64_t block,
                       void (*visit)(void* context, const tarry_cut_site* site),
                       void* context);

// --- What tensors are for. Only reports on memory depend on it. ---

typedef enum {
  TARRY_ROLE_NONE,
  TARRY_ROLE_GRADIENT,
  TARRY_ROLE_OPTIMIZER_STATE,
  TARRY_ROLE_WEIGHT,
} tarry_role;

// A role lasts through writes in place. Of two, the later in the list holds.
void tarry_storage_set_role(tarry_storage* storage, tarry_role role);
// The same for what this thread has recorded since `position`, such as a
// backward pass.
void tarry_set_role_since(int64_t position, tarry_role role);
// Whether the storage's value takes memory now, unlike one that is pending.
int32_t tarry_storage_is_stored(tarry_storage* storage);

// --- Progress. ---

// While a call has been kept waiting by compilation for over `delay_seconds`,
// another thread calls `show` a few times a second. It calls `show` with a null
// `what` when that is over, before the call returns. `show` may be null.
void tarry_set_progress(void (*show)(const char* what, double seconds),
                        double delay_seconds);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif  // TARRY_FRONTEND_API_DIAGNOSTICS_API_H_
