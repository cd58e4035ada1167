#include "frontend/diagnostics/journal.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "support/text.h"

namespace tarry::frontend {
namespace {

constexpr size_t kMaxSites = 1024;
constexpr size_t kMaxRemarks = 4;
constexpr size_t kMaxNotes = 40;
// A graph with fewer is not worth describing, unless it was fused or split.
constexpr int64_t kFewOperations = 16;

std::string_view InWords(CutReason reason) {
  switch (reason) {
    using enum CutReason;
    case kRead:
      return "to read a value back";
    case kSync:
      return "by a call of sync";
    case kStep:
      return "at the end of a training step";
    case kLength:
      return "because the recorded work grew long";
    case kUploads:
      return "because the recorded work held much uploaded data";
    case kRound:
      return "between micro-batches, to bound memory";
    case kFailure:
      return "to report a failure";
    case kRanks:
      return "because other ranks may have been waiting for a collective";
  }
  return "";
}

std::string Times(int64_t count) {
  return count == 1 ? "once" : count == 2 ? "twice" : Counted(count, "time");
}

std::string Spent(double seconds, int64_t kernels) {
  return absl::StrCat(seconds < 1 ? absl::StrFormat("%.1f ms", 1e3 * seconds)
                                  : absl::StrFormat("%.1f s", seconds),
                      ", with ", Counted(kernels, "new kernel"));
}

void AppendGraph(std::string_view which, const CompilationRecord& record,
                 std::string& text) {
  if (record.operations < kFewOperations && record.notes.size() <= 1 &&
      record.optimized_because.empty()) {
    return;
  }
  absl::StrAppend(&text, "  ", which, " has ",
                  Counted(record.operations, "operation"), ".\n");
  for (const std::string& note : record.notes) {
    absl::StrAppend(&text, "    ", note, "\n");
  }
}

}  // namespace

Journal::SiteRecord& Journal::RecordOf(const CutSite& site) {
  if (sites_.size() < kMaxSites || sites_.contains(site)) return sites_[site];
  return sites_[{site.reason, "Other lines"}];
}

void Journal::NoteCut(const CutSite& site) { ++RecordOf(site).cuts; }

void Journal::NoteCompilation(const CutSite& site, CompilationRecord record) {
  SiteRecord& at = RecordOf(site);
  ++at.compilations;
  at.kernels_compiled += record.kernels_compiled;
  at.seconds += record.seconds;

  auto tally = std::ranges::find_if(at.causes, [&](const Tally& other) {
    return other.kind == record.cause.kind &&
           other.optimized_because == record.optimized_because;
  });
  if (tally == at.causes.end()) {
    tally =
        at.causes.insert(tally, {record.cause.kind, record.optimized_because});
  }
  ++tally->count;
  tally->latest_instance = std::move(record.cause.instance);

  if (record.notes.size() > kMaxNotes) {
    const size_t more = record.notes.size() - kMaxNotes;
    record.notes.resize(kMaxNotes);
    record.notes.push_back(absl::StrCat("... and ", more, " more."));
  }
  if (!record.optimized_because.empty()) at.latest_optimized = record;
  at.latest = std::move(record);
}

void Journal::NoteGraph(const CutSite& site, std::string what) {
  std::vector<std::string>& remarks = RecordOf(site).remarks;
  std::erase(remarks, what);
  if (remarks.size() == kMaxRemarks) remarks.erase(remarks.begin());
  remarks.push_back(std::move(what));
}

void Journal::Describe(const CutSite& site, const SiteRecord& at,
                       std::string& text) {
  if (!site.source_line.empty()) {
    absl::StrAppend(&text, site.source_line, "\n");
  }
  absl::StrAppend(&text, "  Cut ", Times(at.cuts), " ", InWords(site.reason),
                  ".\n");
  for (const std::string& remark : at.remarks) {
    absl::StrAppend(&text, "  ", remark, "\n");
  }
  if (at.compilations == 0) return;

  absl::StrAppend(&text, "  Compiled in ",
                  Spent(at.seconds, at.kernels_compiled), ":\n");
  for (const auto& [kind, optimized_because, instance, count] : at.causes) {
    absl::StrAppend(&text, "    ", Times(count),
                    kind.empty() ? "" : " because ", kind);
    if (!optimized_because.empty()) {
      absl::StrAppend(&text, kind.empty() ? " to optimise it" : ", optimised",
                      " because ", optimized_because);
    }
    if (!instance.empty()) {
      absl::StrAppend(&text, count == 1 ? " (" : " (last time, ", instance,
                      ")");
    }
    text += "\n";
  }
  if (at.latest.optimized_because.empty() &&
      !at.latest_optimized.optimized_because.empty()) {
    AppendGraph("The latest optimised graph", at.latest_optimized, text);
  }
  AppendGraph(at.compilations == 1 ? "The graph" : "The latest graph",
              at.latest, text);
}

std::string Journal::Report() const {
  if (sites_.empty()) return "No graph has been cut yet.\n";
  SiteRecord all;
  for (const auto& [site, at] : sites_) {
    all.cuts += at.cuts;
    all.compilations += at.compilations;
    all.kernels_compiled += at.kernels_compiled;
    all.seconds += at.seconds;
  }
  std::string text =
      absl::StrCat("Recorded work was cut into ", Counted(all.cuts, "graph"),
                   ". ", Counted(all.compilations, "compilation"), " took ",
                   Spent(all.seconds, all.kernels_compiled), ".\n");
  for (const auto& [site, at] : sites_) {
    text += "\n";
    Describe(site, at, text);
  }
  return text;
}

}  // namespace tarry::frontend
