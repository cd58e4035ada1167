// tarry's C API: lazy storages, and functions recorded over views of them.
// Any thread may call any function. It is installed as <tarry/api.h>, and
// docs/embedding.md is its guide.

#ifndef TARRY_FRONTEND_API_API_H_
#define TARRY_FRONTEND_API_API_H_

// NOLINTBEGIN(modernize-*): this is C.
#include <dlpack/dlpack.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// --- Errors. A null status is success; the caller frees any other. ---

typedef struct tarry_status tarry_status;

typedef enum {
  TARRY_INVALID_ARGUMENT = 1,
  TARRY_CHECK_FAILED,  // A bad index, for one.
  TARRY_OUT_OF_MEMORY,
  TARRY_INTERRUPTED,
  TARRY_UNAVAILABLE,  // No such devices, or a forked child.
  TARRY_INTERNAL,
} tarry_code;

tarry_code tarry_status_code(const tarry_status* status);
const char* tarry_status_message(const tarry_status* status);
// For a failed execution, how many steps had committed before it; otherwise -1.
int64_t tarry_status_completed_steps(const tarry_status* status);
void tarry_status_free(tarry_status* status);

// --- The version of this interface. ---

// The minor version counts additions, and the major one all other changes.
#define TARRY_API_MAJOR 1
#define TARRY_API_MINOR 5

// Call it first, with the two numbers above. It fails unless the library that
// was loaded serves programs compiled with them.
tarry_status* tarry_check_version(int32_t major, int32_t minor);

// --- The embedding program. Any member may be null. ---

typedef struct {
  // Bracket each wait and compilation, to release an interpreter's lock.
  void* (*begin_blocking)(void);
  void (*end_blocking)(void* token);
  // Polled while waiting, with no lock held; non-zero ends the wait.
  int (*interrupted)(void);
  // Writes the user's current "file:line", if known. Called with no lock held.
  void (*source_line)(char* text, int64_t capacity);
} tarry_host;

void tarry_set_host(const tarry_host* host);

// --- Storages and views. ---

typedef enum {
  TARRY_BOOL,
  TARRY_U8,
  TARRY_I8,
  TARRY_I16,
  TARRY_I32,
  TARRY_I64,
  TARRY_F16,
  TARRY_BF16,
  TARRY_F32,
  TARRY_F64,
} tarry_dtype;

// Untyped bytes, which read as zeros until written. Creating one is cheap and
// starts no device.
typedef struct tarry_storage tarry_storage;

tarry_storage* tarry_storage_create(int64_t bytes);
void tarry_storage_release(tarry_storage* storage);
// Keeps the bytes that both sizes hold.
tarry_status* tarry_storage_resize(tarry_storage* storage, int64_t bytes);

// Strides and offset count elements of `dtype`, which may differ between views
// of one storage. A view that is written must not overlap itself.
typedef struct {
  tarry_storage* storage;
  tarry_dtype dtype;
  int32_t rank;
  const int64_t* sizes;
  const int64_t* strides;
  int64_t offset;
} tarry_view;

// `data` is dense and row-major, in the view's dtype and sizes. A write has
// copied it by the time it returns; a read waits for the view's value.
tarry_status* tarry_write(const tarry_view* view, const void* data);
tarry_status* tarry_read(const tarry_view* view, void* data);

// The same through DLPack, in host memory. A tensor that is written has the
// view's dtype and sizes, and any strides. One that is read is a dense copy,
// which the caller frees through its `deleter`.
tarry_status* tarry_write_dlpack(const tarry_view* view,
                                 const DLTensor* tensor);
tarry_status* tarry_read_dlpack(const tarry_view* view,
                                DLManagedTensorVersioned** tensor);

// --- Functions: straight-line programs in the primitives of ir/ops.td. ---

typedef struct {
  tarry_dtype dtype;
  int32_t rank;
  const int64_t* sizes;
} tarry_type;

// The type of a DLPack tensor, whose `shape` it borrows.
tarry_status* tarry_dlpack_type(const DLTensor* tensor, tarry_type* type);

typedef union {
  double real;      // For a float dtype.
  int64_t integer;  // For any other.
} tarry_scalar;

typedef enum {
  TARRY_ATTRIBUTE_INTEGER,   // `scalar.integer`; a flag is set if non-zero.
  TARRY_ATTRIBUTE_INTEGERS,  // `count` of `integers`.
  TARRY_ATTRIBUTE_TEXT,      // `text`: a message, or the name of an enum case.
  TARRY_ATTRIBUTE_ELEMENT,   // `scalar`, in the step's dtype.
} tarry_attribute_kind;

