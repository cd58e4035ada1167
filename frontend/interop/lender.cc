#include "frontend/interop/lender.h"

#include <optional>
#include <utility>
#include <vector>

#include "frontend/record/movement.h"
#include "support/recompute.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

bool IsSplit(const Value& value) {
  return !value.array->sharding().value_or(Sharding()).replicated();
}

// All of a storage as one row, of `dtype` if that fits.
Type FlatType(const Storage& storage, DType dtype) {
  if (dtype == proto::BOOL || storage.bytes % BytesOf(dtype) != 0) {
    dtype = proto::U8;
  }
  return {dtype, {storage.bytes / BytesOf(dtype)}};
}

// The type of a storage's value once it has been written through `view`. Only
// a view of booleans is sure to leave booleans.
Type TypeAfterWrite(const View& view) {
  const Storage& storage = view.storage;
  if (storage.content && BytesOf(storage.content->type) == storage.bytes &&
      (storage.content->type.dtype != proto::BOOL ||
       view.dtype == proto::BOOL)) {
    return storage.content->type;
  }
  return view.IsContiguous() && BytesOf(view.type()) == storage.bytes
             ? view.type()
             : FlatType(storage, view.dtype);
}

// The device has no room for a loan. A failed execution says more than that.
absl::StatusOr<runtime::Buffer> NullIfFull(
    absl::StatusOr<runtime::Buffer> buffer) {
  return absl::IsResourceExhausted(buffer.status()) ? runtime::Buffer()
                                                    : std::move(buffer);
}

}  // namespace

absl::Status Await(Session& session,
                   const std::shared_ptr<runtime::Event>& event) {
  RETURN_IF_ERROR(session.Wait(event));
  return event->status();
}

absl::StatusOr<runtime::Buffer> Await(Session& session,
                                      const runtime::PendingBuffer& pending) {
  RETURN_IF_ERROR(Await(session, pending.event));
  return std::move(*pending.buffer);
}

absl::StatusOr<Loan> Lender::Lend(Session& session, const View& view,
                                  tarry_access access) {
  RETURN_IF_ERROR(executor_.recovery().TakeMissedError());
  switch (access) {
    case TARRY_READ:
      return LendToRead(session, view);
    case TARRY_WRITE:
      return LendToWrite(session, view, /*may_overwrite=*/true);
    case TARRY_WRITE_UNDOABLY:
      return LendToWrite(session, view, /*may_overwrite=*/false);
    case TARRY_SHARE:
      return Share(session, view);
  }
  return absl::InvalidArgumentError("a loan has an unknown kind of access");
}

absl::StatusOr<Loan> Lender::LendToRead(Session& session, const View& view) {
  const Storage& storage = view.storage;
  const bool is_small_part = 2 * BytesOf(view.type()) < storage.bytes;
  Loan loan;
  if (!storage.content) {
    if (is_small_part) return loan;
    ASSIGN_OR_RETURN(
        loan.buffer,
        NullIfFull(Await(session, runtime::NewBuffer(client(), storage.bytes,
                                                     /*zeroed=*/true))));
    return loan;
  }
  // Cutting first keeps a large value as an expression, which stays valid even
  // if there is no memory for it.
  if (tape().expands() && storage.content->pending() &&
      IsKeepable(storage.content->type)) {
    RETURN_IF_ERROR(executor_.recorder().Cut(session, CutReason::kRead));
  }
  if (is_small_part && storage.content->kept_as) return loan;
  ASSIGN_OR_RETURN(loan.value, Compute(session, storage));

  const Value& value = *loan.value.get();
  const bool on_host = client().first_device().uses_host_memory();
  if (on_host && !value.array->sharding()) {
    loan.buffer = value.array->upload();
  } else if (!IsSplit(value)) {
    ASSIGN_OR_RETURN(
        loan.buffer,
        NullIfFull(Await(session, runtime::BufferOf(client(), value.array))));
  } else if (!on_host) {
    ASSIGN_OR_RETURN(loan.buffer, NullIfFull(CopyOf(session, value)));
  } else if (!is_small_part) {
    ASSIGN_OR_RETURN(const HostBytes whole, executor_.Download(session, value));
    loan.buffer = std::const_pointer_cast<std::byte>(whole);
  }
  return loan;
}

