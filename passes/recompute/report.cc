#include "passes/recompute/report.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "llvm/ADT/STLExtras.h"
#include "passes/analysis/recomputation.h"
#include "support/text.h"

namespace tarry {
namespace {

// The value that a user would recognise: the formula's smallest map result.
mlir::Value MatrixIn(const Formula& formula) {
  mlir::Value matrix = formula.ops.back().first->getResult(0);
  for (auto [op, _] : formula.ops) {
    if (llvm::isa<MapOp>(op) && CountOf(op->getResult(0)) < CountOf(matrix)) {
      matrix = op->getResult(0);
    }
  }
  return matrix;
}

}  // namespace

std::vector<std::string> DescribeImplicitValues(mlir::func::FuncOp function,
                                                int64_t storable_bytes) {
  using enum ImplicitValues::Decision;
  constexpr size_t kMostSentences = 6;
  const auto implicit =
      ImplicitValues::ForKernels(function.front(), storable_bytes);
  std::vector<std::string> sentences;
  for (mlir::Operation& op : function.front()) {
    if (!llvm::isa<MapOp, ReduceOp, DotOp>(op)) continue;
    mlir::Value value = op.getResult(0);
    const ImplicitValues::Decision decision = implicit.DecisionFor(value);
    // Report only the last op of an implicit formula.
    const bool goes_on =
        llvm::all_of(op.getUsers(), [&](mlir::Operation* user) {
          return user->getNumResults() == 1 &&
                 implicit.DecisionFor(user->getResult(0)) != kOrdinary;
        });
    if (decision == kOrdinary || (decision == kImplicit && goes_on)) continue;
    if (decision == kImplicit) value = MatrixIn(implicit.FormulaOf(value));
    const double instructions = implicit.FormulaOf(value).Instructions();
    std::string sentence = absl::StrFormat(
        "A value of sizes [%s] (%s) is ", absl::StrJoin(ShapeOf(value), ", "),
        InBytes(static_cast<double>(BytesOf(value))));
    if (decision == kImplicit) {
      absl::StrAppend(&sentence,
                      "never stored: the kernel that reads it computes it.");
    } else if (decision == kReused) {
      absl::StrAppendFormat(&sentence,
                            "stored, because it fits, takes %.0f instructions "
                            "an element and is read %.3g times.",
                            instructions, implicit.SweepsOf(value));
    } else {
      absl::StrAppend(&sentence,
                      "stored, because it fits or must: it is a result, or a "
                      "library computes or reads it.");
    }
    if (sentences.size() < kMostSentences &&
        !llvm::is_contained(sentences, sentence)) {
      sentences.push_back(std::move(sentence));
    }
  }
  return sentences;
}

}  // namespace tarry
