// Makes one thunk of several launches of built-in kernels, which hand data on
// through the workspace.

#ifndef TARRY_RUNTIME_CUDA_DRIVER_BUILTIN_LAUNCHES_H_
#define TARRY_RUNTIME_CUDA_DRIVER_BUILTIN_LAUNCHES_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "runtime/cuda/driver/builtins.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda::builtin {

// An address that is known only when the thunk runs.
struct Place {
  enum Kind : uint8_t { kNull, kPointer, kWorkspace };

  std::byte* In(Pointers pointers, std::byte* workspace) const {
    if (kind == kNull) return nullptr;
    return kind == kPointer ? pointers[index] : workspace + index;
  }

  Kind kind = kNull;
  int64_t index = 0;
};

// Of a call that has one of each.
inline constexpr Place kOperand = {Place::kPointer, 0};
inline constexpr Place kResult = {Place::kPointer, 1};

template <typename Arguments>
class Launches {
 public:
  // For the members of `Arguments` that have these names.
  struct Places {
    Place from, to, totals;
  };

  explicit Launches(Context& context) : context_(context) {}

  Place Reserve(int64_t bytes) {
    const int64_t offset = RoundUp(workspace_bytes_, kAlignment);
    workspace_bytes_ = offset + bytes;
    return {Place::kWorkspace, offset};
  }

  void Add(const std::string& kernel, LaunchShape shape,
           const Arguments& arguments, Places places) {
    launches_.push_back(
        {LoadBuiltin(context_, kernel), shape, arguments, places});
  }

  absl::StatusOr<Thunk> Finish() && {
    for (const Launch& launch : launches_)
      RETURN_IF_ERROR(launch.kernel.status());
    const auto run = [&context = context_, launches = std::move(launches_)](
                         Pointers pointers, std::byte* workspace) {
      for (const Launch& launch : launches) {
        Arguments bound = launch.arguments;
        bound.from = launch.places.from.In(pointers, workspace);
        bound.to = launch.places.to.In(pointers, workspace);
        bound.totals = launch.places.totals.In(pointers, workspace);
        const void* parameters[] = {&bound};
        RETURN_IF_ERROR(
            context.Launch(*launch.kernel, launch.shape, parameters));
      }
      return absl::OkStatus();
    };
    return Thunk{run, workspace_bytes_};
  }

 private:
  static constexpr int64_t kAlignment = 256;

  struct Launch {
    absl::StatusOr<CUfunction> kernel;
    LaunchShape shape;
    Arguments arguments;
    Places places;
  };

  Context& context_;
  std::vector<Launch> launches_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace tarry::runtime::cuda::builtin

#endif  // TARRY_RUNTIME_CUDA_DRIVER_BUILTIN_LAUNCHES_H_
