// The client of this process's own devices. Its methods are defined by topic,
// in local_client.cc, transfers.cc, executions.cc, padding.cc and memory.cc.

#ifndef TARRY_RUNTIME_CLIENT_LOCAL_LOCAL_CLIENT_H_
#define TARRY_RUNTIME_CLIENT_LOCAL_LOCAL_CLIENT_H_

#include <climits>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/client/client.h"
#include "runtime/client/early_launch.h"
#include "runtime/client/local/derived_cache.h"
#include "runtime/client/local/execution_log.h"
#include "runtime/client/local/ledger.h"
#include "runtime/client/local/sharded_array.h"
#include "runtime/device/allocator.h"
#include "runtime/device/device.h"
#include "runtime/device/thread_pool.h"
#include "runtime/execute/quorum.h"
#include "runtime/execute/worker.h"
#include "runtime/format/executable.h"
#include "support/lru_cache.h"

namespace tarry::runtime {

class LocalClient final : public Client, EarlyLaunch {
 public:
  LocalClient(proto::Target target,
              std::vector<std::unique_ptr<Device>> devices,
              const ClientOptions& options);
  ~LocalClient() override;

  // Measures the speeds, and applies the memory limit.
  absl::Status Configure();

  const proto::Target& target() const override { return target_; }
  std::vector<std::string> device_names() const override;
  EarlyLaunch* early_launch() override;
  Device& first_device() const override { return workers_[0]->device(); }
  Allocator& host_allocator() const override { return *host_; }
  std::shared_ptr<Event> Visit(const std::shared_ptr<Array>& array,
                               const Visitor& visitor) override;
  Counters counters() const override;
  void ResetCounters() override;
  void ResetPeak() override;

  // --- transfers.cc ---

  absl::StatusOr<std::shared_ptr<Array>> Upload(const ArrayType& type,
                                                const void* data) override;
  absl::StatusOr<std::shared_ptr<Array>> UploadPart(const ArrayType& type,
                                                    int64_t dim,
                                                    const void* data) override;
  absl::StatusOr<std::shared_ptr<Array>> Duplicate(
      const Array& upload) override;
  absl::StatusOr<std::shared_ptr<Array>> UploadInPlace(const ArrayType& type,
                                                       Buffer host) override;
  std::shared_ptr<Array> Stage(const ArrayType& type, Buffer host) override;
  std::shared_ptr<Array> Wrap(const ArrayType& type, Buffer buffer) override;
  Download StartDownload(std::shared_ptr<Array> array,
                         uint64_t fingerprint) override;

  // --- executions.cc ---

  absl::StatusOr<std::shared_ptr<LoadedExecutable>> Load(
      proto::Executable executable) override;
  absl::StatusOr<Execution> Execute(
      std::shared_ptr<LoadedExecutable> loaded,
      std::vector<std::shared_ptr<Array>> arguments,
      std::vector<uint64_t> scalars, const ExecuteOptions& options) override;
  void Recover() override;

  // --- memory.cc ---

  Memory memory() const override;
  absl::Status MeasureFreeMemory() override;
  absl::Status Reshard(const std::shared_ptr<Array>& array,
                       const Sharding& sharding) override;
  void DropDerivedTensors() override { derived_->Clear(); }

 private:
  using Arrays = std::span<const std::shared_ptr<Array>>;

  // Uploads whose sharding is provisional until `event`, an execution in a
  // mesh, succeeds.
  struct PendingShardings {
    std::shared_ptr<Event> event;
    std::vector<std::weak_ptr<Array>> uploads;

    void Apply(void (ShardedArray::*method)()) const {
      for (const std::weak_ptr<Array>& upload : uploads) {
        if (const auto array = upload.lock()) (Sharded(array).*method)();
      }
    }
  };

  // The head start, as far as it has been queued.
  struct Begun {
    ExecutionInputs inputs;
    std::vector<std::shared_ptr<Array>> results;
    int step = 0;
  };

  int device_count() const { return options_.device_count; }
  DeviceMesh device_mesh() const { return MeshOf(target_); }
  Mesh* mesh() const { return options_.mesh.get(); }

  bool shares_memory() const {
    return mesh() == nullptr && workers_[0]->device().uses_host_memory();
  }

