// The environment variables that steer compilation.

#ifndef TARRY_FRONTEND_COMPILE_SETTINGS_H_
#define TARRY_FRONTEND_COMPILE_SETTINGS_H_

#include <string>

#include "absl/status/statusor.h"
#include "runtime/format/executable.pb.h"

namespace tarry::frontend {

using Policy = proto::Options::Policy;

struct Settings {
  Policy optimize = {};
  // Whether a graph runs unfused while another thread optimises it.
  Policy background = {};
  Policy sharding = {};
  std::string cache_dir;
  std::string dump_dir;

  // An error names the variable at fault.
  static absl::StatusOr<Settings> FromEnvironment();
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_SETTINGS_H_
