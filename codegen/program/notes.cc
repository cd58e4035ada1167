#include "codegen/program/notes.h"

#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/dialect.h"
#include "ir/graph.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "passes/schedule/rematerialize.h"
#include "support/text.h"

namespace tarry {
namespace {

constexpr size_t kMostFusionsNamed = 6;
constexpr size_t kMostRecomputationsNamed = 4;

using Names = std::vector<std::string_view>;

constexpr size_t kMostResultsNamed = 2;

using Locations = llvm::SmallSetVector<mlir::NameLoc, 8>;

// Data movement is only worth naming where there is nothing else.
Locations LocationsOf(mlir::Operation* op) {
  Locations working, moving;
  op->walk([&](mlir::Operation* part) {
    if (llvm::isa<FusionOp, YieldOp, ConstantOp>(part)) return;
    Locations& locations = llvm::isa<MovementLike>(part) ? moving : working;
    // A call with an epilogue has several.
    part->getLoc()->walk([&](mlir::Location location) {
      if (auto named = llvm::dyn_cast<mlir::NameLoc>(location))
        locations.insert(named);
      return mlir::WalkResult::advance();
    });
  });
  return working.empty() ? moving : working;
}

Names NamesOf(const Locations& locations) {
  Names names;
  for (mlir::NameLoc location : locations) {
    const std::string_view name = ShortOpName(location.getName().getValue());
    if (!llvm::is_contained(names, name)) names.push_back(name);
  }
  return names;
}

// The largest results, as in "f32[8, 64], f32[8] and 2 more".
std::string DescribeResults(mlir::Operation* op) {
  llvm::SmallVector<mlir::Value> results(op->getResults());
  llvm::stable_sort(results, [](mlir::Value a, mlir::Value b) {
    return BytesOf(a) > BytesOf(b);
  });
  std::string text;
  llvm::raw_string_ostream out(text);
  llvm::interleaveComma(llvm::ArrayRef(results).take_front(kMostResultsNamed),
                        out, [&](mlir::Value result) {
                          out << NameOf(DTypeOf(result)) << "["
                              << absl::StrJoin(ShapeOf(result), ", ") << "]";
                        });
  if (results.size() > kMostResultsNamed) {
    out << " and " << results.size() - kMostResultsNamed << " more";
  }
  return text;
}

}  // namespace

std::string Summarize(int64_t primitives, const proto::Program& program,
                      bool optimized) {
  int launches = 0, calls = 0;
  for (const proto::Step& step : program.steps()) {
    launches += step.has_launch();
    calls += step.has_call();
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
  // The names of the ops, and what they have become.
  using Key = std::pair<Names, std::string_view>;
  std::map<Key, Kind> kinds;
  for (mlir::Operation& op : function.front()) {
    if (!llvm::isa<FusionOp, CallOp>(op)) continue;
    Names names = NamesOf(LocationsOf(&op));
    if (names.size() < 2) continue;
    Kind& kind = kinds[{std::move(names),
                        llvm::isa<CallOp>(op) ? "library call" : "kernel"}];
    ++kind.count;
    for (mlir::Value value :
         llvm::concat<mlir::Value>(op.getOperands(), op.getResults())) {
      kind.bytes += static_cast<double>(BytesOf(value));
    }
  }
  std::vector<std::pair<Key, Kind>> ranked(kinds.begin(), kinds.end());
  llvm::stable_sort(ranked, [](const auto& a, const auto& b) {
    return a.second.bytes > b.second.bytes;
  });

  std::vector<std::string> notes;
  for (const auto& [key, kind] :
       llvm::ArrayRef(ranked).take_front(kMostFusionsNamed)) {
    const auto& [names, noun] = key;
    notes.push_back(absl::StrCat("Fused ", absl::StrJoin(names, " + "), ": ",
                                 Counted(kind.count, noun), " over ",
                                 InBytes(kind.bytes), "."));
  }
  if (ranked.size() > notes.size()) {
    notes.push_back(absl::StrCat(
        "Fused ", Counted(std::ssize(ranked) - std::ssize(notes), "more set"),
        " of operations, over less memory."));
  }
  return notes;
}

std::vector<std::string> DescribeRecomputation(mlir::func::FuncOp function) {
  std::map<Names, double> kinds;
  int64_t count = 0;
  double bytes = 0;
  for (mlir::Operation& op : function.front()) {
    if (!op.hasAttr(kRecomputedAttr)) continue;
    double& of_kind = kinds[NamesOf(LocationsOf(&op))];
    for (mlir::Value result : op.getResults()) {
      ++count;
      bytes += static_cast<double>(BytesOf(result));
      of_kind += static_cast<double>(BytesOf(result));
    }
  }
  if (count == 0) return {};
  std::string note =
      absl::StrCat("To save memory, it computes ", Counted(count, "value"),
                   " again, of ", InBytes(bytes), " in all");
  kinds.erase(Names());
  std::vector<std::pair<Names, double>> ranked(kinds.begin(), kinds.end());
  llvm::stable_sort(
      ranked, [](const auto& a, const auto& b) { return a.second > b.second; });
  const char* separator = ": ";
  for (const auto& [names, of_kind] :
       llvm::ArrayRef(ranked).take_front(kMostRecomputationsNamed)) {
    absl::StrAppend(&note, std::exchange(separator, ", "), InBytes(of_kind),
                    " of ", absl::StrJoin(names, " + "));
  }
  return {note + "."};
}

void LabelSteps(mlir::Operation* op, int first_step, proto::Program& program) {
  const Locations locations = LocationsOf(op);
  proto::Step labels;
  labels.set_label(absl::StrJoin(NamesOf(locations), " + "));
  labels.set_result_types(DescribeResults(op));
  for (mlir::NameLoc location : locations) {
    if (const auto origin = OriginOf(location)) labels.add_origins(*origin);
  }
  for (int i = first_step; i < program.steps_size(); ++i) {
    program.mutable_steps(i)->MergeFrom(labels);
  }
}

}  // namespace tarry
