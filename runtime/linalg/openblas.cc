#include "runtime/linalg/openblas.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "absl/base/config.h"
#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "support/status.h"

namespace tarry::runtime::linalg {
namespace {

// Binds OpenBLAS's calls to itself, though the process may hold another BLAS.
// The sanitizers do not allow that.
#if defined(ABSL_HAVE_ADDRESS_SANITIZER) || defined(ABSL_HAVE_THREAD_SANITIZER)
constexpr int kBinding = 0;
#else
constexpr int kBinding = RTLD_DEEPBIND;
#endif

struct File {
  const char* name;
  const char* symbol_suffix;
};
// The copy that tools/vendor.py bundles, and then the library as it is built.
constexpr File kFiles[] = {{"libopenblas-tarry.so.0", ".tarry"},
                           {"libopenblas.so.0", ""}};

struct Library {
  void* handle;
  const char* symbol_suffix;
};

std::atomic<int> users = 0;
std::atomic<bool> is_exiting = false;
pid_t opener = 0;

void AwaitUsers() {
  is_exiting = true;
  // A forked child inherits the count, but not the threads.
  while (users > 0 && getpid() == opener) absl::SleepFor(absl::Milliseconds(1));
}

absl::StatusOr<Library> Open() {
  // As it loads, OpenBLAS starts a thread for each further core that the
  // calling thread may run on.
  cpu_set_t allowed, one = {};
  const bool narrows = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  CPU_SET(sched_getcpu(), &one);
  if (narrows) sched_setaffinity(0, sizeof(one), &one);
  const absl::Cleanup widen = [&] {
    if (narrows) sched_setaffinity(0, sizeof(allowed), &allowed);
  };
  for (const auto& [name, symbol_suffix] : kFiles) {
    if (void* handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL | kBinding)) {
      opener = getpid();
      std::atexit(AwaitUsers);
      return Library{handle, symbol_suffix};
    }
  }
  return absl::FailedPreconditionError(
      absl::StrCat("cannot open OpenBLAS: ", dlerror()));
}

absl::StatusOr<void*> Find(const std::string& symbol) {
  static const absl::NoDestructor kLibrary(Open());
  ASSIGN_OR_RETURN(const Library library, *kLibrary);
  if (void* found =
          dlsym(library.handle, (symbol + library.symbol_suffix).c_str()))
    return found;
  return absl::FailedPreconditionError(absl::StrCat("OpenBLAS lacks ", symbol));
}

template <typename T>
absl::StatusOr<OpenBlas<T>> FindAll() {
  const char* const letter = std::is_same_v<T, float> ? "s" : "d";
  OpenBlas<T> functions;
#define TARRY_FIND(name, prefix, suffix)                                  \
  {                                                                       \
    ASSIGN_OR_RETURN(void* found,                                         \
                     Find(absl::StrCat(#prefix, letter, #name #suffix))); \
    functions.name = reinterpret_cast<decltype(functions.name)>(found);   \
  }
  TARRY_OPENBLAS_FUNCTIONS(TARRY_FIND)
#undef TARRY_FIND
  return functions;
}

}  // namespace

template <typename T>
const absl::StatusOr<OpenBlas<T>>& OpenBlas<T>::Get() {
  static const absl::NoDestructor kFunctions(FindAll<T>());
  return *kFunctions;
}

template struct OpenBlas<float>;
template struct OpenBlas<double>;

absl::Status UseOpenBlas(absl::FunctionRef<absl::Status()> body) {
  ++users;
  const absl::Cleanup leave = [] { --users; };
  return is_exiting ? absl::CancelledError("the process is exiting") : body();
}

}  // namespace tarry::runtime::linalg
