// The part of tarry's C API that writes .tarry files; docs/export.md is its
// guide, and frontend/api/model_api.h runs them.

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

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif  // TARRY_FRONTEND_API_EXPORT_API_H_
