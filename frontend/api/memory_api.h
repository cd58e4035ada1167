// The part of tarry's C API that shares memory with other code, such as another
// library's kernels. It is installed as <tarry/memory_api.h>.
//
// That code sees the memory of the first device. On a GPU it names the `stream`
// on which it works, where null is the default stream. From then on, tarry's
// work waits for whatever that stream was given before, so the stream must last
// as long as the devices do.

#ifndef TARRY_FRONTEND_API_MEMORY_API_H_
#define TARRY_FRONTEND_API_MEMORY_API_H_

// NOLINTBEGIN(modernize-*): this is C.
#include <stdint.h>

#include "frontend/api/api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  // The CUDA driver's number for the first device, or -1 for the CPU.
  int32_t gpu;
  // Why nothing can be borrowed or adopted now, as during an export; or null.
  const char* refusal;
} tarry_lending;

tarry_status* tarry_get_lending(tarry_lending* lending);

// --- Borrowing a storage's memory. ---

typedef enum {
  TARRY_READ,
  // Writes go to the storage's own buffer if nothing else needs its value, and
  // no later failure undoes them then. Otherwise they go to a copy.
  TARRY_WRITE,
  // Writes go to a copy, and are undone like those of a recorded call.
  TARRY_WRITE_UNDOABLY,
  // Fixes the storage's address until it is resized or released. Until the loan
  // is released, each call that uses the storage runs at once, so both sides
  // see each other's writes. After that, the borrower may still use the
  // address, from any such borrowing or waiting `tarry_sync` until the next
  // call that uses the storage.
  TARRY_SHARE,
} tarry_access;

typedef struct tarry_loan tarry_loan;

// Waits for the value of the view's storage, gathers it if it is split, and
// lends all of it. Sets `*loan` to null if lending is refused; and, except for
// `TARRY_SHARE`, also if memory is short or `tarry_read` would be far cheaper.
tarry_status* tarry_borrow(const tarry_view* view, tarry_access access,
                           void* stream, tarry_loan** loan);
// The address of the storage's first byte. It stays valid until the release.
void* tarry_loan_data(const tarry_loan* loan);
// Ends a loan for reading or writing, once all its work has been issued. The
// storage then has what was written.
tarry_status* tarry_loan_end(tarry_loan* loan);
// A loan for reading or writing must have ended. Any thread may call this.
void tarry_loan_release(tarry_loan* loan);

// --- Writing without a copy. ---

// Dense, row-major elements. tarry calls `release(context)` exactly once, on
// any thread and perhaps with its own locks held.
typedef struct {
  void* data;
  void (*release)(void* context);
  void* context;
} tarry_memory;

// These are as `tarry_write`. If they set `*taken` to 0, they have written
// nothing, and the caller should use that instead.

// Takes over memory of the first device, which nothing else may use any more.
tarry_status* tarry_adopt(const tarry_view* view, tarry_memory memory,
                          void* stream, int32_t* taken);
// Sends page-locked host memory to a GPU in the background. The program may
// overwrite it after a later `tarry_read` or waiting `tarry_sync`, or once
// `tarry_query` has found that a later position has ended.
tarry_status* tarry_write_pinned(const tarry_view* view, tarry_memory memory,
                                 int32_t* taken);

// --- Allocation. ---

// Lends page-locked host memory. Sets `*loan` to null unless there is a GPU.
tarry_status* tarry_pin(int64_t bytes, tarry_loan** loan);

// Waits for recorded work, and gives all unused memory back to the driver or to
// the operating system.
tarry_status* tarry_empty_cache(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif  // TARRY_FRONTEND_API_MEMORY_API_H_