typedef struct {
  const char* name;
  tarry_attribute_kind kind;
  tarry_scalar scalar;
  int32_t count;
  const int64_t* integers;
  const char* text;
} tarry_attribute;

// Values are numbered: the inputs, then the scalars, then each step's result.
// Each further result of a "call" is a step "result" right after it, with the
// call as its operand. Integer attributes that `call` lacks go to the routine.
typedef struct {
  const char* primitive;  // Such as "reduce".
  tarry_type type;
  int32_t operand_count;
  const int32_t* operands;
  int32_t attribute_count;
  const tarry_attribute* attributes;
} tarry_step;

typedef struct {
  const char* name;  // For messages and dumps, such as "aten::add.Tensor".
  int32_t input_count;
  const tarry_type* inputs;
  // 0-d values that each call supplies: changing them compiles nothing.
  int32_t scalar_count;
  const tarry_dtype* scalars;
  int32_t step_count;
  const tarry_step* steps;
  int32_t output_count;
  const int32_t* outputs;
} tarry_definition;

typedef struct tarry_function tarry_function;

// Copies and verifies `definition`. Equal definitions record equal graphs.
tarry_status* tarry_function_create(const tarry_definition* definition,
                                    tarry_function** function);
void tarry_function_release(tarry_function* function);

// Records a call: reads `inputs`, then writes `outputs`, which may alias them.
// The views have the types in the definition, and there are as many of each.
tarry_status* tarry_record(tarry_function* function, const tarry_view* inputs,
                           const tarry_scalar* scalars,
                           const tarry_view* outputs);

// --- The mesh. Only `tarry_mesh_join` is for a process that is in none. ---

typedef struct {
  int32_t index;
  int32_t count;
  int32_t device_count;  // Of each process.
  int32_t needs_network;
  const char* service;  // As "host:port".
  const char* address;  // The IP address at which the others reach this one.
} tarry_place;

// Joins the cluster that the environment names, if it names one, waits for its
// other processes, and fills in `place`. Must precede any use of the devices.
// All processes must run one build of tarry, and give the same `version`.
tarry_status* tarry_mesh_join(const char* version, tarry_place* place);
// Waits for launched work, and for the others to leave too. A `cause` that is
// not empty ends the mesh for them instead. Fails if writes have been undone
// unnoticed.
tarry_status* tarry_mesh_leave(const char* cause);

// Small values. A look-up waits for its key, writes at most `*size` bytes, and
// sets `*size` to the value's.
tarry_status* tarry_mesh_put(const char* key, const void* value, int64_t size);
tarry_status* tarry_mesh_get(const char* key, void* value, int64_t* size);

// Called once, on any thread. `error` is null after a success.
typedef void (*tarry_callback)(void* context, const char* error);

// Collectives between CPU processes, as runtime/distributed/network.h describes
// them.
typedef struct {
  void (*sum)(void* data, int64_t count, tarry_dtype dtype, tarry_callback done,
              void* context);
  void (*gather)(void* slots, int64_t bytes, tarry_callback done,
                 void* context);
} tarry_network;

// Without `tarry_mesh_set_all_to_all`, which follows `tarry_mesh_set_network`,
// a gather does that work and sends more.
typedef void (*tarry_all_to_all)(const void* from, void* to, int64_t bytes,
                                 tarry_callback done, void* context);

void tarry_mesh_set_network(const tarry_network* network);
void tarry_mesh_set_all_to_all(tarry_all_to_all all_to_all);

// As `tarry_write`, but `data` is only this process's equal part along `dim`.
tarry_status* tarry_write_part(const tarry_view* view, int32_t dim,
                               const void* data);

// The mesh's failure, if it has failed. A `link_error` other than null fails
// it, after a pause in which the service may name a better cause.
tarry_status* tarry_mesh_status(const char* link_error);

// --- Per-rank mode: storages are local, and collectives are explicit. ---

// All processes call this together. Each then has devices of its own, and
// `tarry_record_collective` needs that to be one each. It does nothing outside
// a mesh, or a second time.
tarry_status* tarry_mesh_become_rank(void);

typedef enum {
  TARRY_SUM,
  TARRY_PRODUCT,
  TARRY_MINIMUM,
  TARRY_MAXIMUM,
  TARRY_GATHER,  // The output has a first dimension more, of the ranks.
  // These take an input whose first dimension is the ranks. Rank `r` gets row
  // `r` of every rank: stacked, or else combined into one.
  TARRY_ALL_TO_ALL,
  TARRY_SCATTERED_SUM,
  TARRY_SCATTERED_PRODUCT,
  TARRY_SCATTERED_MINIMUM,
  TARRY_SCATTERED_MAXIMUM,
} tarry_collective;

