// Shared libraries that are opened at run time, with typed entry points.

#ifndef TARRY_RUNTIME_CUDA_DRIVER_SHARED_LIBRARY_H_
#define TARRY_RUNTIME_CUDA_DRIVER_SHARED_LIBRARY_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "support/status.h"

namespace tarry::runtime::cuda {

// The error for a call that a library does not support. Unlike a failure, it is
// the same every time and on every device of one kind.
inline absl::Status Refusal(std::string_view cause) {
  return absl::UnimplementedError(cause);
}

inline bool IsRefusal(const absl::Status& status) {
  return absl::IsUnimplemented(status);
}

// A subclass declares each entry point with TARRY_ENTRY_POINT. The file is
// never closed, since NVIDIA's libraries start threads of their own.
class Library {
 public:
  // Takes the first of `files` that the process has loaded already, as PyTorch
  // has its own; or else the first that opens. Unless `directory` is empty, it
  // looks only there.
  Library(const std::string& directory, const std::vector<std::string>& files);
  Library(const Library&) = delete;
  virtual ~Library() = default;

  // Whether the file and all its entry points were found.
  const absl::Status& status() const { return status_; }
  void* Find(const char* symbol);
  // For a `code` other than 0.
  virtual absl::Status Error(const char* function, int code) const;

 private:
  // The name of an error, or null.
  virtual const char* Explain(int code) const = 0;
  // Whether `code` means that the library does not support the call.
  virtual bool IsUnsupported(int /*code*/) const { return false; }

  std::string path_;
  void* handle_ = nullptr;
  absl::Status status_;
};

template <typename Api>
absl::StatusOr<std::shared_ptr<const Api>> Open(const auto&... arguments) {
  auto api = std::make_shared<const Api>(arguments...);
  RETURN_IF_ERROR(api->status());
  return api;
}

template <typename Signature>
class EntryPoint;

template <typename Result, typename... Arguments>
class EntryPoint<Result(Arguments...)> {
 public:
  using Pointer = Result (*)(Arguments...);

  EntryPoint(Library& library, const char* name)
      : library_(library),
        name_(name),
        pointer_(reinterpret_cast<Pointer>(library.Find(name))) {}

  Pointer raw() const { return pointer_; }

  // In all these libraries, success is 0.
  absl::Status operator()(Arguments... arguments) const {
    const int code = static_cast<int>(pointer_(arguments...));
    return code == 0 ? absl::OkStatus() : library_.Error(name_, code);
  }

 private:
  const Library& library_;
  const char* const name_;
  const Pointer pointer_;
};

// Calls `create(&handle, arguments...)`, and pairs the handle with `destroy`.
template <typename Result, typename T, typename Create, typename... Arguments>
absl::StatusOr<std::shared_ptr<T>> Own(const Create& create,
                                       const EntryPoint<Result(T*)>& destroy,
                                       Arguments... arguments) {
  T* handle = nullptr;
  RETURN_IF_ERROR(create(&handle, arguments...));
  return std::shared_ptr<T>(handle, destroy.raw());
}

// Versions are numbered as CUDA's are: 12040 for 12.4.
struct Machine {
  int driver_version;
  int capability;  // Of the oldest GPU in use: 90 for sm_90.
};

// These check that a library which has opened can run on this machine. One that
// cannot would only fail at its first call, with a bare code.

// For a library that was built with `cuda_version`.
absl::Status CheckCudaVersion(int64_t cuda_version, const Machine& machine);

// For a library that has no code for GPUs before Turing.
absl::Status RequireTuring(const Machine& machine);

}  // namespace tarry::runtime::cuda

// The indirection lets cuda.h expand `cuMemAlloc` to `cuMemAlloc_v2` first.
#define TARRY_QUOTE(name) #name
// NOLINTBEGIN(readability-identifier-naming): the libraries name these.
#define TARRY_ENTRY_POINT(name) \
  EntryPoint<decltype(::name)> name { *this, TARRY_QUOTE(name) }
// NOLINTEND(readability-identifier-naming)

#endif  // TARRY_RUNTIME_CUDA_DRIVER_SHARED_LIBRARY_H_
