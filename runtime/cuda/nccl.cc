// Collectives by NCCL.

// clang-format off
#include "runtime/cuda/opaque_floats.h"
#include <nccl.h>
// clang-format on

#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <optional>
#include <shared_mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "runtime/cuda/helper_kernels.h"
#include "runtime/cuda/libraries.h"
#include "runtime/cuda/library.h"
#include "runtime/region.h"
#include "runtime/threads.h"
#include "runtime/topology.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

constexpr int kHelperThreads = 256;
constexpr int64_t kStagingAlignment = 16;
constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
// An aborted collective may send garbage, so the other processes must have
// heard of the failure before any is.
constexpr absl::Duration kTimeToSpreadNews = absl::Milliseconds(250);
constexpr std::string_view kIdKey = "nccl id";

struct Api final : Library {
  explicit Api(const std::string& directory)
      : Library(directory, {"libnccl.so.2"}) {}
  const char* Explain(int code) const override {
    return ncclGetErrorString.raw()(static_cast<ncclResult_t>(code));
  }

  TARRY_ENTRY_POINT(ncclCommInitAll);
  TARRY_ENTRY_POINT(ncclGetUniqueId);
  TARRY_ENTRY_POINT(ncclCommInitRank);
  TARRY_ENTRY_POINT(ncclCommGetAsyncError);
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
  return context.Launch(kernel,
                        {CeilDiv(integers[0], kHelperThreads), kHelperThreads},
                        {{from, to}}, integers);
}

// The bytes that one send of a collective carries, and where they land.
struct Parcel {
  int index;  // Of the part, or of the sender.
  int64_t count;
  int64_t offset;  // In the workspace, if they go through it.
};

// A device's second stream, on which all-reduces overlap with its other work.
struct SideStream {
  CUstream stream = nullptr;
  // Whether it has had work since the device's own stream last waited for all.
  bool is_ahead = false;
};

class Nccl final : public Collectives {
 public:
  Nccl(std::shared_ptr<const Api> api, std::vector<ncclComm_t> communicators,
       std::shared_ptr<Mesh> mesh)
      : api_(std::move(api)),
        communicators_(std::move(communicators)),
        sides_(communicators_.size()),
        mesh_(std::move(mesh)) {
    if (mesh_) watcher_ = StartThread("tarry nccl", [this] { Watch(); });
  }

  ~Nccl() override {
    closing_.Notify();
    if (watcher_.joinable()) watcher_.join();
    if (mesh_ && !mesh_->status().ok()) Abort();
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
      const auto send = [=, this, type = *type,
                         op = kOps[EffectiveCombiner(reduce)]](
                            Pointers pointers, CUstream stream) {
        return Group(parts, [&](const Parcel& part) {
          const Pointers ends = pointers.subspan(size_t{2} * part.index);
          return api_->ncclAllReduce(ends[0], ends[1], part.count, type, op,
                                     communicator, stream);
        });
      };
      if (reduce.overlapped_steps() > 0) return Aside(send, device, context);
      return InLine({[send, &context](Pointers pointers, std::byte*) {
                      return send(pointers, context.stream());
                    }},
                    device, context);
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
    return InLine({run, direct ? 0 : staged_bytes}, device, context);
  }

  absl::Status ShareFlag(std::byte* flag, int device,
                         Context& context) override {
    return Guarded([&] {
      return api_->ncclAllReduce(flag, flag, 1, ncclUint64, ncclMax,
                                 communicators_[device], context.stream());
    });
  }

 private:
  int64_t device_count() const {
    return std::ssize(communicators_) * (mesh_ ? mesh_->count() : 1);
  }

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
    std::shared_lock lock(in_use_);
    if (aborted_) {
      return absl::UnavailableError("NCCL was shut down by an earlier error");
    }
    absl::Status status = calls();
    lock.unlock();
    if (status.ok()) return status;
    if (mesh_) return BlameLink(*mesh_, status);
    Abort();
    return status;
  }

  void Abort() {
    if (aborted_.exchange(true)) return;
    // A call that takes longer than this is waiting for the abort.
    const std::unique_lock lock(in_use_, std::chrono::seconds(1));
    for (ncclComm_t communicator : communicators_) {
      api_->ncclCommAbort(communicator).IgnoreError();
    }
  }

  // A collective waits for a lost process until it is aborted.
  void Watch() {
    while (mesh_->status().ok()) {
      if (closing_.WaitForNotificationWithTimeout(kPollInterval)) return;
      for (ncclComm_t communicator : communicators_) {
        ncclResult_t error = ncclSuccess;
        api_->ncclCommGetAsyncError(communicator, &error).IgnoreError();
        if (error == ncclSuccess || error == ncclInProgress) continue;
        BlameLink(*mesh_, api_->Error("a collective", error)).IgnoreError();
      }
    }
    absl::SleepFor(kTimeToSpreadNews);
    Abort();
  }

  const std::shared_ptr<const Api> api_;
  const std::vector<ncclComm_t> communicators_;
  std::vector<SideStream> sides_;
  const std::shared_ptr<Mesh> mesh_;
  std::shared_timed_mutex in_use_;
  std::atomic<bool> aborted_ = false;
  absl::Notification closing_;
  std::thread watcher_;
};

