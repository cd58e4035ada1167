// Collectives between GPUs, and the streams that they run on.

#ifndef TARRY_RUNTIME_CUDA_COLLECTIVES_NCCL_H_
#define TARRY_RUNTIME_CUDA_COLLECTIVES_NCCL_H_

#include <functional>
#include <memory>
#include <vector>

#include "runtime/cuda/collectives/communicators.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/device/thunk.h"

namespace tarry::runtime::cuda {

// Shared by all the devices of a process; each calls it from its own thread.
class Collectives {
 public:
  Collectives(std::unique_ptr<Communicators> communicators,
              const ClientOptions& options);

  absl::StatusOr<Thunk> Prepare(const proto::Step& step, int device,
                                Context& context);
  // Makes a 64-bit flag non-zero on all devices if it is non-zero on any.
  absl::Status ShareFlag(std::byte* flag, int device, Context& context);

 private:
  using Send = std::function<absl::Status(Pointers, CUstream)>;

  // A device's second stream, on which collectives overlap with its other work.
  struct SideStream {
    CUstream stream = nullptr;
    // Whether it has work that the main stream has not waited for.
    bool is_ahead = false;
  };

  // Makes a thunk that starts `send` on the side stream, and joins it later.
  absl::StatusOr<Thunk> OnSideStream(Send send, int device, Context& context);

  const std::unique_ptr<Communicators> communicators_;
  const DeviceMesh mesh_;
  const int first_device_;  // Mesh index of this process's first device.
  std::vector<SideStream> sides_;
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_COLLECTIVES_NCCL_H_
