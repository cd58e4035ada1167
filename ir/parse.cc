#include "ir/parse.h"

#include "absl/strings/str_cat.h"
#include "ir/dialect.h"
#include "ir/nesting.h"
#include "llvm/ADT/STLExtras.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "support/status.h"

namespace tarry {
namespace {

using ::mlir::LogicalResult;
using ::mlir::func::FuncOp;

// Checks what the primitives' own verifiers assume of every type.
LogicalResult VerifyType(mlir::Value value) {
  const auto type = llvm::dyn_cast<mlir::RankedTensorType>(value.getType());
  const auto is_element = [&](int dtype) {
    return ElementType(static_cast<DType>(dtype), type.getContext()) ==
           type.getElementType();
  };
  if (type && type.hasStaticShape() && !type.getEncoding() &&
      llvm::any_of(llvm::seq(proto::DType_ARRAYSIZE), is_element)) {
    return mlir::success();
  }
  return mlir::emitError(value.getLoc())
         << value.getType()
         << " is not a tensor of fixed sizes, of i1, ui8, i8 to i64, f16, "
            "bf16, f32 or f64";
}

// False for the ops that only passes create, for one device or one target.
bool IsPrimitive(mlir::Operation& op) {
  return llvm::isa<PrimitiveOpInterface>(op) && !op.hasAttr("views");
}

LogicalResult VerifyGraph(mlir::ModuleOp module) {
  mlir::Block& top = *module.getBody();
  FuncOp function = llvm::hasSingleElement(top)
                        ? llvm::dyn_cast<FuncOp>(top.front())
                        : nullptr;
  if (!function || !function.getBody().hasOneBlock()) {
    return mlir::emitError(top.empty() ? module.getLoc() : top.back().getLoc(),
                           "a graph is one func.func with one block");
  }
  for (mlir::Value argument : function.getArguments()) {
    if (failed(VerifyType(argument))) return mlir::failure();
  }
  for (mlir::Operation& op : function.front()) {
    if (llvm::isa<mlir::func::ReturnOp>(op)) continue;
    if (!IsPrimitive(op)) {
      return op.emitOpError("is not a primitive that a graph may start with");
    }
    for (mlir::Value result : op.getResults()) {
      if (failed(VerifyType(result))) return mlir::failure();
    }
  }
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  return mlir::verify(module);
}

std::string Place(mlir::Location location, const std::string& name) {
  const auto line = location->findInstanceOf<mlir::FileLineColLoc>();
  if (!line || line.getLine() == 0) return name;
  return absl::StrCat(line.getFilename().str(), ":", line.getLine(), ":",
                      line.getColumn());
}

}  // namespace

absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> ParseGraph(
    std::string_view text, const std::string& name,
    mlir::MLIRContext& context) {
  RETURN_IF_ERROR(CheckNesting(text, name));
  std::string complaint;
  const mlir::ScopedDiagnosticHandler handler(
      &context, [&](mlir::Diagnostic& error) {
        if (!complaint.empty()) return;
        complaint =
            absl::StrCat(Place(error.getLocation(), name), ": ", error.str());
      });
  // The lexer needs a zero at the end.
  const std::string terminated(text);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(
      terminated, mlir::ParserConfig(&context, /*verifyAfterParse=*/false),
      name);
  if (module && succeeded(VerifyGraph(*module))) return module;
  return absl::InvalidArgumentError(complaint);
}

}  // namespace tarry
