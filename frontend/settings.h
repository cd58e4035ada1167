// The environment variables that steer compilation.

#ifndef TARRY_FRONTEND_SETTINGS_H_
#define TARRY_FRONTEND_SETTINGS_H_

#include <string>

#include "absl/status/statusor.h"
#include "codegen/compiler.h"

namespace tarry::frontend {

struct Settings {
  Policy optimize = Policy::kAuto;
  Policy sharding = Policy::kAuto;
  std::string cache_dir;
  std::string dump_dir;

  // An error names the variable at fault.
  static absl::StatusOr<Settings> FromEnvironment();
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_SETTINGS_H_
