// Whether some device is loading a program. On a GPU that can take seconds,
// since the driver compiles each new kernel's PTX.

#ifndef TARRY_RUNTIME_EXECUTE_LOADING_H_
#define TARRY_RUNTIME_EXECUTE_LOADING_H_

#include <atomic>

namespace tarry::runtime {

// Lives while one device loads one program.
class Loading {
 public:
  Loading() { ++count; }
  Loading(const Loading&) = delete;
  Loading& operator=(const Loading&) = delete;
  ~Loading() { --count; }

  static bool IsUnderWay() { return count > 0; }

 private:
  static inline std::atomic<int> count = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_LOADING_H_
