// The control plane between a job's processes. mesh/ implements it.

#ifndef TARRY_RUNTIME_DISTRIBUTED_MESH_H_
#define TARRY_RUNTIME_DISTRIBUTED_MESH_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "runtime/device/event.h"

namespace tarry::runtime {

// Offers on this channel are made in advance. So, unlike on other channels, an
// unanswered offer does not mean that its process is blocked.
inline constexpr std::string_view kAdvanceChannel = "collectives";

// The channel on which processes vote on executions. Any other kind of offer on
// it makes the other processes' executions in that round fail as out of step.
inline constexpr std::string_view kExecutionChannel = "executions";

inline absl::Status OutOfStepError() {
  return absl::DataLossError("the processes are out of step");
}
inline bool IsOutOfStep(const absl::Status& status) {
  return absl::IsDataLoss(status);
}

// Ends with an answer, or with the mesh's failure.
class Reply : public Event {
 public:
  // For `Offer`, what `process` offered. For `Get`, the value.
  virtual const std::string& answer(int process = 0) const = 0;
  virtual bool unanimous() const = 0;
};

// Any thread may call any method, and none blocks. A mesh fails once and for
// all, on every process, with an Unavailable error that names the culprit.
class Mesh {
 public:
  virtual ~Mesh() = default;

  virtual int index() const = 0;
  virtual int count() const = 0;
  virtual absl::Status status() const = 0;
  // Ends when all processes have joined. Only then are names and addresses
  // known.
  virtual std::shared_ptr<Event> joined() const = 0;
  // Such as "process 1 on node7".
  virtual std::string NameOf(int process) const = 0;
  // The IP address at which the others can reach this process.
  virtual std::string address() const = 0;

  // Each process's nth offer on a channel makes up its nth round, of which all
  // hear once it is complete. With empty offers, that is a barrier.
  virtual std::shared_ptr<Reply> Offer(std::string_view channel,
                                       std::string payload) = 0;
  virtual void Put(std::string_view key, std::string value) = 0;
  // Ends once some process has put the key.
  virtual std::shared_ptr<Reply> Get(std::string_view key) = 0;

  // These go out with the next heartbeat.
  virtual void NoteDevices(std::string_view devices) = 0;
  virtual void NoteProgress(int64_t steps, std::string_view source_line) = 0;
  // Brackets a long wait for tensors. If all processes stall, the mesh fails.
  virtual void NoteStalled(bool stalled) = 0;

  // Fails the mesh, unless it has failed already, and returns its failure.
  virtual absl::Status Abort(std::string_view cause) = 0;
  // After this, a round that needs this process fails the mesh. The event ends
  // when the process may exit; the one that hosts the service exits last.
  virtual std::shared_ptr<Event> Leave() = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DISTRIBUTED_MESH_H_
