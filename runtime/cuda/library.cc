#include "runtime/cuda/library.h"

#include <dlfcn.h>

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace tarry::runtime::cuda {

Library::Library(const std::string& directory,
                 const std::vector<std::string>& files) {
  for (const bool only_if_loaded : {true, false}) {
    for (const std::string& file : files) {
      path_ = file;
      if (!directory.empty()) {
        std::error_code ignored;
        path_ = std::filesystem::absolute(
            std::filesystem::path(directory) / file, ignored);
      }
      handle_ = dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL |
                                          (only_if_loaded ? RTLD_NOLOAD : 0));
      if (handle_ != nullptr) {
        status_ = absl::OkStatus();
        return;
      }
      if (!only_if_loaded) status_.Update(absl::NotFoundError(dlerror()));
    }
  }
}

void* Library::Find(const char* symbol) {
  if (handle_ == nullptr) return nullptr;
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) {
    status_.Update(absl::NotFoundError(absl::StrCat(path_, " lacks ", symbol)));
  }
  return address;
}

absl::Status Library::Error(const char* function, int code) const {
  const char* name = Explain(code);
  const std::string message = absl::StrCat(
      function, " failed: ", name != nullptr ? name : "error", " (", code, ")");
  return IsUnsupported(code) ? Refusal(message) : absl::InternalError(message);
}

}  // namespace tarry::runtime::cuda
