// Shows the sizes of storages to `torch.profiler`'s `profile_memory`. They are
// what the program has asked for: a value that is fused away takes no memory.

#ifndef TARRY_FRONTEND_TORCH_DEVICE_PROFILED_MEMORY_H_
#define TARRY_FRONTEND_TORCH_DEVICE_PROFILED_MEMORY_H_

#include <cstddef>

namespace tarry::pytorch {

// `storage` is new, or has been resized.
void ProfileAllocation(void* storage, void* address, size_t bytes);
// Shows only storages whose allocation was shown.
void ProfileRelease(void* storage);

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_DEVICE_PROFILED_MEMORY_H_
