// Collectives by NCCL.

// clang-format off
#include "runtime/cuda/opaque_floats.h"
#include <nccl.h>
// clang-format on

#include <atomic>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/cuda/helper_kernels.h"
#include "runtime/cuda/libraries.h"
#include "runtime/cuda/library.h"
#include "runtime/region.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

constexpr int kHelperThreads = 256;
constexpr int64_t kStagingAlignment = 16;

struct Api final : Library {
  explicit Api(const std::string& directory)
      : Library(directory, {"libnccl.so.2"}) {}
  const char* Explain(int code) const override {
    return ncclGetErrorString.raw()(static_cast<ncclResult_t>(code));
  }

  TARRY_ENTRY_POINT(ncclCommInitAll);
  TARRY_ENTRY_POINT(ncclCommDestroy);
  TARRY_ENTRY_POINT(ncclCommAbort);
  TARRY_ENTRY_POINT(ncclGetErrorString);
  TARRY_ENTRY_POINT(ncclGroupStart);
  TARRY_ENTRY_POINT(ncclGroupEnd);
  TARRY_ENTRY_POINT(ncclAllReduce);
  TARRY_ENTRY_POINT(ncclAllGather);
  TARRY_ENTRY_POINT(ncclBroadcast);
};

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

absl::StatusOr<CUfunction> LoadHelper(Context& context,
                                      const proto::Kernel& kernel) {
  return context.LoadKernel(kernel.name(), kernel.code());
}

// The first of `integers` is the number of elements.
absl::Status LaunchHelper(Context& context, CUfunction kernel, std::byte* from,
                          std::byte* to, std::span<const int64_t> integers) {
  return context.Launch(kernel, CeilDiv(integers[0], kHelperThreads),
                        kHelperThreads, {{from, to}}, integers);
}

// The bytes that one send of a collective carries, and where they land.
struct Parcel {
  int index;  // Of the part, or of the sender.
  int64_t count;
  int64_t offset;  // In the workspace, if they go through it.
};

class Nccl final : public Collectives {
 public:
  Nccl(std::shared_ptr<const Api> api, std::vector<ncclComm_t> communicators)
      : api_(std::move(api)), communicators_(std::move(communicators)) {}

  ~Nccl() override {
    if (aborted_) return;
    for (ncclComm_t communicator : communicators_) {
      api_->ncclCommDestroy(communicator).IgnoreError();
    }
  }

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
    ncclComm_t communicator = communicators_[device];

    if (const std::optional<ncclDataType_t> type = NativeType(reduce)) {
      constexpr ncclRedOp_t kOps[] = {ncclSum, ncclProd, ncclMin, ncclMax};
      return Routine{[=, this, &context, type = *type,
                      op = kOps[EffectiveCombiner(reduce)]](Pointers pointers,
                                                            std::byte*) {
        return Group(parts, [&](const Parcel& part) {
          const Pointers ends = pointers.subspan(size_t{2} * part.index);
          return api_->ncclAllReduce(ends[0], ends[1], part.count, type, op,
                                     communicator, context.stream());
        });
      }};
    }

    // Every device gets all the operands, and combines them in one order.
    ASSIGN_OR_RETURN(
        CUfunction combine,
        LoadHelper(context, CombineKernel(reduce.dtype(), reduce.combiner())));
    const auto run = [=, this, &context](Pointers pointers,
                                         std::byte* workspace) {
      RETURN_IF_ERROR(Group(parts, [&](const Parcel& part) {
        return api_->ncclAllGather(pointers[size_t{2} * part.index],
                                   workspace + part.offset,
                                   part.count * element_bytes, ncclUint8,
                                   communicator, context.stream());
      }));
      for (const Parcel& part : parts) {
        RETURN_IF_ERROR(LaunchHelper(context, combine, workspace + part.offset,
                                     pointers[size_t{2} * part.index + 1],
                                     {{part.count, device_count()}}));
      }
      return absl::OkStatus();
    };
    return Routine{run, staged_bytes};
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
    CUfunction spread = nullptr;
    if (!direct) {
      ASSIGN_OR_RETURN(spread,
                       LoadHelper(context, SpreadKernel(tensor.dtype())));
    }

    const auto run = [=, this, &context](Pointers pointers,
                                         std::byte* workspace) {
      RETURN_IF_ERROR(Group(shards, [&](const Parcel& shard) {
        const Region& region = regions[shard.index];
        return api_->ncclBroadcast(
            pointers[0],
            direct ? pointers[1] + region.offset : workspace + shard.offset,
            region.bytes(), ncclUint8, shard.index, communicators_[device],
            context.stream());
      }));
      if (direct) return absl::OkStatus();
      for (const Parcel& shard : shards) {
        const Region& region = regions[shard.index];
        RETURN_IF_ERROR(
            LaunchHelper(context, spread, workspace + shard.offset,
                         pointers[1] + region.offset,
                         {{shard.count, region.row_bytes / element_bytes,
                           region.pitch / element_bytes}}));
      }
      return absl::OkStatus();
    };
    return Routine{run, direct ? 0 : staged_bytes};
  }

  absl::Status ShareFlag(std::byte* flag, int device,
                         Context& context) override {
    return Guarded([&] {
      return api_->ncclAllReduce(flag, flag, 1, ncclUint64, ncclMax,
                                 communicators_[device], context.stream());
    });
  }

 private:
  int64_t device_count() const { return std::ssize(communicators_); }

  absl::Status Group(std::span<const Parcel> parcels,
                     absl::FunctionRef<absl::Status(const Parcel&)> send) {
    if (parcels.empty()) return absl::OkStatus();
    return Guarded([&] {
      RETURN_IF_ERROR(api_->ncclGroupStart());
      absl::Status status;
      for (const Parcel& parcel : parcels) status.Update(send(parcel));
      status.Update(api_->ncclGroupEnd());
      return status;
    });
  }

  // Once one device has missed a collective, the others would wait for ever.
  absl::Status Guarded(absl::FunctionRef<absl::Status()> calls) {
    if (aborted_) {
      return absl::UnavailableError("NCCL was shut down by an earlier error");
    }
    absl::Status status = calls();
    if (!status.ok() && !aborted_.exchange(true)) {
      for (ncclComm_t communicator : communicators_) {
        api_->ncclCommAbort(communicator).IgnoreError();
      }
    }
    return status;
  }

  const std::shared_ptr<const Api> api_;
  const std::vector<ncclComm_t> communicators_;
  std::atomic<bool> aborted_ = false;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Collectives>> OpenNccl(
    const std::string& library_dir, int device_count) {
  ASSIGN_OR_RETURN(auto api, Open<Api>(library_dir));
  std::vector<int> ordinals(device_count);
  std::iota(ordinals.begin(), ordinals.end(), 0);
  std::vector<ncclComm_t> communicators(device_count);
  RETURN_IF_ERROR(api->ncclCommInitAll(communicators.data(), device_count,
                                       ordinals.data()));
  return std::make_shared<Nccl>(std::move(api), std::move(communicators));
}

}  // namespace tarry::runtime::cuda
