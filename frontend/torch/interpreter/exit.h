// Stops daemon threads that still use tarry when the interpreter exits.
//
// Python ends such a thread by unwinding its stack when it next asks for the
// interpreter's lock. Neither PyTorch's frames nor ours survive that, so the
// thread is put to sleep instead.

#ifndef TARRY_FRONTEND_TORCH_INTERPRETER_EXIT_H_
#define TARRY_FRONTEND_TORCH_INTERPRETER_EXIT_H_

namespace tarry::pytorch {

// Guards a call from C++ into Python. Exit waits for the calls in progress, and
// a call that starts during exit puts its thread to sleep.
class PythonCall {
 public:
  PythonCall();
  ~PythonCall();
};

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_INTERPRETER_EXIT_H_
