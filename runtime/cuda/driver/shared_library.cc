#include "runtime/cuda/driver/shared_library.h"

#include <dlfcn.h>

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace tarry::runtime::cuda {
namespace {

constexpr int kTuring = 75;
constexpr int kFirstMajorWithoutVolta = 13;

int64_t Major(int64_t version) { return version / 1000; }
int64_t Minor(int64_t version) { return version % 1000 / 10; }

}  // namespace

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

// A driver runs the libraries of its own major version, and older ones.
absl::Status CheckCudaVersion(int64_t cuda_version, const Machine& machine) {
  if (Major(cuda_version) >= kFirstMajorWithoutVolta) {
    RETURN_IF_ERROR(RequireTuring(machine));
  }
  const int driver = machine.driver_version;
  if (Major(cuda_version) <= Major(driver)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "it is built for CUDA %d.%d, but the driver is for CUDA %d.%d; update "
      "the driver, or install PyTorch's build for CUDA %d",
      Major(cuda_version), Minor(cuda_version), Major(driver), Minor(driver),
      Major(driver)));
}

absl::Status RequireTuring(const Machine& machine) {
  if (machine.capability >= kTuring) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "it needs a GPU of sm_%d or later, and this one is sm_%d; install "
      "PyTorch's build for CUDA 12.6",
      kTuring, machine.capability));
}

}  // namespace tarry::runtime::cuda
