// A stand-in for cuFFT, for dense out-of-place transforms. It computes each
// as a plain DFT, and fails wherever the manual leaves a result undefined.

#include <cufftXt.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <memory>
#include <numbers>
#include <vector>

#include "absl/status/status.h"
#include "support/math.h"
#include "support/status.h"
#include "tests/simgpu/api.h"
#include "tests/simgpu/capture.h"
#include "tests/simgpu/settings.h"
#include "tests/simgpu/tensor.h"

namespace tarry::simgpu {
namespace {

using Complex = std::complex<double>;
using Signals = std::vector<Complex>;

constexpr uint64_t kWorkspaceBytes = 4096;
constexpr uint64_t kWorkspaceAlignment = 256;

struct Transform {
  Element element = Element::kF32;
  bool from_real = false;
  bool to_real = false;
  int64_t batch = 0;
  std::vector<int64_t> sizes;

  int64_t count() const { return batch * Product(sizes); }
  // How much of the last dimension a complex array holds.
  int64_t kept() const {
    return from_real || to_real ? sizes.back() / 2 + 1 : sizes.back();
  }

  // The floats of the input or the output, as one vector.
  Tensor Floats(const void* data, bool is_real) const {
    const int64_t rows = count() / sizes.back();
    return {element, {is_real ? count() : rows * kept() * 2}, {1}, data};
  }

  // The position of the negated frequency, in whole signals.
  int64_t Mirror(int64_t position) const {
    int64_t mirror = position, stride = 1;
    for (auto size = sizes.rbegin(); size != sizes.rend(); stride *= *size++) {
      const int64_t k = position / stride % *size;
      mirror += ((*size - k) % *size - k) * stride;
    }
    return mirror;
  }

  absl::StatusOr<Signals> Unpack(const std::vector<double>& floats) const {
    if (from_real) return Signals(floats.begin(), floats.end());
    const int64_t length = sizes.back();
    const auto stored = [&](int64_t position) {
      const int64_t at = 2 * (position / length * kept() + position % length);
      return Complex(floats[at], floats[at + 1]);
    };
    Signals signals(count());
    for (int64_t i = 0; i < count(); ++i) {
      signals[i] =
          i % length < kept() ? stored(i) : std::conj(stored(Mirror(i)));
    }
    for (int64_t i = 0; to_real && i < count(); ++i) {
      if (std::abs(signals[i] - std::conj(signals[Mirror(i)])) > 0)
        return absl::InvalidArgumentError("the input is not Hermitian");
    }
    return signals;
  }

  std::vector<double> Pack(const Signals& signals) const {
    std::vector<double> floats;
    for (int64_t i = 0; i < count(); ++i) {
      if (!to_real && i % sizes.back() >= kept()) continue;
      floats.push_back(signals[i].real());
      if (!to_real) floats.push_back(signals[i].imag());
    }
    return floats;
  }

  // `sign` is that of the exponent.
  Signals Dft(Signals signals, int sign) const {
    int64_t stride = 1;
    for (auto size = sizes.rbegin(); size != sizes.rend(); stride *= *size++) {
      Signals roots(*size), sums(count());
      for (int64_t k = 0; k < *size; ++k) {
        const double turns =
            static_cast<double>(k) / static_cast<double>(*size);
        roots[k] = std::polar(1.0, sign * 2 * std::numbers::pi * turns);
      }
      for (int64_t i = 0; i < count(); ++i) {
        const int64_t k = i / stride % *size;
        for (int64_t j = 0; j < *size; ++j)
          sums[i] += signals[i + (j - k) * stride] * roots[j * k % *size];
      }
      signals = std::move(sums);
    }
    return signals;
  }

  absl::Status Run(int device, void* input, void* output, int sign) const {
    if (SampledBlocks()) return absl::OkStatus();
    const Tensor from = Floats(input, from_real);
    ASSIGN_OR_RETURN(const std::vector<double> floats,
                     from.Read(device, /*as_tf32=*/false));
    ASSIGN_OR_RETURN(Signals signals, Unpack(floats));
    // A transform to real numbers always overwrites its input.
    if (to_real) RETURN_IF_ERROR(UseWorkspace(device, input, from.SpanBytes()));
    return Floats(output, to_real)
        .Write(device, Pack(Dft(std::move(signals), sign)), 1, 0);
  }
};

struct Plan {
  using Handle = void*;

  Device* device;
  bool allocates = true;
  bool is_made = false;
  Transform transform = {};
  CUstream stream = nullptr;
  void* workspace = nullptr;
};

// cuFFT's handles are integers.
Plan::Handle Key(cufftHandle handle) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<Plan::Handle>(intptr_t{handle});
}

std::shared_ptr<Plan> FindCurrentPlan(cufftHandle handle) {
  std::shared_ptr<Plan> plan = Table<Plan>().Find(Key(handle));
  return plan && plan->device == CurrentDevice() ? plan : nullptr;
}

constexpr std::string_view kNotACurrentPlan =
    "the plan does not belong to the current context, or is at the wrong stage";

}  // namespace

