#include "frontend/interop/placer.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "frontend/execute/failure_predictor.h"
#include "frontend/record/movement.h"
#include "frontend/record/placement.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

// Replaced values may hold this share of a device's memory.
constexpr int64_t kReplacedShare = 16;

// Below this share of all devices' memory, there is room for a second copy.
constexpr int64_t kOverwrittenShare = 4;
// A smaller tensor is no weight, but may be an optimizer's statistic.
constexpr int64_t kWeightShare = 4096;

bool IsPlaced(const Value& value) {
  return value.array && value.array->sharding();
}

// An upload that replaces a replicated value is left to the compiler, which may
// then keep it on one device.
void Inherit(Value& value, const Value& old, const Sharding& sharding) {
  if (value.is_hinted || (sharding.replicated() && !old.is_hinted)) return;
  value.placement = sharding;
  value.is_hinted = old.is_hinted;
}

}  // namespace

absl::Status Placer::Overwrite(Session& session,
                               std::span<const tarry_view> views,
                               absl::FunctionRef<absl::Status()> write) {
  absl::InlinedVector<std::pair<Storage*, ValuePtr>, 1> replaced;
  for (const tarry_view& view : views) {
    auto* storage = reinterpret_cast<Storage*>(view.storage);
    if (storage != nullptr && storage->content)
      replaced.emplace_back(storage, storage->content.get());
  }
  RETURN_IF_ERROR(write());
  if (replaced.empty() || !is_running()) return absl::OkStatus();
  int64_t bytes = 0;
  for (const auto& [storage, old] : replaced) {
    const ValuePtr& now = storage->content.get();
    if (!now || now == old || !now->array) continue;
    if (old->tape != tape().id()) bytes += BytesOf(old->type);
    if (mesh().size() > 1) RETURN_IF_ERROR(Follow(session, *storage, *old));
  }
  replaced.clear();
  return NoteReplaced(session, bytes);
}

absl::StatusOr<std::optional<Sharding>> Placer::SettledSharding(
    Session& session, const Value& value) {
  // An execution on which the processes turn out to disagree is planned again.
  if (mesh().sizes[kHostAxis] > 1 && IsPlaced(value) &&
      value.sharding() != value.placement) {
    RETURN_IF_ERROR(
        executor_.Await(session, value.launch > 0 ? value.launch : INT64_MAX));
  }
  if (IsPlaced(value) || !value.placement) return value.sharding();
  return Within(mesh(), *value.placement);
}

absl::Status Placer::Follow(Session& session, Storage& storage,
                            const Value& old) {
  const ValuePtr value = storage.content.get();
  if (value->type != old.type) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto wanted, SettledSharding(session, old));
  if (!wanted) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto found, SettledSharding(session, *value));
  // Another thread may have written the storage during those waits.
  if (storage.content.get() != value) return absl::OkStatus();
  if (!found || found == wanted) {
    Inherit(*value, old, *wanted);
    return absl::OkStatus();
  }
  tape().Advance();
  ValuePtr moved = Copy(tape(), value);
  moved->placement = wanted;
  moved->is_hinted = old.is_hinted;
  tape().Assign(storage, std::move(moved));
  return absl::OkStatus();
}

absl::Status Placer::NoteReplaced(Session& session, int64_t bytes) {
  if (std::exchange(replaced_in_, tape().id()) != tape().id())
    replaced_bytes_ = 0;
  replaced_bytes_ += bytes;
  if (replaced_bytes_ <=
      client().target().hardware().memory_bytes() / kReplacedShare) {
    return absl::OkStatus();
  }
  replaced_bytes_ = 0;
  return executor_.CutAndReport(session, CutReason::kUploads);
}

absl::Status Placer::BeforeLayer(Session& session,
                                 std::span<const tarry_view> inputs) {
  const std::vector<frontend::Overwrite>& overwrites = tape().overwrites();
  if (overwrites.empty() || !is_running()) return absl::OkStatus();
  if (overwritten_.tape != tape().id()) overwritten_ = {.tape = tape().id()};
  for (; overwritten_.count < overwrites.size(); ++overwritten_.count)
    overwritten_.bytes += BytesOf(overwrites[overwritten_.count].before->type);
  const int64_t memory = client().target().hardware().memory_bytes();
  const int64_t bytes_per_device = overwritten_.bytes / mesh().size();
  if (bytes_per_device <= memory / kOverwrittenShare) return absl::OkStatus();
  const auto is_new_weight = [&](const tarry_view& view) {
    const auto* storage = reinterpret_cast<const Storage*>(view.storage);
    return storage != nullptr && storage->overwritten_in == tape().id() &&
           storage->content && storage->content->tape == tape().id() &&
           storage->bytes >= memory / kWeightShare;
  };
  if (std::ranges::none_of(inputs, is_new_weight)) return absl::OkStatus();
  // The coordinator may decline the cut, and is not asked again at once.
  overwritten_.bytes = 0;
  return executor_.CutAndReport(session, CutReason::kUploads);
}

absl::Status Placer::PlaceLike(Session& session, const Storage& storage,
                               const Storage& model) {
  const ValuePtr value = storage.content.get(), old = model.content.get();
  if (!value || !old || value == old || value->type.sizes != old->type.sizes ||
      !is_running() || mesh().size() == 1) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const auto wanted, SettledSharding(session, *old));
  if (!wanted) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto found, SettledSharding(session, *value));
  if (!found) Inherit(*value, *old, *wanted);
  return absl::OkStatus();
}

absl::StatusOr<bool> Placer::Stage(Session& session, const tarry_view& target,
                                   const void* data) {
  RETURN_IF_ERROR(CheckView(target, Access::kWrite));
  const View view(target);
  // An upload also normalises booleans.
  if (view.empty() || view.dtype == proto::BOOL ||
      executor_.recorder().sink != &executor_) {
    return false;
  }
  RETURN_IF_ERROR(executor_.Start(session));
  auto value = std::make_shared<Value>(view.type());
  const int64_t bytes = BytesOf(value->type);
  ASSIGN_OR_RETURN(runtime::Buffer host,
                   client().host_allocator().Allocate(bytes));
  std::memcpy(host.get(), data, bytes);
  value->array = client().Stage(value->type, std::move(host));
  value->extremes = ExtremesOf(value->type, data);
  RETURN_IF_ERROR(
      executor_.NoteUpload(session, target, value, data, std::nullopt));
  last_staged_ = value;
  tape().Advance();
  Write(tape(), view, std::move(value));
  return true;
}

absl::Status Placer::Retype(Session& session, const tarry_view& target) {
  RETURN_IF_ERROR(CheckView(target, Access::kRead));
  const View view(target);
  Storage& storage = view.storage;
  const ValuePtr raw = last_staged_.lock();
  // A CPU device may overwrite the memory, so it must have no other user.
  if (!raw || raw != storage.content.get() || raw.use_count() > 2 ||
      IsPlaced(*raw) || !is_running() || view.dtype == proto::BOOL ||
      view.type() == raw->type || BytesOf(view.type()) != BytesOf(raw->type) ||
      !view.IsDense()) {
    return absl::OkStatus();
  }
  const runtime::Buffer& host = raw->array->upload();
  auto value = std::make_shared<Value>(Type{view.dtype, PhysicalSizes(view)});
  value->array = client().Stage(value->type, host);
  value->extremes = ExtremesOf(value->type, host.get());
  RETURN_IF_ERROR(
      executor_.NoteUpload(session, target, value, host.get(), std::nullopt));
  storage.content = Hold(std::move(value));
  return absl::OkStatus();
}

}  // namespace tarry::frontend