  // How many devices must report on new work. Work for the first device alone
  // must not complete before earlier work on the other devices.
  int Involved(bool first_device_only) const;
  void NoteQueued(const std::shared_ptr<Event>& event, int involved);
  void AwaitIdle() const;
  // `Place` also counts the array's memory.
  void LayOut(ShardedArray& array, Sharding sharding,
              bool first_device_only) const;
  void Place(ShardedArray& array, Sharding sharding,
             bool first_device_only = false) const;

  // --- transfers.cc ---

  // An upload may yet be split, so each device reserves only an equal share.
  absl::StatusOr<Reservations> ReserveFor(const ArrayType& type) const;
  absl::StatusOr<Buffer> CopyOf(const ArrayType& type, const void* data);
  Download DownloadFromMesh(const ShardedArray& source, uint64_t fingerprint,
                            const Buffer& whole);

  // --- executions.cc ---

  absl::StatusOr<Arrays> Advance(ExecutionInputs inputs, int step) override;
  std::shared_ptr<Event> Abandon() override;
  bool shares_cores() const override { return shares_memory(); }
  std::optional<Download> PreviewOf(const Array& result) const override;
  // Whether a head start on a CPU would hold its results beside others that are
  // usually freed first, such as the last step's gradients.
  bool WouldRaisePeak(const LoadedExecutable& loaded);
  // Takes the head start, if it agrees with `inputs`.
  std::optional<Begun> Resume(const ExecutionInputs& inputs);
  // For the previews after step `begin`, up to step `end`.
  std::vector<PreviewRequest> RequestPreviews(const Stages* stages,
                                              Arrays results, int begin,
                                              int end);
  absl::Status PlaceArguments(const LoadedExecutable& loaded, Arrays arguments,
                              std::span<const uint64_t> scalars,
                              PendingShardings& pending, bool all = true) const;
  void ConfirmShardings();
  // Their memory is not counted yet, since that of a head start gives way.
  std::vector<std::shared_ptr<Array>> NewResults(
      const LoadedExecutable& loaded,
      std::span<const ArrayType> types = {}) const;
  void ChargeResults(const LoadedExecutable& loaded, Arrays arguments,
                     const std::vector<bool>& preserved, Arrays results) const;

  // --- padding.cc ---

  // Gives each argument its parameter's padding. Only with `may_pad` can that
  // be more than none.
  absl::Status RepadArguments(const LoadedExecutable& loaded, bool may_pad,
                              std::span<std::shared_ptr<Array>> arguments);
  // A copy of an upload or a replicated array. The device makes the latter when
  // it is first needed, so a lack of memory fails that work and loses nothing.
  absl::StatusOr<std::shared_ptr<ShardedArray>> Repadded(
      const ShardedArray& array, const ArrayType::Sizes& padded_sizes);
  void Unpad(ShardedArray& array);
  absl::Status CheckResultTypes(const LoadedExecutable& loaded,
                                std::span<const ArrayType> types) const;

  // --- memory.cc ---

  // Each device copies its shard of `parts` out of a replicated array.
  absl::Status ExtractShards(const ShardedArray& whole, ShardedArray& parts);
  // As `DerivedCache::Find`. Drops other derived tensors if the execution,
  // whose results are counted already, needs their memory.
  DerivedCache::Tensors FindDerived(LoadedExecutable& loaded, int runners,
                                    Arrays arguments,
                                    std::span<const uint64_t> scalars,
                                    int step = INT_MAX);

  const ClientOptions options_;
  proto::Target target_;
  const std::shared_ptr<Allocator> host_;  // For uploads and downloads.
  ThreadPool copiers_;
  // On the first device, which no other has more of an array than.
  Ledger placed_, waiting_uploads_;
  const std::shared_ptr<DerivedCache> derived_ =
      std::make_shared<DerivedCache>();
  // What a GPU could give in all, when that was last measured.
  std::optional<int64_t> available_bytes_;
  int64_t generation_ = 0;
  std::shared_ptr<Event> last_event_;
  std::shared_ptr<Event> last_of_all_;  // The last that involved every device.
  ExecutionLog log_;
  std::deque<PendingShardings> pending_;
  std::optional<Begun> begun_;
  // On a CPU, what the arrays took when each staged executable last began.
  LruCache<const LoadedExecutable*, int64_t> bytes_at_start_{64};
  Quorum quorum_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_LOCAL_LOCAL_CLIENT_H_
