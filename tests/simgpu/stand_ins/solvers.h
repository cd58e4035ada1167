// What the stand-ins for cuBLAS and cuSOLVER share. They compute with LAPACK.

#ifndef TARRY_TESTS_SIMGPU_STAND_INS_SOLVERS_H_
#define TARRY_TESTS_SIMGPU_STAND_INS_SOLVERS_H_

#include <cblas.h>
#include <lapacke.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <iterator>
#include <map>
#include <string_view>
#include <type_traits>

#include "support/status.h"
#include "tests/simgpu/api.h"
#include "tests/simgpu/capture.h"
#include "tests/simgpu/memory.h"
#include "tests/simgpu/settings.h"

// The function of a name for `T`, such as `LAPACKE_spotrf`.
#define TARRY_FOR_T(prefix, name) ForType<T>(prefix##s##name, prefix##d##name)

namespace tarry::simgpu {

template <typename T>
auto ForType(auto for_float, auto for_double) {
  if constexpr (std::is_same_v<T, float>) {
    return for_float;
  } else {
    return for_double;
  }
}

// The arrays of one call. Each must be in the device's memory, be aligned to
// its elements, and overlap no other.
class DeviceArrays {
 public:
  explicit DeviceArrays(int device) : device_(device) {}

  template <typename T>
  absl::StatusOr<T*> Vector(T* pointer, int64_t count) {
    const auto begin = reinterpret_cast<uint64_t>(pointer);
    const uint64_t bytes = count * sizeof(T);
    if (begin % sizeof(T) != 0) return InvalidArgument("a misaligned array");
    ASSIGN_OR_RETURN(std::byte* const host, Resolve(device_, pointer, bytes));
    const auto after = ends_.lower_bound(begin + bytes);
    if (after != ends_.begin() && std::prev(after)->second > begin)
      return InvalidArgument("two arrays overlap");
    ends_[begin] = begin + bytes;
    return reinterpret_cast<T*>(host);
  }

  template <typename T>
  absl::StatusOr<T*> Matrix(T* pointer, int64_t rows, int64_t columns,
                            int64_t leading) {
    return Vector(pointer, (columns - 1) * leading + rows);
  }

  // Leaves garbage behind, as a library would.
  template <typename T>
  absl::Status Scratch(T* pointer, int64_t count) {
    ASSIGN_OR_RETURN(T* const host, Vector(pointer, count));
    std::memset(host, kPoison, count * sizeof(T));
    return absl::OkStatus();
  }

 private:
  const int device_;
  std::map<uint64_t, uint64_t> ends_;  // By their beginnings.
};

using Computation = std::function<absl::Status(DeviceArrays&)>;

// The journal calls each of them a "solver".
inline void IssueSolver(Stream& stream, std::string_view routine, int64_t batch,
                        const Computation& compute) {
  const auto run = [=, device = stream.device().ordinal] {
    if (SampledBlocks()) return absl::OkStatus();
    DeviceArrays arrays(device);
    return InCall(routine, compute(arrays));
  };
  Issue(stream, run, "solver", {{"routine", routine}, {"batch", batch}});
}

// Whether a handle can be created now.
inline bool CanStartSolver() {
  LAPACKE_set_nancheck(0);
  return !CheckSafeCall() && CurrentDevice() && !IsDriverTooOld() &&
         !IsGpuTooOld();
}

// For calls that take their sizes and leading dimensions as LAPACK does.
inline bool IsMatrix(int rows, int columns, int leading) {
  return rows > 0 && columns > 0 && leading >= rows;
}

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_STAND_INS_SOLVERS_H_
