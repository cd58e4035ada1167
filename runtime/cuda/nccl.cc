// Collectives by NCCL.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/cuda/builtins.h"
#include "runtime/cuda/communicators.h"
#include "runtime/cuda/libraries.h"
#include "runtime/region.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

constexpr int64_t kStagingAlignment = 16;

// Empty where NCCL would not do: it has no 16-bit integers, and its minimum and
// maximum lose NaNs.
std::optional<ncclDataType_t> NativeType(const proto::AllReduce& reduce) {
  const auto unless_extreme = [&](ncclDataType_t type) {
    const bool extreme = reduce.combiner() == proto::AllReduce::MIN ||
                         reduce.combiner() == proto::AllReduce::MAX;
    return extreme ? std::nullopt : std::optional(type);
  };
  switch (reduce.dtype()) {
    case proto::BOOL:
    case proto::U8:
      return ncclUint8;
    case proto::I8:
      return ncclInt8;
    case proto::I32:
      return ncclInt32;
    case proto::I64:
      return ncclInt64;
    case proto::F16:
      return unless_extreme(ncclFloat16);
    case proto::BF16:
      return unless_extreme(ncclBfloat16);
    case proto::F32:
      return unless_extreme(ncclFloat32);
    case proto::F64:
      return unless_extreme(ncclFloat64);
    default:
      return std::nullopt;
  }
}

// The bytes that one send of a collective carries, and where they land.
struct Parcel {
  int index;  // Of the part, or of the sender.
  int64_t count;
  int64_t offset;   // In the workspace, if they go through it.
  Routine deliver;  // From the workspace to the result.
};

// A device's second stream, on which all-reduces overlap with its other work.
struct SideStream {
  CUstream stream = nullptr;
  // Whether it has had work since the device's own stream last waited for all.
  bool is_ahead = false;
};

class Nccl final : public Collectives {
 public:
  Nccl(std::unique_ptr<Communicators> communicators, int own_devices)
      : communicators_(std::move(communicators)), sides_(own_devices) {}

  absl::StatusOr<Routine> Prepare(const proto::AllReduce& reduce, int device,
                                  Context& context) override {
    const int64_t element_bytes = ElementBytes(reduce.dtype());
    std::vector<Parcel> parts;
    int64_t staged_bytes = 0;
    for (int i = 0; i < reduce.parts_size(); ++i) {
      const int64_t count = reduce.parts(i).count();
      if (count > 0) parts.push_back({i, count, staged_bytes});
      staged_bytes +=
          RoundUp(device_count() * count * element_bytes, kStagingAlignment);
    }

    if (const std::optional<ncclDataType_t> type = NativeType(reduce)) {
      constexpr ncclRedOp_t kOps[] = {ncclSum, ncclProd, ncclMin, ncclMax};
      const auto send = [=, this, type = *type,
                         op = kOps[EffectiveCombiner(reduce)]](
                            Pointers pointers, CUstream stream) {
        return Send(device, parts,
                    [&](const NcclApi& api, ncclComm_t communicator,
                        const Parcel& part) {
                      const Pointers ends =
                          pointers.subspan(size_t{2} * part.index);
                      return api.ncclAllReduce(ends[0], ends[1], part.count,
                                               type, op, communicator, stream);
                    });
      };
      if (reduce.overlapped_steps() > 0) return Aside(send, device, context);
      return InLine({[send, &context](Pointers pointers, std::byte*) {
                      return send(pointers, context.stream());
                    }},
                    device, context);
    }

    // Every device gets all the operands, and combines them in one order.
    for (Parcel& part : parts) {
      const Stack operands = {reduce.dtype(), part.count, device_count(),
                              part.count};
      ASSIGN_OR_RETURN(part.deliver,
                       BuiltinCombine(context, operands, reduce.combiner()));
    }
    const auto run = [=, this, &context](Pointers pointers,
                                         std::byte* workspace) {
      RETURN_IF_ERROR(Send(
          device, parts,
          [&](const NcclApi& api, ncclComm_t communicator, const Parcel& part) {
            return api.ncclAllGather(pointers[size_t{2} * part.index],
                                     workspace + part.offset,
                                     part.count * element_bytes, ncclUint8,
                                     communicator, context.stream());
          }));
      for (const Parcel& part : parts) {
        RETURN_IF_ERROR(part.deliver.run(
            {{workspace + part.offset, pointers[size_t{2} * part.index + 1]}},
            nullptr));
      }
      return absl::OkStatus();
    };
    return InLine({run, staged_bytes}, device, context);
  }

