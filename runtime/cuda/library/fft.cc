// Fourier transforms by cuFFT, or else on the host.

#include "runtime/device/fft.h"

#include <cufftXt.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/driver/shared_library.h"
#include "runtime/cuda/library/libraries.h"
#include "runtime/cuda/library/through_host.h"
#include "runtime/device/allocator.h"
#include "runtime/device/thread_pool.h"
#include "runtime/device/warning.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

constexpr int64_t kWorkspaceAlignment = 256;
// cuFFT's major version is one less than that of the CUDA that it comes with.
constexpr int kCudaVersionLead = 1000;

struct Api final : Library {
  using Library::Library;
  const char* Explain(int code) const override {
    return code == CUFFT_ALLOC_FAILED ? "out of memory" : nullptr;
  }
  // A size or a GPU that cuFFT has no kernel for has many codes.
  bool IsUnsupported(int code) const override {
    return code != CUFFT_ALLOC_FAILED && code != CUFFT_EXEC_FAILED;
  }

  TARRY_ENTRY_POINT(cufftGetVersion);
  TARRY_ENTRY_POINT(cufftCreate);
  TARRY_ENTRY_POINT(cufftDestroy);
  TARRY_ENTRY_POINT(cufftSetAutoAllocation);
  TARRY_ENTRY_POINT(cufftSetStream);
  TARRY_ENTRY_POINT(cufftSetWorkArea);
  TARRY_ENTRY_POINT(cufftXtMakePlanMany);
  TARRY_ENTRY_POINT(cufftXtExec);
};

absl::StatusOr<std::shared_ptr<const Api>> OpenApi(const Libraries& libraries) {
  constexpr int kCuda13 = 13000;
  std::vector<std::string> files = {"libcufft.so.12", "libcufft.so.11"};
  if (!CheckCudaVersion(kCuda13, libraries.machine).ok())
    std::swap(files[0], files[1]);
  ASSIGN_OR_RETURN(auto api, Open<Api>(libraries.directory, files));
  int version = 0;
  RETURN_IF_ERROR(api->cufftGetVersion(&version));
  RETURN_IF_ERROR(
      CheckCudaVersion(version + kCudaVersionLead, libraries.machine));
  return api;
}

cudaDataType DataType(proto::DType dtype, bool is_real) {
  if (dtype == proto::F64) return is_real ? CUDA_R_64F : CUDA_C_64F;
  return is_real ? CUDA_R_32F : CUDA_C_32F;
}

class Plan {
 public:
  Plan(std::shared_ptr<const Api> api, std::shared_ptr<Context> context,
       cufftHandle handle)
      : api_(std::move(api)), context_(std::move(context)), handle_(handle) {}
  Plan(const Plan&) = delete;

  // The plan has tables in device memory, which queued work may still read.
  ~Plan() {
    context_->MakeCurrent().IgnoreError();
    context_->driver().cuStreamSynchronize(context_->stream()).IgnoreError();
    api_->cufftDestroy(handle_).IgnoreError();
  }

  // Returns the bytes of workspace that `Run` needs.
  absl::StatusOr<int64_t> Make(const Fft& fft) const {
    RETURN_IF_ERROR(api_->cufftSetAutoAllocation(handle_, 0));
    std::vector<long long> sizes(fft.sizes.begin(), fft.sizes.end());
    size_t workspace_bytes = 0;
    // Null layouts mean dense arrays, whose strides and distances are implied.
    RETURN_IF_ERROR(api_->cufftXtMakePlanMany(
        handle_, static_cast<int>(sizes.size()), sizes.data(), nullptr, 1, 1,
        DataType(fft.dtype, fft.kind == Fft::Kind::kRealToComplex), nullptr, 1,
        1, DataType(fft.dtype, fft.kind == Fft::Kind::kComplexToReal),
        fft.batch, &workspace_bytes, DataType(fft.dtype, /*is_real=*/false)));
    RETURN_IF_ERROR(api_->cufftSetStream(handle_, context_->stream()));
    return static_cast<int64_t>(workspace_bytes);
  }