absl::StatusOr<Loan> Lender::LendToWrite(Session& session, const View& view,
                                         bool may_overwrite) {
  Storage& storage = view.storage;
  Loan loan = {.written = storage.self, .type = TypeAfterWrite(view)};
  if (!storage.content) {
    ASSIGN_OR_RETURN(
        loan.buffer,
        NullIfFull(Await(session, runtime::NewBuffer(client(), storage.bytes,
                                                     /*zeroed=*/true))));
    return loan;
  }
  ASSIGN_OR_RETURN(const Hold value, Compute(session, storage));
  RETURN_IF_ERROR(executor_.Drain(session));
  // The rollback for a fault that is yet to be reported needs the old value.
  const auto is_free = [&] {
    const Recovery& recovery = executor_.recovery();
    return may_overwrite && value.get() == storage.content.get() &&
           value.get().use_count() == 2 && !IsSplit(*value.get()) &&
           !recovery.is_rolling_back() && !recovery.UnreportedFault();
  };
  if (is_free()) {
    ASSIGN_OR_RETURN(
        loan.buffer,
        NullIfFull(Await(session, runtime::BufferOf(client(), value->array))));
  }
  // Another thread may have taken the value during that wait.
  loan.in_place = loan.buffer && is_free();
  if (!loan.in_place) {
    ASSIGN_OR_RETURN(loan.buffer, NullIfFull(CopyOf(session, *value.get())));
  }
  return loan;
}

absl::Status Lender::End(Session& session, Loan& loan) {
  loan.value = {};
  const std::shared_ptr<Storage> storage = std::move(loan.written);
  if (!storage || !storage->self || storage->bytes < BytesOf(loan.type)) {
    return absl::OkStatus();
  }
  if (loan.in_place) {
    Install(*storage, loan.type, loan.buffer);
  } else {
    auto value = std::make_shared<Value>(loan.type);
    value->array = client().Wrap(loan.type, loan.buffer);
    tape().Advance();
    tape().Assign(*storage, std::move(value));
  }
  return RefreshIfShared(session, *storage);
}

absl::StatusOr<Loan> Lender::Share(Session& session, const View& view) {
  const Storage& storage = view.storage;
  if (!homes_.contains(&storage)) {
    // Recorded calls that read the value would force a copy of it.
    if (storage.content && storage.content.get().use_count() > 1) {
      RETURN_IF_ERROR(CutAndDrain(session));
    }
    ASSIGN_OR_RETURN(Loan first,
                     LendToWrite(session, view, /*may_overwrite=*/true));
    if (!first.buffer) {
      return absl::ResourceExhaustedError(
          "out of memory for a tensor that is to have a fixed address");
    }
    // Another thread may have been faster.
    if (std::shared_ptr<Home>& home = homes_[&storage]; !home) {
      home = std::make_shared<Home>(storage.self, first.buffer, first.type);
      MoveIn(*home);
    }
  }
  const std::shared_ptr<Home> home = homes_.at(&storage);
  RETURN_IF_ERROR(Refresh(session, home));
  Loan loan = {.buffer = home->buffer, .share = home->sharers.lock()};
  if (!loan.share) home->sharers = loan.share = std::make_shared<bool>();
  return loan;
}

absl::StatusOr<Hold> Lender::Compute(Session& session, const Storage& storage) {
  const Recovery& recovery = executor_.recovery();
  while (storage.content) {
    const int64_t invalidations = recovery.invalidations();
    ValuePtr whole = storage.content.get();
    if (BytesOf(whole->type) != storage.bytes) {
      const Type flat = FlatType(storage, whole->type.dtype);
      whole = Reinterpret(tape(), std::move(whole), flat.dtype, flat.sizes[0]);
    }
    Hold value(tape().Rematerialize(whole));
    value->must_exist = true;
    if (value->pending()) {
      RETURN_IF_ERROR(executor_.LaunchDependencies(session, *value.get()));
    }
    if (value->pending() || recovery.is_rolling_back()) {
      RETURN_IF_ERROR(executor_.recorder().Cut(session, CutReason::kRead));
    }
    RETURN_IF_ERROR(executor_.Await(session, value->launch));
    if (!value->fault && recovery.invalidations() == invalidations)
      return value;
    RETURN_IF_ERROR(executor_.Drain(session));
    if (value->fault) return executor_.Report(session, value->fault);
  }
  return absl::FailedPreconditionError(
      "a storage was emptied while it was being borrowed");
}

