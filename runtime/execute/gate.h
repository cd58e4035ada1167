// Decides whether an execution may go on.
//
// An execution commits or changes nothing. Every worker follows one protocol:
//
//   allocate all memory       Admit
//   compute                   BeforeCollective, at each collective
//                             BeforeCommit
//   overwrite the parameters  AfterCommit
//
// Only the gate differs, by who has to agree: the devices of one process, all
// processes of a mesh, or a rank that waits for a permit for each collective.

#ifndef TARRY_RUNTIME_EXECUTE_GATE_H_
#define TARRY_RUNTIME_EXECUTE_GATE_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/execute/completion.h"
#include "runtime/execute/invocation.h"
#include "runtime/execute/quorum.h"

namespace tarry::runtime {

// One device's view of one execution.
struct GateContext {
  Device& device;
  int index;  // Of the device, within this process.
  Quorum& quorum;
  const Invocation& invocation;
  const Frame& frame;
  // Whether an earlier execution has failed. It is current once `bind` has run.
  const bool& skipped;
};

// An error from any method ends the execution there.
class Gate {
 public:
  virtual ~Gate() = default;

  // Calls `bind`, which does all that can fail for lack of memory.
  virtual absl::Status Admit(absl::FunctionRef<absl::Status()> bind) = 0;
  // `so_far` is the status of the steps that have been issued.
  virtual Outcome BeforeCollective(int step, const absl::Status& so_far) = 0;
  virtual Outcome BeforeCommit(absl::Status so_far) = 0;
  virtual absl::Status AfterCommit(absl::Status committed) = 0;
};

std::unique_ptr<Gate> GateFor(const GateContext& context);

// The error that a fault record of `program` stands for.
Outcome OutcomeOfFault(const FaultRecord& fault, const proto::Program& program);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_GATE_H_
