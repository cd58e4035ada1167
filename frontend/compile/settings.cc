#include "frontend/compile/settings.h"

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "support/environment.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

absl::StatusOr<Policy> PolicyIn(const char* name) {
  const std::string value = Variable(name);
  if (value.empty() || value == "auto") return proto::Options::AUTO;
  if (value == "always") return proto::Options::ALWAYS;
  if (value == "never") return proto::Options::NEVER;
  return absl::InvalidArgumentError(absl::StrCat(
      name, " must be auto, always or never, but is '", value, "'"));
}

// The path is absolute, because the program may change directory later.
absl::StatusOr<std::string> DirectoryIn(const char* name) {
  std::string value = Variable(name);
  if (value.empty()) return value;
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(value, error);
  if (!error) std::filesystem::create_directories(path, error);
  if (!error) return path.string();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must name a directory, but '", value,
                   "' cannot be one: ", error.message()));
}

}  // namespace

absl::StatusOr<Settings> Settings::FromEnvironment() {
  Settings settings;
  ASSIGN_OR_RETURN(settings.optimize, PolicyIn("TARRY_OPTIMIZE"));
  ASSIGN_OR_RETURN(settings.background, PolicyIn("TARRY_BACKGROUND"));
  ASSIGN_OR_RETURN(settings.sharding, PolicyIn("TARRY_SHARDING"));
  ASSIGN_OR_RETURN(settings.dump_dir, DirectoryIn("TARRY_DUMP_DIR"));
  ASSIGN_OR_RETURN(settings.cache_dir, DirectoryIn("TARRY_CACHE_DIR"));
  if (settings.cache_dir.empty()) settings.cache_dir = DefaultCacheDir();
  return settings;
}

}  // namespace tarry::frontend
