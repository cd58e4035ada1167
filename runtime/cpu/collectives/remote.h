// Collectives between processes through a `Network`.

#ifndef TARRY_RUNTIME_CPU_COLLECTIVES_REMOTE_H_
#define TARRY_RUNTIME_CPU_COLLECTIVES_REMOTE_H_

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "runtime/cpu/collectives/route.h"
#include "runtime/device/allocator.h"
#include "runtime/device/event.h"
#include "runtime/distributed/mesh.h"
#include "runtime/distributed/network.h"

namespace tarry::runtime::cpu {

// The streams of all lanes travel end to end, in windows of a few megabytes, so
// the staging memory does not grow with the tensors. One window is packed or
// unpacked while another travels. One thread at a time may use it.
class NetworkLink {
 public:
  NetworkLink(Mesh& mesh, Network& network) : mesh_(mesh), network_(network) {}
  ~NetworkLink();

  // Runs all the lanes of a collective. A failure of the mesh cuts it short,
  // and the network never touches the devices' memory.
  absl::Status Run(std::span<const Route* const> lanes,
                   std::span<const Pointers> devices);

 private:
  // One window on its way.
  struct Transfer {
    Buffer staging;
    int64_t capacity = 0;
    Range window;
    std::vector<std::byte*> outgoing, incoming;  // A slot for each process.
    std::shared_ptr<Event> event;                // Null once it has succeeded.
  };

  absl::Status RunPhase(std::span<const Route* const> lanes, size_t number,
                        std::span<const Pointers> devices);
  absl::Status LayOut(Transfer& transfer, Phase::Pattern pattern, Range window);
  std::shared_ptr<Event> Start(const Transfer& transfer, Phase::Pattern pattern,
                               DType dtype);
  absl::Status Await(Transfer& transfer);

  Mesh& mesh_;
  Network& network_;
  ThreadPool caller_{1};
  const std::shared_ptr<Allocator> allocator_ =
      std::make_shared<Allocator>("the host", HostMemory());
  std::array<Transfer, 2> transfers_;
};

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_COLLECTIVES_REMOTE_H_
