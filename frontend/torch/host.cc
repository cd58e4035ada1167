// The interpreter as tarry's host: its lock, its signals and its source lines.
// Nothing here runs bytecode but signal handlers, so no Ctrl-C is swallowed.

#define Py_LIMITED_API 0x030A0000  // NOLINT(readability-identifier-naming)
#include <c10/macros/Export.h>
#include <python3.12/Python.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/api.h"

// Outside the limited API, but unchanged since Python 3.4.
extern "C" int PyGILState_Check();  // NOLINT(readability-identifier-naming)

namespace tarry::pytorch {
namespace {

using Object = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

Object Attribute(const Object& object, const char* name) {
  return {PyObject_GetAttrString(object.get(), name), Py_DecRef};
}

class InterpreterLock {
 public:
  ~InterpreterLock() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = PyGILState_Ensure();
};

struct Exception {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
};

// What a signal handler raised during this thread's wait.
thread_local Exception interruption;

std::atomic<bool> was_interrupted = false, stopped_waiting = false;

// Directories whose frames are not the user's.
auto& libraries = *new std::vector<std::string>;

void* BeginBlocking() {
  return PyGILState_Check() ? PyEval_SaveThread() : nullptr;
}

void EndBlocking(void* token) {
  if (token) PyEval_RestoreThread(static_cast<PyThreadState*>(token));
}

int Interrupted() {
  if (stopped_waiting) return 1;
  if (!Py_IsInitialized()) return 0;
  const InterpreterLock lock;
  if (PyErr_CheckSignals() == 0) return 0;
  PyErr_Fetch(&interruption.type, &interruption.value, &interruption.traceback);
  was_interrupted = true;
  return 1;
}

void SourceLine(char* text, int64_t capacity) {
  text[0] = '\0';
  if (!Py_IsInitialized()) return;
  const InterpreterLock lock;
  Object frame(Py_XNewRef(reinterpret_cast<PyObject*>(PyEval_GetFrame())),
               Py_DecRef);
  for (; frame && frame.get() != Py_None; frame = Attribute(frame, "f_back")) {
    const Object name = Attribute(Attribute(frame, "f_code"), "co_filename");
    const char* file = PyUnicode_AsUTF8AndSize(name.get(), nullptr);
    if (file == nullptr) return PyErr_Clear();
    if (std::ranges::none_of(libraries, [&](const std::string& directory) {
          return std::string_view(file).starts_with(directory);
        })) {
      std::snprintf(
          text, capacity, "%s:%d", file,
          PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frame.get())));
      return;
    }
  }
}

}  // namespace

// The package calls these through ctypes.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

C10_EXPORT void tarry_torch_set_host(const char* const* directories,
                                     int count) {
  libraries.assign(directories, directories + count);
  static constexpr tarry_host kHost = {BeginBlocking, EndBlocking, Interrupted,
                                       SourceLine};
  tarry_set_host(&kHost);
}

C10_EXPORT void tarry_torch_source_line(char* text, int capacity) {
  SourceLine(text, capacity);
}

C10_EXPORT void tarry_torch_raise_interruption() {
  const auto [type, value, traceback] = std::exchange(interruption, {});
  PyErr_Restore(type, value, traceback);
}

// Whoever has pressed Ctrl-C does not want exit to wait for the work either.
C10_EXPORT void tarry_torch_shut_down(int interrupted) {
  stopped_waiting = interrupted != 0 || was_interrupted;
  tarry_shutdown();
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tarry::pytorch
