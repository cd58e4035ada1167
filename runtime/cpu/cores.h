// The cores that the process may use.

#ifndef TARRY_RUNTIME_CPU_CORES_H_
#define TARRY_RUNTIME_CPU_CORES_H_

#include <span>
#include <vector>

namespace tarry::runtime::cpu {

// How many this thread may run on.
int UsableCores();

// Those of one socket are neighbours, as are the hardware threads of one core.
// Empty if the system does not say.
std::vector<int> CoresByLocality();

// Keeps this thread, and those that it starts, on `cores`, if the system lets
// it.
void StayOn(std::span<const int> cores);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_CORES_H_
