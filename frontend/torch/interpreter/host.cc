// The interpreter as tarry's host: its lock, its signals and its source lines.
// Nothing here runs bytecode but signal handlers, so no Ctrl-C is swallowed.

#include "frontend/torch/interpreter/host.h"

#include <c10/macros/Export.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/api/api.h"
#include "frontend/torch/interpreter/cpython.h"

namespace tarry::pytorch {
namespace {

using Object = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

Object Attribute(const Object& object, PyObject* name) {
  return {PyObject_GetAttr(object.get(), name), Py_DecRef};
}

class InterpreterLock {
 public:
  ~InterpreterLock() { PyGILState_Release(state_); }

 private:
  int state_ = PyGILState_Ensure();
};

struct Exception {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
};

// What a signal handler raised during this thread's wait.
thread_local Exception interruption;

std::atomic<bool> was_interrupted = false, stopped_waiting = false;

// A directory whose frames are not the user's.
struct Library {
  std::string directory;
  bool shown;  // Whether its innermost frame is worth naming all the same.
};

// A file belongs to the first of these directories that contains it.
auto& libraries = *new std::vector<Library>;

thread_local std::string falling_back;
thread_local std::chrono::steady_clock::time_point fallback_scope_end;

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

// Such as "train.py:7", or "train.py:7, in gpytorch/kernels/kernel.py:340".
std::string UserSourceLine() {
  const InterpreterLock lock;
  static PyObject* const back = PyUnicode_InternFromString("f_back");
  static PyObject* const code = PyUnicode_InternFromString("f_code");
  static PyObject* const filename = PyUnicode_InternFromString("co_filename");
  std::string inner;
  Object frame(PyEval_GetFrame(), Py_DecRef);
  Py_IncRef(frame.get());
  for (; frame && frame.get() != &_Py_NoneStruct;
       frame = Attribute(frame, back)) {
    const Object name = Attribute(Attribute(frame, code), filename);
    const char* utf8 = PyUnicode_AsUTF8AndSize(name.get(), nullptr);
    if (utf8 == nullptr) break;
    const std::string_view file = utf8;
    const auto line_in = [&](std::string_view path) {
      return std::string(path) + ":" +
             std::to_string(PyFrame_GetLineNumber(frame.get()));
    };
    const auto library = std::ranges::find_if(libraries, [&](const Library& l) {
      return file.starts_with(l.directory);
    });
    if (library == libraries.end()) {
      return inner.empty() ? line_in(file) : line_in(file) + ", in " + inner;
    }
    if (library->shown && inner.empty()) {
      inner = line_in(file.substr(library->directory.size()));
    }
  }
  PyErr_Clear();
  return inner;
}

}  // namespace

void SourceLine(char* text, int64_t capacity) {
  std::string line = Py_IsInitialized() ? UserSourceLine() : "";
  if (!falling_back.empty()) {
    line += ", where " + falling_back + " falls back";
  }
  std::snprintf(text, capacity, "%s", line.c_str());
}

FallbackScope::FallbackScope(std::string op) { falling_back = std::move(op); }

FallbackScope::~FallbackScope() {
  falling_back.clear();
  fallback_scope_end = std::chrono::steady_clock::now();
}

double FallbackScope::SecondsSinceEnd() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() -
                                       fallback_scope_end)
      .count();
}

// The package calls these through ctypes.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

C10_EXPORT void tarry_torch_add_library(const char* directory, int shown) {
  libraries.push_back({directory, shown != 0});
}

C10_EXPORT void tarry_torch_set_host() {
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

// After Ctrl-C, exit does not wait for launched work.
C10_EXPORT void tarry_torch_shut_down(int interrupted) {
  stopped_waiting = interrupted != 0 || was_interrupted;
  tarry_shutdown();
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tarry::pytorch
