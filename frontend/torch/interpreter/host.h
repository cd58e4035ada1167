// The user's current line of Python, for error messages and reports.

#ifndef TARRY_FRONTEND_TORCH_INTERPRETER_HOST_H_
#define TARRY_FRONTEND_TORCH_INTERPRETER_HOST_H_

#include <cstdint>
#include <string>

namespace tarry::pytorch {

// Writes this thread's source line to `text`. It is a callback of `tarry_host`.
void SourceLine(char* text, int64_t capacity);

// While it lives, this thread's source line also says that `op` falls back.
class FallbackScope {
 public:
  explicit FallbackScope(std::string op);
  FallbackScope(const FallbackScope&) = delete;
  FallbackScope& operator=(const FallbackScope&) = delete;
  ~FallbackScope();

  // Since this thread's latest scope ended, and so the op had its arguments.
  static double SecondsSinceEnd();
};

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_INTERPRETER_HOST_H_
