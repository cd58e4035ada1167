#include "runtime/cuda/compatibility.h"

#include "absl/strings/str_format.h"

namespace tarry::runtime::cuda {
namespace {

constexpr int kTuring = 75;
constexpr int kFirstMajorWithoutVolta = 13;

int64_t Major(int64_t version) { return version / 1000; }
int64_t Minor(int64_t version) { return version % 1000 / 10; }

}  // namespace

// A driver runs the libraries of its own major version, and older ones.
absl::Status CheckCudaVersion(int64_t cuda_version, const Hardware& hardware) {
  if (Major(cuda_version) >= kFirstMajorWithoutVolta) {
    if (absl::Status old = RequireTuring(hardware); !old.ok()) return old;
  }
  const int driver = hardware.driver_version;
  if (Major(cuda_version) <= Major(driver)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "it is built for CUDA %d.%d, but the driver is for CUDA %d.%d; update "
      "the driver, or install PyTorch's build for CUDA %d",
      Major(cuda_version), Minor(cuda_version), Major(driver), Minor(driver),
      Major(driver)));
}

absl::Status RequireTuring(const Hardware& hardware) {
  if (hardware.capability >= kTuring) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "it needs a GPU of sm_%d or later, and this one is sm_%d; install "
      "PyTorch's build for CUDA 12.6",
      kTuring, hardware.capability));
}

}  // namespace tarry::runtime::cuda
