#include "frontend/diagnostics/journal.h"

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/device/timing.h"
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

double Seconds(int64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1e9;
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
  if (!record.memory_note.empty())
    absl::StrAppend(&text, "    ", record.memory_note, "\n");
}

}  // namespace

int64_t Journal::BeginBlock() {
  blocks_[++latest_block_];
  return latest_block_;
}

void Journal::EndBlock(int64_t block) {
  if (block != kWholeProcess) blocks_.erase(block);
}

const Journal::Sites& Journal::SitesIn(int64_t block) const {
  static const absl::NoDestructor<Sites> kNone;
  const auto found = blocks_.find(block);
  return found != blocks_.end() ? found->second : *kNone;
}

Journal::SiteRecord& Journal::RecordOf(Sites& sites, const CutSite& site) {
  if (sites.size() < kMaxSites || sites.contains(site)) return sites[site];
  return sites[{site.reason, "Other lines"}];
}

void Journal::NoteCut(const CutSite& site) {
  for (auto& [block, sites] : blocks_) ++RecordOf(sites, site).cuts;
  if (site.reason == CutReason::kRead) read_.cut = site;
}

void Journal::BeginRead() { read_ = {.begin = runtime::NowNanoseconds()}; }

// Without the read, the host would have recorded the graph while the devices
// ran an earlier one. So the shorter of those two times is lost.
void Journal::EndRead() {
  const int64_t end = runtime::NowNanoseconds();
  const double recorded =
      Seconds(read_.begin - std::exchange(previous_read_end_, end));
  const double waited = Seconds(end - read_.begin) - read_.compile_seconds;
  if (!read_.cut) return;
  for (auto& [block, sites] : blocks_) {
    RecordOf(sites, *read_.cut).read_seconds +=
        std::max(std::min(recorded, waited), 0.0);
  }
  read_.cut.reset();
}

void Journal::NoteCompilation(const CutSite& site,
                              const CompilationRecord& record) {
  read_.compile_seconds += record.seconds;
  for (auto& [block, sites] : blocks_)
    AddCompilation(record, RecordOf(sites, site));
}

void Journal::AddCompilation(CompilationRecord record, SiteRecord& at) {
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
  tally->seconds += record.seconds;
  tally->latest_instance = std::move(record.cause.instance);

  if (record.notes.size() > kMaxNotes) {
    const size_t more = record.notes.size() - kMaxNotes;
    record.notes.resize(kMaxNotes);
    record.notes.push_back(absl::StrCat("... and ", more, " more."));
  }
  if (!record.optimized_because.empty()) at.latest_optimized = record;
  at.latest = std::move(record);
}

void Journal::NoteGraph(const CutSite& site, std::string_view what) {
  for (auto& [block, sites] : blocks_) {
    std::vector<std::string>& remarks = RecordOf(sites, site).remarks;
    std::erase(remarks, what);
    if (remarks.size() == kMaxRemarks) remarks.erase(remarks.begin());
    remarks.emplace_back(what);
  }
}

std::vector<Journal::Costs> Journal::CostsIn(int64_t block) const {
  std::vector<Costs> all;
  for (const auto& [site, at] : SitesIn(block)) {
    Costs costs = {.source_line = site.source_line,
                   .reads = site.reason == CutReason::kRead ? at.cuts : 0,
                   .read_seconds = at.read_seconds,
                   .slowdown = at.latest.slowdown,
                   .seconds_lost_to_memory = static_cast<double>(at.cuts) *
                                             at.latest.seconds_lost_to_memory};
    // A cause has a tally for each reason to optimise.
    std::map<std::string_view, Tally> causes;
    for (const Tally& tally : at.causes) {
      if (tally.kind.empty() || tally.kind == Cause::kNew) continue;
      Tally& sum = causes[tally.kind];
      sum.count += tally.count;
      sum.seconds += tally.seconds;
      if (sum.count <= costs.recompilations) continue;
      costs.cause = tally.kind;
      costs.example = tally.latest_instance;
      costs.recompilations = sum.count;
      costs.recompile_seconds = sum.seconds;
    }
    all.push_back(std::move(costs));
  }
  return all;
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
  for (const auto& [kind, optimized_because, instance, count, seconds] :
       at.causes) {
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

std::string Journal::Report(int64_t block) const {
  const Sites& sites = SitesIn(block);
  if (sites.empty()) return "No graph has been cut yet.\n";
  SiteRecord all;
  for (const auto& [site, at] : sites) {
    all.cuts += at.cuts;
    all.compilations += at.compilations;
    all.kernels_compiled += at.kernels_compiled;
    all.seconds += at.seconds;
  }
  std::string text =
      absl::StrCat("Recorded work was cut into ", Counted(all.cuts, "graph"),
                   ". ", Counted(all.compilations, "compilation"), " took ",
                   Spent(all.seconds, all.kernels_compiled), ".\n");
  for (const auto& [site, at] : sites) {
    text += "\n";
    Describe(site, at, text);
  }
  return text;
}

}  // namespace tarry::frontend
