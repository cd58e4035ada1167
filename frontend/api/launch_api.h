// The part of tarry's C API on when recorded work reaches the devices.

#ifndef TARRY_FRONTEND_API_LAUNCH_API_H_
#define TARRY_FRONTEND_API_LAUNCH_API_H_

// NOLINTBEGIN(modernize-*): this is C.
#include <stdint.h>

#include "frontend/api/api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  // The calls that were recorded and cut. Of each graph's calls, those that
  // were recorded before any of its work was launched, and the host's time from
  // the first of them to that launch.
  int64_t recorded_ops;
  int64_t ops_before_launch;
  int64_t nanoseconds_before_launch;
  // The executions that began before they were wholly recorded, and those that
  // began but turned out not to be the work that was recorded.
  int64_t early_launches;
  int64_t wrong_guesses;
  // The reads that did not wait for the end of their execution.
  int64_t early_reads;
} tarry_launch_metrics;

// Counts from the latest `tarry_reset_metrics`.
void tarry_get_launch_metrics(tarry_launch_metrics* metrics);

// Whether the results of a call are activations: values that are probably kept
// only for a backward pass. If they would not fit, a cut leaves them pending,
// and they are computed where they are next read.
typedef enum {
  TARRY_AS_INPUTS,  // They are if a pending input is. This is the default.
  TARRY_FORWARD,    // They are.
  TARRY_BACKWARD,   // They are not.
} tarry_differentiation;

// Holds for the calls that this thread records from now on.
void tarry_set_differentiation(tarry_differentiation differentiation);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif  // TARRY_FRONTEND_API_LAUNCH_API_H_
