#include "frontend/session/session.h"

#include <pthread.h>

#include <utility>

#include "absl/time/time.h"
#include "frontend/diagnostics/profile.h"
#include "runtime/execute/loading.h"

namespace tarry::frontend {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(10);

constinit struct {
  std::mutex mutex;
  tarry_host host = {};
  Progress::Display progress_display;
  bool started = false;
  int sessions = 0;
  const char* closed_because = nullptr;
} process;

// The lock is not taken before a fork, since a driver may fork while it is
// held.
void AfterForkInChild() {
  const bool consistent = process.mutex.try_lock();
  std::construct_at(&process.mutex);
  if (process.started || !consistent) {
    process.closed_because =
        "tarry's devices cannot be used in a forked process; start it with "
        "the 'spawn' method instead";
  }
}

[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, AfterForkInChild);

}  // namespace

Session::Session() : lock_(process.mutex) { ++process.sessions; }

Session::~Session() noexcept(false) {
  // An interpreter that is exiting may have unwound the thread from a hook.
  if (!lock_.owns_lock()) return;
  --process.sessions;
  lock_.unlock();
  progress_.reset();
  if (end_blocking_ != nullptr) end_blocking_(token_);
}

void Session::SetHost(const tarry_host& host) { process.host = host; }

void Session::SetProgressDisplay(Progress::Display display) {
  process.progress_display = display;
}

absl::Status Session::status() const {
  if (process.closed_because == nullptr || has_closed_) return absl::OkStatus();
  return absl::UnavailableError(process.closed_because);
}

void Session::NoteDevicesStarted() { process.started = true; }

bool Session::devices_started() const { return process.started; }

void Session::Close() {
  process.closed_because = "tarry has shut down";
  has_closed_ = true;
}

bool Session::is_alone() const { return process.sessions == 1; }

void Session::DoWithoutHost(std::string source_line) {
  own_line_ = std::move(source_line);
  blocking_ = true;
}

void Session::AllowBlocking() {
  if (blocking_ || process.host.begin_blocking == nullptr) return;
  blocking_ = true;
  token_ = process.host.begin_blocking();
  end_blocking_ = process.host.end_blocking;
}

void Session::ShowProgress(std::string what) {
  // Nobody waits for a thread of tarry's own.
  if (!progress_ && !own_line_ && !what.empty() &&
      process.progress_display.show != nullptr) {
    AllowBlocking();
    progress_ = std::make_unique<Progress>(process.progress_display);
  }
  if (progress_) progress_->Set(std::move(what));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it outlives the lock.
absl::Status Session::Wait(std::shared_ptr<runtime::Event> event) {
  if (event->Wait(absl::ZeroDuration())) return absl::OkStatus();
  AllowBlocking();
  const auto is_interrupted = own_line_ ? nullptr : process.host.interrupted;
  bool interrupted = false;
  const int64_t begin = runtime::NowNanoseconds();
  const Profile::Range range(profile().get(), "tarry::wait");
  bool is_loading = false;
  lock_.unlock();
  while (!interrupted && !event->Wait(kPollInterval)) {
    interrupted = is_interrupted != nullptr && is_interrupted() != 0;
    if (is_loading == runtime::Loading::IsUnderWay()) continue;
    is_loading = !is_loading;
    const std::scoped_lock lock(process.mutex);
    ShowProgress(is_loading ? "compiling new kernels for the device" : "");
  }
  lock_.lock();
  ShowProgress("");
  if (profile()) profile()->NoteWait(begin);
  return interrupted ? absl::CancelledError("interrupted") : status();
}

std::string Session::SourceLine(void (*hook)(char*, int64_t)) {
  if (own_line_) return *own_line_;
  const auto source_line = hook != nullptr ? hook : process.host.source_line;
  if (source_line == nullptr) return {};
  char text[512] = {};
  lock_.unlock();
  source_line(text, sizeof(text) - 1);
  lock_.lock();
  return text;
}

}  // namespace tarry::frontend
