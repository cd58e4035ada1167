// The little of CPython that the shim calls. It is declared here so that the
// shim can be built on a host without Python's headers, and serves any Python
// from 3.10 on. All but `PyGILState_Check` and the weak ones belong to the
// stable ABI.

#ifndef TARRY_FRONTEND_TORCH_INTERPRETER_CPYTHON_H_
#define TARRY_FRONTEND_TORCH_INTERPRETER_CPYTHON_H_

#include <sys/types.h>

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier)
#pragma GCC visibility push(default)
extern "C" {

using PyObject = struct _object;
struct PyThreadState;

extern PyObject _Py_NoneStruct;

int Py_IsInitialized();
void Py_IncRef(PyObject* object);
void Py_DecRef(PyObject* object);
PyObject* PyObject_GetAttr(PyObject* object, PyObject* name);
PyObject* PyUnicode_InternFromString(const char* text);
const char* PyUnicode_AsUTF8AndSize(PyObject* text, ssize_t* size);

int PyGILState_Check();
int PyGILState_Ensure();
void PyGILState_Release(int state);
PyThreadState* PyEval_SaveThread();
void PyEval_RestoreThread(PyThreadState* thread);

PyThreadState* PyGILState_GetThisThreadState();
// These are null before Python 3.11.
[[gnu::weak]] void PyThreadState_EnterTracing(PyThreadState* thread);
[[gnu::weak]] void PyThreadState_LeaveTracing(PyThreadState* thread);

PyObject* PyEval_GetFrame();
int PyFrame_GetLineNumber(PyObject* frame);

int PyErr_CheckSignals();
void PyErr_Clear();
void PyErr_Fetch(PyObject** type, PyObject** value, PyObject** traceback);
void PyErr_Restore(PyObject* type, PyObject* value, PyObject* traceback);
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

#endif  // TARRY_FRONTEND_TORCH_INTERPRETER_CPYTHON_H_