// Records a collective of all ranks on an `input` that is not empty. It runs
// even if nothing reads its `output`. The mesh fails unless the nth call of
// every rank has the same `name`, kind, dtype and number of elements.
tarry_status* tarry_record_collective(const char* name, tarry_collective kind,
                                      const tarry_view* input,
                                      const tarry_view* output);
// Call it before waiting for another rank by other means. tarry would
// otherwise take up to a second to notice.
tarry_status* tarry_launch_collectives(void);

// --- Execution. ---

// Launches what has been recorded; with `wait`, also waits for it.
tarry_status* tarry_sync(int wait);
// The same without waiting, at the end of a training step, which it counts.
tarry_status* tarry_mark_step(void);
// Ends a round of a loop within a step, such as a micro-batch. Few tensors are
// alive then, so it is a good place for a cut.
tarry_status* tarry_mark_round(void);

// While it is on, the calls that are recorded give the same bits in every run
// of the same program on the same devices.
void tarry_set_deterministic(int32_t on);

// A positive number that stands for this place in the program. Each is greater
// than the one before.
int64_t tarry_position(void);
// Launches the work that was recorded before `position`, and sets `*ended` to
// whether it has all run.
tarry_status* tarry_query(int64_t position, int32_t* ended);

// --- Undoing state on the host. ---
//
// A failure undoes the writes in place that followed it, and with those whole
// steps. These let a program undo its own part of them, such as a step count.

// As `tarry_mark_step`. `update` is the position at which the step began to
// update its weights. What has been recorded since is undone whole, or not at
// all.
tarry_status* tarry_mark_update(int64_t update);
// No update that began before this position can still be undone.
int64_t tarry_oldest_open_update(void);
// After an error, returns each update that was undone, the latest first, and
// then 0.
int64_t tarry_take_undone_update(void);

typedef enum {
  TARRY_FATE_SOUND,
  // It has a value, but was made after the call that the latest error blamed.
  TARRY_FATE_AFTER_FAILURE,
  TARRY_FATE_FAILED,  // Reading it gives an error that has been reported.
} tarry_fate;

tarry_fate tarry_storage_fate(tarry_storage* storage);

// --- Devices and statistics. ---

// Names the physical devices, as "cpu:0". The text lasts as long as the
// process.
tarry_status* tarry_device_count(int32_t* count);
const char* tarry_device_name(int32_t index);

typedef struct {
  int64_t graphs_compiled;
  int64_t kernels_compiled;
  int64_t executions;
  int64_t kernel_launches;
  int64_t library_calls;
  int64_t collectives;
  int64_t peak_bytes;
  int64_t dot_flops;
  // On the device that is fullest now.
  int64_t used_bytes;
  int64_t limit_bytes;
} tarry_metrics;

// These wait for launched work.
tarry_status* tarry_get_metrics(tarry_metrics* metrics);
tarry_status* tarry_reset_metrics(void);
tarry_status* tarry_reset_peak_bytes(void);

// Says why graphs were cut and compiled, and what was fused and split. As with
// snprintf, writes at most `capacity` bytes and returns the report's length.
int64_t tarry_explain(char* text, int64_t capacity);

// All the calls of one kernel, library routine or collective on one device, or
// one activity of the host. See docs/profiling.md.
typedef struct {
  const char* device;  // Such as "cpu:0", or "host".
  const char* kind;    // Such as "kernel", "matmul" or "compiling".
  const char* name;    // The ops behind it, such as "addmm + gelu".
  const char* shapes;
  const char* kernel;  // Its name in a dump, if it is a generated kernel.
  const char* source;  // Source lines, separated by "; ".
  int64_t calls;
  double seconds;
  // Of one call.
  int64_t bytes;
  int64_t operations;
} tarry_profile_row;

// One profile at a time covers the process, and changes no graph. Stopping
// waits for launched work, writes a trace for Perfetto to `path`, and shows
// `visit` each row, the costliest first. Either may be null. So may
// `source_line`, which takes the place of the host's for the recorded calls.
tarry_status* tarry_profile_start(void (*source_line)(char* text,
                                                      int64_t capacity));
tarry_status* tarry_profile_stop(const char* path,
                                 void (*visit)(void* context,
                                               const tarry_profile_row* row),
                                 void* context);

// Waits for launched work and stops the devices' threads, before exit.
void tarry_shutdown(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif  // TARRY_FRONTEND_API_API_H_