extern "C" {

cufftResult cufftGetVersion(int* version) {
  *version = CUFFT_VERSION;
  return CUFFT_SUCCESS;
}

cufftResult cufftCreate(cufftHandle* handle) {
  if (CheckSafeCall()) return CUFFT_INTERNAL_ERROR;
  if (!CurrentDevice() || IsDriverTooOld() || IsGpuTooOld()) {
    return Reject(CUFFT_INTERNAL_ERROR, "no usable context is current");
  }
  *handle = static_cast<cufftHandle>(
      reinterpret_cast<intptr_t>(Table<Plan>().Add(Plan{CurrentDevice()})));
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle handle) {
  if (CheckSafeCall()) return CUFFT_INTERNAL_ERROR;
  if (!FindCurrentPlan(handle))
    return Reject(CUFFT_INVALID_PLAN, kNotACurrentPlan);
  Table<Plan>().Remove(Key(handle));
  return CUFFT_SUCCESS;
}

cufftResult cufftSetAutoAllocation(cufftHandle handle, int allocates) {
  const auto plan = FindCurrentPlan(handle);
  if (!plan || plan->is_made)
    return Reject(CUFFT_INVALID_PLAN, kNotACurrentPlan);
  plan->allocates = allocates != 0;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream) {
  const auto plan = FindCurrentPlan(handle);
  if (!plan) return Reject(CUFFT_INVALID_PLAN, kNotACurrentPlan);
  plan->stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle handle, void* workspace) {
  const auto plan = FindCurrentPlan(handle);
  if (!plan || !plan->is_made)
    return Reject(CUFFT_INVALID_PLAN, kNotACurrentPlan);
  plan->workspace = workspace;
  return CUFFT_SUCCESS;
}

cufftResult cufftXtMakePlanMany(cufftHandle handle, int rank, long long* sizes,
                                long long* input_layout, long long, long long,
                                cudaDataType input_type,
                                long long* output_layout, long long, long long,
                                cudaDataType output_type, long long batch,
                                size_t* workspace_bytes,
                                cudaDataType execution_type) {
  if (CheckSafeCall()) return CUFFT_INTERNAL_ERROR;
  const auto plan = FindCurrentPlan(handle);
  if (!plan || plan->is_made)
    return Reject(CUFFT_INVALID_PLAN, kNotACurrentPlan);
  if (input_layout || output_layout || plan->allocates) {
    return Reject(CUFFT_NOT_IMPLEMENTED,
                  "layouts and cuFFT's own workspace are not simulated");
  }
  if (rank < 1 || rank > 3 || batch < 1 ||
      *std::min_element(sizes, sizes + rank) < 1) {
    return Reject(CUFFT_INVALID_SIZE, "a rank, a size or a batch is invalid");
  }
  const bool is_double = execution_type == CUDA_C_64F;
  const cudaDataType real = is_double ? CUDA_R_64F : CUDA_R_32F;
  const bool from_real = input_type == real, to_real = output_type == real;
  if ((!is_double && execution_type != CUDA_C_32F) || (from_real && to_real) ||
      (!from_real && input_type != execution_type) ||
      (!to_real && output_type != execution_type)) {
    return Reject(CUFFT_INVALID_TYPE, "the types do not match");
  }
  if (RefusesCalls()) return CUFFT_NOT_SUPPORTED;
  plan->transform = {is_double ? Element::kF64 : Element::kF32, from_real,
                     to_real, batch, std::vector<int64_t>(sizes, sizes + rank)};
  plan->is_made = true;
  *workspace_bytes = kWorkspaceBytes;
  return CUFFT_SUCCESS;
}

cufftResult cufftXtExec(cufftHandle handle, void* input, void* output,
                        int direction) {
  const auto plan = FindCurrentPlan(handle);
  if (!plan || !plan->is_made)
    return Reject(CUFFT_INVALID_PLAN, kNotACurrentPlan);
  const auto stream = FindCurrentStream(plan->stream);
  if (!stream) return Reject(CUFFT_INVALID_VALUE, kNotACurrentStream);
  if (stream->device().fault || IsSpoiled(*stream)) return CUFFT_EXEC_FAILED;
  if (!plan->workspace || !IsAligned(plan->workspace, kWorkspaceAlignment))
    return Reject(CUFFT_NO_WORKSPACE, "no workspace, or a misaligned one");

  const Transform& transform = plan->transform;
  const int64_t alignment = 2 * SizeOf(transform.element);
  if (!IsAligned(input, alignment) || !IsAligned(output, alignment))
    return Reject(CUFFT_INVALID_VALUE,
                  "data is not aligned as complex numbers");
  if (transform.Floats(input, transform.from_real)
          .Overlaps(transform.Floats(output, transform.to_real))) {
    return Reject(CUFFT_NOT_IMPLEMENTED, "the output overlaps the input");
  }
  // A real transform has only one direction, and ignores this one.
  if (transform.from_real) direction = CUFFT_FORWARD;
  if (transform.to_real) direction = CUFFT_INVERSE;
  if (direction != CUFFT_FORWARD && direction != CUFFT_INVERSE)
    return Reject(CUFFT_INVALID_VALUE, "the direction is invalid");

  const auto run = [=, device = plan->device->ordinal,
                    workspace = plan->workspace] {
    absl::Status status = UseWorkspace(device, workspace, kWorkspaceBytes);
    if (!Table<Plan>().Find(Key(handle)))
      status = absl::InvalidArgumentError("the plan has been destroyed");
    if (status.ok()) status = transform.Run(device, input, output, direction);
    return InCall("cufftXtExec", status);
  };
  Issue(*stream, run, "fft",
        {{"math", NameOf(transform.element)}, {"batch", transform.batch}});
  return CUFFT_SUCCESS;
}

}  // extern "C"
}  // namespace tarry::simgpu
