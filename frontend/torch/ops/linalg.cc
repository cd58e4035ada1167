// The factorisations that raise an error if they fail. Programs catch it at the
// call, so each op here is recorded as any other is, and then one boolean is
// read back. PyTorch itself does so for `linalg.cholesky` and the like.

#include <ATen/TensorOperators.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_linalg_check_errors.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include <initializer_list>
#include <string>
#include <vector>

#include "frontend/torch/record/record.h"

namespace tarry::pytorch {
namespace {

// The arguments and the results of a call that has been recorded.
struct Recorded {
  Recorded(const c10::OperatorHandle& op, torch::jit::Stack* stack)
      : schema(op.schema()),
        arguments(torch::jit::last(*stack, schema.arguments().size()).vec()) {
    Record(op, stack);
    for (const c10::IValue& result :
         torch::jit::last(*stack, schema.returns().size())) {
      results.push_back(result.toTensor());
    }
  }

  const at::Tensor& matrices() const { return arguments[0].toTensor(); }
  const c10::IValue& Argument(const char* name) const {
    return arguments[schema.argumentIndexWithName(name).value()];
  }

  // Raises PyTorch's error for `op` unless LAPACK's code `info` is all zeros.
  void Check(const at::Tensor& info, const std::string& op) const {
    if (matrices().numel() == 0) return;
    at::_linalg_check_errors(info.to(c10::kInt).contiguous(), op,
                             matrices().dim() == 2);
  }

  const c10::FunctionSchema& schema;
  const torch::jit::Stack arguments;
  std::vector<at::Tensor> results;
};

// The position of the first true flag of each row, counting from 1; or else 0.
at::Tensor FirstTrue(const at::Tensor& flags) {
  const at::Tensor before = (flags.cumsum(-1) == 0).sum(-1);
  return (before + 1) * flags.any(-1);
}

at::Tensor AllFinite(const at::Tensor& matrices) {
  return matrices.isfinite().all(-1).all(-1);
}

// An op whose last result is `info`, and which its errors call `kName`.
template <const char* kName>
void WithInfo(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Recorded call(op, stack);
  if (call.Argument("check_errors").toBool())
    call.Check(call.results.back(), kName);
}

constexpr char kCholeskyEx[] = "linalg.cholesky_ex";
constexpr char kInvEx[] = "linalg.inv_ex";
constexpr char kSolveEx[] = "torch.linalg.solve_ex";
constexpr char kLuFactorEx[] = "torch.linalg.lu_factor_ex";

void Cholesky(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Recorded call(op, stack);
  if (call.matrices().numel() == 0) return;
  call.Check(FirstTrue(call.results[0].diagonal(0, -2, -1).isnan()),
             "cholesky");
}

void CholeskyInverse(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Recorded call(op, stack);
  call.Check(FirstTrue(call.matrices().diagonal(0, -2, -1) == 0),
             "cholesky_inverse");
}

// LAPACK needs no iteration up to a size of 2, and so reports no failure.
void Eigh(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Recorded call(op, stack);
  if (call.matrices().size(-1) <= 2) return;
  call.Check(call.results[0].isnan().any(-1), "linalg.eigh");
}

// As in LAPACK, a NaN is an error, and an infinity gives NaNs.
void Svd(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  constexpr int kMatrixHasNan = -4;
  const Recorded call(op, stack);
  const at::Tensor& a = call.matrices();
  const at::Tensor diverged = call.results[1].isnan().any(-1) & AllFinite(a);
  call.Check(at::where(a.isnan().any(-1).any(-1), kMatrixHasNan,
                       diverged.to(c10::kInt)),
             "linalg.svd");
}

// Where a rank is deficient, "gels" fails and the others give no residuals.
void Lstsq(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Recorded call(op, stack);
  const at::Tensor &a = call.matrices(), &solution = call.results[0],
                   &residuals = call.results[1], &rank = call.results[2];
  if (a.numel() == 0) return;
  if (rank.numel() == 0) {
    at::Tensor solved = solution.isfinite().all(-1);
    if (solution.dim() == a.dim()) solved = solved.all(-1);
    call.Check(
        ~solved & AllFinite(a) & call.Argument("b").toTensor().isfinite().all(),
        "torch.linalg.lstsq");
  } else if (residuals.numel() > 0 && (rank < a.size(-1)).any().item<bool>()) {
    residuals.resize_({0});
  }
}

// PyTorch's derivatives of a determinant expect the LU factors of the transpose
// if a real matrix is contiguous, since that is column-major already.
void Determinant(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  c10::IValue& first = *(stack->end() - op.schema().arguments().size());
  if (const at::Tensor& a = first.toTensor();
      a.dim() >= 2 && a.size(-1) == a.size(-2) && a.is_contiguous() &&
      !a.is_complex()) {
    first = a.mT();
  }
  Record(op, stack);
}

// An `out=` form for which the CPU copies the functional form's result. An
// `out` that this resizes is thus row-major.
void CopyToOut(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const at::Tensor out = torch::jit::pop(*stack).toTensor();
  c10::Dispatcher::singleton()
      .findSchemaOrThrow(op.schema().name().c_str(), "")
      .callBoxed(stack);
  const at::Tensor result = torch::jit::pop(*stack).toTensor();
  TORCH_CHECK(out.device() == result.device() &&
                  c10::canCast(result.scalar_type(), out.scalar_type()),
              op.schema().name(), ": expected `out` to be on ", result.device(),
              " and to hold ", result.scalar_type(), ", but got ",
              out.scalar_type(), " on ", out.device());
  at::native::resize_output(out, result.sizes());
  torch::jit::push(*stack, out.copy_(result));
}

template <auto kKernel>
void Register(torch::Library& library,
              std::initializer_list<const char*> names) {
  for (const char* name : names)
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<kKernel>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  Register<WithInfo<kCholeskyEx>>(
      library, {"linalg_cholesky_ex", "linalg_cholesky_ex.L"});
  Register<WithInfo<kInvEx>>(library,
                             {"linalg_inv_ex", "linalg_inv_ex.inverse"});
  Register<WithInfo<kSolveEx>>(library,
                               {"_linalg_solve_ex", "_linalg_solve_ex.result"});
  Register<WithInfo<kLuFactorEx>>(
      library, {"linalg_lu_factor_ex", "linalg_lu_factor_ex.out"});
  Register<Cholesky>(library, {"cholesky"});
  Register<CopyToOut>(library, {"cholesky.out", "cholesky_solve.out"});
  Register<CholeskyInverse>(library,
                            {"cholesky_inverse", "cholesky_inverse.out"});
  Register<Eigh>(library, {"_linalg_eigh", "_linalg_eigh.eigenvalues"});
  Register<Svd>(library, {"_linalg_svd", "_linalg_svd.U"});
  Register<Lstsq>(library, {"linalg_lstsq", "linalg_lstsq.out"});
  Register<Determinant>(library, {"_linalg_det", "_linalg_det.result"});
  Register<Determinant>(library, {"_linalg_slogdet", "_linalg_slogdet.sign"});
}

}  // namespace
}  // namespace tarry::pytorch
