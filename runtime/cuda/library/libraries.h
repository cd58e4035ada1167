// One GPU's libraries, without their headers, and the registry of its
// routines.

#ifndef TARRY_RUNTIME_CUDA_LIBRARY_LIBRARIES_H_
#define TARRY_RUNTIME_CUDA_LIBRARY_LIBRARIES_H_

#include <memory>
#include <string>
#include <typeindex>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/driver/switches.h"
#include "runtime/cuda/driver/tuner.h"
#include "runtime/device/contractions.h"
#include "runtime/device/thunk.h"
#include "runtime/format/executable.pb.h"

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

// A key that uniquely identifies a library call. `version` is the library's
// function that returns its version.
std::string TuningKey(const auto& version, const Tuner::LibraryCall& call,
                      const auto&... parameters) {
  std::string key = absl::StrCat(", library ", version.raw()(), ": ");
  for (const proto::Operand* operand : call.operands)
    key += operand->SerializeAsString();
  (absl::StrAppend(&key, " ", parameters), ...);
  return key;
}

// Turns calls into thunks of cuBLASLt or cuDNN, for one device. It creates the
// library's handle in the first `Prepare`.
template <typename Call>
class Planner {
 public:
  virtual ~Planner() = default;
  // Either this or the thunk returns a `Refusal` if the library does not
  // support the call.
  virtual absl::StatusOr<Thunk> Prepare(const Call& call) = 0;
};

// Runs a matmul or a convolution even if its library refuses it.
// `Call` is Matmul or Convolution.
template <typename Call>
absl::StatusOr<Thunk> PrepareWithFallback(Planner<Call>& library,
                                          const Call& call, Context& context);

// An error says why the library is missing, or cannot run on `machine`.
absl::StatusOr<std::unique_ptr<Planner<Matmul>>> OpenCublasLt(
    const std::string& library_dir, const Machine& machine, Context& context,
    Tuner& tuner);

// What a routine can use. A planner is null if its library is missing.
struct Libraries {
  std::shared_ptr<Context> context;
  std::string directory;  // Where libraries are opened from, unless empty.
  Machine machine;
  int64_t memory_bytes;
  Switches switches;
  std::unique_ptr<Tuner> tuner;
  std::unique_ptr<Planner<Matmul>> matmuls;
  std::unique_ptr<Planner<Convolution>> convolutions;
  absl::flat_hash_map<std::type_index, std::shared_ptr<void>> opened;

  // This device's one `T`, such as the handles of a library that few programs
  // need. The first call makes it with `T::Open(*this)`.
  template <typename T>
  absl::StatusOr<std::shared_ptr<T>> Get() {
    if (const auto found = opened.find(typeid(T)); found != opened.end())
      return std::static_pointer_cast<T>(found->second);
    ASSIGN_OR_RETURN(std::shared_ptr<T> made, T::Open(*this));
    opened.emplace(typeid(T), made);
    return made;
  }
};

// As `OpenCublasLt`.
absl::StatusOr<std::unique_ptr<Planner<Convolution>>> OpenCudnn(
    Libraries& libraries);

inline absl::Status MissingError(std::string_view library) {
  return absl::FailedPreconditionError(absl::StrCat(
      "the executable needs ", library, ", which is missing or unusable"));
}

std::span<const Routine<Libraries>> Routines();

}  // namespace tarry::runtime::cuda

#endif  // TARRY_RUNTIME_CUDA_LIBRARY_LIBRARIES_H_
