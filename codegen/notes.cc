#include "codegen/notes.h"

#include <functional>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/dialect.h"
#include "llvm/ADT/STLExtras.h"
#include "support/text.h"

namespace tarry {
namespace {

constexpr size_t kMostFusionsNamed = 6;

using Names = std::vector<std::string_view>;

// Such as "add" for "aten::add.Tensor".
std::string_view ShortName(std::string_view name) {
  if (name.starts_with("aten::")) name.remove_prefix(6);
  return name.substr(0, name.find('.'));
}

Names OperationsIn(FusionOp fusion) {
  Names names;
  for (mlir::Operation& op : fusion.getBody().front()) {
    auto location = llvm::dyn_cast<mlir::NameLoc>(op.getLoc());
    if (!location ||
        llvm::isa<ConstantOp, IotaOp, ReindexOp, ReshapeOp, SliceOp, YieldOp>(
            op)) {
      continue;
    }
    const std::string_view name = ShortName(location.getName().getValue());
    if (!llvm::is_contained(names, name)) names.push_back(name);
  }
  return names;
}

}  // namespace

std::string Summarize(int64_t primitives, const proto::Program& program,
                      bool optimized) {
  int launches = 0, calls = 0;
  for (const proto::Step& step : program.steps()) {
    launches += step.has_launch();
    calls += step.has_matmul() || step.has_convolution();
  }
  const auto donations =
      llvm::count_if(program.donors(), [](int donor) { return donor >= 0; });
  return absl::StrCat(
      "Its ", Counted(primitives, "primitive"), " became ",
      Counted(launches, optimized ? "fused kernel" : "unfused kernel"), " and ",
      Counted(calls, "library call"), ", with ",
      InBytes(static_cast<double>(program.arena_bytes())),
      " of temporaries. It gives ", Counted(program.donors_size(), "result"),
      donations > 0 ? absl::StrCat(", ", donations, " in place.") : ".");
}

std::vector<std::string> DescribeFusions(mlir::func::FuncOp function) {
  struct Kind {
    int64_t count = 0;
    double bytes = 0;
  };
  std::map<Names, Kind> kinds;
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    Names names = OperationsIn(fusion);
    if (names.size() < 2) continue;
    Kind& kind = kinds[std::move(names)];
    ++kind.count;
    llvm::SmallVector<mlir::Value> values(fusion.getOperands());
    llvm::append_range(values, fusion.getResults());
    for (mlir::Value value : values) {
      kind.bytes += static_cast<double>(BytesOf(value));
    }
  }
  std::vector<std::pair<Names, Kind>> ranked(kinds.begin(), kinds.end());
  llvm::stable_sort(ranked, [](const auto& a, const auto& b) {
    return a.second.bytes > b.second.bytes;
  });

  std::vector<std::string> notes;
  for (const auto& [names, kind] :
       llvm::ArrayRef(ranked).take_front(kMostFusionsNamed)) {
    notes.push_back(absl::StrCat("Fused ", absl::StrJoin(names, " + "), ": ",
                                 Counted(kind.count, "kernel"), " over ",
                                 InBytes(kind.bytes), "."));
  }
  if (ranked.size() > notes.size()) {
    notes.push_back(absl::StrCat(
        "Fused ", Counted(std::ssize(ranked) - std::ssize(notes), "more set"),
        " of operations, over less memory."));
  }
  return notes;
}

}  // namespace tarry