absl::StatusOr<ncclUniqueId> AgreeOnId(const Api& api, Mesh& mesh) {
  ncclUniqueId id = {};
  if (mesh.index() == 0) {
    RETURN_IF_ERROR(api.ncclGetUniqueId(&id));
    mesh.Put(kIdKey, {id.internal, sizeof(id.internal)});
  }
  const std::shared_ptr<Reply> reply = mesh.Get(kIdKey);
  RETURN_IF_ERROR(reply->Await());
  reply->answer().copy(id.internal, sizeof(id.internal));
  return id;
}

// The contexts stay retained, since the communicators live in them.
absl::StatusOr<std::vector<ncclComm_t>> InitRanks(const Api& api,
                                                  const Driver& driver,
                                                  const ClientOptions& options,
                                                  const ncclUniqueId& id) {
  const int own = options.device_count;
  std::vector<ncclComm_t> communicators(own);
  RETURN_IF_ERROR(api.ncclGroupStart());
  for (int i = 0; i < own; ++i) {
    CUdevice device = 0;
    CUcontext context = nullptr;
    RETURN_IF_ERROR(driver.cuDeviceGet(&device, options.first_gpu + i));
    RETURN_IF_ERROR(driver.cuDevicePrimaryCtxRetain(&context, device));
    RETURN_IF_ERROR(driver.cuCtxSetCurrent(context));
    RETURN_IF_ERROR(api.ncclCommInitRank(&communicators[i],
                                         own * options.mesh->count(), id,
                                         own * options.mesh->index() + i));
  }
  RETURN_IF_ERROR(api.ncclGroupEnd());
  return communicators;
}

// NCCL waits for every rank, so that is left to a thread that can be abandoned.
absl::StatusOr<std::vector<ncclComm_t>> JoinRanks(
    const std::shared_ptr<const Api>& api,
    const std::shared_ptr<const Driver>& driver, const ClientOptions& options) {
  Mesh& mesh = *options.mesh;
  // The service, unlike NCCL, notices a process that leaves instead of coming.
  RETURN_IF_ERROR(Poll(mesh, "").status());
  ASSIGN_OR_RETURN(const ncclUniqueId id, AgreeOnId(*api, mesh));
  struct Attempt {
    absl::StatusOr<std::vector<ncclComm_t>> result;
    absl::Notification ended;
  };
  const auto attempt = std::make_shared<Attempt>();
  StartThread("tarry nccl", [=] {
    attempt->result = InitRanks(*api, *driver, options, id);
    attempt->ended.Notify();
  }).detach();
  while (!attempt->ended.WaitForNotificationWithTimeout(kPollInterval)) {
    RETURN_IF_ERROR(mesh.status());
  }
  return attempt->result;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Collectives>> OpenNccl(
    const ClientOptions& options, const std::shared_ptr<const Driver>& driver) {
  ASSIGN_OR_RETURN(auto api, Open<Api>(options.cuda_library_dir));
  std::vector<ncclComm_t> communicators(options.device_count);
  if (options.mesh) {
    ASSIGN_OR_RETURN(communicators, JoinRanks(api, driver, options));
  } else {
    std::vector<int> ordinals(options.device_count);
    std::iota(ordinals.begin(), ordinals.end(), options.first_gpu);
    RETURN_IF_ERROR(api->ncclCommInitAll(
        communicators.data(), options.device_count, ordinals.data()));
  }
  return std::make_shared<Nccl>(std::move(api), std::move(communicators),
                                options.mesh);
}

}  // namespace tarry::runtime::cuda
