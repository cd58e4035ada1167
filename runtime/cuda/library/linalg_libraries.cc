#include "runtime/cuda/library/linalg_libraries.h"

#include <dlfcn.h>

#include <filesystem>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

constexpr int kCuda13 = 13000;

// Where to look for the cuSOLVER that goes with `cublas`. Importing PyTorch
// loads its cuBLAS but not its cuSOLVER, which lies in the same directory or,
// up to CUDA 12, in that of a package beside it.
std::vector<std::string> CusolverFiles(const Cublas& cublas, bool may_search) {
  const auto version = cublas.cublasGetCudartVersion.raw();
  const char* const name =
      version() >= kCuda13 ? "libcusolver.so.12" : "libcusolver.so.11";
  Dl_info found;
  if (!may_search || !dladdr(reinterpret_cast<void*>(version), &found))
    return {name};
  const auto directory = std::filesystem::path(found.dli_fname).parent_path();
  return {directory / name, directory / "../../cusolver/lib" / name, name};
}

}  // namespace

const char* Cublas::Explain(int code) const {
  return cublasGetStatusName.raw()(static_cast<cublasStatus_t>(code));
}

bool Cublas::IsUnsupported(int code) const {
  return code == CUBLAS_STATUS_NOT_SUPPORTED ||
         code == CUBLAS_STATUS_INVALID_VALUE ||
         code == CUBLAS_STATUS_ARCH_MISMATCH;
}

const char* Cusolver::Explain(int code) const {
  static constexpr const char* kNames[] = {
      "SUCCESS",          "NOT_INITIALIZED", "ALLOC_FAILED",
      "INVALID_VALUE",    "ARCH_MISMATCH",   "MAPPING_ERROR",
      "EXECUTION_FAILED", "INTERNAL_ERROR",  "MATRIX_TYPE_NOT_SUPPORTED",
      "NOT_SUPPORTED"};
  return code >= 0 && code < std::ssize(kNames) ? kNames[code] : nullptr;
}

bool Cusolver::IsUnsupported(int code) const {
  return code == CUSOLVER_STATUS_NOT_SUPPORTED ||
         code == CUSOLVER_STATUS_INVALID_VALUE ||
         code == CUSOLVER_STATUS_ARCH_MISMATCH;
}

absl::StatusOr<std::shared_ptr<Solvers>> Solvers::Open(Libraries& libraries) {
  const std::string& directory = libraries.directory;
  auto made = std::make_shared<Solvers>();
  made->context = libraries.context;
  std::vector<std::string> files = {"libcublas.so.13", "libcublas.so.12"};
  if (!CheckCudaVersion(kCuda13, libraries.machine).ok())
    std::swap(files[0], files[1]);
  ASSIGN_OR_RETURN(made->cublas, cuda::Open<Cublas>(directory, files));
  const Cublas& cublas = *made->cublas;
  RETURN_IF_ERROR(CheckCudaVersion(cublas.cublasGetCudartVersion.raw()(),
                                   libraries.machine));
  files = CusolverFiles(cublas, /*may_search=*/directory.empty());
  ASSIGN_OR_RETURN(made->cusolver, cuda::Open<Cusolver>(directory, files));
  const Cusolver& cusolver = *made->cusolver;

  CUstream stream = made->context->stream();
  ASSIGN_OR_RETURN(made->blas_handle,
                   Own(cublas.cublasCreate, cublas.cublasDestroy));
  RETURN_IF_ERROR(cublas.cublasSetStream(made->blas_handle.get(), stream));
  ASSIGN_OR_RETURN(made->handle,
                   Own(cusolver.cusolverDnCreate, cusolver.cusolverDnDestroy));
  RETURN_IF_ERROR(cusolver.cusolverDnSetStream(made->handle.get(), stream));
  ASSIGN_OR_RETURN(made->syevj_options,
                   Own(cusolver.cusolverDnCreateSyevjInfo,
                       cusolver.cusolverDnDestroySyevjInfo));
  ASSIGN_OR_RETURN(made->gesvdj_options,
                   Own(cusolver.cusolverDnCreateGesvdjInfo,
                       cusolver.cusolverDnDestroyGesvdjInfo));
  return made;
}

}  // namespace tarry::runtime::cuda
