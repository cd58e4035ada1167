// One GPU's part in a collective: kernels, then a group of NCCL calls, then
// kernels.
//
//                     equal pieces        uneven pieces
//   all-gather        ncclAllGather       an ncclBroadcast from each member
//   reduce-scatter    ncclReduceScatter   an ncclReduce to each member
//
// NCCL routes those so that the links between hosts carry least. An all-to-all,
// and a reduction that NCCL cannot do, are sends and receives. A piece goes
// through the workspace if it is strided, or has to be combined with others.

#ifndef TARRY_RUNTIME_CUDA_COLLECTIVES_EXCHANGE_H_
#define TARRY_RUNTIME_CUDA_COLLECTIVES_EXCHANGE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cuda/collectives/communicators.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/device/thunk.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime::cuda {

class Exchange {
 public:
  // `device` counts through the mesh.
  static absl::StatusOr<Exchange> Plan(const proto::Step& step,
                                       const DeviceMesh& mesh, int64_t device,
                                       Context& context);

  // The axes of the communicator that it needs.
  AxisSet axes() const { return axes_; }
  // Without a workspace there are no kernels.
  int64_t workspace_bytes() const { return workspace_bytes_; }

  // `bases` are the step's pointers, and then the workspace. The kernels run on
  // the context's own stream.
  absl::Status Pack(Pointers bases) const { return Run(packs_, bases); }
  absl::Status Send(Pointers bases, const NcclApi& api, ncclComm_t communicator,
                    CUstream stream) const;
  absl::Status Unpack(Pointers bases) const { return Run(unpacks_, bases); }

 private:
  class Planner;

  struct Place {
    int base;
    int64_t offset = 0;

    std::byte* In(Pointers bases) const { return bases[base] + offset; }
  };
  struct Kernel {
    Thunk thunk;
    Place from, to;
  };
  struct Call {
    enum Kind : uint8_t {
      kAllReduce,
      kAllGather,
      kReduceScatter,
      kBroadcast,
      kReduce,
      kSend,
      kReceive,
    };

    Kind kind;
    Place from, to;
    int64_t count;
    int rank = 0;  // Of the root, or of the peer.
  };

  static absl::Status Run(std::span<const Kernel> kernels, Pointers bases);

  AxisSet axes_ = kAllAxes;
  ncclDataType_t type_ = ncclUint8;
  ncclRedOp_t op_ = ncclSum;
  int64_t workspace_bytes_ = 0;
  std::vector<Kernel> packs_, unpacks_;
  std::vector<Call> calls_;
};

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_COLLECTIVES_EXCHANGE_H_
