// Computes the derived tensors of an execution: see `proto::Derived`.

#ifndef TARRY_RUNTIME_EXECUTE_DERIVATION_H_
#define TARRY_RUNTIME_EXECUTE_DERIVATION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/device/allocator.h"
#include "runtime/device/device.h"
#include "runtime/execute/completion.h"
#include "runtime/execute/invocation.h"
#include "runtime/execute/program.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

// One of the derivations of a loaded executable.
struct Derivation {
  // A number that the equal derivations of all executables share.
  std::shared_ptr<const uint64_t> formula;
  int64_t result_bytes = 0;
  // One per device. Each worker prepares its own on first use.
  std::vector<std::optional<Program>> programs;
};

// Once queued, only its device's worker touches it.
struct DerivedTensor {
  Buffer buffer;  // Null until an execution has computed it.
};

// Issues the work that computes the derived tensor number `index` of the device
// number `device_index`, whose arguments are on that device. If that work has
// checks, it also waits for them.
Outcome Derive(const Invocation& invocation, int index, Device& device,
               int device_index, ThunkCache& thunks);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_DERIVATION_H_
