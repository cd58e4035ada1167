// The part of tarry's C API that runs .tarry files; docs/export.md is its
// guide. It is in libtarry.so, and with the functions on statuses and versions
// also in libtarry_runtime.so, which has no compiler. Any thread may call any
// function.

#ifndef TARRY_FRONTEND_API_MODEL_API_H_
#define TARRY_FRONTEND_API_MODEL_API_H_

// NOLINTBEGIN(modernize-*): this is C.
#include <dlpack/dlpack.h>
#include <stdint.h>

#include "frontend/api/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// A loaded file, with the devices that it was compiled for and its own state.
typedef struct tarry_model tarry_model;

// The file holds machine code: trust it as you would a program. It is not
// needed again once this returns.
tarry_status* tarry_model_load(const char* path, tarry_model** model);
void tarry_model_release(tarry_model* model);

// --- The signature. Its pointers last as long as the model. ---

typedef struct {
  const char* name;
  tarry_type type;
} tarry_model_tensor;

// A size that each run chooses, by the shapes of its inputs.
typedef struct {
  const char* name;
  int64_t min, max;
} tarry_model_dimension;

// In a model with dimensions, the types of the inputs and outputs have the
// sizes that they take when every dimension is at its maximum.
typedef struct {
  int32_t input_count;
  const tarry_model_tensor* inputs;
  int32_t output_count;
  const tarry_model_tensor* outputs;
  // Weights, and whatever else carries over from one run to the next.
  int32_t state_count;
  const tarry_model_tensor* state;
  // How the exporter's language nests the inputs and outputs. May be empty.
  const char* structure;
  int32_t dimension_count;  // 0 if all shapes are fixed.
  const tarry_model_dimension* dimensions;
} tarry_signature;

const tarry_signature* tarry_model_signature(const tarry_model* model);

// Fails as a run would for inputs of these dtypes and shapes. Reads no data.
tarry_status* tarry_model_check_inputs(const tarry_model* model,
                                       const DLTensor* inputs,
                                       int32_t input_count);

// --- Tensors. Those given lie in host memory, have types that the signature
// allows and any strides, and are only read. Those received are dense copies,
// which the caller frees through their `deleter`. ---

// Runs the model once and waits for it. If that fails, the state is as it was
// and all `outputs` are null.
tarry_status* tarry_model_run(tarry_model* model, const DLTensor* inputs,
                              int32_t input_count,
                              DLManagedTensorVersioned** outputs,
                              int32_t output_count);

tarry_status* tarry_model_read_state(tarry_model* model, const char* name,
                                     DLManagedTensorVersioned** tensor);
tarry_status* tarry_model_write_state(tarry_model* model, const char* name,
                                      const DLTensor* tensor);

// Writes the model with its present state. `path` may be the one it came from.
tarry_status* tarry_model_save(tarry_model* model, const char* path);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif  // TARRY_FRONTEND_API_MODEL_API_H_