  // Shards differ in size, so each device broadcasts its own: straight into the
  // result if it is one stretch of it, and otherwise through the workspace.
  absl::StatusOr<Routine> Prepare(const proto::AllGather& gather, int device,
                                  Context& context) override {
    const proto::Tensor& tensor = gather.tensor();
    const int64_t element_bytes = ElementBytes(tensor.dtype());
    std::vector<Region> regions;
    std::vector<Parcel> shards;
    int64_t staged_bytes = 0;
    for (int i = 0; i < device_count(); ++i) {
      const int64_t bytes =
          regions.emplace_back(ShardRegion(tensor, i, device_count())).bytes();
      if (bytes > 0) shards.push_back({i, bytes / element_bytes, staged_bytes});
      staged_bytes += RoundUp(bytes, kStagingAlignment);
    }
    const bool direct = regions[0].rows == 1;
    for (Parcel& shard : shards) {
      if (direct) break;
      ASSIGN_OR_RETURN(shard.deliver, BuiltinSpread(context, tensor.dtype(),
                                                    regions[shard.index]));
    }

    const auto run = [=, this, &context](Pointers pointers,
                                         std::byte* workspace) {
      RETURN_IF_ERROR(Send(device, shards,
                           [&](const NcclApi& api, ncclComm_t communicator,
                               const Parcel& shard) {
                             const Region& region = regions[shard.index];
                             return api.ncclBroadcast(
                                 pointers[0],
                                 direct ? pointers[1] + region.offset
                                        : workspace + shard.offset,
                                 region.bytes(), ncclUint8, shard.index,
                                 communicator, context.stream());
                           }));
      if (direct) return absl::OkStatus();
      for (const Parcel& shard : shards) {
        RETURN_IF_ERROR(shard.deliver.run(
            {{workspace + shard.offset, pointers[1]}}, nullptr));
      }
      return absl::OkStatus();
    };
    return InLine({run, direct ? 0 : staged_bytes}, device, context);
  }

  absl::Status ShareFlag(std::byte* flag, int device,
                         Context& context) override {
    return communicators_->Issue(
        device, [&](const NcclApi& api, ncclComm_t communicator) {
          return api.ncclAllReduce(flag, flag, 1, ncclUint64, ncclMax,
                                   communicator, context.stream());
        });
  }

 private:
  int64_t device_count() const { return communicators_->device_count(); }

  // A communicator runs its collectives in order, whatever their streams.
  Routine InLine(Routine routine, int device, const Context& context) {
    routine.run = [run = std::move(routine.run), &side = sides_[device],
                   &context](Pointers pointers, std::byte* workspace) {
      absl::Status status;
      if (std::exchange(side.is_ahead, false)) {
        status = context.Order(side.stream, context.stream());
      }
      status.Update(run(pointers, workspace));
      return status;
    };
    return routine;
  }

  absl::StatusOr<Routine> Aside(
      std::function<absl::Status(Pointers, CUstream)> send, int device,
      Context& context) {
    SideStream& side = sides_[device];
    if (side.stream == nullptr) {
      // Or else a wide kernel would keep it from starting.
      ASSIGN_OR_RETURN(side.stream, context.NewStream(/*urgent=*/true));
    }
    // Its own, so that its readers do not wait for later all-reduces too.
    ASSIGN_OR_RETURN(const EventHandle done,
                     context.NewEvent(CU_EVENT_DISABLE_TIMING));
    const auto run = [&side, &context, done, send = std::move(send)](
                         Pointers pointers, std::byte*) {
      side.is_ahead = true;
      absl::Status status = context.Order(context.stream(), side.stream);
      status.Update(send(pointers, side.stream));
      status.Update(context.driver().cuEventRecord(done.get(), side.stream));
      return status;
    };
    const auto join = [&context, done](Pointers, std::byte*) {
      return context.driver().cuStreamWaitEvent(context.stream(), done.get(),
                                                0);
    };
    return Routine{.run = run, .join = join};
  }

  // Calls `send` for each parcel, all in one group.
  absl::Status Send(
      int device, std::span<const Parcel> parcels,
      absl::FunctionRef<absl::Status(const NcclApi&, ncclComm_t, const Parcel&)>
          send) {
    if (parcels.empty()) return absl::OkStatus();
    return communicators_->Issue(
        device, [&](const NcclApi& api, ncclComm_t communicator) {
          for (const Parcel& parcel : parcels) {
            RETURN_IF_ERROR(send(api, communicator, parcel));
          }
          return absl::OkStatus();
        });
  }

  const std::unique_ptr<Communicators> communicators_;
  std::vector<SideStream> sides_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Collectives>> OpenNccl(
    const ClientOptions& options, const std::shared_ptr<const Driver>& driver) {
  ASSIGN_OR_RETURN(auto communicators, Communicators::Create(options, driver));
  return std::make_shared<Nccl>(std::move(communicators), options.device_count);
}

}  // namespace tarry::runtime::cuda
