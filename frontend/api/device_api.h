// The part of tarry's C API that describes, limits and times the devices. It
// is installed as <tarry/device_api.h>.

#ifndef TARRY_FRONTEND_API_DEVICE_API_H_
#define TARRY_FRONTEND_API_DEVICE_API_H_

// NOLINTBEGIN(modernize-*): this is C.
#include <stdint.h>

#include "frontend/api/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// Whether this process has opened its devices, as its first upload or
// execution does.
int32_t tarry_devices_started(void);

typedef struct {
  // The CUDA driver's number for the first device, or -1 for the CPU.
  int32_t gpu;
  // The memory that plans count on for each device. For a GPU that has not
  // been opened and has no limit it is 0, and the driver has the answer.
  int64_t memory_bytes;
} tarry_hardware;

// Opens no device. Until they are open, it describes those that the process
// would take if it were alone.
tarry_status* tarry_get_hardware(tarry_hardware* hardware);

// Makes an allocation fail if a device would then hold more than `bytes`.
// Graphs are planned to fit that. But unlike TARRY_MEMORY_LIMIT, it changes
// neither where they are cut nor which large values are stored.
tarry_status* tarry_limit_memory(int64_t bytes);

// What `tarry_metrics.peak_bytes` should be, by the plans of the executions
// that it covers and the other tensors alive then. Waits for launched work.
tarry_status* tarry_get_planned_peak_bytes(int64_t* bytes);

// Work on weights that do not change, such as packing them, is hoisted out of
// graphs, and its results are kept. Both counts are of the first device.
typedef struct {
  // How many such results were computed since `tarry_reset_metrics`.
  int64_t derivations;
  // The memory of those that are kept now. It gives way to all other uses.
  int64_t derived_bytes;
} tarry_hoisting_metrics;

// Waits for launched work.
tarry_status* tarry_get_hoisting_metrics(tarry_hoisting_metrics* metrics);

// Says that the program times its work. A graph that is mostly dead code is
// then computed all the same, if a `tarry_sync` cuts it right after this call,
// or if it is ever cut for its size.
tarry_status* tarry_note_timing(void);

// As `tarry_read`, and then `tarry_sync` without waiting. But if the view is a
// whole tensor that has been launched, the other work is launched before the
// read waits. So a loop that reads one step late never leaves the devices idle.
tarry_status* tarry_read_and_sync(const tarry_view* view, void* data);

// The moment at which the devices reach a place in the program.
typedef struct tarry_timestamp tarry_timestamp;

// Launches what has been recorded, and does not wait for it. It implies
// `tarry_note_timing`.
tarry_status* tarry_timestamp_create(tarry_timestamp** timestamp);
// Waits for that moment, and gives it by the host's monotonic clock.
tarry_status* tarry_timestamp_read(const tarry_timestamp* timestamp,
                                   int64_t* nanoseconds);
void tarry_timestamp_release(tarry_timestamp* timestamp);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif  // TARRY_FRONTEND_API_DEVICE_API_H_
