// cuBLASLt, cuDNN and NCCL, without their headers.

#ifndef TARRY_RUNTIME_CUDA_LIBRARIES_H_
#define TARRY_RUNTIME_CUDA_LIBRARIES_H_

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "runtime/client.h"
#include "runtime/cuda/compatibility.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/tuner.h"
#include "runtime/device.h"
#include "runtime/executable.pb.h"

namespace tarry::runtime::cuda {

// The addresses of a 1 and a 0 in the type in which a library scales `dtype`.
struct Scales {
  const void* one;
  const void* zero;
};

inline Scales ScalesFor(proto::DType dtype) {
  static constexpr float kFloats[] = {1, 0};
  static constexpr double kDoubles[] = {1, 0};
  if (dtype == proto::F64) return {&kDoubles[0], &kDoubles[1]};
  return {&kFloats[0], &kFloats[1]};
}

// For a library's function that returns its version.
template <typename Function>
std::string TuningKey(const Function& version, const std::string& call) {
  return absl::StrCat(", library ", version.raw()(), ": ", call);
}

// One device's use of cuBLASLt or cuDNN. It makes its handle when first asked.
template <typename Call>
class Planner {
 public:
  virtual ~Planner() = default;
  // Both this and the routine may give a `Refusal`.
  virtual absl::StatusOr<Routine> Prepare(const Call& call) = 0;
};

// An error says why the library is missing, or cannot run on `hardware`.
absl::StatusOr<std::unique_ptr<Planner<proto::Matmul>>> OpenCublasLt(
    const std::string& library_dir, const Hardware& hardware, Context& context,
    Tuner& tuner);

absl::StatusOr<std::unique_ptr<Planner<proto::Convolution>>> OpenCudnn(
    const std::string& library_dir, const Hardware& hardware, Context& context,
    Tuner& tuner);

// Shared by all the devices; each calls it from its own thread.
class Collectives {
 public:
  virtual ~Collectives() = default;
  virtual absl::StatusOr<Routine> Prepare(const proto::AllReduce& reduce,
                                          int device, Context& context) = 0;
  virtual absl::StatusOr<Routine> Prepare(const proto::AllGather& gather,
                                          int device, Context& context) = 0;
  // Makes a 64-bit word non-zero everywhere if it is so anywhere.
  virtual absl::Status ShareFlag(std::byte* flag, int device,
                                 Context& context) = 0;
};

absl::StatusOr<std::shared_ptr<Collectives>> OpenNccl(
    const ClientOptions& options, const std::shared_ptr<const Driver>& driver);

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_LIBRARIES_H_
