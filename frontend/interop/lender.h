// Lends the memory of storages to code outside tarry.
//
// Values are immutable, and a buffer may belong to a value that several
// storages and recorded calls share. So a borrower may write a buffer only if
// its value has no other user, and the storage then gets a new value in it:
//
//     y = x.clone()      x and y share a value
//     kernel(x)          x gets a copy, which the kernel writes
//     kernel(x)          in place

#ifndef TARRY_FRONTEND_INTEROP_LENDER_H_
#define TARRY_FRONTEND_INTEROP_LENDER_H_

#include <memory>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "frontend/api/memory_api.h"
#include "frontend/execute/executor.h"
#include "frontend/record/view.h"
#include "runtime/client/lending.h"

namespace tarry::frontend {

struct Loan {
  runtime::Buffer buffer;
  // For reading: keeps the buffer from being donated.
  Hold value;
  // For writing: the storage, and the type of its next value.
  std::shared_ptr<Storage> written;
  Type type;
  bool in_place = false;
  // For sharing: see `Home::sharers`.
  std::shared_ptr<void> share;
};

// Waits for `event`, and returns its status.
absl::Status Await(Session& session,
                   const std::shared_ptr<runtime::Event>& event);
absl::StatusOr<runtime::Buffer> Await(Session& session,
                                      const runtime::PendingBuffer& pending);

// The executor must have started, must be the sink, and must not be in lockstep
// with other processes.
class Lender {
 public:
  explicit Lender(Executor& executor) : executor_(executor) {}

  // As `tarry_borrow`, for a valid view. A refused loan has no buffer.
  absl::StatusOr<Loan> Lend(Session& session, const View& view,
                            tarry_access access);
  absl::Status End(Session& session, Loan& loan);

  // Whether any storage has a fixed address.
  bool has_homes() const { return !homes_.empty(); }
  // Must follow each call that has used `views`.
  absl::Status NoteUse(Session& session, std::span<const tarry_view> views);
  // Must follow each wait for all work.
  absl::Status RefreshAll(Session& session);
  // Must follow the resizing or release of a storage.
  void Forget(const Storage& storage) { homes_.erase(&storage); }

 private:
  // The buffer of a storage whose address is known outside tarry. Recorded
  // writes leave it alone, and `Refresh` copies their outcome into it.
  struct Home {
    // Whether more than the storage and this home refer to `resident`.
    bool HasOtherUsers() const;
    bool IsCurrent() const;

    std::shared_ptr<Storage> storage;
    runtime::Buffer buffer;
    Type type;
    Hold resident;  // The value that lies in `buffer`, if any does.
    std::weak_ptr<void> sharers;  // Alive as long as any loan is.
  };

  runtime::Client& client() const { return *executor_.devices().client; }
  Tape& tape() const { return executor_.recorder().tape; }

  absl::StatusOr<Loan> LendToRead(Session& session, const View& view);
  absl::StatusOr<Loan> LendToWrite(Session& session, const View& view,
                                   bool may_overwrite);
  absl::StatusOr<Loan> Share(Session& session, const View& view);

  // All the bytes of a storage that has content, once they have committed.
  absl::StatusOr<Hold> Compute(Session& session, const Storage& storage);
  absl::StatusOr<runtime::Buffer> CopyOf(Session& session, const Value& value);
  absl::Status CutAndDrain(Session& session);
  // Gives `storage` a value that lies in `buffer`, for good: no rollback will
  // bring the earlier one back.
  void Install(Storage& storage, const Type& type, runtime::Buffer buffer);
  void MoveIn(Home& home);

  // Makes the home hold the storage's value, and nothing else depend on it.
  absl::Status Refresh(Session& session, std::shared_ptr<Home> home);
  absl::Status RefreshIfShared(Session& session, const Storage& storage);

  Executor& executor_;
  absl::flat_hash_map<const Storage*, std::shared_ptr<Home>> homes_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_INTEROP_LENDER_H_
