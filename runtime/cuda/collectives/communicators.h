// The NCCL communicators of this process's GPUs: how they start, take calls,
// and end.
//
// Each GPU has one for all GPUs. With several processes of several GPUs, it
// also has one for its group along each axis of the mesh.
//
// They are nonblocking, so no call into NCCL waits for a peer. Each has a lock
// that its calls hold. An abort takes that lock too, since NCCL forbids
// aborting a communicator while another thread is inside it.

#ifndef TARRY_RUNTIME_CUDA_COLLECTIVES_COMMUNICATORS_H_
#define TARRY_RUNTIME_CUDA_COLLECTIVES_COMMUNICATORS_H_

// clang-format off
#include "runtime/cuda/driver/opaque_floats.h"
#include <nccl.h>
// clang-format on

#include <memory>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/driver/shared_library.h"
#include "runtime/device/platform.h"
#include "runtime/distributed/mesh.h"
#include "support/sharding.h"

namespace tarry::runtime::cuda {

struct NcclApi final : Library {
  explicit NcclApi(const std::string& directory)
      : Library(directory, {"libnccl.so.2"}) {}
  absl::Status Error(const char* function, int code) const override;
  const char* Explain(int code) const override {
    return ncclGetErrorString.raw()(static_cast<ncclResult_t>(code));
  }

  TARRY_ENTRY_POINT(ncclGetUniqueId);
  TARRY_ENTRY_POINT(ncclCommInitRankConfig);
  TARRY_ENTRY_POINT(ncclCommGetAsyncError);
  TARRY_ENTRY_POINT(ncclCommDestroy);
  TARRY_ENTRY_POINT(ncclCommAbort);
  TARRY_ENTRY_POINT(ncclGetErrorString);
  TARRY_ENTRY_POINT(ncclGetLastError);
  TARRY_ENTRY_POINT(ncclGroupStart);
  TARRY_ENTRY_POINT(ncclGroupEnd);
  TARRY_ENTRY_POINT(ncclAllReduce);
  TARRY_ENTRY_POINT(ncclAllGather);
  TARRY_ENTRY_POINT(ncclReduceScatter);
  TARRY_ENTRY_POINT(ncclBroadcast);
  TARRY_ENTRY_POINT(ncclReduce);
  TARRY_ENTRY_POINT(ncclSend);
  TARRY_ENTRY_POINT(ncclRecv);
};

class Communicators {
 public:
  // Returns once the GPUs of all processes have joined, or the mesh has failed.
  static absl::StatusOr<std::unique_ptr<Communicators>> Create(
      const ClientOptions& options, std::shared_ptr<const Driver> driver);

  Communicators(std::shared_ptr<const NcclApi> api,
                std::shared_ptr<const Driver> driver,
                const ClientOptions& options);
  ~Communicators();

  // Makes `calls` as one group, and returns once their work is on its stream.
  // After an error all communicators are aborted, since the other devices would
  // wait for this one for ever. The ranks are the group of `device` along
  // `axes`, in order, and there must be several.
  using Calls = absl::FunctionRef<absl::Status(const NcclApi&, ncclComm_t)>;
  absl::Status Issue(int device, AxisSet axes, Calls calls);

 private:
  struct Communicator {
    absl::Mutex mutex;
    ncclComm_t handle = nullptr;  // Null once it is aborted.
  };

  Communicator& Find(int device, AxisSet axes);
  absl::Status Join(int first_gpu);
  absl::Status JoinAlong(AxisSet axes, std::span<const CUcontext> contexts);
  absl::Status Group(absl::FunctionRef<absl::Status()> calls) const;
  // Whether NCCL has finished with the last call, or why that failed.
  absl::StatusOr<bool> IsReady(Communicator& communicator) const;
  absl::Status AwaitReady(Communicator& communicator) const;
  void Abort();
  void Watch();

  const std::shared_ptr<const NcclApi> api_;
  const std::shared_ptr<const Driver> driver_;
  const std::shared_ptr<Mesh> mesh_;
  const DeviceMesh device_mesh_;
  std::vector<Communicator> communicators_;  // By axes, and then by device.
  // The devices whose primary contexts the communicators live in.
  std::vector<CUdevice> retained_;
  absl::Notification closing_;
  std::thread watcher_;
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_COLLECTIVES_COMMUNICATORS_H_
