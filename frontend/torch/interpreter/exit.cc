#include "frontend/torch/interpreter/exit.h"

#include <c10/macros/Export.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <thread>

#include "frontend/torch/interpreter/cpython.h"

namespace tarry::pytorch {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kPollInterval = std::chrono::milliseconds(5);
// How long exit waits for a thread, and how long a thread sleeps during exit.
// The sleep is bounded because a later exit handler may join the thread, which
// then wakes and gets an error.
constexpr auto kExitTimeout = std::chrono::seconds(5);

std::atomic<bool> exiting = false;
std::atomic<Clock::time_point> wake_time = Clock::time_point::max();
std::atomic<int> threads_in_python = 0;
std::terminate_handler earlier_handler = nullptr;

thread_local bool is_exiting_thread = false;
thread_local int python_calls = 0;

template <typename Condition>
void SleepWhile(Condition condition) {
  PyThreadState* thread = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  while (condition()) std::this_thread::sleep_for(kPollInterval);
  if (thread != nullptr) PyEval_RestoreThread(thread);
}

[[noreturn]] void SleepForever() {
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

void SleepIfExiting() {
  if (!exiting || is_exiting_thread || python_calls > 0) return;
  // From here on, Python cannot say who holds its lock.
  if (!Py_IsInitialized()) SleepForever();
  SleepWhile(
      [] { return Clock::now() < wake_time.load() || !Py_IsInitialized(); });
}

// When Python unwinds a daemon thread, a destructor that takes the
// interpreter's lock ends in `std::terminate`. Such a thread sleeps here
// instead of aborting.
[[noreturn]] void OnTerminate() {
  if (!is_exiting_thread && !Py_IsInitialized()) SleepForever();
  earlier_handler();
  std::abort();
}

}  // namespace

PythonCall::PythonCall() {
  SleepIfExiting();
  if (python_calls++ == 0) ++threads_in_python;
}

PythonCall::~PythonCall() {
  if (--python_calls == 0) --threads_in_python;
}

// The package calls these through ctypes.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

// These two surround the shutdown of the devices.
C10_EXPORT void tarry_torch_begin_exit() {
  is_exiting_thread = true;
  if (exiting.exchange(true)) return;
  earlier_handler = std::set_terminate(OnTerminate);
}

C10_EXPORT void tarry_torch_end_exit() {
  const Clock::time_point deadline = Clock::now() + kExitTimeout;
  SleepWhile([&] { return threads_in_python > 0 && Clock::now() < deadline; });
  wake_time = Clock::now() + kExitTimeout;
}

C10_EXPORT void tarry_torch_give_way_to_exit() { SleepIfExiting(); }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tarry::pytorch
