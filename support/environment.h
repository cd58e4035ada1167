// The environment variables that several layers read.

#ifndef TARRY_SUPPORT_ENVIRONMENT_H_
#define TARRY_SUPPORT_ENVIRONMENT_H_

#include <cstdlib>
#include <string>

namespace tarry {

// An empty variable counts as unset.
inline std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The default for TARRY_CACHE_DIR. Empty if there is no home directory.
inline std::string DefaultCacheDir() {
  if (const std::string base = Variable("XDG_CACHE_HOME"); !base.empty()) {
    return base + "/tarry";
  }
  const std::string home = Variable("HOME");
  return home.empty() ? home : home + "/.cache/tarry";
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_ENVIRONMENT_H_
