// Starts an execution that may follow, before all its arguments are known.

#ifndef TARRY_RUNTIME_CLIENT_EARLY_LAUNCH_H_
#define TARRY_RUNTIME_CLIENT_EARLY_LAUNCH_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/client/client.h"
#include "runtime/execute/stages.h"

namespace tarry::runtime {

// What an execution is asked to compute.
struct ExecutionInputs {
  // Whether the steps before `step` compute the same for `later`, which may
  // have more arguments.
  bool AgreesWith(const ExecutionInputs& later, int step) const;
  // An error unless the steps before `step` can run ahead with these inputs.
  absl::Status CheckPauseAt(int step) const;

  std::shared_ptr<LoadedExecutable> loaded;
  std::shared_ptr<const Stages> stages;
  std::vector<std::shared_ptr<Array>> arguments;  // The first few, or all.
  std::vector<uint64_t> scalars;                  // All.
};

// A client has at most one *head start*: an execution whose first stages have
// been queued. `Client::Execute` goes on with it if their inputs agree. Nothing
// else can tell that it ran: it overwrites no argument, its failures are not
// reported, and its memory gives way to other executions.
class EarlyLaunch {
 public:
  // Queues the steps before the break `step`, unless the head start has run
  // them. A head start that disagrees with `inputs` is abandoned first. Returns
  // the execution's results, which are good only for `PreviewOf`.
  virtual absl::StatusOr<std::span<const std::shared_ptr<Array>>> Advance(
      ExecutionInputs inputs, int step) = 0;
  // The event ends when the head start's memory is free. It is null if there is
  // no head start.
  virtual std::shared_ptr<Event> Abandon() = 0;

  // Whether the device computes on the cores that the program records on.
  virtual bool shares_cores() const = 0;

  // The download that `Stages::previews` has asked for, if it has been queued.
  // It fails if a check before it does.
  virtual std::optional<Client::Download> PreviewOf(
      const Array& result) const = 0;

 protected:
  ~EarlyLaunch() = default;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_EARLY_LAUNCH_H_
