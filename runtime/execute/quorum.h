// How the devices' threads agree, in one process and across a mesh.

#ifndef TARRY_RUNTIME_EXECUTE_QUORUM_H_
#define TARRY_RUNTIME_EXECUTE_QUORUM_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/device/threads.h"
#include "runtime/distributed/mesh.h"
#include "runtime/execute/completion.h"

namespace tarry::runtime {

// A process's vote on an execution that it is about to run.
struct Ballot {
  uint64_t fingerprint = 0;
  std::shared_ptr<Reply> round;
};

// Every device thread of the process must make each call, except `Count`.
class Quorum {
 public:
  Quorum(int device_count, std::shared_ptr<Mesh> mesh)
      : rendezvous_(device_count),
        outcomes_(device_count),
        mesh_(std::move(mesh)) {}

  // Null for a process on its own.
  Mesh* mesh() const { return mesh_.get(); }

  // An error if `status` is one on any device of this process.
  absl::Status Agree(absl::Status status);

  // Tells the other processes, without waiting, whether this one is `ready`.
  Ballot Cast(int device, uint64_t fingerprint, bool has_checks,
              absl::Status ready);
  // Waits for all votes, and returns whether any process has checks to run.
  // Fails on every process if one is not ready, or is out of step.
  absl::StatusOr<bool> Count(const Ballot& ballot) const;

  // The outcome of the lowest device of the mesh that knows a failure's cause.
  Outcome FindCause(int device, Outcome outcome);

 private:
  std::shared_ptr<Reply> Offer(int device, const std::string& header,
                               Outcome outcome);
  Outcome CauseIn(const Reply& round, size_t header_bytes) const;

  Rendezvous rendezvous_;
  std::vector<Outcome> outcomes_;
  std::shared_ptr<Reply> round_;
  const std::shared_ptr<Mesh> mesh_;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_QUORUM_H_
