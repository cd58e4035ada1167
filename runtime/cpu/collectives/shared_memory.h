// Collectives between the processes of one machine, through memory they share.
//
// Each lane of each process has an outbox with two halves. In every round it
// packs a window into one half, posts that, and unpacks what the same lane of
// the other processes has posted. A half is free again two rounds later, since
// a process posts only after it has unpacked the round before. The outboxes are
// small, so the bytes pass from core to core in the cache.
//
// The memory has no name: only the job's user can open it, and it ends with the
// last of the processes, however they end.

#ifndef TARRY_RUNTIME_CPU_COLLECTIVES_SHARED_MEMORY_H_
#define TARRY_RUNTIME_CPU_COLLECTIVES_SHARED_MEMORY_H_

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/cpu/collectives/route.h"
#include "runtime/distributed/mesh.h"

namespace tarry::runtime::cpu {

class SharedMemoryLink {
 public:
  // All processes call this, and all get a link or none does: none if they are
  // not on one machine, or if TARRY_SHARED_MEMORY is 0 for any of them. A lane
  // waits for `spin` before it sleeps.
  static absl::StatusOr<std::unique_ptr<SharedMemoryLink>> Connect(
      Mesh& mesh, int lanes, absl::Duration spin);

  SharedMemoryLink(Mesh& mesh, std::span<std::byte> mapping,
                   absl::Duration spin)
      : mesh_(mesh), mapping_(mapping), spin_(spin) {}
  SharedMemoryLink(const SharedMemoryLink&) = delete;
  ~SharedMemoryLink();

  // Runs one lane of a collective, on that lane's own thread. A failure of the
  // mesh cuts it short.
  absl::Status Run(int lane, const Route& route,
                   std::span<const Pointers> devices, ThreadPool& pool);

 private:
  struct Outbox;

  Mesh& mesh_;
  const std::span<std::byte> mapping_;  // The outboxes, by lane and process.
  const absl::Duration spin_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_COLLECTIVES_SHARED_MEMORY_H_
