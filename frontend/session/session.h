// The frontend's global lock, and the hooks of the embedding program.

#ifndef TARRY_FRONTEND_SESSION_SESSION_H_
#define TARRY_FRONTEND_SESSION_SESSION_H_

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "frontend/api/api.h"
#include "frontend/diagnostics/progress.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

class Profile;

// Holds the lock for one call of the API. A hook that may need an interpreter's
// lock is called without ours, so other threads may change anything meanwhile.
class Session {
 public:
  Session();
  // An interpreter that is exiting may unwind the thread from `end_blocking`.
  ~Session() noexcept(false);

  void SetHost(const tarry_host& host);
  void SetProgressDisplay(Progress::Display display);

  // An error in all other sessions after `Close`, and in a child forked once
  // the devices had started.
  absl::Status status() const;
  void NoteDevicesStarted();
  bool devices_started() const;
  void Close();
  // Whether no other thread has released the lock in the middle of a call.
  bool is_alone() const;

  // For a thread of tarry's own: no hook is called, and `source_line` stands
  // for the user's.
  void DoWithoutHost(std::string source_line);

  // Null unless a profile is being taken.
  std::shared_ptr<Profile>& profile() { return *current_profile; }

  // Lets the host's other threads run until the session ends.
  void AllowBlocking();

  // Says what the caller is kept waiting for, in case that takes long. An empty
  // `what` says that this is over.
  void ShowProgress(std::string what);

  // These two release the lock for a while.
  absl::Status Wait(std::shared_ptr<runtime::Event> event);
  // The user's current line, from `hook` or else from the host's hook.
  std::string SourceLine(void (*hook)(char*, int64_t) = nullptr);

 private:
  static inline absl::NoDestructor<std::shared_ptr<Profile>> current_profile;

  std::unique_lock<std::mutex> lock_;
  bool blocking_ = false;
  bool has_closed_ = false;
  std::optional<std::string> own_line_;
  void (*end_blocking_)(void*) = nullptr;
  void* token_ = nullptr;
  std::unique_ptr<Progress> progress_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_SESSION_SESSION_H_
