#include "codegen/derivations.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/DenseMap.h"
#include "passes/analysis/invariants.h"
#include "passes/fusion/fusion.h"
#include "runtime/format/executable.h"
#include "support/status.h"
#include "support/text.h"

namespace tarry {
namespace {

using ::mlir::func::FuncOp;

bool IsScalar(FuncOp function, int64_t index) {
  return function.getArgAttr(index, kScalarAttr) != nullptr;
}

proto::Tensor TensorOf(mlir::Value value) {
  return ToTensor(DTypeOf(value), ShapeOf(value));
}

absl::StatusOr<proto::Executable> Compile(FuncOp function,
                                          const PassOptions& options,
                                          Dumper dumper,
                                          DeviceCompiler& compiler) {
  proto::Executable derivation;
  for (mlir::BlockArgument argument : function.getArguments()) {
    if (IsScalar(function, argument.getArgNumber())) {
      derivation.set_scalar_count(derivation.scalar_count() + 1);
    } else {
      *derivation.add_parameters() = TensorOf(argument);
    }
  }
  *derivation.add_results() = TensorOf(function.front().back().getOperand(0));
  RETURN_IF_ERROR(dumper.After("hoist-invariants", function));
  Fuse(function, options);
  RETURN_IF_ERROR(dumper.After("fuse", function));
  // It seldom runs, so its kernels serve all sizes and are never tuned.
  ASSIGN_OR_RETURN(
      BuiltProgram built,
      BuildProgram(function, compiler.backend, options,
                   /*generic=*/true, nullptr, compiler.kernels, dumper));
  for (proto::Step& step : *built.program.mutable_steps()) {
    if (step.has_launch()) step.mutable_launch()->clear_fewest_threads();
  }
  *derivation.add_programs() = std::move(built.program);
  return derivation;
}

}  // namespace

absl::Status CompileDerivations(FuncOp function, const PassOptions& options,
                                const Dumper& dumper, DeviceCompiler& compiler,
                                BuiltProgram& built) {
  llvm::DenseMap<mlir::Operation*, int> numbers;
  int parameters = 0;
  int64_t bytes = 0, arena_bytes = built.program.arena_bytes();
  for (mlir::BlockArgument argument : function.getArguments()) {
    std::optional<Hoisted> hoisted = Hoisted::Of(argument);
    if (!hoisted) {
      parameters += !IsScalar(function, argument.getArgNumber());
      continue;
    }
    const auto [number, is_new] =
        numbers.try_emplace(hoisted->derivation, compiler.derivations.size());
    if (is_new) {
      const Dumper own =
          dumper.Within(absl::StrCat("derivation-", number->second));
      ASSIGN_OR_RETURN(compiler.derivations.emplace_back(),
                       Compile(hoisted->derivation, options, own, compiler));
      arena_bytes = std::max(
          arena_bytes, compiler.derivations.back().programs(0).arena_bytes());
    }
    proto::Derived& derived = *built.program.add_derived();
    derived.set_derivation(number->second);
    for (const int64_t source : hoisted->arguments) {
      const int index = static_cast<int>(source);
      index < parameters ? derived.add_parameters(index)
                         : derived.add_scalars(index - parameters);
    }
    bytes += BytesOf(argument);
  }
  if (numbers.empty()) return absl::OkStatus();
  built.forecast.peak_bytes += arena_bytes - built.program.arena_bytes();
  compiler.notes.push_back(absl::StrCat(
      "Hoisted ", Counted(built.program.derived_size(), "value"), " of ",
      InBytes(static_cast<double>(bytes)),
      " in all, such as packed weights. Each is kept, and is computed again "
      "only after a tensor that it comes from has changed."));
  return absl::OkStatus();
}

}  // namespace tarry
