#include "runtime/device/warning.h"

#include <cstdio>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"

namespace tarry::runtime {

void WarnOnce(std::string_view what, std::string_view cause) {
  static absl::NoDestructor<absl::Mutex> mutex;
  static absl::NoDestructor<absl::flat_hash_set<std::string>> said;
  absl::MutexLock lock(*mutex);
  if (!said->emplace(what).second) return;
  absl::FPrintF(stderr, "tarry: %s: %s\n", what, cause);
}

}  // namespace tarry::runtime