absl::StatusOr<runtime::Buffer> Lender::CopyOf(Session& session,
                                               const Value& value) {
  ASSIGN_OR_RETURN(
      runtime::Buffer copy,
      Await(session, runtime::NewBuffer(client(), BytesOf(value.type),
                                        /*zeroed=*/false)));
  RETURN_IF_ERROR(
      Await(session, runtime::CopyInto(client(), value.array, copy)));
  return copy;
}

absl::Status Lender::CutAndDrain(Session& session) {
  RETURN_IF_ERROR(executor_.recorder().Cut(session, CutReason::kRead));
  RETURN_IF_ERROR(executor_.Drain(session));
  return executor_.ReportOwnRollback(session);
}

void Lender::Install(Storage& storage, const Type& type,
                     runtime::Buffer buffer) {
  auto value = std::make_shared<Value>(type);
  value->array = client().Wrap(type, std::move(buffer));
  if (storage.content) {
    storage.content = Hold(std::move(value));
  } else {
    tape().Advance();
    tape().Assign(storage, std::move(value));
  }
}

// --- Storages with a fixed address. ---

bool Lender::Home::IsCurrent() const {
  return resident && resident.get() == storage->content.get();
}

bool Lender::Home::HasOtherUsers() const {
  return resident.get().use_count() > (IsCurrent() ? 2 : 1);
}

void Lender::MoveIn(Home& home) {
  if (!home.storage->self) return;
  Install(*home.storage, home.type, home.buffer);
  home.resident = Hold(home.storage->content.get());
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it outlives the waits.
absl::Status Lender::Refresh(Session& session, std::shared_ptr<Home> home) {
  const Storage& storage = *home->storage;
  // If only launched work reads the value, the open tape can stay whole.
  if (home->IsCurrent() && home->HasOtherUsers()) {
    RETURN_IF_ERROR(executor_.Drain(session));
  }
  if (!home->IsCurrent() || home->HasOtherUsers()) {
    RETURN_IF_ERROR(CutAndDrain(session));
  }
  // It is a copy of the tensor that moves out, since the address must stay.
  if (home->HasOtherUsers()) {
    const ValuePtr shared = home->resident.get();
    ASSIGN_OR_RETURN(runtime::Buffer copy, CopyOf(session, *shared));
    shared->array = client().Wrap(shared->type, std::move(copy));
    if (home->IsCurrent()) MoveIn(*home);
  }
  while (!home->IsCurrent()) {
    const auto known = homes_.find(&storage);
    if (known == homes_.end() || known->second != home) return absl::OkStatus();
    home->resident = {};
    const ValuePtr content = storage.content.get();
    ASSIGN_OR_RETURN(const Hold value, Compute(session, storage));
    // Another thread may write or resize the storage during each wait.
    if (BytesOf(value->type) != BytesOf(home->type)) continue;
    RETURN_IF_ERROR(Await(
        session, runtime::CopyInto(client(), value->array, home->buffer)));
    if (value->type.dtype != proto::BOOL) home->type = value->type;
    if (storage.content.get() == content) MoveIn(*home);
  }
  // A new value has no stale replicas on the other devices.
  MoveIn(*home);
  return absl::OkStatus();
}

absl::Status Lender::RefreshIfShared(Session& session, const Storage& storage) {
  const auto found = homes_.find(&storage);
  return found == homes_.end() || found->second->sharers.expired()
             ? absl::OkStatus()
             : Refresh(session, found->second);
}

absl::Status Lender::NoteUse(Session& session,
                             std::span<const tarry_view> views) {
  for (const tarry_view& view : views) {
    RETURN_IF_ERROR(RefreshIfShared(session, View(view).storage));
  }
  return absl::OkStatus();
}

absl::Status Lender::RefreshAll(Session& session) {
  std::vector<std::shared_ptr<Home>> homes;
  homes.reserve(homes_.size());
  for (const auto& [storage, home] : homes_) homes.push_back(home);
  for (const std::shared_ptr<Home>& home : homes) {
    // A failed tensor raises when it is read, and not at every wait.
    const Hold& content = home->storage->content;
    if (content && !content->fault) RETURN_IF_ERROR(Refresh(session, home));
  }
  return absl::OkStatus();
}

}  // namespace tarry::frontend
