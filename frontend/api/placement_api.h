// The part of tarry's C API for loading a model that is split over the devices.
// It is installed as <tarry/placement_api.h>. Nothing here changes a result.

#ifndef TARRY_FRONTEND_API_PLACEMENT_API_H_
#define TARRY_FRONTEND_API_PLACEMENT_API_H_

// NOLINTBEGIN(modernize-*): this is C.
#include <stdint.h>

#include "frontend/api/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// As `tarry_write`, but the data takes no room on the devices until a graph
// uses it. So a checkpoint may be loaded beside the model that it replaces.
tarry_status* tarry_stage(const tarry_view* view, const void* data);

// Says that `view` is how the bytes of the last `tarry_stage` will be used.
// They can then be split along its dimensions.
tarry_status* tarry_retype(const tarry_view* view);

// Asks that the value of `storage` be split as that of `model` is. It has no
// effect if their shapes differ, or if the value has a place already.
tarry_status* tarry_place_like(tarry_storage* storage, tarry_storage* model);

// Each is the dimension of a storage's value that is split, or -1.
typedef struct {
  int64_t among_hosts;
  int64_t within_host;
} tarry_placement;

// Computes nothing. A value that has no place yet is not split.
tarry_placement tarry_storage_placement(tarry_storage* storage);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif  // TARRY_FRONTEND_API_PLACEMENT_API_H_
