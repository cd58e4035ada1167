// Runs a .tarry file that takes one float32 tensor, on numbers from standard
// input, and prints its results. docs/embedding.md says how to build it.
//
//   echo 1 2 3 4 | ./run_model model.tarry

#include <stdio.h>
#include <stdlib.h>
#include <tarry/model_api.h>

static void fail(const char* message) {
  fprintf(stderr, "run_model: %s\n", message);
  exit(1);
}

static void check(tarry_status* status) {
  if (status != NULL) fail(tarry_status_message(status));
}

static int64_t count_elements(int32_t rank, const int64_t* sizes) {
  int64_t count = 1;
  for (int32_t d = 0; d < rank; ++d) count *= sizes[d];
  return count;
}

static void print(const char* name, const DLTensor* tensor) {
  if (tensor->dtype.code != kDLFloat || tensor->dtype.bits != 32) {
    fail("the model's results must be float32");
  }
  printf("%s:", name);
  const float* values = tensor->data;
  for (int64_t i = 0; i < count_elements(tensor->ndim, tensor->shape); ++i) {
    printf(" %.7g", values[i]);
  }
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc != 2) fail("give the path of a .tarry file");
  check(tarry_check_version(TARRY_API_MAJOR, TARRY_API_MINOR));
  tarry_model* model = NULL;
  check(tarry_model_load(argv[1], &model));
  const tarry_signature* signature = tarry_model_signature(model);
  if (signature->input_count != 1) fail("the model must take one tensor");

  const tarry_type type = signature->inputs[0].type;
  const int64_t count = count_elements(type.rank, type.sizes);
  float* values = calloc(count + 1, sizeof(float));
  DLManagedTensorVersioned** outputs =
      calloc(signature->output_count + 1, sizeof(*outputs));
  if (values == NULL || outputs == NULL) fail("out of memory");
  for (int64_t i = 0; i < count; ++i) {
    if (scanf("%f", &values[i]) != 1) fail("too few numbers on standard input");
  }

  // Without strides, a tensor is dense and row-major.
  const DLTensor input = {.data = values,
                          .device = {kDLCPU, 0},
                          .ndim = type.rank,
                          .dtype = {kDLFloat, 32, 1},
                          .shape = (int64_t*)type.sizes};
  check(tarry_model_run(model, &input, 1, outputs, signature->output_count));
  for (int32_t i = 0; i < signature->output_count; ++i) {
    print(signature->outputs[i].name, &outputs[i]->dl_tensor);
    outputs[i]->deleter(outputs[i]);
  }
  free(outputs);
  free(values);
  tarry_model_release(model);
  return 0;
}
