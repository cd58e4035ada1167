// Times a .tarry file of one input and one output, through the C API.
//
//   time_model MODEL.tarry INPUT OUTPUT
//
// INPUT and OUTPUT are files of raw elements. For each number of seconds on
// standard input, it runs the model for that long, and prints the seconds that
// a call took.

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "frontend/api/model_api.h"

static void require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "time_model: %s\n", message);
  exit(1);
}

static void check(tarry_status* status) {
  if (status != NULL) require(0, tarry_status_message(status));
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static size_t bytes_of(const DLTensor* tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int32_t d = 0; d < tensor->ndim; ++d) bytes *= tensor->shape[d];
  return bytes;
}

int main(int argc, char** argv) {
  require(argc == 4, "give a model, an input file and an output file");
  tarry_model* model = NULL;
  check(tarry_model_load(argv[1], &model));
  const tarry_type type = tarry_model_signature(model)->inputs[0].type;
  const DLDataType ids = {kDLInt, 64, 1}, floats = {kDLFloat, 32, 1};
  DLTensor input = {.device = {kDLCPU, 0},
                    .ndim = type.rank,
                    .dtype = type.dtype == TARRY_I64 ? ids : floats,
                    .shape = (int64_t*)type.sizes};
  input.data = malloc(bytes_of(&input));
  FILE* file = fopen(argv[2], "rb");
  require(file && input.data && fread(input.data, bytes_of(&input), 1, file),
          "cannot read the input");
  fclose(file);

  DLManagedTensorVersioned* output = NULL;
  check(tarry_model_run(model, &input, 1, &output, 1));
  const DLTensor* result = &output->dl_tensor;
  file = fopen(argv[3], "wb");
  require(file && fwrite(result->data, bytes_of(result), 1, file),
          "cannot write the output");
  fclose(file);
  output->deleter(output);

  for (double seconds; scanf("%lf", &seconds) == 1;) {
    const double begin = now();
    int calls = 0;
    do {
      check(tarry_model_run(model, &input, 1, &output, 1));
      output->deleter(output);
      ++calls;
    } while (now() - begin < seconds);
    printf("%g\n", (now() - begin) / calls);
    fflush(stdout);
  }
  free(input.data);
  tarry_model_release(model);
  return 0;
}
