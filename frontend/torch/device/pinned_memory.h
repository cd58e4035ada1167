// Pinned host memory, and uploads that read it where it lies.

#ifndef TARRY_FRONTEND_TORCH_DEVICE_PINNED_MEMORY_H_
#define TARRY_FRONTEND_TORCH_DEVICE_PINNED_MEMORY_H_

#include <ATen/core/Tensor.h>

#include "frontend/api/api.h"

namespace tarry::pytorch {

c10::Allocator* PinnedAllocator();
bool IsPinned(const void* data);

// As `tarry_write_pinned`, if the pages of the dense tensor `host` are locked.
// Returns whether it has written the view.
bool WritePinned(const tarry_view& view, const at::Tensor& host);

// Lets go of the batches whose transfers have ended.
void ReleaseSentBatches();

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_DEVICE_PINNED_MEMORY_H_
