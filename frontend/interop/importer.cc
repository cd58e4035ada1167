#include "frontend/interop/importer.h"

#include <algorithm>
#include <utility>

#include "frontend/execute/failure_predictor.h"
#include "frontend/interop/lender.h"
#include "runtime/client/lending.h"
#include "runtime/device/interop.h"
#include "runtime/format/executable.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

// What kernels and libraries may assume of a buffer.
constexpr uintptr_t kHostAlignment = 64;
constexpr uintptr_t kGpuAlignment = 256;

// To NumPy and C any byte but 0 is true; kernels count on 1.
bool HasOddBooleans(const Type& type, const std::byte* host) {
  return type.dtype == proto::BOOL &&
         std::any_of(host, host + BytesOf(type),
                     [](std::byte byte) { return byte > std::byte{1}; });
}

}  // namespace

absl::StatusOr<ValuePtr> Importer::Import(
    Session& session, const View& view, const std::byte* host,
    absl::FunctionRef<
        absl::StatusOr<std::shared_ptr<runtime::Array>>(const Type&)>
        make) {
  Recorder& recorder = executor_.recorder();
  const Type type = view.type();
  if (host != nullptr && HasOddBooleans(type, host)) return nullptr;
  if (recorder.cut_policy.CutBeforeUpload(type, recorder.tape)) {
    RETURN_IF_ERROR(executor_.CutAndReport(session, CutReason::kUploads));
  }
  if (executor_.coordinator().IsShortOfMemory(BytesOf(type))) {
    RETURN_IF_ERROR(executor_.Drain(session));
  }
  auto array = make(type);
  if (absl::IsResourceExhausted(array.status())) return nullptr;
  auto value = std::make_shared<Value>(type);
  ASSIGN_OR_RETURN(value->array, std::move(array));
  if (host != nullptr) value->extremes = ExtremesOf(type, host);
  recorder.cut_policy.NoteUpload(type, recorder.tape.size());
  recorder.tape.Advance();
  Write(recorder.tape, view, value);
  return value;
}

absl::StatusOr<bool> Importer::Adopt(Session& session, const View& view,
                                     const runtime::Buffer& memory) {
  runtime::Device& device = client().first_device();
  const bool on_host = device.uses_host_memory();
  const auto address = reinterpret_cast<uintptr_t>(memory.get());
  if (address % (on_host ? kHostAlignment : kGpuAlignment) != 0) return false;
  const auto make =
      [&](const Type& type) -> absl::StatusOr<std::shared_ptr<runtime::Array>> {
    if (on_host) return client().UploadInPlace(type, memory);
    ASSIGN_OR_RETURN(runtime::Buffer counted,
                     device.allocator().Adopt(device.interop().Adopt(memory),
                                              BytesOf(type)));
    return client().Wrap(type, std::move(counted));
  };
  ASSIGN_OR_RETURN(
      const ValuePtr value,
      Import(session, view, on_host ? memory.get() : nullptr, make));
  return value != nullptr;
}

absl::StatusOr<bool> Importer::WritePinned(Session& session, const View& view,
                                           runtime::Buffer memory) {
  runtime::Interop& interop = client().first_device().interop();
  if (interop.pinned_memory() == nullptr) return false;
  memory = interop.MarkPinned(std::move(memory));
  ASSIGN_OR_RETURN(const ValuePtr value,
                   Import(session, view, memory.get(), [&](const Type& type) {
                     return client().UploadInPlace(type, memory);
                   }));
  if (value == nullptr) return false;
  std::erase_if(batches_, [](const Batch& batch) {
    return batch.value.expired() || batch.memory.expired();
  });
  Tape& tape = executor_.recorder().tape;
  batches_.push_back({value, memory, tape.Advance(), tape.id()});
  return true;
}

absl::Status Importer::ReleaseBatches(Session& session, int64_t position,
                                      int64_t started_tape) {
  // A copy, since other threads may add batches during a wait.
  for (const Batch& batch : std::vector(batches_)) {
    const ValuePtr value = batch.value.lock();
    if (!value || batch.memory.expired() || batch.position > position) continue;
    const bool is_busy = executor_.AnyJob([](Job&) { return true; });
    if (value->array->sharding()) {
      if (is_busy && batch.tape <= started_tape) continue;
    } else if (is_busy || MeshOf(client().target()).size() > 1) {
      // A copy on the host neither waits for the device nor decides the split.
      ASSIGN_OR_RETURN(value->array, client().Duplicate(*value->array));
      continue;
    }
    RETURN_IF_ERROR(
        Await(session, runtime::BufferOf(client(), value->array)).status());
  }
  std::erase_if(batches_, [](const Batch& batch) {
    return batch.value.expired() || batch.memory.expired();
  });
  return absl::OkStatus();
}

}  // namespace tarry::frontend
