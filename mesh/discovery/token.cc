#include "mesh/discovery/token.h"

#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "support/environment.h"
#include "support/status.h"

namespace tarry::mesh {
namespace {

namespace fs = std::filesystem;

constexpr size_t kRandomBytes = 32;

absl::Status FileError(const fs::path& path, std::string_view problem) {
  return absl::FailedPreconditionError(
      absl::StrCat("the mesh's token file ", path.string(), " ", problem,
                   "; mend that, or set TARRY_MESH_TOKEN"));
}

// Many hosts may do this at once. A link is atomic even on NFS, so one of them
// wins, and nobody sees half a file.
absl::Status Create(const fs::path& path) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  char bytes[kRandomBytes];
  std::string draft = path.string() + ".XXXXXX";
  const int file = mkstemp(draft.data());
  bool made = file >= 0 && getrandom(bytes, kRandomBytes, 0) == kRandomBytes;
  if (made) {
    const std::string text = absl::BytesToHexString({bytes, kRandomBytes});
    made = write(file, text.data(), text.size()) == std::ssize(text) &&
           fsync(file) == 0 &&
           (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  }
  const std::string cause = std::strerror(errno);
  if (file >= 0) {
    close(file);
    unlink(draft.c_str());
  }
  return made ? absl::OkStatus()
              : FileError(path, "cannot be created: " + cause);
}

}  // namespace

absl::StatusOr<std::string> FindToken() {
  std::string token = Variable("TARRY_MESH_TOKEN");
  if (!token.empty()) return token;
  const std::string home = Variable("HOME");
  if (home.empty()) {
    return absl::FailedPreconditionError(
        "the mesh needs a token: set TARRY_MESH_TOKEN, or HOME");
  }
  const fs::path path = fs::path(home) / ".config/tarry/mesh-token";
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0) {
    RETURN_IF_ERROR(Create(path));
    if (stat(path.c_str(), &file) != 0) return FileError(path, "is missing");
  }
  if (file.st_uid != geteuid() || (file.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return FileError(path, "is not private to you (chmod 600)");
  }
  std::ifstream(path) >> token;
  if (token.empty()) return FileError(path, "is empty");
  return token;
}

}  // namespace tarry::mesh
