// The cores that the process may use.

#ifndef TARRY_RUNTIME_DEVICE_CORES_H_
#define TARRY_RUNTIME_DEVICE_CORES_H_

#include <span>
#include <vector>

namespace tarry::runtime {

// The number of cores that this thread may run on.
int UsableCores();

// The usable cores, sorted by socket and then by physical core. Empty if the
// system does not say.
std::vector<int> CoresByLocality();

// Pins this thread, and the threads that it starts, to `cores`. Best effort.
void PinToCores(std::span<const int> cores);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_CORES_H_
