#include "frontend/api/device_api.h"

#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "frontend/library/process.h"
#include "frontend/record/view.h"
#include "runtime/client/options.h"
#include "runtime/device/host_memory.h"
#include "runtime/device/interop.h"
#include "runtime/device/timing.h"
#include "support/status.h"

namespace frontend = ::tarry::frontend;
namespace runtime = ::tarry::runtime;
using ::tarry::frontend::Executor;
using ::tarry::frontend::Process;
using ::tarry::frontend::Session;
using ::tarry::frontend::ThisProcess;
using ::tarry::frontend::WithProcess;

// NOLINTNEXTLINE(readability-identifier-naming): this is a name of C.
struct tarry_timestamp {
  // Each device writes the time when it gets here, so the last one's stays.
  std::shared_ptr<std::atomic<int64_t>> nanoseconds =
      std::make_shared<std::atomic<int64_t>>(runtime::NowNanoseconds());
  std::shared_ptr<runtime::Event> reached;  // Null if the devices were idle.
};

namespace {

// Queues the download of `view` ahead of the recorded work, and launches that
// work. Returns false if the view has to be read in the ordinary way.
absl::StatusOr<bool> ReadAheadOfSync(Process& process, Session& session,
                                     const tarry_view& source, void* data) {
  RETURN_IF_ERROR(CheckView(source, frontend::Access::kRead));
  const frontend::View view(source);
  const frontend::Hold value(view.storage.content.get());
  Executor& executor = process.executor;
  const frontend::Recovery& recovery = executor.recovery();
  if (!executor.started() || process.Refusal() != nullptr ||
      process.membership.mesh() != nullptr || recovery.is_rolling_back() ||
      !value || !value->array || value->fault || value->bytes_read ||
      value->type != view.type() || !view.IsContiguous() || view.empty()) {
    return false;
  }
  const int64_t invalidations = recovery.invalidations();
  const runtime::Client::Download download =
      executor.devices().client->StartDownload(value->array);
  RETURN_IF_ERROR(process.engine.Sync(session, /*wait=*/false));
  RETURN_IF_ERROR(session.Wait(download.event));
  RETURN_IF_ERROR(executor.Await(session, value->launch));
  if (recovery.invalidations() != invalidations ||
      !download.event->status().ok()) {
    return false;
  }
  std::memcpy(data, download.data.get(), frontend::BytesOf(value->type));
  RETURN_IF_ERROR(process.NoteUse(session, {&source, 1}));
  return true;
}

}  // namespace

tarry_status* tarry_read_and_sync(const tarry_view* view, void* data) {
  bool has_read = false;
  tarry_status* status = WithProcess([&](Process& process,
                                         Session& session) -> absl::Status {
    ASSIGN_OR_RETURN(has_read, ReadAheadOfSync(process, session, *view, data));
    return absl::OkStatus();
  });
  if (status != nullptr || has_read) return status;
  status = tarry_read(view, data);
  return status != nullptr ? status : tarry_sync(0);
}

int32_t tarry_devices_started() {
  const Session session;
  return ThisProcess().executor.started() ? 1 : 0;
}

tarry_status* tarry_get_hardware(tarry_hardware* hardware) {
  return WithProcess([&](Process& process, Session&) -> absl::Status {
    if (process.executor.started()) {
      const runtime::Client& client = *process.executor.devices().client;
      *hardware = {client.first_device().interop().gpu().value_or(-1),
                   client.target().hardware().memory_bytes()};
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const auto options, runtime::OptionsFromEnvironment());
    if (options.kind == tarry::proto::Hardware::CUDA) {
      *hardware = {options.first_gpu, options.memory_limit.value_or(0)};
    } else {
      const int64_t total = runtime::MemoryProbe().Read().total_bytes;
      *hardware = {-1,
                   options.memory_limit.value_or(total / options.device_count)};
    }
    return absl::OkStatus();
  });
}

tarry_status* tarry_limit_memory(int64_t bytes) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    if (bytes < 0) return absl::InvalidArgumentError("a size is negative");
    RETURN_IF_ERROR(process.executor.Start(session));
    const auto limited = process.executor.devices().client->Visit(
        nullptr, [bytes](runtime::Device& device, const runtime::Shard*) {
          device.allocator().SetLimit(bytes);
          return absl::OkStatus();
        });
    RETURN_IF_ERROR(session.Wait(limited));
    return limited->status();
  });
}

tarry_status* tarry_get_planned_peak_bytes(int64_t* bytes) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    *bytes = 0;
    if (!process.executor.started()) return absl::OkStatus();
    RETURN_IF_ERROR(process.executor.Drain(session));
    *bytes = process.executor.devices().client->counters().planned_peak_bytes;
    return absl::OkStatus();
  });
}

tarry_status* tarry_get_hoisting_metrics(tarry_hoisting_metrics* metrics) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    *metrics = {};
    if (!process.executor.started()) return absl::OkStatus();
    RETURN_IF_ERROR(process.executor.Drain(session));
    const runtime::Counters counters =
        process.executor.devices().client->counters();
    *metrics = {counters.derivations, counters.derived_bytes};
    return absl::OkStatus();
  });
}

tarry_status* tarry_note_timing() {
  return WithProcess([](Process& process, Session&) {
    process.executor.NoteTiming();
    return absl::OkStatus();
  });
}

tarry_status* tarry_timestamp_create(tarry_timestamp** timestamp) {
  *timestamp = nullptr;
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    Executor& executor = process.executor;
    executor.NoteTiming();
    ASSIGN_OR_RETURN(const bool is_idle,
                     process.engine.Query(session, process.engine.Position()));
    *timestamp = new tarry_timestamp;
    if (!executor.started()) return absl::OkStatus();
    runtime::Client& client = *executor.devices().client;
    std::shared_ptr<runtime::Event>& latest = process.timestamps_reached;
    // A GPU may still be running the kernels of those who borrowed its memory.
    if (is_idle && !client.first_device().interop().gpu() &&
        (!latest || latest->Wait(absl::ZeroDuration()))) {
      return absl::OkStatus();
    }
    (*timestamp)->reached = latest = client.Visit(
        nullptr, [time = (*timestamp)->nanoseconds](runtime::Device& device,
                                                    const runtime::Shard*) {
          device.Finish(/*read_fault=*/false, [time](auto&&...) {
            *time = runtime::NowNanoseconds();
          });
          return absl::OkStatus();
        });
    return absl::OkStatus();
  });
}

tarry_status* tarry_timestamp_read(const tarry_timestamp* timestamp,
                                   int64_t* nanoseconds) {
  return WithProcess([&](Process&, Session& session) -> absl::Status {
    if (timestamp->reached) RETURN_IF_ERROR(session.Wait(timestamp->reached));
    *nanoseconds = *timestamp->nanoseconds;
    return absl::OkStatus();
  });
}

void tarry_timestamp_release(tarry_timestamp* timestamp) { delete timestamp; }
