// For functions that replace a library's own, to tell ThreadSanitizer what they
// order. It cannot see into a library that was built without it.

#ifndef TARRY_TOOLS_SANITIZERS_ORIGINAL_H_
#define TARRY_TOOLS_SANITIZERS_ORIGINAL_H_

#include <dlfcn.h>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __tsan_acquire(const void* address);
extern "C" void __tsan_release(const void* address);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tarry {

// The library's function with the name of the one that calls this.
template <typename Signature>
[[gnu::noinline]] Signature* Original() {
  Dl_info caller = {};
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Signature*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

}  // namespace tarry

#endif  // TARRY_TOOLS_SANITIZERS_ORIGINAL_H_