  absl::Status Run(std::byte* input, std::byte* output, std::byte* workspace,
                   bool inverse) const {
    RETURN_IF_ERROR(api_->cufftSetWorkArea(handle_, workspace));
    return api_->cufftXtExec(handle_, input, output,
                             inverse ? CUFFT_INVERSE : CUFFT_FORWARD);
  }

 private:
  const std::shared_ptr<const Api> api_;
  const std::shared_ptr<Context> context_;
  const cufftHandle handle_;
};

class Cufft {
 public:
  static absl::StatusOr<std::shared_ptr<Cufft>> Open(Libraries& libraries) {
    return std::make_shared<Cufft>(OpenApi(libraries), libraries.context);
  }

  Cufft(absl::StatusOr<std::shared_ptr<const Api>> api,
        std::shared_ptr<Context> context)
      : api_(std::move(api)), context_(std::move(context)) {}

  // Returns a `Refusal` if the library is missing, or has no plan for `fft`.
  absl::StatusOr<Thunk> Prepare(const Fft& fft, bool is_input_aligned) {
    if (!api_.ok()) return Refusal(api_.status().message());
    std::erase_if(plans_, [](auto& plan) { return plan.use_count() == 1; });
    cufftHandle handle = 0;
    RETURN_IF_ERROR((*api_)->cufftCreate(&handle));
    const auto plan =
        plans_.emplace_back(std::make_shared<Plan>(*api_, context_, handle));
    ASSIGN_OR_RETURN(const int64_t workspace_bytes, plan->Make(fft));

    // A misaligned input is first copied to the start of the workspace.
    const int64_t staged_bytes =
        is_input_aligned ? 0 : RoundUp(fft.input_bytes, kWorkspaceAlignment);
    const auto run = [=, &context = *context_](Pointers pointers,
                                               std::byte* workspace) {
      std::byte* input = fft.Input(pointers);
      if (staged_bytes > 0) {
        RETURN_IF_ERROR(context.driver().cuMemcpyDtoDAsync(
            DevicePointer(workspace), DevicePointer(input), fft.input_bytes,
            context.stream()));
        input = workspace;
      }
      return plan->Run(input, Fft::Output(pointers), workspace + staged_bytes,
                       fft.inverse);
    };
    return Thunk{run, staged_bytes + workspace_bytes};
  }

 private:
  const absl::StatusOr<std::shared_ptr<const Api>> api_;
  const std::shared_ptr<Context> context_;
  // Destroying a plan waits for the device, which is not safe on every thread
  // or at every moment. So an unused plan stays here until the next `Prepare`.
  std::vector<std::shared_ptr<Plan>> plans_;
};

}  // namespace

absl::StatusOr<Thunk> PrepareFft(const proto::Step& call,
                                 Libraries& libraries) {
  ASSIGN_OR_RETURN(const Fft fft, Fft::Parse(call));
  // cuFFT needs even real data to be aligned as complex numbers are.
  const auto is_aligned = [&](const proto::Operand& operand) {
    return Alignment(operand.address()) >= 2 * BytesOf(fft.dtype);
  };
  if (libraries.switches.fft &&
      std::ranges::all_of(call.results(), is_aligned)) {
    ASSIGN_OR_RETURN(const std::shared_ptr<Cufft> cufft,
                     libraries.Get<Cufft>());
    absl::StatusOr<Thunk> planned =
        cufft->Prepare(fft, is_aligned(call.operands(0)));
    if (!IsRefusal(planned.status())) return planned;
    WarnOnce("cuFFT cannot compute an FFT, which runs on the host instead",
             planned.status().message());
  }
  return ThroughHost(call, PrepareFftOnHost, libraries.context);
}

}  // namespace tarry::runtime::cuda
